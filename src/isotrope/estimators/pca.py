"""The PCA estimator."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from isotrope.compute.device import to_host
from isotrope.core.arrays import Matrix, reciprocal
from isotrope.core.truncation import Truncation
from isotrope.estimators.base import SpectralEstimator, fitted
from isotrope.methods.counts import component_counts
from isotrope.methods.outliers import Contributions, Outliers
from isotrope.methods.pca import PCAMethod, PCAOptions


@dataclass(eq=False, repr=False)
class PCA(SpectralEstimator, PCAOptions):
    """Exact principal component analysis.

    Parameters
    ----------
    n_components : int, float, "parallel" or None
        A count; a share of the variance, above 0 and up to 1.0; as many as parallel analysis keeps; or all.
    keep_info : float, optional
        Instead, the share of the sum of singular values to keep.
    center : bool
        Whether to take off each column's mean.
    scale : bool
        Whether to divide each column by its standard deviation. Constant columns are left alone.
    whiten : bool
        Whether to divide the scores by their standard deviations. Null directions give 0.
    ddof : float
        Variances are sums of squares over ``n - ddof``.
    missing : {"error", "drop", "mean", "em"}
        What to do about NaN and masked cells. Rows that are dropped get NaN for scores.
    solver : {"auto", "covariance", "gram", "krylov", "qr"}
        Every one meets the accuracy contract, so this changes only the speed.
    random_state : int
        Seeds the Krylov solver's start, and parallel analysis.
    device : str, optional
        A torch device, such as "cuda", to stream host data through.
    """

    _method_type = PCAMethod

    loadings_ = fitted("loadings", "The axes times their standard deviations, one variable a row.")
    noise_variance_ = fitted("spectrum.noise_variance", "The mean variance of the directions that were not kept.")
    variable_contributions_ = fitted(lambda found: found.spectrum.axes.T**2, "Each variable's share of each axis.")

    def reduce(self, X: Any, *, n_dimensions: int | float | None = None, keep_info: float | None = None) -> Any:
        """Return the scores on fewer of the kept components, without a refit."""
        smaller = self.model_.result.truncate(Truncation.of(n_dimensions, keep_info, "n_dimensions"))
        return replace(self.model_, result=smaller).transform(self._source(X), "PCA")

    def compress_rows(self) -> Matrix:
        """Return k rows that stand in for all n: the axes times their singular values."""
        return self.singular_values_[:, None] * self.components_

    def component_counts(self) -> dict[str, int]:
        """Return how many components each of the usual rules would keep."""
        return component_counts(self.model_.result)

    def row_contributions(self, X: Any) -> Matrix:
        """Return each row's share of each component's variance. Over the training rows, they add up to 1."""
        squares = (
            np.full(self.n_components_, self.model_.result.spectrum.standardization.dof)
            if self.whiten
            else self.singular_values_**2
        )
        return _on_host(self.model_.transform(self._source(X), "PCA")) ** 2 * reciprocal(squares)

    def _distances(self, X: Any) -> Any:
        return self._measure(X, self.model_.result.gaussian.distances, 2)

    def t2(self, X: Any) -> Any:
        """Return Hotelling's T2: each row's squared distance from the mean within the components, in their spreads."""
        return self._measure(X, self.model_.result.gaussian.distances)[:, 0]

    def q(self, X: Any) -> Any:
        """Return each row's squared distance from the span of the components."""
        return self._distances(X)[:, 1]

    def outliers(self, X: Any, alpha: float = 0.01, *, training: bool = False) -> Outliers:
        """Compare T2 and Q with limits that a share ``alpha`` of Gaussian rows would each pass.

        Set ``training`` for the rows that were fitted: in a small table, they lie closer than new ones would.
        """
        return Outliers.of(self.model_.result, _on_host(self._distances(X)), alpha, training)

    def contributions(self, X: Any) -> Contributions:
        """Split each row's T2 and Q among the variables, to show why it is unusual.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The rows to explain, such as those that `outliers` flagged.

        Returns
        -------
        Contributions
            ``t2`` and ``q``, each of shape (n, d). No entry is negative, and each row adds up to its distance.

        Examples
        --------
        >>> import numpy as np
        >>> import isotrope as iso
        >>> rng = np.random.default_rng(0)
        >>> X = rng.standard_normal((200, 1)) + 0.1 * rng.standard_normal((200, 5))
        >>> int(iso.PCA(1).fit(X).contributions([[0, 0, 0, 2, 0]]).q.argmax())
        3
        """
        parts = self._measure(X, self.model_.result.gaussian.contributions, 2 * self.n_features_in_)
        return Contributions(*np.hsplit(_on_host(parts), 2))


def _on_host(results: Any) -> Matrix:
    return np.asarray(to_host(results))
