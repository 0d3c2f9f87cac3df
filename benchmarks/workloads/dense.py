"""Dense data in the shapes and types that users have most: images, embeddings, genotypes and tables."""

from functools import cache, partial

import numpy as np
import pandas as pd
import torch

import isotrope as iso
from benchmarks import by_hand, data, processor
from benchmarks.peers import (
    check_variances,
    close_to,
    covariance_estimators,
    exact_variances,
    fit_contest,
    numpy_settings,
    zca_contest,
)
from benchmarks.registry import Contest, workload

# BLAS's float32 product runs at the processor's peak, so without integer dot products there is little to gain on it.
FLOOR_WITHOUT_VNNI = 1.2


def dense_workload(row, job, floor, goal):
    """Register a row whose ``floor`` and ``goal`` are for processors with VNNI."""
    if "VNNI" in processor.instructions():
        return workload(row, job, floor, goal)
    return workload(row, job, FLOOR_WITHOUT_VNNI)


def synthetic(n, d, dtype=np.float32, decay=0.5):
    """Rows whose means are a fraction of their columns' spreads."""
    rows = data.synthetic(n, d, decay, dtype)
    rows += 0.02
    return rows


@cache
def embeddings():
    return synthetic(100_000, 768)


def quantized_embeddings():
    return np.rint(embeddings() * (127 / np.abs(embeddings()).max())).astype(np.int8)


def column_squares(scores):
    return np.einsum("ij,ij->j", scores, scores, dtype=np.float64)


def scores_contest(ours, peers, exact_squares, dtype):
    """A contest in which everyone returns scores, judged by each column's sum of squares."""
    return Contest(
        ours,
        peers,
        lambda scores: check_variances(column_squares(scores), exact_squares, dtype),
        lambda scores: close_to(exact_squares)(column_squares(scores)),
    )


@dense_workload("1", "MNIST 55,000 x 784, `keep_info=0.8`, fit and reduce", 2, 3)
def headline():
    rows = data.mnist()
    doubles = rows.astype(np.float64)
    exact = np.sqrt(np.abs(np.linalg.eigvalsh(doubles.T @ doubles)[::-1]))
    exact = exact[: np.searchsorted(exact.cumsum() / exact.sum(), 0.8) + 1]

    def by_svd():
        left, values, _ = torch.linalg.svd(torch.from_numpy(rows), full_matrices=False)
        count = int((values.cumsum(0) / values.sum() < 0.8).sum()) + 1
        return (left[:, :count] * values[:count]).numpy()

    peers = {"NumPy by hand": lambda: by_hand.keep_info(rows, 0.8), "torch full SVD": by_svd}
    return scores_contest(lambda: iso.PCA(keep_info=0.8, center=False).fit_transform(rows), peers, exact**2, rows.dtype)


@dense_workload("32a", "Embeddings, 100,000 x 768, k=128, `fit_transform`", 1.5, 2)
def reduction():
    rows, k = embeddings(), 128
    peers = {
        "NumPy by hand": numpy_settings(partial(by_hand.fit_transform, k=k), rows),
        **{name: lambda make=make: make(k).fit_transform(rows) for name, make in covariance_estimators().items()},
    }
    exact = exact_variances(rows, k) * (len(rows) - 1)
    return scores_contest(lambda: iso.PCA(k).fit_transform(rows), peers, exact, rows.dtype)


@dense_workload("32d", "Embeddings, 100,000 x 768, ZCA fit and transform", 1.25, 1.5)
def whitening():
    return zca_contest(embeddings())


table = partial(synthetic, 50_000, 500, np.float64)
FITS = [
    ("4", "Fashion-MNIST, 95% of the variance, fit", 2, 2.7, data.fashion, 0.95),
    ("32", "Embeddings, 100,000 x 768, k=128, fit", 2, 2.7, embeddings, 128),
    ("32b", "Embeddings, 100,000 x 768 float16, k=128, fit", 2.5, 3.5, lambda: embeddings().astype(np.float16), 128),
    ("32c", "Embeddings, 100,000 x 768 int8, k=128, fit", 2.5, 4, quantized_embeddings, 128),
    ("32e", "30,000 x 1,536, k=256, fit", 2, 3, partial(synthetic, 30_000, 1536), 256),
    ("32f", "200,000 x 384, k=64, fit", 2, 2.7, partial(synthetic, 200_000, 384), 64),
    (
        "32g",
        "10,000 x 3,072, spreads i^-0.9, 99% of the variance, fit",
        1.7,
        2.5,
        partial(synthetic, 10_000, 3072, decay=0.9),
        0.99,
    ),
    ("32h", "Fashion-MNIST as uint8, k=100, fit", 2.5, 4, data.fashion_bytes, 100),
    (
        "32i",
        "Genotypes, 1,500 x 100,000 int8, five groups, k=10, fit",
        2.5,
        5,
        lambda: data.genotypes(1500, 100_000),
        10,
    ),
    ("32j", "50,000 x 500 float64, k=20, fit", 1.7, 2.5, table, 20),
    ("32k", "50,000 x 500 float64 as a pandas table, k=20, fit", 1.7, 2.5, table, 20, pd.DataFrame),
    ("32l", "50,000 x 500 float64, all components, fit", 1.2, 1.6, table, 500),
    ("32m", "300 x 20,000 float64, k=10, fit", 1.3, 2, partial(synthetic, 300, 20_000, np.float64), 10),
]
for row, job, floor, goal, make, *options in FITS:
    dense_workload(row, job, floor, goal)(lambda make=make, options=options: fit_contest(make(), *options))
