"""PCA of arrays in memory."""

import numpy as np
from sklearn import decomposition

import isotrope as iso
from benchmarks import by_hand, data
from benchmarks.peers import exact_variances, fit_contest, variance_contest
from benchmarks.registry import Contest, workload
from tests.oracles import assert_contract, assert_same_axes, table

FITS = [
    ("2", "MNIST, k=50, fit", 2, 4.5, data.mnist, 50),
    ("3", "MNIST as uint8, k=50, fit", 3, 7, data.mnist_bytes, 50),
    ("5", "4,000,000 x 16, k=4, fit", 2.5, 8, lambda: data.synthetic(4_000_000, 16) + 1, 4),
    ("10", "Fashion-MNIST, k=10, fit", 2, 3, data.fashion, 10),
    ("11", "20,000 x 2,048, k=64, fit", 2, 6, lambda: data.synthetic(20_000, 2048), 64),
    ("12", "600 x 40,000, k=50, fit", 2, 7, lambda: data.synthetic(600, 40_000), 50),
    ("13", "8,000 x 6,000, k=20, fit", 2, 4.5, lambda: data.synthetic(8000, 6000), 20),
    ("14", "Sparse counts, 50,000 x 2,000, 4% filled, k=50", 3, 7, lambda: data.counts(50_000, 2000, 88), 50),
    ("14a", "Sparse counts, 100,000 x 100,000, k=50", 1, None, lambda: data.counts(100_000, 100_000, 100), 50),
]
for row, job, floor, goal, make, k in FITS:
    workload(row, job, floor, goal)(lambda make=make, k=k: fit_contest(make(), k))


@workload("6", "150 x 4, `fit_transform`", 2, 4)
def small():
    rows = np.ascontiguousarray(table("iris"), np.float32)
    exact = np.sqrt(exact_variances(rows, 2))
    peers = {
        f"sklearn {name}": lambda solver=solver: decomposition.PCA(2, svd_solver=solver).fit_transform(rows)
        for name, solver in {"covariance": "covariance_eigh", "full": "full"}.items()
    }
    return Contest(
        lambda: iso.PCA(2).fit_transform(rows),
        peers,
        lambda scores: assert_contract(scores.std(axis=0, ddof=1), exact, rows.dtype),
    )


@workload("7", "Transform one row, 768 -> 64", 5, 15)
def one_row():
    rows = data.synthetic(5000, 768) + 0.1
    ours, theirs, row = iso.PCA(64).fit(rows), decomposition.PCA(64, svd_solver="full").fit(rows), rows[:1]
    exact = (row - rows.mean(axis=0, dtype=np.float64)) @ ours.components_.T
    assert_same_axes(ours.components_[:8], theirs.components_, atol=1e-3)
    return Contest(
        lambda: ours.transform(row),
        {"sklearn": lambda: theirs.transform(row)},
        lambda found: np.testing.assert_allclose(found, exact, atol=1e-5),
    )


@workload("15", "MNIST through `partial_fit`, 3,920 rows a call, k=50", 20, 40)
def batches():
    rows = data.mnist()
    blocks = np.split(rows, range(3920, len(rows), 3920))

    def ours():
        pca = iso.PCA(50)
        for block in blocks:
            pca.partial_fit(block)
        return pca.explained_variance_

    def summed():
        sums = [(block.T @ block, np.ones(len(block), block.dtype) @ block) for block in blocks]
        return by_hand.fit_sums(sums, len(rows), 50)[0]

    # IncrementalPCA is left out: it takes an SVD of every block, and its answer is too approximate to count.
    return variance_contest(ours, {"NumPy by hand": summed}, exact_variances(rows, 50), rows.dtype)
