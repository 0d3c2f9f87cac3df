"""Ordinary jobs in other sizes, types and containers."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from sklearn import decomposition
from threadpoolctl import threadpool_limits

import isotrope as iso
from benchmarks import by_hand, data
from benchmarks.peers import FEW_VALUES, PEER_TOLERANCE, fit_contest, zca_contest
from benchmarks.registry import Contest, workload

# These rows take under 5 ms, where level is enough.
QUICK = {"27", "29c", "29d", "30", "30a", "30b", "30c", "30e", "31"}


def ordinary(row, job):
    return workload(row, job) if row in QUICK else workload(row, job, floor=1.3, goal=2)


def shifted(n, d, dtype=np.float32, decay=0.5):
    """Dense rows whose means are several spreads from zero."""
    return data.synthetic(n, d, decay, dtype) + 1


def with_a_counter():
    return np.column_stack([np.arange(100_000), shifted(100_000, 99, np.float64)])


tall = partial(shifted, 100_000, 100, np.float64)
FITS = [
    ("26", "100,000 x 100 float64, k=10, fit", tall, 10, None),
    ("26a", "The same in Fortran order", lambda: np.asfortranarray(tall()), 10, None),
    ("26b", "Every other row and column of it", lambda: tall()[::2, ::2], 10, None),
    ("26c", "The same as a polars table", tall, 10, pl.DataFrame),
    ("26d", "As a pandas table, with one column in other units", with_a_counter, 10, pd.DataFrame),
    ("27", "5,000 x 30, k=10, fit", partial(shifted, 5000, 30), 10, None),
    ("27a", "30,000 x 400, k=10, fit", partial(shifted, 30_000, 400), 10, None),
    ("27b", "5,000 x 2,000 with a flat spectrum, k=10, fit", partial(shifted, 5000, 2000, decay=0), 10, None),
    ("27c", "2,000 x 2,000 float64, k=20, fit", partial(shifted, 2000, 2000, np.float64), 20, None),
    ("27d", "1,200 x 1,000 float64, all components, fit", partial(shifted, 1200, 1000, np.float64), 1000, None),
    ("27e", "Sparse counts, 2,000 x 3,000, k=10, fit", partial(data.counts, 2000, 3000, 30), 10, None),
]
for row, job, make, k, store in FITS:
    ordinary(row, job)(lambda make=make, k=k, store=store: fit_contest(make(), k, store))


def on_one_thread(make, k):
    contest = fit_contest(make(), k)
    return replace(contest, close=threadpool_limits(1).restore_original_limits)


ordinary("28", "One thread: MNIST, k=50, fit")(partial(on_one_thread, data.mnist, 50))
ordinary("28a", "One thread: 100,000 x 100 float64, k=10, fit")(partial(on_one_thread, tall, 10))
ordinary("28b", "One thread: 4,000 x 3,000, k=20, fit")(partial(on_one_thread, partial(shifted, 4000, 3000), 20))


def method_contest(name, rows, k, with_numpy):
    """Both sides apply the same model, and a float64 run of the peer's is the truth."""
    ours, theirs = iso.PCA(k).fit(rows), decomposition.PCA(k, svd_solver="covariance_eigh").fit(rows)
    given = ours.transform(rows) if name == "inverse_transform" else rows

    def lend(dtype):
        for attribute in ("components_", "mean_", "explained_variance_", "noise_variance_"):
            setattr(theirs, attribute, np.array(getattr(ours, attribute), dtype))

    lend(np.float64)
    exact = getattr(theirs, name)(given.astype(np.float64))
    lend(rows.dtype)
    peers = {"sklearn": partial(getattr(theirs, name), given)}
    if with_numpy:
        variances = (theirs.explained_variance_, theirs.noise_variance_) if name == "score_samples" else ()
        peers["NumPy by hand"] = partial(getattr(by_hand, name), given, theirs.components_.T, theirs.mean_, *variances)
    return Contest(
        partial(getattr(ours, name), given),
        peers,
        lambda found: np.testing.assert_allclose(found, exact, atol=1e-5 * np.abs(exact).max()),
        lambda found: np.allclose(found, exact, atol=PEER_TOLERANCE * np.abs(exact).max()),
    )


METHODS = [
    ("29", "100,000 x 384, k=32", "transform", partial(shifted, 100_000, 384), 32),
    ("29a", "100,000 x 384, k=32", "inverse_transform", partial(shifted, 100_000, 384), 32),
    ("29b", "100,000 x 384, k=32", "score_samples", partial(shifted, 100_000, 384), 32),
    ("29c", "3,000 x 500, k=10", "transform", partial(shifted, 3000, 500), 10),
    ("29d", "Sparse counts, 2,000 x 1,000, k=10", "transform", partial(data.counts, 2000, 1000, 30), 10),
]
for row, job, name, make, k in METHODS:
    ordinary(row, f"{job}, `{name}`")(
        lambda row=row, name=name, make=make, k=k: method_contest(name, make(), k, row not in QUICK)
    )


def statistic_contest(name, n, d):
    rows = shifted(n, d, np.float64)
    peer = partial(rows.var, axis=0, ddof=1) if name == "var" else partial(np.cov, rows, rowvar=False)
    peers = {"NumPy": peer}
    if name == "cov" and rows.size >= FEW_VALUES:
        peers["NumPy by hand"] = partial(by_hand.cov, rows)
    return Contest(
        partial(getattr(iso, name), rows),
        peers,
        lambda found: np.testing.assert_allclose(found, peer(), atol=1e-13),
    )


for row, name, n, d in [
    ("30", "var", 150, 4),
    ("30a", "var", 200, 3000),
    ("30b", "var", 100_000, 30),
    ("30c", "cov", 150, 4),
    ("30d", "cov", 200, 3000),
    ("30e", "cov", 100_000, 30),
]:
    ordinary(row, f"`{name}` of {n:,} x {d:,} float64")(partial(statistic_contest, name, n, d))

for row, n, d in [("31", 200, 10), ("31a", 20_000, 200)]:
    ordinary(row, f"ZCA of {n:,} x {d:,} float64, fit and transform")(
        lambda n=n, d=d: zca_contest(shifted(n, d, np.float64))
    )
