import numpy as np
import pytest
import scipy.sparse

import isotrope as iso
from isotrope.compute.plan import Costs, Planner
from isotrope.compute.processor import Processor
from isotrope.core.schema import Schema
from isotrope.core.truncation import Truncation
from isotrope.solvers.choose import choose
from isotrope.solvers.estimate import Request
from isotrope.sources.source import Source
from tests.memory import memory_under
from tests.oracles import assert_contract, exact_svd, with_spreads


@pytest.mark.parametrize(
    ("n", "d", "count", "fill", "solver"),
    [
        (150, 4, 2, 1, "covariance"),
        (1_000_000, 100, 10, 1, "covariance"),
        (600, 40_000, 50, 1, "gram"),
        (8000, 6000, 20, 1, "krylov"),
        (100_000, 100_000, 50, 0.001, "krylov"),
        (8000, 6000, None, 1, "covariance"),
    ],
)
def test_the_shape_picks_the_route(n, d, count, fill, solver):
    assert (
        choose(n, Schema.of(d, np.dtype("float32")), Request(Truncation(count)), Costs(density=fill))[0].solver
        == solver
    )


def test_a_flat_spectrum_is_handed_to_a_direct_route(monkeypatch):
    monkeypatch.setattr(Source, "planner", Planner(processor=Processor.of([])))  # With int16, it would not even start.
    rows = np.random.default_rng(0).standard_normal((20_000, 600), "float32")
    fitted = iso.PCA(4).fit(rows)
    assert fitted.solver_ == "covariance: the spectrum is too flat for iteration to pay"
    exact = np.sqrt(np.linalg.eigvalsh(np.cov(rows.T))[::-1] * 19_999)
    assert_contract(fitted.singular_values_, exact, "float32")


def test_a_request_too_large_for_memory_is_refused_before_any_work():
    rows = scipy.sparse.eye_array(2_000_000, 2_000_000, format="csr")
    with pytest.raises(iso.InputError, match=r"all 2,000,000 components .* GB .* n_components=50"):
        iso.PCA().fit(rows)
    with pytest.raises(iso.InputError, match="GB"):
        iso.cov(rows)


def test_wide_data_builds_nothing_d_by_d():
    rows = with_spreads(30, 20_000, np.arange(1, 31) ** -0.7)
    with memory_under(8 * 20_000**2 / 20):
        fitted = iso.PCA(5).fit(rows)
        score, white = fitted.score(rows), iso.Whitening(eps=1e-3).fit_transform(rows)
        shrunk = iso.Whitening(shrinkage="auto").fit_transform(rows)
    assert np.isfinite(score) and white.shape == shrunk.shape == rows.shape  # noqa: PT018
    assert fitted.solver_.startswith("gram")
    assert_contract(fitted.singular_values_, exact_svd(rows)[0], "float64")
