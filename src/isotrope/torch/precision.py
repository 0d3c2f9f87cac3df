"""Choosing the precision of work. Asking first is much quicker than a call to torch that changes nothing."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def full_precision(tensor: Tensor) -> AbstractContextManager[Any]:
    """Switch autocast off on a tensor's device."""
    device = "cpu" if tensor.is_cpu else tensor.device.type
    return torch.autocast(device, enabled=False) if torch.is_autocast_enabled(device) else nullcontext()
