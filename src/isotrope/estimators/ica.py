"""The ICA estimator."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from isotrope.estimators.base import Estimator, fitted
from isotrope.methods.ica.analysis import ICAMethod, ICAOptions


@dataclass(eq=False, repr=False)
class ICA(Estimator, ICAOptions):
    """Independent component analysis, of super- and sub-Gaussian sources alike.

    The sources have variance 1, and come in order of the variance that they explain.

    Parameters
    ----------
    n_components : int, float or None
        Look among this many principal components, or this share of the variance. By default, as many as the rank.
    method : {"auto", "fastica", "picard-o", "picard"}
        The first three seek the same uncorrelated sources: "auto" opens with FastICA and finishes with Picard-O.
        "picard" maximises the likelihood, and lets the sources correlate.
    fun : {"logcosh", "exp", "cube"}
        The measure of non-Gaussianity.
    exclude : sequence of int, optional
        Makes `transform` do what `remove` does, for a pipeline or a model that is saved to clean other rows.
    scale : bool
        Whether to standardise the columns before a reduction. Without one, units make no difference.
    tol : float
        The largest entry of the gradient, on all the rows, that counts as converged.
    max_iter : int
        The steps after which a fit gives up, with a warning.
    random_state : int
        Seeds the start.
    ddof, missing, device
        As for `PCA`.
    """

    _method_type = ICAMethod

    components_ = fitted("components", "The unmixing matrix, k x d: the sources are ``(X - mean_) @ components_.T``.")
    mixing_ = fitted("mixing", "What one unit of each source adds to each column, d x k.")
    n_components_ = fitted(lambda found: len(found.components), "The number of sources.")
    explained_variance_ratio_ = fitted("shares", "Each source's share of the total variance.")
    kurtosis_ = fitted("kurtosis", "Each source's excess kurtosis: 0 for a Gaussian.")
    skewness_ = fitted("skewness", "Each source's skewness.")
    looks_gaussian_ = fitted("gaussian_looking", "Marks the sources that cannot be told from Gaussian noise.")
    rank_ = fitted("rank", "The rank, or None where only leading components were asked for.")
    gradient_norm_ = fitted("gradient_norm", "The gradient's largest entry, on all the rows.")
    converged_ = fitted("converged", "Whether that is within ``tol``.")
    n_iter_ = fitted("n_iter", "The steps that the last optimiser took on all the rows.")

    def remove(self, X: Any, components: Any) -> Any:
        """Return ``X`` less these sources, counted from 0. All else stays, even what lies outside the sources."""
        return replace(self.model_, result=self.model_.result.excluding(components)).transform(self._source(X), "ICA")
