"""Keeping torch's float32 products in float32. Importing this imports torch, so it is loaded lazily."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

# From torch 2.9 each backend has a switch of its own, which is what its products obey. The older, global setting is
# still stored, and torch raises when asked for it while the two disagree. So both are changed, and both restored.
_SWITCHES: tuple[Any, ...] = (
    (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul) if hasattr(torch.backends.mkldnn, "matmul") else ()
)
_REDUCED = frozenset({"tf32", "bf16"})


class _Settings:
    """Who needs true float32, and the user's settings while they are overridden."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.holders: set[object] = set()
        self.saved: tuple[str, list[str]] | None = None

    def override(self) -> None:
        switches = [switch.fp32_precision for switch in _SWITCHES]
        if switches and _REDUCED.isdisjoint(switches):
            return
        try:
            overall = torch.get_float32_matmul_precision()
        except RuntimeError:  # The user has set a switch. With none reduced, the global setting can be read.
            for switch in _SWITCHES:
                switch.fp32_precision = "ieee"
            overall = torch.get_float32_matmul_precision()
        if switches or overall != "highest":
            self.saved = overall, switches
            torch.set_float32_matmul_precision("highest")

    def restore(self) -> None:
        if self.saved is None:
            return
        overall, switches = self.saved
        torch.set_float32_matmul_precision(overall)
        for switch, value in zip(_SWITCHES, switches, strict=True):
            # A switch at "none" reads as its parent does. Trying that first keeps it following the parent.
            for candidate in ("none", value):
                if switch.fp32_precision != value:
                    switch.fp32_precision = candidate
        self.saved = None


_settings = _Settings()


def _after_fork() -> None:
    global _settings
    _settings.restore()
    _settings = _Settings()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@contextmanager
def true_float32(device: torch.device) -> Iterator[None]:
    """Multiply float32 in float32 on a device, whatever autocast and torch's TF32 and bfloat16 settings say.

    Those settings are process-wide, so the last caller to leave restores them. Autocast belongs to the thread.
    """
    settings, holder, kind = _settings, object(), device.type
    try:
        with settings.lock:
            settings.holders.add(holder)
            settings.override()
        if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
            with torch.autocast(kind, enabled=False):
                yield
        else:
            yield
    finally:
        with settings.lock:
            settings.holders.discard(holder)
            if not settings.holders:
                settings.restore()
