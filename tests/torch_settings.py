"""The ways in which a user lets torch round the factors of a float32 product, and the devices to try them on."""

from contextlib import contextmanager
from functools import partial

import pytest
import torch
from torch import backends

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))]
SWITCHES = [backends, backends.cuda.matmul, backends.mkldnn.matmul] if hasattr(backends.mkldnn, "matmul") else []

REDUCED = {
    "high": [partial(torch.set_float32_matmul_precision, "high")],
    "medium": [partial(torch.set_float32_matmul_precision, "medium")],
    "allow_tf32": [partial(setattr, backends.cuda.matmul, "allow_tf32", True)],
}
if SWITCHES:
    REDUCED |= {
        "every backend": [partial(setattr, backends, "fp32_precision", "tf32")],
        "cuda": [partial(setattr, backends.cuda.matmul, "fp32_precision", "tf32")],
        "mkldnn": [partial(setattr, backends.mkldnn.matmul, "fp32_precision", "bf16")],
    }
    REDUCED["old and new"] = REDUCED["high"] + REDUCED["mkldnn"]


def settings():
    try:
        overall = torch.get_float32_matmul_precision()
    except RuntimeError:
        overall = "mixed"
    return overall, [switch.fp32_precision for switch in SWITCHES]


@contextmanager
def reduced(name):
    """Apply one of `REDUCED`, and go back to torch's defaults afterwards."""
    try:
        for step in REDUCED[name]:
            step()
        yield
    finally:
        torch.set_float32_matmul_precision("highest")
        for switch in SWITCHES:
            switch.fp32_precision = "none"
