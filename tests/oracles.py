"""Answers worked out without isotrope, and the inputs that they are asked about."""

from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_info

DATA = Path(__file__).parent / "data"
EXAMPLES = Path(__file__).parent.parent / "examples" / "data"


def table(name):
    """The numeric columns of one of the public tables."""
    return pd.read_csv(DATA / f"{name}.csv").select_dtypes("number")


def with_spreads(n, d, spreads, seed=0):
    """Gaussian rows with the given spreads along random axes."""
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.standard_normal((d, len(spreads))))[0]
    return rng.standard_normal((n, len(spreads))) * spreads @ axes.T


def make_cloud():
    return with_spreads(2000, 6, np.linspace(3, 0.5, 6))


def centred(rows):
    rows = np.asarray(rows, np.longdouble)
    rows = rows - rows[0]
    return (rows - rows.mean(axis=0)).astype(np.float64)


def exact_svd(rows, center=True):
    """The singular values and axes of the stored numbers."""
    return np.linalg.svd(centred(rows) if center else np.asarray(rows, np.float64), full_matrices=False)[1:]


def assert_contract(values, exact, dtype):
    """Assert that leading singular values are as close to the exact ones as the contract promises."""
    rtol, atol = (1e-4, 1e-7) if np.dtype(dtype) in (np.float16, np.float32) else (1e-8, 1e-13)
    np.testing.assert_allclose(values, exact[: len(values)], rtol=rtol, atol=atol * exact[0])


def assert_same_axes(axes, exact, atol):
    """Assert that the rows agree up to sign."""
    exact = np.asarray(exact)[: len(axes)]
    np.testing.assert_allclose(axes, exact * np.sign(np.sum(axes * exact, axis=1, keepdims=True)), atol=atol)


def matching(ours, theirs):
    """The signed permutation that puts the columns of our loadings in another program's order."""
    return np.linalg.lstsq(ours, theirs)[0].round()


def blas_limits():
    """Return the thread limits of NumPy's and SciPy's BLAS. Other tests load faiss, which has its own."""
    ours = (found for found in threadpool_info() if found["user_api"] == "blas" and "faiss" not in found["filepath"])
    return {found["num_threads"] for found in ours}
