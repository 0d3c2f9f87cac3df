"""A solver's wrong answer never leaves, however sure of it the solver is."""

from dataclasses import replace

import numpy as np
import pytest

import isotrope as iso
from isotrope.solvers import covariance, krylov, qr, solve
from tests.oracles import assert_contract, assert_same_axes, exact_svd, with_spreads

ROWS = with_spreads(300, 60, np.arange(1.0, 61) ** -1.0)


def with_pairs(estimate, change):
    """Change the pairs alike in the answer and in what the check compares with the scatter."""
    values, axes = change(estimate.eigenvalues, estimate.axes)
    sketch = estimate.sketch._replace(vectors=change(estimate.eigenvalues, estimate.sketch.vectors)[1])
    return replace(estimate, eigenvalues=values, axes=axes, sketch=sketch, errors=np.zeros_like(values))


def turned(axes, angle):
    axes = axes.copy()
    axes[:2] = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]] @ axes[:2]
    return axes


def at(values, index, factor):
    return values * np.where(np.arange(len(values)) == index, factor, 1)


CORRUPTIONS = {
    "huge": lambda values, axes: (at(values, 0, 1e125), axes),
    "NaN value": lambda values, axes: (at(values, 1, np.nan), axes),
    "NaN axis": lambda values, axes: (values, at(axes.T[0], 1, np.nan)[:, None] + axes),
    "a little large": lambda values, axes: (at(values, 2, 1 + 1e-5), axes),
    "a little small": lambda values, axes: (at(values, 0, 1 - 1e-5), axes),
    "rising": lambda values, axes: (values[::-1], axes[::-1]),
    "a long axis": lambda values, axes: (values, at(np.ones(len(axes)), 1, 1 + 1e-5)[:, None] * axes),
    "turned axes": lambda values, axes: (values, turned(axes, 1e-4)),
    "an axis twice": lambda values, axes: (values[[0, 0, *range(2, len(values))]], axes[[0, 0, *range(2, len(axes))]]),
}


def corrupt(monkeypatch, solver, change):
    module = {"krylov": krylov}.get(solver)
    honest = module.solve if module else solve._DIRECT[solver]

    def corrupted(*arguments, **options):
        return with_pairs(honest(*arguments, **options), change)

    monkeypatch.setattr(module, "solve", corrupted) if module else monkeypatch.setitem(solve._DIRECT, solver, corrupted)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_a_wrong_answer_goes_to_a_more_careful_route(solver, corruption, monkeypatch):
    corrupt(monkeypatch, solver, CORRUPTIONS[corruption])
    fitted, (values, axes) = iso.PCA(4, solver=solver).fit(ROWS), exact_svd(ROWS)
    assert fitted.solver_.startswith("qr: an answer failed its check")
    assert_contract(fitted.singular_values_, values, "float64")
    assert_same_axes(fitted.components_, axes, atol=1e-9)


def test_true_pairs_that_are_not_the_largest_are_caught(monkeypatch):
    honest = krylov.solve

    def second_to_fifth(source, request, **options):
        found = honest(source, replace(request, truncation=replace(request.truncation, count=5)), **options)
        return replace(with_pairs(found, lambda values, axes: (values[1:], axes[1:])), request=request)

    monkeypatch.setattr(krylov, "solve", second_to_fifth)
    fitted = iso.PCA(4, solver="krylov").fit(ROWS)
    assert "a larger component was missed" in fitted.solver_
    assert_contract(fitted.singular_values_, exact_svd(ROWS)[0], "float64")


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_a_wrong_answer_from_the_last_route_is_an_error(corruption, monkeypatch):
    corrupt(monkeypatch, "qr", CORRUPTIONS[corruption])
    with pytest.raises(iso.AccuracyError, match="passed the check"):
        iso.PCA(4, solver="qr").fit(ROWS)


@pytest.mark.parametrize(
    ("module", "name", "solver"), [(covariance, "from_moments", "covariance"), (qr, "from_r_factor", "qr")]
)
def test_batches_pass_the_same_check(module, name, solver, monkeypatch):
    honest = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given, **more: with_pairs(honest(*given, **more), CORRUPTIONS["huge"]))
    with pytest.raises(iso.AccuracyError, match="more than the total"):
        iso.PCA(4, solver=solver).partial_fit(ROWS).transform(ROWS)


def test_a_route_on_which_lapack_gives_up_hands_over(monkeypatch, cloud):
    def give_up(*arguments):
        raise np.linalg.LinAlgError("Eigenvalues did not converge")

    monkeypatch.setattr(np.linalg, "eigh", give_up)
    fitted = iso.PCA().fit(cloud)
    assert fitted.solver_ == "qr: LAPACK gave up: Eigenvalues did not converge"
    assert_contract(fitted.singular_values_, exact_svd(cloud)[0], np.float64)
