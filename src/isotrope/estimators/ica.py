"""The ICA estimator."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, overload

from isotrope.core.arrays import Array, Mask, Matrix, OwnKind, Vector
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
    ddof, missing, feature_axis, device
        As for `PCA`.

    Attributes
    ----------
    components_ : ndarray of shape (k, d)
        The unmixing matrix: the sources are ``(X - mean_) @ components_.T``.
    mixing_ : ndarray of shape (d, k)
        What one unit of each source adds to each column. ``help(ICA)`` lists the other attributes.

    Examples
    --------
    >>> sources = np.random.default_rng(0).laplace(size=(2000, 2))
    >>> X = sources @ [[3, 3], [1, -1]]
    >>> unmixed = iso.ICA().fit_transform(X)
    >>> bool(abs(iso.corr(unmixed[:, 0], sources[:, 0])[0, 1]) > 0.99)
    True
    """

    _method_type = ICAMethod

    components_ = fitted[Matrix](
        "components", "The unmixing matrix, k x d: the sources are ``(X - mean_) @ components_.T``."
    )
    mixing_ = fitted[Matrix]("mixing", "What one unit of each source adds to each column, d x k.")
    n_components_ = fitted[int](lambda found: len(found.components), "The number of sources.")
    explained_variance_ratio_ = fitted[Vector]("shares", "Each source's share of the total variance.")
    kurtosis_ = fitted[Vector]("kurtosis", "Each source's excess kurtosis: 0 for a Gaussian.")
    skewness_ = fitted[Vector]("skewness", "Each source's skewness.")
    looks_gaussian_ = fitted[Mask]("gaussian_looking", "Marks the sources that cannot be told from Gaussian noise.")
    rank_ = fitted[int | None]("rank", "The rank, or None where only leading components were asked for.")
    gradient_norm_ = fitted[float]("gradient_norm", "The gradient's largest entry, on all the rows.")
    converged_ = fitted[bool]("converged", "Whether ``gradient_norm_`` is within ``tol``.")
    n_iter_ = fitted[int]("n_iter", "The steps that the last optimiser took on all the rows.")

    @overload
    def remove(self, X: OwnKind, components: Any) -> Any: ...
    @overload
    def remove(self, X: object, components: Any) -> Array: ...
    def remove(self, X: Any, components: Any) -> Any:
        """Return ``X`` less some of its sources. All else stays, even what lies outside the sources.

        Parameters
        ----------
        X : rows of any kind that `fit` takes, with the same columns
        components : int or sequence of int
            The sources to take out, counted from 0.

        Returns
        -------
        ndarray of shape (n, d)

        Examples
        --------
        >>> sources = np.random.default_rng(0).laplace(size=(2000, 2))
        >>> X = sources @ [[3, 3], [1, -1]]
        >>> iso.var(iso.ICA().fit(X).remove(X, [0])).round()
        array([2., 2.])
        """
        return replace(self.model_, result=self.model_.result.excluding(components)).transform(self._source(X), "ICA")
