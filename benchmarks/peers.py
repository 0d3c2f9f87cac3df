"""Other tools' PCA at each setting worth trying, and the exact answer that everyone is held to."""

import contextlib

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn import decomposition

import isotrope as iso
from benchmarks.registry import Contest
from tests.oracles import assert_contract

# How far a peer's variances may be from exact for its time to count.
PEER_TOLERANCE = 1e-3
# Past this order, a dense decomposition is so far behind that timing it only lengthens the run.
DENSE_ORDER = 2500


def exact_variances(rows, k=None):
    """The leading variances in float64, by a route that shares nothing with isotrope."""
    n, d = rows.shape
    rows = rows.astype(np.float64)
    if not scipy.sparse.issparse(rows):
        rows -= rows.mean(axis=0)
        if min(n, d) <= DENSE_ORDER:
            return np.linalg.eigvalsh(rows.T @ rows if n > d else rows @ rows.T)[::-1][:k] / (n - 1)
    mean = np.asarray(rows.mean(axis=0)).ravel()
    scatter = LinearOperator((d, d), lambda v: rows.T @ (rows @ v) - n * mean * (mean @ v), dtype=np.float64)
    return eigsh(scatter, k, tol=1e-10, return_eigenvectors=False)[::-1] / (n - 1)


def close_to(exact):
    return lambda variances: len(variances) == len(exact) and np.allclose(variances, exact, rtol=PEER_TOLERANCE, atol=0)


def pca_peers(rows, k, stored):
    """Each peer's fit, returning its variances. ``stored`` holds the rows as they are passed."""
    n, d = rows.shape
    settings = {}
    if d <= DENSE_ORDER:
        settings["sklearn covariance"] = {"svd_solver": "covariance_eigh"}
    few = isinstance(k, int) and k < min(n, d)
    if few and d > 100:
        settings["sklearn ARPACK"] = {"svd_solver": "arpack", "tol": 1e-2}
        for power in () if scipy.sparse.issparse(rows) else (2, 4, 7):
            settings[f"sklearn randomized, {power} iterations"] = {"svd_solver": "randomized", "iterated_power": power}
    if n * d * min(n, d) < 2e10 and not scipy.sparse.issparse(rows):
        settings["sklearn full"] = {"svd_solver": "full"}
    peers = {
        name: lambda setting=setting: decomposition.PCA(k, random_state=0, **setting).fit(stored).explained_variance_
        for name, setting in settings.items()
    }
    if scipy.sparse.issparse(rows):
        return peers
    if d <= DENSE_ORDER:
        with contextlib.suppress(ImportError):
            from sklearnex.decomposition import PCA

            peers["intelex"] = lambda: PCA(k).fit(stored).explained_variance_
    if isinstance(k, int):
        if min(n, d) <= DENSE_ORDER:
            peers["faiss"] = lambda: _faiss(np.asarray(stored), k)
        if few and d > 100 and rows.dtype.kind == "f":
            peers["torch pca_lowrank"] = lambda: _lowrank(np.asarray(stored), k)
    return peers


def _faiss(rows, k):
    import faiss

    n, d = rows.shape
    matrix = faiss.PCAMatrix(d, k)
    matrix.max_points_per_d = n  # Its default subsamples.
    matrix.train(rows.astype(np.float32, copy=False))
    return faiss.vector_to_array(matrix.eigenvalues)[:k] / (n - 1)


def _lowrank(rows, k):
    return torch.pca_lowrank(torch.from_numpy(rows), q=k + max(10, k // 2), niter=4)[1][:k].numpy() ** 2 / (
        len(rows) - 1
    )


def variance_contest(ours, peers, exact, dtype):
    """A contest in which everyone returns variances."""
    return Contest(ours, peers, lambda found: _check(found, exact, dtype), close_to(exact))


def _check(variances, exact, dtype):
    assert len(variances) == len(exact)
    assert_contract(np.sqrt(variances), np.sqrt(exact), dtype)


def fit_contest(rows, k, store=None):
    """Fit ``k`` components, or that share of the variance. ``store`` puts the rows in another container."""
    stored = store(rows) if store else rows
    exact = exact_variances(rows, k if isinstance(k, int) else None)
    if isinstance(k, float):
        exact = exact[: np.searchsorted(exact.cumsum() / exact.sum(), k) + 1]
    return variance_contest(
        lambda: iso.PCA(k).fit(stored).explained_variance_, pca_peers(rows, k, stored), exact, rows.dtype
    )
