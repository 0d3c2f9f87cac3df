"""The PCA estimator."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np

from isotrope.compute.device import to_host
from isotrope.core.arrays import Array, Matrix, OwnKind, Vector, reciprocal
from isotrope.core.errors import InputError, whole_number
from isotrope.core.schema import Schema, listed
from isotrope.core.truncation import Truncation
from isotrope.estimators.base import SpectralEstimator, fitted
from isotrope.methods.counts import component_counts
from isotrope.methods.model import Model
from isotrope.methods.outliers import Contributions, Outliers
from isotrope.methods.pca import PCAMethod, PCAOptions


@dataclass(eq=False, repr=False)
class PCA(SpectralEstimator, PCAOptions):
    """Exact principal component analysis.

    Parameters
    ----------
    n_components : int, float, "parallel", "cv", "mle" or None
        A count; a share of the variance, above 0 and up to 1.0; as many as parallel analysis, cross-validation or
        Minka's maximum likelihood chooses; or all.
    keep_info : float, optional
        Instead, the share of the sum of singular values to keep.
    center : bool
        Whether to take off each column's mean.
    scale : bool
        Whether to divide each column by its standard deviation. Constant columns are left alone.
    whiten : bool
        Whether to divide the scores by their standard deviations. Null directions give 0.
    rotation : {None, "varimax", "quartimax", "promax", "oblimin", "geomin", "random"}
        Rotates the kept components towards simple structure, as in factor analysis. "random" spreads the variance
        over the scores, for quantising. Neither changes the reconstruction.
    kaiser : bool, optional
        Whether rows of loadings are given unit length while they are rotated. By default, for varimax and promax.
    robust : bool
        Whether to fit only the bulk of the rows, as ROBPCA finds it. Up to a quarter of them may be outliers.
    ddof : float
        Variances are sums of squares over ``n - ddof``.
    missing : {"error", "drop", "mean", "em"}
        What to do about NaN and masked cells. Rows that are dropped get NaN for scores.
    solver : {"auto", "covariance", "gram", "krylov", "qr"}
        Every one meets the accuracy contract, so this changes only the speed.
    random_state : int
        Seeds the Krylov solver's start, parallel analysis, the rotation and the robust search.
    feature_axis : int or str, optional
        The axis, or xarray dimension, that holds the variables. All the others count rows, and `transform` keeps them.
    device : str, optional
        A torch device, such as "cuda", to stream host data through.

    Attributes
    ----------
    components_ : ndarray of shape (k, d)
        The principal axes, one a row.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (k,)
        The variance along each axis, and its share of the total. ``help(PCA)`` lists the other attributes.

    Examples
    --------
    >>> X = [[0, 0], [2, 1], [4, 2], [6, 5]]
    >>> pca = iso.PCA(0.95).fit(X)
    >>> pca.components_.round(2), pca.explained_variance_ratio_.round(2)
    (array([[0.77, 0.64]]), array([0.98]))
    """

    _method_type = PCAMethod

    components_ = fitted[Matrix]("axes", "The principal axes, one a row. With a rotation, the rotated axes.")
    explained_variance_ = fitted[Vector]("variances", "The variance that each component explains.")
    explained_variance_ratio_ = fitted[Vector]("shares", "Each component's share of the total variance.")
    component_correlation_ = fitted[Matrix]("correlation", "The correlations between the scores, k x k.")
    rotation_matrix_ = fitted[Matrix | None]("rotation_matrix", "What the unrotated scores are multiplied by, or None.")
    cv_errors_ = fitted[Vector | None]("cv_errors", 'With "cv", the held-out error of 0, 1, 2, ... components.')
    n_outliers_ = fitted[int | None]("n_outliers", "The number of rows that a robust fit set aside, or None.")
    loadings_ = fitted[Matrix]("loadings", "The axes times their standard deviations, one variable a row.")
    noise_variance_ = fitted[float](
        "spectrum.noise_variance", "The mean variance of the directions that were not kept."
    )
    variable_contributions_ = fitted[Matrix](lambda found: found.axes.T**2, "Each variable's share of each axis.")

    @overload
    def reduce(self, X: OwnKind, *, n_dimensions: int | float | None = None, keep_info: float | None = None) -> Any: ...
    @overload
    def reduce(
        self, X: object, *, n_dimensions: int | float | None = None, keep_info: float | None = None
    ) -> Array: ...
    def reduce(self, X: Any, *, n_dimensions: int | float | None = None, keep_info: float | None = None) -> Any:
        """Return the scores on fewer of the kept components, without a refit.

        Parameters
        ----------
        X : rows of any kind that `fit` takes, with the same columns
        n_dimensions : int or float, optional
            A count, or a share of the variance.
        keep_info : float, optional
            Instead, a share of the sum of singular values.

        Returns
        -------
        ndarray of shape (n, fewer)

        Examples
        --------
        >>> X = [[0, 0], [2, 1], [4, 2], [6, 5]]
        >>> iso.PCA().fit(X).reduce(X, n_dimensions=1).shape
        (4, 1)
        """
        smaller = self.model_.result.truncate(Truncation.of(n_dimensions, keep_info, "n_dimensions"))
        return replace(self.model_, result=smaller).transform(self._source(X), "PCA")

    def _model_behind(self, scores: Schema) -> Model[Any]:
        model = self.model_
        if scores.width >= self.n_components_:
            return model
        if model.result.options.rotation:
            # A slice of rotated scores and what `reduce` returns have one shape, and different meanings.
            raise InputError(
                f"Expected all {self.n_components_} rotated scores a row; got {scores.width}. "
                f"To rebuild rows from fewer, fit with n_components={scores.width}."
            )
        leading, others = model.output_names[: scores.width], model.output_names[scores.width :]
        if set(scores.names or ()) & set(others):
            raise InputError(f"Fewer scores must be the leading ones: {listed(leading)}. Or pass all, with zeros.")
        return replace(model, result=model.result.truncate(Truncation(scores.width)))

    def compress_rows(self, count: int | None = None) -> Matrix:
        """Return a few rows that stand in for all n: the unrotated axes times their singular values.

        Parameters
        ----------
        count : int, optional
            How many. By default k, one for each kept component.

        Returns
        -------
        ndarray of shape (count, d)

        Examples
        --------
        >>> iso.PCA(1, center=False).fit([[3, 6], [4, 8]]).compress_rows()
        array([[ 5., 10.]])
        """
        kept = slice(None if count is None else whole_number("count", count, 1, self.n_components_))
        return self.singular_values_[kept, None] * self.model_.result.spectrum.axes[kept]

    def component_counts(self) -> dict[str, int]:
        """Return how many components each of the usual rules would keep.

        Returns
        -------
        dict
            From each rule's name to its count. A rule that needs more of the spectrum than was found is left out.

        Examples
        --------
        >>> X = [[0, 0], [2, 1], [4, 2], [6, 5]]
        >>> iso.PCA().fit(X).component_counts()["95% of the variance"]
        1
        """
        return component_counts(self.model_.result)

    def row_contributions(self, X: Any) -> Matrix:
        """Return each row's share of each component's variance. Over the training rows, they add up to 1.

        Parameters
        ----------
        X : rows of any kind that `fit` takes, with the same columns

        Returns
        -------
        ndarray of shape (n, k)

        Examples
        --------
        >>> X = [[0, 0], [2, 1], [4, 2], [6, 5]]
        >>> iso.PCA().fit(X).row_contributions(X).sum(axis=0)
        array([1., 1.])
        """
        squares = self.model_.result.score_stds**2 * self.model_.result.spectrum.standardization.dof
        source = self._source(X)
        return _on_host(source.map(*self.model_.forward(source, "PCA"), source.schema.dtype)) ** 2 * reciprocal(squares)

    @overload
    def t2(self, X: OwnKind) -> Any: ...
    @overload
    def t2(self, X: object) -> Vector: ...
    def t2(self, X: Any) -> Any:
        """Return Hotelling's T2: the sum of each row's squared scores, each divided by its component's variance.

        Parameters
        ----------
        X : rows of any kind that `fit` takes, with the same columns

        Returns
        -------
        ndarray of shape (n,)

        Examples
        --------
        >>> iso.PCA(1).fit([[-1, 0], [0, 0], [1, 0]]).t2([[2, 3]])
        array([4.])
        """
        return self._each_row(X, self.model_.result.gaussian.distances)

    @overload
    def q(self, X: OwnKind) -> Any: ...
    @overload
    def q(self, X: object) -> Vector: ...
    def q(self, X: Any) -> Any:
        """Return each row's squared distance from the span of the components.

        Parameters
        ----------
        X : rows of any kind that `fit` takes, with the same columns

        Returns
        -------
        ndarray of shape (n,)

        Examples
        --------
        >>> iso.PCA(1).fit([[-1, 0], [0, 0], [1, 0]]).q([[2, 3]])
        array([9.])
        """
        return self._each_row(X, self.model_.result.gaussian.distances, 2)

    def outliers(self, X: Any, alpha: float = 0.01, *, training: bool = False) -> Outliers:
        """Compare each row's T2 and Q with their control limits.

        Parameters
        ----------
        X : rows of any kind that `fit` takes, with the same columns
        alpha : float
            The share of Gaussian rows that would exceed each limit.
        training : bool
            Whether these are the rows that were fitted. In a small table, they lie closer than new ones would.

        Returns
        -------
        Outliers
            ``t2``, ``q``, ``t2_limit`` and ``q_limit``, and the masks ``by_t2``, ``by_q`` and ``flagged``.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal(size=(200, 3)) * [5, 1, 1]
        >>> iso.PCA(1).fit(X).outliers([[1, 0, 0], [0, 9, 0]]).flagged
        array([False,  True])
        """
        distances = self._measure(X, self.model_.result.gaussian.distances, 2)
        return Outliers.of(self.model_.result, _on_host(distances), alpha, training)

    def contributions(self, X: Any) -> Contributions:
        """Split each row's T2 and Q among the variables, to show why it is unusual.

        Parameters
        ----------
        X : rows of any kind that `fit` takes, with the same columns
            The rows to explain, such as those that `outliers` flagged.

        Returns
        -------
        Contributions
            ``t2`` and ``q``, each of shape (n, d). No entry is negative, and each row adds up to its distance.

        Examples
        --------
        >>> rng = np.random.default_rng(0)
        >>> X = rng.standard_normal((200, 1)) + 0.1 * rng.standard_normal((200, 5))
        >>> int(iso.PCA(1).fit(X).contributions([[0, 0, 0, 2, 0]]).q.argmax())
        3
        """
        parts = self._measure(X, self.model_.result.gaussian.contributions, 2 * self.n_features_in_)
        return Contributions(*np.hsplit(_on_host(parts), 2))


def _on_host(results: Any) -> Matrix:
    return np.asarray(to_host(results))
