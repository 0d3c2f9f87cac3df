"""Other tools' PCA at each setting worth trying, and the exact answer that everyone is held to."""

import contextlib
from functools import partial

import faiss
import numpy as np
import scipy.sparse
import torch
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn import decomposition

import isotrope as iso
from benchmarks import by_hand
from benchmarks.registry import Contest
from tests.oracles import assert_contract

# How far a peer's variances may be from exact for its time to count.
PEER_TOLERANCE = 1e-3
# Past this order, a dense decomposition is far behind iteration for a few components.
DENSE_ORDER = 2500
# faiss solves the eigenproblem by QR iteration, which takes seconds past this order.
FAISS_ORDER = 1000
# A full SVD does several times the arithmetic of NumPy by hand, so it is timed only up to this n * d * min(n, d).
FULL_SVD_WORK = 1e8
# A job on fewer values than this takes under a millisecond, and its peers are library calls alone.
FEW_VALUES = 200_000
# np.linalg.eigh of order m takes about as long as this many times m^3 operations of a matrix product.
EIGH_COST = 20
# An operation of a matrix-vector product waits for memory, and takes at least as long as this many of a matrix product.
MATVEC_COST = 4


def exact_variances(rows, k=None):
    """The leading variances in float64, by a route that shares nothing with isotrope."""
    n, d = rows.shape
    rows = rows.astype(np.float64)
    if not scipy.sparse.issparse(rows):
        rows -= rows.mean(axis=0)
        if k is None or min(n, d) <= DENSE_ORDER:
            return np.linalg.eigvalsh(rows.T @ rows if n > d else rows @ rows.T)[::-1][:k] / (n - 1)
    mean = np.asarray(rows.mean(axis=0)).ravel()
    scatter = LinearOperator((d, d), lambda v: rows.T @ (rows @ v) - n * mean * (mean @ v), dtype=np.float64)
    return eigsh(scatter, k, tol=1e-10, return_eigenvectors=False)[::-1] / (n - 1)


def close_to(exact):
    def accepts(variances):
        # Rounding may move the count that a share chooses by one, which is not held against a peer.
        common = min(len(variances), len(exact))
        close = np.allclose(variances[:common], exact[:common], rtol=PEER_TOLERANCE, atol=0)
        return close and abs(len(variances) - len(exact)) <= 1

    return accepts


def numpy_settings(job, stored):
    """``job`` on the rows as they are, and then with the steps that a user adds when that loses too many digits."""

    def centred(rows):
        return rows - by_hand.column_means(rows)

    return {
        "": lambda: job(by_hand.floats(stored)),
        "centred first": lambda: job(centred(by_hand.floats(stored))),
        "in float64": lambda: job(np.asarray(stored, np.float64)),
    }


def covariance_estimators():
    """The estimators that decompose the covariance, each made from a count or a share."""
    estimators = {"sklearn covariance": partial(decomposition.PCA, svd_solver="covariance_eigh")}
    with contextlib.suppress(ImportError):  # It is built for x86 alone.
        from sklearnex.decomposition import PCA

        estimators["intelex"] = PCA
    return estimators


def sklearn_pca(k, solver, **options):
    return decomposition.PCA(k, svd_solver=solver, random_state=0, **options)


def sparse_peers(rows, k):
    """Each peer's fit, returning its variances."""
    peers = {"sklearn ARPACK": lambda: sklearn_pca(k, "arpack", tol=1e-2).fit(rows).explained_variance_}
    if rows.shape[1] <= DENSE_ORDER:
        # scikit-learn's covariance solver takes the same sparse product, and is no quicker.
        peers["NumPy by hand, sparse"] = lambda: by_hand.fit_sparse(rows, k)[0]
        peers["NumPy by hand, made dense"] = lambda: by_hand.fit(rows.toarray(), k)[0]
    return peers


