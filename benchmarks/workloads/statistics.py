"""Covariance, variance and whitening, beside NumPy."""

import numpy as np

import isotrope as iso
from benchmarks import by_hand, data
from benchmarks.peers import close_to, zca_contest
from benchmarks.registry import Contest, workload


@workload("8", "`cov` of MNIST", 1.9, 5)
def covariance():
    rows = data.mnist()
    exact = np.cov(rows, rowvar=False)
    peers = {
        "NumPy by hand": lambda: by_hand.cov(rows),
        "NumPy": lambda: np.cov(rows, rowvar=False),
        "NumPy in float32": lambda: np.cov(rows, rowvar=False, dtype=np.float32),
    }
    return Contest(
        lambda: iso.cov(rows),
        peers,
        lambda found: np.testing.assert_allclose(found, exact, atol=1e-12 * exact.max()),
        lambda found: close_to(exact.diagonal())(found.diagonal()),
    )


@workload("8a", "`var` of MNIST", 2.5, 10)
def variance():
    rows = data.mnist()
    exact = rows.astype(np.float64).var(axis=0, ddof=1)
    peers = {"NumPy": lambda: rows.var(axis=0, ddof=1)}
    return Contest(lambda: iso.var(rows), peers, lambda found: np.testing.assert_allclose(found, exact, rtol=1e-10))


@workload("9", "ZCA of MNIST, fit and transform", 1.5, 2.5)
def zca():
    covariance = np.cov(data.mnist_bytes(), rowvar=False)
    return zca_contest(data.mnist(), np.linalg.matrix_rank(covariance, hermitian=True))
