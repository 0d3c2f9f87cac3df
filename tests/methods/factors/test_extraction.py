from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from isotrope.methods.factors.correlations import Correlations, WideCorrelations, leading_eigenpairs
from isotrope.methods.factors.extraction import EXTRACTIONS, Limits, maximum_likelihood, minimum_residual
from tests.oracles import table

LIMITS = Limits(0.005, 1e-7, 10_000)


@pytest.mark.parametrize("method", EXTRACTIONS)
@given(seed=st.integers(0, 10**6), k=st.integers(1, 3))
def test_a_model_that_holds_exactly_is_recovered(method, seed, k):
    rng = np.random.default_rng(seed)
    loadings = np.tile(np.eye(k), (5, 1)) * rng.uniform(0.5, 0.8, (5 * k, 1)) + rng.uniform(-0.1, 0.1, (5 * k, k))
    common = loadings @ loadings.T
    fit = EXTRACTIONS[method](Correlations(common + np.diag(1 - common.diagonal())), k, LIMITS)
    assert fit.converged
    assert_allclose(fit.loadings @ fit.loadings.T, common, atol=1e-4)
    assert_allclose(fit.uniquenesses, 1 - common.diagonal(), atol=1e-4)


def test_minimum_residual_leaves_less_residual_than_maximum_likelihood():
    matrix = table("harman74_cor").to_numpy()

    def residual(extract):
        loadings = extract(Correlations(matrix), 4, LIMITS).loadings
        return np.sum(np.triu(matrix - loadings @ loadings.T, 1) ** 2)

    assert residual(minimum_residual) < 0.995 * residual(maximum_likelihood)


@pytest.mark.parametrize(("n", "d"), [(20, 60), (200, 300)])
def test_a_root_gives_what_its_square_gives(n, d):
    rng = np.random.default_rng(0)
    root = rng.standard_normal((n, 3)) @ rng.standard_normal((3, d)) + rng.standard_normal((n, d))
    root /= np.linalg.norm(root, axis=0)
    wide, whole = (
        maximum_likelihood(each, 3, LIMITS) for each in (WideCorrelations(root), Correlations(root.T @ root))
    )
    assert_allclose(wide.loadings @ wide.loadings.T, whole.loadings @ whole.loadings.T, atol=1e-6)


def discrepancy(matrix, loadings, uniquenesses):
    model = loadings @ loadings.T + np.diag(uniquenesses)
    return np.linalg.slogdet(model)[1] + np.trace(np.linalg.solve(model, matrix))


def best_by_brute_force(matrix, k):
    """Minimise over loadings and uniquenesses together, from many starts."""
    d, rng = len(matrix), np.random.default_rng(0)

    def loss(flat):
        loadings, unique = flat[d:].reshape(d, k), flat[:d]
        precision = np.linalg.inv(loadings @ loadings.T + np.diag(unique))
        slope = precision - precision @ matrix @ precision
        return discrepancy(matrix, loadings, unique), np.append(slope.diagonal(), 2 * slope @ loadings)

    bounds = [(0.005, 1)] * d + [(-1, 1)] * (d * k)
    starts = (np.append(rng.uniform(0.05, 1, d), rng.uniform(-0.5, 0.5, d * k)) for _ in range(15))
    return min(minimize(loss, start, jac=True, bounds=bounds, tol=1e-12).fun for start in starts)


def one_factor(seed):
    rng = np.random.default_rng(seed)
    return np.corrcoef((rng.standard_normal((150, 1)) + rng.standard_normal((150, 9))).T)


@pytest.mark.parametrize("seed", [19, 22])
def test_further_starts_find_the_higher_maximum_of_too_many_factors(seed):
    matrix = one_factor(seed)
    first, best = (maximum_likelihood(Correlations(matrix), 2, replace(LIMITS, n_starts=n)) for n in (1, 20))
    losses = [discrepancy(matrix, fit.loadings, fit.uniquenesses) for fit in (first, best)]
    assert losses[1] < min(losses[0] - 1e-3, best_by_brute_force(matrix, 2) + 1e-6)
    assert (first.beat_first_start, best.beat_first_start, best.converged) == (False, True, True)


def test_a_sound_fit_draws_no_further_start(monkeypatch):
    matrix = one_factor(0)
    monkeypatch.setattr(np.random, "default_rng", None)
    assert maximum_likelihood(Correlations(matrix), 1, replace(LIMITS, n_starts=20)).converged


@pytest.mark.parametrize("size", [3, 17, 64, 200])
def test_a_cut_through_equal_eigenvalues_gives_orthonormal_vectors(size):
    values, vectors = leading_eigenpairs(0.7 * np.eye(size) + 0.3, 2)
    assert_allclose(values, [0.7 + 0.3 * size, 0.7])
    assert_allclose(vectors.T @ vectors, np.eye(2), atol=1e-12)


@pytest.mark.parametrize("count", [2, 3, 5])
def test_iteration_is_not_trapped_by_a_start_among_weaker_factors(count):
    matrix = np.kron(np.diag([0.3, 0.5, 0.7]), np.ones((50, 50)))
    np.fill_diagonal(matrix, 1)
    scale = np.repeat([0.7, 0.5, 0.3], 50) ** -0.5
    scaled = matrix * np.outer(scale, scale)
    values, vectors = Correlations(matrix).scaled_eigenpairs(
        scale, count, np.eye(150)[:, ::50][:, np.arange(count) % 3]
    )
    assert_allclose(values, np.linalg.eigvalsh(scaled)[::-1][:count])
    assert_allclose(scaled @ vectors, vectors * values, atol=1e-9)
