"""The factor analysis estimator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

from isotrope.core.arrays import Mask, Matrix, Vector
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
    missing : {"error", "drop", "mean", "em", "pairwise"}
        As for `PCA`. "pairwise" takes each correlation from the rows that have both its cells, as psych does.
    feature_axis, device
        As for `PCA`.

    Attributes
    ----------
    loadings_ : ndarray of shape (d, k)
        Each variable's regression on the factors.
    uniquenesses_ : ndarray of shape (d,)
        The share of each variable's variance that the factors leave. ``help(FactorAnalysis)`` lists the others.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(2000, 1)) + rng.normal(size=(2000, 4))
    >>> iso.FactorAnalysis(1).fit(X).loadings_.ravel().round(1)
    array([0.7, 0.7, 0.7, 0.7])
    """

    _method_type = FactorMethod

    loadings_ = fitted[Matrix](
        "loadings", "The pattern: each variable's regression on the factors, one variable a row."
    )
    structure_ = fitted[Matrix]("structure", "Each variable's correlations with the factors.")
    factor_correlation_ = fitted[Matrix]("factor_correlation", "The correlations between the factors.")
    communalities_ = fitted[Vector]("communalities", "The share of each variable's variance that the factors explain.")
    uniquenesses_ = fitted[Vector]("uniquenesses", "The share of each variable's variance that the factors leave.")
    heywood_ = fitted[Mask]("heywood", "Marks the variables whose uniqueness is at its bound.")
    explained_variance_ = fitted[Vector]("variances", "The standardised variance that each factor explains.")
    explained_variance_ratio_ = fitted[Vector]("shares", "Each factor's share of the total standardised variance.")
    scale_ = fitted[Vector]("standardization.scale", "What each column is divided by.")
    components_ = fitted[Matrix](
        lambda found: found.loadings.T * found.stds, "The pattern in the input's units, k x d."
    )
    noise_variance_ = fitted[Vector](
        lambda found: found.uniquenesses * found.stds**2, "The uniquenesses in the input's units."
    )
    alpha_ = fitted[Vector]("alpha", "Cronbach's standardised alpha, of the items that load highest on each factor.")
    omega_ = fitted[Vector]("omega", "McDonald's omega total, of the items that load highest on each factor.")
    chi2_ = fitted[float]("statistics.chi2", "The likelihood-ratio statistic, with Bartlett's correction.")
    dof_ = fitted[int]("statistics.dof", "The degrees of freedom of ``chi2_``.")
    p_value_ = fitted[float]("statistics.p_value", "The chance of a misfit this large, if these factors are enough.")
    rmsea_ = fitted[float]("statistics.rmsea", "The root mean square error of approximation.")
    tli_ = fitted[float]("statistics.tli", "The Tucker-Lewis index.")
    bic_ = fitted[float]("statistics.bic", "The chi-square, less its degrees of freedom times log n.")
    kmo_ = fitted[float]("statistics.kmo", "The Kaiser-Meyer-Olkin measure of sampling adequacy.")
    bartlett_chi2_ = fitted[float](
        "statistics.bartlett_chi2", "Bartlett's statistic for there being no correlation at all."
    )
    bartlett_p_value_ = fitted[float]("statistics.bartlett_p_value", "The p-value of ``bartlett_chi2_``.")
    n_iter_ = fitted[int]("n_iter", "The steps that extraction took.")
    converged_ = fitted[bool]("converged", "Whether extraction and rotation both converged.")

    def _method(self) -> Any:
        check_missing(self.correlation, self.missing)
        return super()._method()

    def fit_covariance(self, matrix: Any, n_obs: float) -> Self:
        """Fit to the covariance or correlation matrix of ``n_obs`` rows.

        A matrix holds no means, so `transform` then expects centred rows (standardised, for correlations).

        Parameters
        ----------
        matrix : array or table of shape (d, d)
        n_obs : float
            The number of rows behind it, for the tests of fit.

        Returns
        -------
        self

        Examples
        --------
        >>> correlations = 0.64 + 0.36 * np.eye(4)
        >>> iso.FactorAnalysis(1).fit_covariance(correlations, n_obs=200).loadings_.ravel().round(3)
        array([0.8, 0.8, 0.8, 0.8])
        """
        self._state = Model.fit(MatrixFactorMethod(**vars(self._method()), n_obs=n_obs), self._source(matrix))
        return self

    def get_covariance(self) -> Matrix:
        """Return the model's covariance, in the input's units.

        Returns
        -------
        ndarray of shape (d, d)

        Examples
        --------
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(2000, 1)) + rng.normal(size=(2000, 4))
        >>> iso.FactorAnalysis(1).fit(X).get_covariance()[0].round()
        array([2., 1., 1., 1.])
        """
        return self._where_varying(super().get_covariance())

    def get_precision(self) -> Matrix:
        """Return the inverse of the model's covariance, on the columns that vary.

        Returns
        -------
        ndarray of shape (d, d)

        Examples
        --------
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(2000, 1)) + rng.normal(size=(2000, 4))
        >>> fa = iso.FactorAnalysis(1).fit(X)
        >>> np.allclose(fa.get_precision() @ fa.get_covariance(), np.eye(4))
        True
        """
        return self._where_varying(super().get_precision())

    def _where_varying(self, matrix: Matrix) -> Matrix:
        constant = self.model_.result.stds == 0
        matrix[constant] = matrix[:, constant] = 0
        return matrix
