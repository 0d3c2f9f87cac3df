"""The factor analysis estimator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

from isotrope.core.arrays import Matrix
from isotrope.estimators.base import Estimator, GaussianMixin, fitted
from isotrope.methods.factors.analysis import FactorMethod, FactorOptions, MatrixFactorMethod, check_missing
from isotrope.methods.model import Model


@dataclass(eq=False, repr=False)
class FactorAnalysis(Estimator, GaussianMixin, FactorOptions):
    """Exploratory factor analysis, on the correlation scale.

    Parameters
    ----------
    n_components : int, "parallel" or None
        The number of factors. Without a count, parallel analysis chooses it.
    method : {"ml", "minres", "paf"}
        Maximum likelihood, minimum residual, or iterated principal axes.
    rotation : {None, "varimax", "quartimax", "promax", "oblimin", "geomin"}
        The last three let the factors correlate.
    scores : {"regression", "bartlett"}
        What `transform` gives: the scores with the least error, or the unbiased ones.
    correlation : {"pearson", "polychoric"}
        Polychoric correlations suit rating scales.
    kaiser : bool, optional
        Whether rows of loadings are given unit length while they are rotated. By default, for varimax and promax.
    n_starts : int
        The starts from which a rotation is sought, and the most for a likelihood that may have several maxima.
    min_uniqueness : float
        The bound at which a uniqueness stops, and is named as a Heywood case.
    tol : float
        The largest gradient ("paf": the largest change in a communality) that counts as converged.
    max_iter : int
        The steps after which a fit gives up, with a warning.
    random_state : int
        Seeds those starts, and parallel analysis.
    missing, device
        As for `PCA`.
    """

    _method_type = FactorMethod

    loadings_ = fitted("loadings", "The pattern: each variable's regression on the factors, one variable a row.")
    structure_ = fitted("structure", "Each variable's correlations with the factors.")
    factor_correlation_ = fitted("factor_correlation", "The correlations between the factors.")
    communalities_ = fitted("communalities", "The share of each variable's variance that the factors explain.")
    uniquenesses_ = fitted("uniquenesses", "The share that they do not.")
    heywood_ = fitted("heywood", "Marks the variables whose uniqueness is at its bound.")
    explained_variance_ = fitted("variances", "The standardised variance that each factor explains.")
    explained_variance_ratio_ = fitted("shares", "The same, as a share of the total.")
    scale_ = fitted("standardization.scale", "What each column is divided by.")
    components_ = fitted(lambda found: found.loadings.T * found.stds, "The pattern in the input's units, k x d.")
    noise_variance_ = fitted(lambda found: found.uniquenesses * found.stds**2, "The uniquenesses in those units.")
    chi2_ = fitted("statistics.chi2", "The likelihood-ratio statistic, with Bartlett's correction.")
    dof_ = fitted("statistics.dof", "Its degrees of freedom.")
    p_value_ = fitted("statistics.p_value", "The chance of a misfit this large, if these factors are enough.")
    rmsea_ = fitted("statistics.rmsea", "The root mean square error of approximation.")
    tli_ = fitted("statistics.tli", "The Tucker-Lewis index.")
    bic_ = fitted("statistics.bic", "The chi-square, less its degrees of freedom times log n.")
    kmo_ = fitted("statistics.kmo", "The Kaiser-Meyer-Olkin measure of sampling adequacy.")
    bartlett_chi2_ = fitted("statistics.bartlett_chi2", "Bartlett's statistic for there being no correlation at all.")
    bartlett_p_value_ = fitted("statistics.bartlett_p_value", "Its p-value.")
    n_iter_ = fitted("n_iter", "The steps that extraction took.")
    converged_ = fitted("converged", "Whether extraction and rotation both converged.")

    def _method(self) -> Any:
        check_missing(self.correlation, self.missing)
        return super()._method()

    def fit_covariance(self, matrix: Any, n_obs: float) -> Self:
        """Fit to the covariance or correlation matrix of ``n_obs`` rows.

        A matrix holds no means, so `transform` then expects centred rows (standardised, for correlations).
        """
        self._state = Model.fit(MatrixFactorMethod(**vars(self._method()), n_obs=n_obs), self._source(matrix))
        return self

    def get_covariance(self) -> Matrix:
        """Return the model's covariance, in the input's units."""
        return self._where_varying(super().get_covariance())

    def get_precision(self) -> Matrix:
        """Return the inverse of the model's covariance, on the columns that vary."""
        return self._where_varying(super().get_precision())

    def _where_varying(self, matrix: Matrix) -> Matrix:
        constant = self.model_.result.stds == 0
        matrix[constant] = matrix[:, constant] = 0
        return matrix