def dense_peers(rows, k, stored):
    """Each peer's fit, returning its variances. ``stored`` holds the rows as they are passed."""
    n, d = rows.shape
    order = min(n, d)
    few = isinstance(k, int) and k < order

    def given():
        # scikit-learn would widen bytes and float16 to float64, which is slower.
        return by_hand.floats(stored) if rows.itemsize < 4 else stored

    def fit(make, *arguments, **options):
        return lambda: make(k, *arguments, **options).fit(given()).explained_variance_

    def affordable(operations_a_value):
        """Whether an iteration's passes alone cost less than all of NumPy by hand."""
        return operations_a_value * n * d < n * d * order + EIGH_COST * order**3

    peers = {}
    if rows.size >= FEW_VALUES:
        peers["NumPy by hand"] = numpy_settings(lambda values: by_hand.fit(values, k)[0], stored)
    if d <= DENSE_ORDER or not few:
        peers |= {name: fit(make) for name, make in covariance_estimators().items()}
    if n * d * order < FULL_SVD_WORK:
        peers["sklearn full"] = fit(sklearn_pca, "full")
    if isinstance(k, int) and order <= FAISS_ORDER:
        peers["faiss"] = lambda: _faiss(np.asarray(stored), k)
    if few:
        # ARPACK makes at least 2k + 1 pairs of passes, and the others one pair more than their iterations.
        if affordable(4 * (2 * k + 1) * MATVEC_COST):
            peers["sklearn ARPACK"] = fit(sklearn_pca, "arpack", tol=1e-2)
        powers = {f"{power} iterations": power for power in (2, 4, 7) if affordable(4 * (power + 1) * (k + 10))}
        peers["sklearn randomized"] = {
            name: fit(sklearn_pca, "randomized", iterated_power=power) for name, power in powers.items()
        }
        peers["torch pca_lowrank"] = {
            name: lambda power=power: _lowrank(by_hand.floats(stored), k, power) for name, power in powers.items()
        }
    return peers


def _faiss(rows, k):
    n, d = rows.shape
    matrix = faiss.PCAMatrix(d, k)
    matrix.max_points_per_d = n  # Its default subsamples.
    matrix.train(rows.astype(np.float32, copy=False))
    return faiss.vector_to_array(matrix.eigenvalues)[:k] / (n - 1)


def _lowrank(rows, k, power):
    values = torch.pca_lowrank(torch.from_numpy(rows), q=k + max(10, k // 2), niter=power)[1]
    return values[:k].numpy() ** 2 / (len(rows) - 1)


def variance_contest(ours, peers, exact, dtype):
    """A contest in which everyone returns variances."""
    return Contest(ours, peers, lambda found: check_variances(found, exact, dtype), close_to(exact))


def check_variances(variances, exact, dtype):
    assert len(variances) == len(exact)
    assert_contract(np.sqrt(variances), np.sqrt(exact), dtype)


def fit_contest(rows, k, store=None):
    """Fit ``k`` components, or that share of the variance. ``store`` puts the rows in another container."""
    stored = store(rows) if store else rows
    exact = exact_variances(rows, k if isinstance(k, int) else None)
    if isinstance(k, float):
        exact = exact[: np.searchsorted(exact.cumsum() / exact.sum(), k) + 1]
    peers = sparse_peers(rows, k) if scipy.sparse.issparse(rows) else dense_peers(rows, k, stored)
    return variance_contest(lambda: iso.PCA(k).fit(stored).explained_variance_, peers, exact, rows.dtype)


def zca_contest(rows, rank=None):
    """Whiten the rows, which have full rank unless ``rank`` is given. The peers are timed whatever their error."""

    def by_sklearn():
        pca = sklearn_pca(None, "covariance_eigh", whiten=True)
        return pca.fit_transform(rows) @ pca.components_

    def check(white):
        variances = np.linalg.eigvalsh(np.cov(white, rowvar=False))[::-1]
        if rank is None:
            check_variances(variances, np.ones(rows.shape[1]), rows.dtype)
        else:
            np.testing.assert_allclose(variances, np.arange(len(variances)) < rank, atol=1e-3)

    peers = {"sklearn": by_sklearn} if rows.size < FEW_VALUES else {"NumPy by hand": lambda: by_hand.zca(rows)}
    return Contest(lambda: iso.Whitening().fit_transform(rows), peers, check)
