"""Maximum-likelihood factor analysis."""

import numpy as np

import isotrope as iso
from benchmarks.registry import Contest, workload

# The log-likelihood a row by which a peer may fall short of ours and still count.
PEER_SHORTFALL = 1e-3


@workload("17", "ML factor analysis, 20,000 x 200 float64, 10 factors", floor=20, goal=40)
def factor_analysis():
    from sklearn.decomposition import FactorAnalysis

    n, d, k = 20_000, 200, 10
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((n, k)) @ rng.standard_normal((k, d))
    rows += rng.standard_normal((n, d)) * rng.uniform(0.5, 2, d)
    sample = np.cov(rows.T)

    def loss(model):
        covariance = model.get_covariance()
        return (np.linalg.slogdet(covariance)[1] + np.trace(np.linalg.solve(covariance, sample))) / 2

    def ours():
        return iso.FactorAnalysis(k).fit(rows)

    def check(model):
        # The likelihood's gradient with respect to the covariance vanishes on the loadings and on the diagonal.
        precision = np.linalg.inv(model.get_covariance())
        gradient = precision - precision @ sample @ precision
        assert np.abs(gradient.diagonal() * model.noise_variance_).max() < 1e-4
        assert np.abs(gradient @ model.components_.T).max() < 1e-6

    # statsmodels takes minutes on this, so it is left out.
    peers = {
        f"sklearn {solver}": lambda solver=solver: FactorAnalysis(k, svd_method=solver).fit(rows)
        for solver in ("randomized", "lapack")
    }
    for steps in (0, 1):
        peers[f"sklearn iterated_power={steps}"] = lambda steps=steps: FactorAnalysis(k, iterated_power=steps).fit(rows)
    best = loss(ours())
    return Contest(ours, peers, check, lambda model: loss(model) < best + PEER_SHORTFALL)


@workload("17a", "Factor analysis with varimax, 1,000 x 30 float64, 5 factors")
def questionnaire():
    from sklearn.decomposition import FactorAnalysis

    n, d, k = 1000, 30, 5
    rng = np.random.default_rng(0)
    loadings = np.eye(k)[np.arange(d) % k] * rng.uniform(0.5, 0.8, (d, 1))
    rows = rng.standard_normal((n, k)) @ loadings.T + rng.standard_normal((n, d)) * (1 - loadings.max(1) ** 2) ** 0.5

    def recovers(model):
        found = np.abs(model.components_.T)
        return np.abs(found[:, found[:k].argmax(axis=1)] - loadings).max() < 0.15

    def check(model):
        assert recovers(model)

    peers = {
        f"sklearn {solver}": lambda solver=solver: FactorAnalysis(k, rotation="varimax", svd_method=solver).fit(rows)
        for solver in ("randomized", "lapack")
    }
    return Contest(lambda: iso.FactorAnalysis(k, rotation="varimax").fit(rows), peers, check, recovers)
