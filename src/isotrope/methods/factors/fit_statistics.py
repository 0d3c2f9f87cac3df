"""How well a factor model fits, and whether the correlations were worth factoring. Formulas follow R's psych."""

from __future__ import annotations

from dataclasses import dataclass
from math import nan

import numpy as np

from isotrope.core.arrays import Matrix, Vector
from isotrope.methods.factors.correlations import Correlations, WideCorrelations


@dataclass(frozen=True)
class FitStatistics:
    """A statistic is NaN where it does not exist: the correlations are singular, or nothing is left to test."""

    dof: int
    chi2: float = nan
    p_value: float = nan
    rmsea: float = nan
    tli: float = nan
    bic: float = nan
    kmo: float = nan
    bartlett_chi2: float = nan
    bartlett_p_value: float = nan


def degrees_of_freedom(d: int, k: int) -> int:
    """Count the correlations, less the free loadings."""
    return ((d - k) ** 2 - (d + k)) // 2


def fit_statistics(
    correlations: Correlations | WideCorrelations, n: float, loadings: Matrix, uniquenesses: Vector
) -> FitStatistics:
    """Judge unrotated loadings against the correlations of ``n`` rows."""
    from scipy.special import chdtrc

    d, k = loadings.shape
    dof, pairs = degrees_of_freedom(d, k), degrees_of_freedom(d, 0)
    if isinstance(correlations, WideCorrelations) or correlations.inverse is None or n <= d:
        return FitStatistics(dof)
    log_determinant = correlations.log_determinant
    effective_n = n - 1 - (2 * d + 5) / 6  # Bartlett's correction, here and below.
    null_chi2 = max(-log_determinant, 0) * effective_n
    values = {
        "kmo": _kmo(correlations.matrix, correlations.inverse),
        "bartlett_chi2": null_chi2,
        "bartlett_p_value": chdtrc(pairs, null_chi2),
    }
    effective_n -= 2 * k / 3
    if dof > 0 and effective_n > 0:
        misfit = _likelihood_loss(correlations.matrix, loadings, uniquenesses) - log_determinant - d
        chi2 = max(misfit, 0) * effective_n
        null_ratio = -log_determinant * effective_n / pairs
        values |= {
            "chi2": chi2,
            "p_value": chdtrc(dof, chi2),
            "rmsea": np.sqrt(max(chi2 / (dof * n) - 1 / (n - 1), 0)),
            "tli": (null_ratio - chi2 / dof) / (null_ratio - 1),
            "bic": chi2 - dof * np.log(n),
        }
    return FitStatistics(dof, **{name: float(value) for name, value in values.items()})


def scale_keys(pattern: Matrix) -> Matrix:
    """Give each item to the factor on which it loads highest: 1 there, or -1 if it is reversed, and 0 elsewhere."""
    return np.sign(pattern) * (np.abs(pattern).argmax(axis=1)[:, None] == np.arange(pattern.shape[1]))


def reliabilities(pattern: Matrix, uniquenesses: Vector, scale_variances: Vector) -> tuple[Vector, Vector]:
    """Return Cronbach's alpha and McDonald's omega total, given the variance of each factor's keyed sum of items."""
    members = np.abs(scale_keys(pattern))
    items = members.sum(axis=0)
    variances = np.where((items > 1) & (scale_variances > 0), scale_variances, nan)
    return items / np.maximum(items - 1, 1) * (1 - items / variances), 1 - uniquenesses @ members / variances


def _likelihood_loss(matrix: Matrix, loadings: Matrix, uniquenesses: Vector) -> float:
    """Return log det M + trace(M^-1 R) for the model's correlations M, by Woodbury's identity."""
    weighted = loadings / uniquenesses[:, None]
    inner = np.eye(loadings.shape[1]) + loadings.T @ weighted
    common = np.linalg.solve(inner, weighted.T @ matrix @ weighted).trace()
    return np.sum(np.log(uniquenesses) + 1 / uniquenesses) + np.linalg.slogdet(inner)[1] - common


def _kmo(matrix: Matrix, inverse: Matrix) -> float:
    """Return Kaiser, Meyer and Olkin's measure: how much of the correlation goes when the rest is held fixed."""
    scale = inverse.diagonal() ** -0.5
    plain, partial = (np.sum(np.triu(each, 1) ** 2) for each in (matrix, inverse * np.outer(scale, scale)))
    return plain / (plain + partial) if plain else nan
