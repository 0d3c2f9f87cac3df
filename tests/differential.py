"""Fits of structured matrices, through the public API, beside a float64 SVD of rows centred in long double.

A case is decided by its seed alone. `python -m tests.differential 20000` runs that many; `... 1 --first 123` runs one.
"""

import argparse
import sys
import warnings
from collections import Counter
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import scipy.sparse
from numpy.testing import assert_allclose

import isotrope as iso
from isotrope.sources.source import Source
from tests.oracles import assert_contract, centred
from tests.planners import ALWAYS_PACKING

FAMILIES = {}
DTYPES = ["float64"] * 4 + ["float32"] * 5 + ["float16", "bool", "uint8", "int8", "int16", "int64"]


def family(make):
    FAMILIES[make.__name__] = make
    return make


def from_values(rng, n, d, values):
    """Centred rows with exactly these singular values."""
    rank = min(len(values), n - 1, d)
    left = rng.standard_normal((n, rank))
    left, right = np.linalg.qr(left - left.mean(axis=0))[0], np.linalg.qr(rng.standard_normal((d, rank)))[0]
    return left * values[:rank] * n**0.5 @ right.T


@family
def blocks(rng, n, d, k):
    groups = rng.integers(2, 7)
    return 1.0 * ((np.arange(n) * groups // n)[:, None] == np.arange(d) * groups // d)


@family
def group_patterns(rng, n, d, k):
    groups = rng.integers(2, 40)
    return 1.0 * rng.integers(0, rng.choice([2, 3, 200]), (groups, d))[rng.integers(groups, size=n)]


@family
def repeated_columns(rng, n, d, k):
    distinct = rng.integers(1, d + 1) if rng.random() < 0.5 else rng.integers(1, 6)
    columns = rng.random((n, distinct))
    columns = 1.0 * (columns < rng.uniform(0.02, 0.9)) if rng.random() < 0.7 else columns
    return columns[:, rng.integers(distinct, size=d)]


@family
def constant_columns(rng, n, d, k):
    return np.where(rng.random(d) < rng.choice([0.1, 0.9]), rng.choice([0, 0.1, 7], d), power_law(rng, n, d, k))


@family
def one_hot(rng, n, d, k):
    return np.eye(d)[np.arange(n) % d if rng.random() < 0.7 else rng.integers(d, size=n)]


@family
def low_rank(rng, n, d, k):
    rank = max(1, k + rng.integers(-2, 3))
    noise = rng.choice([0, 0, 1e-9, 1e-6, 1e-4, 1e-2]) * rng.standard_normal((n, d))
    return rng.standard_normal((n, rank)) @ rng.standard_normal((rank, d)) + noise


@family
def plateau(rng, n, d, k):
    values = np.where(np.arange(min(n, d)) < rng.choice([0.3, 1]) * min(n, d), 1, 0.5)
    values[: rng.integers(1, 3)] += 10.0 ** rng.uniform(-7.5, -2)
    return from_values(rng, n, d, values)


@family
def cluster_at_the_cut(rng, n, d, k):
    values, size = np.arange(1.0, min(n, d) + 1) ** -0.6, rng.integers(2, 40)
    cluster = values[max(0, k - rng.integers(1, size)) :][:size]
    cluster[:] = cluster[0] * (1 - rng.choice([0, 1e-9, 1e-7, 1e-5, 1e-4, 1e-3]) * np.arange(len(cluster)))
    return from_values(rng, n, d, values)


@family
def power_law(rng, n, d, k):
    return from_values(rng, n, d, np.arange(1.0, min(n, d) + 1) ** -rng.choice([0.2, 0.5, 1, 1.5, 3]))


@family
def graded_units(rng, n, d, k):
    decades = rng.choice([2, 5, 10])
    units = np.logspace(0, -decades, d) if rng.random() < 0.5 else np.where(np.arange(d) < 1, 1, 10.0**-decades)
    return rng.standard_normal((n, d)) * rng.permutation(units)


@family
def periodic_rows(rng, n, d, k):
    period = rng.choice([2, 3, 16, 64, 256, 512])
    return (1.0 * (rng.random((period, d)) < 0.5) if rng.random() < 0.5 else rng.random((period, d)))[
        np.arange(n) % period
    ]


@family
def sorted_rows(rng, n, d, k):
    return np.sort(rng.lognormal(0, rng.choice([0.1, 2]), (n, d)), axis=0)


@family
def wild_cells(rng, n, d, k):
    rows = rng.standard_t(2, (n, d)) if rng.random() < 0.5 else power_law(rng, n, d, k)
    rows[rng.integers(n), rng.integers(d)] = 10.0 ** rng.integers(1, 7)
    return rows


@family
def mostly_zero(rng, n, d, k):
    return 1.0 * rng.poisson(rng.choice([0.05, 2]) * np.arange(1, d + 1) ** -0.5, (n, d))


def shape(rng, largest):
    """Mostly small, to be many; the others large enough for float32 products, threads, compiled loops and iteration."""
    size = min(rng.choice(3, p=[0.62, 0.35, 0.03]), largest)
    long, short = (
        rng.integers(*ends)
        for ends in [[(3, 200), (2, 40)], [(400, 2500), (70, 220)], [(3000, 9000), (250, 600)]][size]
    )
    return (int(short), int(long)) if rng.random() < 0.25 else (int(long), int(short))


def stored_as(rows, dtype, rng):
    kind, peak = np.dtype(dtype).kind, abs(rows).max() or 1
    if kind == "b":
        return rows > np.median(rows)
    if kind == "f":
        rows = rows / max(1, peak / 1e3) if dtype == "float16" else rows
        return (rows + rng.choice([0, 0, 0.3, 10, 1e4 if dtype != "float16" else 1]) * rows.std()).astype(dtype)
    top = min(np.iinfo(dtype).max, 2**40)
    rows = rows - rows.min() if kind == "u" else rows
    if abs(rows).max() > top or (rows % 1).any():
        rows = np.rint(rows * (top / (abs(rows).max() or 1)))
    return rows.astype(dtype)


@dataclass
class Case:
    family: str
    rows: np.ndarray
    store: str
    options: dict
    packs: bool

    @classmethod
    def of(cls, seed, largest=2):
        rng = np.random.default_rng(seed)
        (n, d), name = shape(rng, largest), str(rng.choice(list(FAMILIES)))
        k = int(min(rng.choice([1, 2, 3, 5, 10, 30, 100]), n, d))
        rows = stored_as(FAMILIES[name](rng, n, d, k), str(rng.choice(DTYPES)), rng)
        cuts = [{"n_components": k}] * 4 + [{}, {}, {"n_components": 0.9}, {"keep_info": 0.7}]
        options = rng.choice(cuts) | {
            "center": bool(rng.random() < 0.85),
            "scale": bool(rng.random() < 0.15),
            "whiten": bool(rng.random() < 0.25),
            "solver": str(rng.choice(["auto"] * 4 + ["covariance", "gram", "krylov", "qr"])),
        }
        # A forced solver can make a small case a slow one.
        order = {"covariance": d, "gram": n, "krylov": 0 if "n_components" in options else 10 * min(n, d)}
        if order.get(options["solver"], 0) > 700:
            options["solver"] = "auto"
        store = str(rng.choice(["array"] * 6 + ["fortran", "sparse", "sparse", "batches"]))
        if store == "batches" and (options["solver"] != "auto" or d > 700):
            store = "array"
        return cls(name, rows, store, options, min(n, d) >= 70 and bool(rng.random() < 0.5))

    def __str__(self):
        return f"{self.family} {self.rows.shape} {self.rows.dtype} {self.store} {self.options} packs={self.packs}"

    def fit(self):
        rows, pca = self.rows, iso.PCA(**self.options)
        if self.store == "batches":
            return pca.fit(iter(np.array_split(rows, 3)))
        if self.store == "sparse" and rows.dtype != np.float16:
            return pca.fit(scipy.sparse.csr_array(rows))
        return pca.fit(np.asfortranarray(rows) if self.store == "fortran" else rows)

    def analysed(self):
        rows = centred(self.rows) if self.options["center"] else self.rows.astype(np.float64)
        spreads = np.linalg.norm(rows, axis=0) / np.sqrt(len(rows) - 1)
        return rows / np.where(spreads > 0, spreads, 1) if self.options["scale"] else rows


def counts_for(share, values, power, rtol):
    """The counts that a share could give, if the spectrum were off by the contract's tolerance."""
    reached = np.cumsum(values**power)
    least, most = (np.searchsorted(reached, share * reached[-1] * (1 + side * rtol)) + 1 for side in (-1, 1))
    return range(least, most + 1)


def verify(case):
    """Assert all that the contract says of one case. Return the route that it took."""
    planner = ALWAYS_PACKING if case.packs else Source.planner
    with warnings.catch_warnings(record=True) as warned, patch.object(Source, "planner", planner):
        warnings.simplefilter("always")
        fitted = case.fit()
    inexact = any(warning.category is iso.AccuracyWarning for warning in warned)
    assert all(issubclass(warning.category, iso.IsotropeWarning) for warning in warned), warned[0].message
    if inexact:
        assert case.store == "batches"
        return "warned"

    rows, options, dtype = case.analysed(), case.options, case.rows.dtype
    (n, d), k, exact = rows.shape, fitted.n_components_, np.linalg.svd(rows, compute_uv=False)
    rtol, atol = (1e-4, 1e-7) if dtype in (np.float16, np.float32) else (1e-8, 1e-13)
    axes = fitted.components_
    assert_contract(fitted.singular_values_, exact, dtype)
    assert_allclose(axes @ axes.T, np.eye(k), atol=10 * rtol)
    # The rows must vary along each axis as much as its value says, and most along the first.
    # A null axis feels the others' errors at first order. In float32 it must stay under the floor that makes it null.
    slack = np.where((exact[:k] < atol * exact[0]) & (atol == 1e-7), 2e-6, 4 * atol) * exact[0]
    scores = rows @ axes.T
    assert (abs(np.linalg.norm(scores, axis=0) - exact[:k]) <= 2 * rtol * exact[:k] + slack).all()
    # That feels a tilt towards a stronger axis only at second order. The scores' correlations feel it at first.
    allowed = np.outer(exact[:k] + slack, 10 * rtol * exact[:k] + slack)
    assert (abs(np.triu(scores.T @ scores, 1)) <= allowed).all(), "the scores are correlated"
    if not exact[0]:
        return "constant"

    if "keep_info" in options:
        assert k in counts_for(options["keep_info"], exact, 1, 1e-11)
    elif options.get("n_components") == 0.9:
        assert k in counts_for(0.9, exact, 2, 1e-11)

    # Below this, a value may be the input's own rounding.
    stored = np.abs(case.rows.astype(np.float64)).max(axis=0) / (1 if fitted.scale_ is None else fitted.scale_)
    roundoff = np.finfo(dtype).eps if dtype.kind == "f" else 0
    doubt = (roundoff + 40 * atol) * stored.max() * (n**0.5 + d**0.5)
    if fitted.rank_ is not None:
        assert np.count_nonzero(exact > 2 * max(doubt, atol * exact[0])) <= fitted.rank_
        if case.family != "graded_units":
            assert fitted.rank_ <= np.count_nonzero(exact > 1e-15 * exact[0] * (case.family == "blocks"))
    if k < d and (residual := np.sum(exact[k:] ** 2)) > max(doubt**2 * d, (1e-12 * exact[0]) ** 2 * d):
        assert_allclose(fitted.noise_variance_, residual / (n - 1) / (d - k), rtol=0.01)
    elif k < d:
        assert fitted.noise_variance_ * (n - 1) * (d - k) <= 1.01 * residual + (atol * exact[0]) ** 2 * d

    if options["whiten"]:
        lengths = np.linalg.norm(fitted.transform(case.rows.astype(np.float64)), axis=0) / np.sqrt(n - 1)
        assert_allclose(lengths[exact[:k] > 1e3 * max(doubt, atol * exact[0])], 1, rtol=0.01)
        assert (lengths < 1.1).all()

    if "n_components" in options and n * d < 100_000:
        counts = fitted.component_counts()
        if "keep_info 0.8" in counts:
            assert counts["keep_info 0.8"] in counts_for(0.8, exact, 1, 2 * rtol + d * atol)
        if "95% of the variance" in counts:
            assert counts["95% of the variance"] in counts_for(0.95, exact, 2, 4 * rtol)
    return fitted.solver_


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=int)
    parser.add_argument("--first", type=int, default=0)
    arguments = parser.parse_args()
    routes, failed = Counter(), 0
    for seed in range(arguments.first, arguments.first + arguments.cases):
        case = Case.of(seed)
        try:
            solver, _, reason = verify(case).partition(":")
            routes[solver + " after a failed check" * ("failed its check" in reason)] += 1
        except Exception as error:
            failed += 1
            print(f"{seed}: {case}\n    {type(error).__name__}: {' '.join(str(error).split())[:300]}", flush=True)
    print(dict(routes))
    print(f"{arguments.cases - failed} passed, {failed} failed")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
