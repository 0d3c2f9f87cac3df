"""Nanosecond timestamps beside floats and gaps, on a platform whose long double is float64."""

import dask.dataframe
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import isotrope as iso
from isotrope.inputs import source_of
from tests.stores import SOLVERS, as_array

EPOCH = 1_800_000_000_000_000_000
RNG = np.random.default_rng(0)
STEPS = RNG.integers(-50, 50, 400)
STAMPS, FLOATS = EPOCH + STEPS, STEPS / 2 + 9 * RNG.laplace(size=400)
SHIFTED = np.column_stack([STEPS, FLOATS])
COLUMNS = {"at": STAMPS, "x": FLOATS}
LISTS = [list(row) for row in zip(STAMPS.tolist(), FLOATS.tolist(), strict=True)]

TABLES = {
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "pandas, unsigned": lambda: pd.DataFrame(COLUMNS).astype({"at": "uint64"}),
    "pandas, nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "arrow": lambda: pa.table(COLUMNS),
    "dask": lambda: dask.dataframe.from_pandas(pd.DataFrame(COLUMNS), 3),
    "lists": lambda: LISTS,
    "objects": lambda: np.array(LISTS, object),
    "through a device": lambda: source_of(pd.DataFrame(COLUMNS), device="cpu"),
}


@pytest.fixture(autouse=True)
def short_long_double(monkeypatch):
    monkeypatch.setattr(np, "longdouble", np.float64)


@pytest.mark.parametrize("table", TABLES)
def test_timestamps_beside_floats_keep_their_spread(table, any_size):
    assert_allclose(iso.var(TABLES[table]()), SHIFTED.var(axis=0, ddof=1), rtol=1e-12)
    assert_allclose(iso.cov(TABLES[table]()), np.cov(SHIFTED.T), rtol=1e-12)
    # A long double that was asked for in some other way would get past the patch.
    assert next(source_of(TABLES[table]()).blocks()).read().dtype.char not in "gG"


@pytest.mark.parametrize("table", ["pandas", "polars", "arrow", "lists"])
@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_and_the_scores_see_that_spread(table, solver):
    fitted, plain = iso.PCA(1, solver=solver).fit(TABLES[table]()), iso.PCA(1).fit(SHIFTED)
    assert_allclose(fitted.singular_values_, plain.singular_values_, rtol=1e-8)
    assert_allclose(as_array(fitted.transform(TABLES[table]())), plain.transform(SHIFTED), atol=1e-6)


@pytest.mark.parametrize("model", [iso.Whitening(), iso.ICA(), iso.FactorAnalysis(1)], ids=repr)
@pytest.mark.filterwarnings("ignore:Too few degrees")
def test_every_method_sees_it(model):
    assert_allclose(model.fit_transform(TABLES["pandas"]()), model.fit_transform(SHIFTED), atol=1e-4)


def test_shrinkage_and_batches_see_it():
    table = TABLES["pandas"]()
    assert_allclose(iso.Whitening(shrinkage="auto").fit_transform(table).std(axis=0), 1, atol=0.1)
    batched = iso.PCA().partial_fit(table[:150]).partial_fit(table[150:])
    assert_allclose(batched.singular_values_, iso.PCA().fit(SHIFTED).singular_values_, rtol=1e-10)


def test_a_long_table_keeps_its_floats_digits():
    steps, floats = np.tile(STEPS, 400), np.tile(FLOATS, (15, 400)).T * np.arange(1, 16)
    table = pd.DataFrame(floats).assign(at=EPOCH + steps)
    assert_allclose(iso.cov(table), np.cov(floats.T, steps), rtol=1e-10)


def test_pairs_and_other_axes():
    assert_allclose(iso.cov(STAMPS, FLOATS), np.cov(SHIFTED.T), rtol=1e-12)
    assert_allclose(iso.cov(-STAMPS, STAMPS.astype("uint64")), np.cov(-STEPS, STEPS), rtol=1e-12)
    both = pd.DataFrame({"start": STAMPS, "end": np.full(400, float(EPOCH))})
    assert_allclose(iso.var(both, axis=1), STEPS**2 / 2)


@pytest.mark.parametrize(
    "gappy",
    [
        pl.DataFrame({"at": [*STAMPS.tolist(), None]}),
        pd.DataFrame({"at": pd.array([*STAMPS.tolist(), None], "Int64")}),
        np.ma.masked_equal(np.append(STAMPS, -999), -999),
        [*STAMPS.tolist(), None],
    ],
    ids=["polars", "pandas", "masked", "list"],
)
def test_timestamps_beside_gaps_keep_their_spread(gappy):
    assert_allclose(iso.var(gappy, missing="drop"), STEPS.var(ddof=1), rtol=1e-12)
    for policy in ("mean", "em"):
        assert_allclose(iso.var(gappy, missing=policy), STEPS.var(ddof=1), rtol=0.01)
    with pytest.raises(iso.InputError, match="row 400"):
        iso.var(gappy)


def test_bad_cells_beside_timestamps_are_placed():
    table = TABLES["pandas"]()
    table.loc[7, "x"] = np.inf
    with pytest.raises(iso.InputError, match='row 7, column "x" is inf'):
        iso.PCA().fit(table)
    with pytest.raises(iso.InputError, match="Complex data"):
        iso.cov(SHIFTED.astype(complex))
