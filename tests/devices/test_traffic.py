"""Rows that are on a device stay there, and are multiplied in the cheapest type that will do."""

import numpy as np
import pytest
import torch

import isotrope as iso
from tests.devices.stand_in import StandIn
from tests.devices.structured import mixed

ROWS = mixed(np.random.default_rng(0), 40_000, 32)
GAPPED = np.where(np.arange(40_000)[:, None] % 9 == 0, np.float32("nan"), ROWS)
WIDE = np.where(np.arange(150)[:, None] % 9 == 0, np.float32("nan"), mixed(np.random.default_rng(0), 150, 1200))
SOURCES = np.random.default_rng(0).laplace(size=(100_000, 6)).astype("float32") @ ROWS[:6, :6]


def counted(job, rows, float64=True):
    with StandIn(float64) as gpu:
        given = torch.tensor(rows, device=gpu.device)
        gpu.reset()
        job(given)
    return gpu


@pytest.mark.parametrize(
    ("job", "rows"),
    [
        (iso.PCA(4).fit_transform, ROWS),
        (iso.PCA(2, solver="krylov").fit, ROWS),
        (iso.PCA(4, missing="drop").fit_transform, GAPPED),
        (iso.Whitening(shrinkage="auto").fit_transform, ROWS),
        (iso.ICA().fit_transform, SOURCES),
        (iso.cov, ROWS),
    ],
    ids=["pca", "krylov", "drop", "shrinkage", "ica", "cov"],
)
def test_tall_rows_are_not_copied_and_are_summed_in_short_runs(job, rows):
    gpu = counted(job, rows)
    assert gpu.longest_sum <= 256
    assert gpu.bytes_out < rows.nbytes / 5
    assert gpu.bytes_in < rows.nbytes / 3


def test_wide_rows_with_gaps_are_not_copied():
    assert counted(iso.PCA(2, missing="drop", solver="gram").fit, WIDE).bytes_out < WIDE.nbytes / 2


@pytest.mark.parametrize("float64", [True, False])
def test_float32_rows_take_one_pass_in_float32(float64):
    gpu = counted(iso.PCA(4).fit, ROWS, float64)
    assert 0 < gpu.multiply_adds[torch.float32] < 1.2 * ROWS.size * 32
    assert gpu.multiply_adds[torch.float64] < ROWS.size * 32 / 4
    assert gpu.bytes_out < ROWS.nbytes / 50


def test_a_wide_scatter_takes_about_half_the_products_and_is_decomposed_on_the_device():
    rows = mixed(np.random.default_rng(0), 1100, 1024)
    gpu = counted(iso.PCA(100, solver="covariance").fit, rows)
    assert gpu.multiply_adds[torch.float32] < 0.7 * rows.size * 1024
    assert "_linalg_eigh" in gpu.operations
