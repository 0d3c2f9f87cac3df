"""Covariance, variance and whitening, beside NumPy."""

import numpy as np

import isotrope as iso
from benchmarks import data
from benchmarks.registry import Contest, workload


@workload("8", "`cov` of MNIST", 2.5, 5)
def covariance():
    rows = data.mnist()
    exact = np.cov(rows, rowvar=False)
    peers = {
        "NumPy": lambda: np.cov(rows, rowvar=False),
        "NumPy in float32": lambda: np.cov(rows, rowvar=False, dtype=np.float32),
    }
    return Contest(
        lambda: iso.cov(rows), peers, lambda found: np.testing.assert_allclose(found, exact, atol=1e-12 * exact.max())
    )


@workload("8a", "`var` of MNIST", 2.5, 5)
def variance():
    rows = data.mnist()
    exact = rows.astype(np.float64).var(axis=0, ddof=1)
    peers = {"NumPy": lambda: rows.var(axis=0, ddof=1)}
    return Contest(lambda: iso.var(rows), peers, lambda found: np.testing.assert_allclose(found, exact, rtol=1e-10))


@workload("9", "ZCA of MNIST, fit and transform", 1.5, 2.5)
def zca():
    return zca_contest(data.mnist(), np.linalg.matrix_rank(data.mnist_bytes() - data.mnist_bytes().mean(axis=0)))


def zca_contest(rows, rank):
    def by_hand():
        centred = rows - rows.mean(axis=0)
        variances, axes = np.linalg.eigh(centred.T @ centred / (len(rows) - 1))
        return centred @ (axes / np.sqrt(variances + 1e-5) @ axes.T)

    def check(white):
        variances = np.linalg.eigvalsh(np.cov(white, rowvar=False))[::-1]
        np.testing.assert_allclose(variances, np.arange(len(variances)) < rank, atol=1e-3)

    return Contest(lambda: iso.Whitening().fit_transform(rows), {"NumPy by hand": by_hand}, check)
