from contextlib import nullcontext

import numpy as np
import pytest
import torch

from tests.devices.stand_in import StandIn
from tests.torch_settings import reduced

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
PLACES = [
    "stand-in",
    "stand-in without float64",
    *(["cuda", "cupy"] if torch.cuda.is_available() else []),
    *(["mps"] if torch.backends.mps.is_available() else []),
]


@pytest.fixture(params=PLACES)
def put(request):
    """A function that moves an array to a device, with TF32 switched on. It skips types that the device lacks."""
    place, float64 = request.param, request.param in ("stand-in", "cuda", "cupy")
    if place == "cupy":
        yield pytest.importorskip("cupy").asarray
        return
    stand_in = place.startswith("stand-in")

    def put(array):
        if array.dtype == np.float64 and not float64:
            pytest.skip("the device has no float64")
        return torch.tensor(array, device=StandIn.device if stand_in else place)

    with reduced("high"), StandIn(float64) if stand_in else nullcontext():
        yield put


@pytest.fixture
def small_pieces(monkeypatch):
    """Cut modest rows as a device cuts large ones: into several parts, pieces and panels."""
    monkeypatch.setattr("isotrope.sources.tensors._TILE_BYTES", 2**18)
    monkeypatch.setattr("isotrope.sources.tensors._PANEL", 48)
