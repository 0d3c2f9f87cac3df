"""What all the estimators share: scikit-learn's protocol, over a `Model`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import wraps
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, overload

import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from isotrope.compute.threads import job
from isotrope.core.arrays import Array, Matrix, OwnKind, Vector
from isotrope.core.errors import InputError, option, seed_of
from isotrope.core.schema import Schema
from isotrope.core.summary import Summary
from isotrope.estimators.keywords import refuse_sklearn_keywords
from isotrope.inputs import source_of
from isotrope.methods.model import Batches, Model
from isotrope.passes.products import apply_at_once
from isotrope.sources.buffers import frozen
from isotrope.sources.source import RowFunction, Source

if TYPE_CHECKING:
    # scikit-learn ships no types, and a type checker accepts any attribute or argument of a class with an untyped base.

    class TransformerMixin:
        def set_output(self, *, transform: str | None = None) -> Self: ...

    class BaseEstimator:
        def get_params(self, deep: bool = True) -> dict[str, Any]: ...
        def set_params(self, **params: Any) -> Self: ...
        def set_fit_request(self, *, sample_weight: bool | str | None) -> Self: ...
        def __sklearn_tags__(self) -> Any: ...
        def _repr_mimebundle_(self, **options: Any) -> dict[str, str]: ...
        @property
        def _repr_html_(self) -> Callable[[], str]: ...

else:
    from sklearn.base import BaseEstimator, TransformerMixin

Value = TypeVar("Value")


class fitted(property, Generic[Value]):
    """A fitted attribute, read from the method's result on demand: ``mean_ = fitted[Vector]("centre.mean", "...")``.

    The type goes in the brackets because an annotation in a dataclass's body would make a parameter.
    """

    def __init__(self, path: str | Callable[[Any], Any], doc: str) -> None:
        read = attrgetter(path) if isinstance(path, str) else path
        super().__init__(lambda estimator: _read_only(read(estimator.model_.result)))
        self.__doc__ = doc

    if TYPE_CHECKING:

        def __get__(self, estimator: Any, owner: type | None = None, /) -> Value: ...  # type: ignore[override]


def _read_only(value: Any) -> Any:
    # An edit in place would reach some parts of a model and not others, and give wrong scores without a word.
    return frozen(value) if isinstance(value, np.ndarray) else value


@dataclass(eq=False, repr=False, kw_only=True)
class _InputOptions:
    missing: str = "error"
    feature_axis: int | str | None = None
    device: Any = None


class Estimator(TransformerMixin, BaseEstimator, _InputOptions):
    """A subclass is a dataclass that names its method, and inherits that method's options as its parameters."""

    _method_type: ClassVar[Any]
    _state: Model[Any] | Batches

    mean_ = fitted[Vector]("centre.mean", "The mean that is taken off each column.")
    n_samples_ = fitted[int]("centre.rows", "The number of rows that were fitted.")
    n_components_ = fitted[int]("projection.forward.width", "The number of columns that come out.")

    if not TYPE_CHECKING:  # A type checker should go by the dataclass's own signature.

        def __new__(cls, *args: Any, **params: Any) -> Self:
            if params:
                refuse_sklearn_keywords(cls, params)
            return super().__new__(cls)

        @wraps(BaseEstimator.set_params)
        def set_params(self, **params: Any) -> Self:
            refuse_sklearn_keywords(type(self), params)
            return super().set_params(**params)

    @classmethod
    def from_model(cls, model: Model[Any]) -> Self:
        """Wrap a model that was fitted elsewhere."""
        estimator = cls(**vars(model.result.options), missing=model.missing_values.policy)
        estimator._state = model
        return estimator

    def _method(self) -> Any:
        options = {name: getattr(self, name) for name in self._method_type.__dataclass_fields__}
        if "random_state" in options:
            options["random_state"] = seed_of(options["random_state"])
        return self._method_type(**options)

    def _source(self, X: Any, weights: Any = None) -> Source:
        return source_of(X, weights, self.device, self.feature_axis)

    def _scores_at_once(self, model: Model[Any], X: Any) -> Any:
        return apply_at_once(model.result.projection.forward, X) if self.feature_axis is None else None

    def _scores(self, model: Model[Any], source: Source) -> Any:
        """Return a source's scores, unless ``set_output`` is about to make a table of what is not one."""
        scores = model.transform(source, type(self).__name__)
        table = getattr(self, "_sklearn_output_config", {}).get("transform", get_config()["transform_output"])
        if table == "default":
            return scores
        if isinstance(scores, Iterator):
            reason = "an iterator's scores come a block at a time"
        elif scores.ndim != 2 or (source.axes.feature_axis == 0 if source.axes else self.feature_axis in (0, -2)):
            reason = f"with {option('feature_axis', self.feature_axis)} the scores keep the input's axes"
        else:
            return scores
        raise InputError(
            f'A {table} table has a column for each score, but {reason}. Call set_output(transform="default").'
        )

    def _fitted_state(self) -> Model[Any] | Batches:
        try:
            return self._state
        except AttributeError:
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call fit first.") from None

    @property
    def model_(self) -> Model[Any]:
        """The frozen model behind the fitted attributes."""
        state = self._fitted_state()
        return state.model if isinstance(state, Batches) else state

    @property
    def _schema(self) -> Schema:
        return self._fitted_state().schema

    @property
    def n_features_in_(self) -> int:
        """The number of columns that were fitted."""
        return self._schema.width

    @property
    def feature_names_in_(self) -> Array:
        """The names of the columns that were fitted, if they all had one."""
        names = self._schema.names
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError("The columns that were fitted had no names.")
        return np.array(names, dtype=object)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the rows of ``X``.

        Parameters
        ----------
        X : array, table, sparse matrix, tensor, Dask collection, iterable of blocks, or paths
            One observation a row, unless ``feature_axis`` says otherwise. Also h5py, Zarr, xarray and AnnData, a column
            of vectors, and what `open_dataset` returns.
        y : ignored
        sample_weight : array of shape (n,), optional
            A weight counts as that many copies of its row. With ``feature_axis``, it may have the other axes' shape.

        Returns
        -------
        self

        Examples
        --------
        >>> iso.PCA(1).fit([[0, 0], [4, 8]], sample_weight=[3, 1]).mean_
        array([1., 2.])
        """
        self._state = Model.fit(self._method(), self._source(X, sample_weight), self.missing)
        return self

    @overload
    def transform(self, X: OwnKind) -> Any: ...
    @overload
    def transform(self, X: object) -> Array: ...
    def transform(self, X: Any) -> Any:
        """Return the scores of the rows of ``X``.

        Parameters
        ----------
        X : rows of any kind that `fit` takes, with the same columns

        Returns
        -------
        ndarray of shape (n, k)
            float32 for float32 and float16 input, else float64. Tensors give tensors, xarray gives xarray, Dask gives a
            lazy array, and an iterator gives an iterator. With ``feature_axis``, the k scores take that axis's place.

        Examples
        --------
        >>> iso.PCA(1).fit([[-3, -4], [3, 4]]).transform([[6, 8]])
        array([[10.]])
        """
        model = self.model_
        scores = self._scores_at_once(model, X)
        return self._scores(model, self._source(X)) if scores is None else scores

    @overload
    def fit_transform(self, X: OwnKind, y: Any = None, sample_weight: Any = None) -> Any: ...
    @overload
    def fit_transform(self, X: object, y: Any = None, sample_weight: Any = None) -> Array: ...
    @job
    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit to ``X``, and return its scores.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`, but ``X`` is read twice, so it cannot be an iterator.

        Returns
        -------
        ndarray of shape (n, k)
            As from `transform`.

        Examples
        --------
        >>> iso.PCA(1).fit_transform([[-3, -4], [3, 4]])
        array([[-5.],
               [ 5.]])
        """
        source = self._source(X, sample_weight)
        if not source.rereadable:
            raise InputError("An iterator can be read only once. Call fit, then transform with a new iterator.")
        with source.between_passes():
            model = Model.fit(self._method(), source, self.missing)
            source.weights = None
            scores = self._scores_at_once(model, X)
            scores = self._scores(model, source) if scores is None else scores
        self._state = model
        return scores

    @overload
    def inverse_transform(self, X: OwnKind) -> Any: ...
    @overload
    def inverse_transform(self, X: object) -> Array: ...
    def inverse_transform(self, X: Any) -> Any:
        """Rebuild rows, in the input's units, from their scores.

        Parameters
        ----------
        X : scores of shape (n, k), of any kind that `fit` takes
            A PCA that is not rotated also takes the leading scores alone, as `PCA.reduce` returns them.

        Returns
        -------
        ndarray of shape (n, d)
            Of the same kind and dtype as from `transform`.

        Examples
        --------
        >>> iso.PCA(1).fit([[-3, -4], [3, 4]]).inverse_transform([[10]])
        array([[6., 8.]])
        """
        scores = self._source(X)
        return self._model_behind(scores.schema).inverse_transform(scores)

    def _model_behind(self, scores: Schema) -> Model[Any]:
        return self.model_

    def _measure(self, X: Any, function: RowFunction, width: int = 1) -> Any:
        return self.model_.measure(self._source(X), function, width, type(self).__name__)

    def _each_row(self, X: Any, function: RowFunction, width: int = 1) -> Any:
        """Return the last of some measures, laid out as the rows are."""
        source = self._source(X)
        return source.in_place(self.model_.measure(source, function, width, type(self).__name__)[:, -1])

    def summary(self) -> Summary:
        """Describe the fit.

        Returns
        -------
        Summary
            A string, which a notebook shows as tables.

        Examples
        --------
        >>> X = [[0, 0], [2, 1], [4, 2], [6, 5]]
        >>> print(iso.PCA(1).fit(X).summary())
        PCA...
        Variance explained...
        """
        return self.model_.summary()

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns that come out.

        Parameters
        ----------
        input_features : sequence of str, optional
            The input's names. They must match any that were fitted.

        Returns
        -------
        ndarray of str

        Examples
        --------
        >>> X = [[0, 0], [2, 1], [4, 2], [6, 5]]
        >>> iso.PCA(2).fit(X).get_feature_names_out().tolist()
        ['PC1', 'PC2']
        """
        schema = self._schema
        if input_features is not None:
            given = tuple(input_features)
            if len(given) != schema.width:
                raise InputError(
                    f"input_features should have length equal to number of features ({schema.width}), got {len(given)}"
                )
            if hasattr(self, "feature_names_in_") and given != schema.names:
                raise InputError("input_features is not equal to feature_names_in_")
            schema = Schema.of(schema.width, schema.dtype, given)
        return np.array(self.model_.result.output_names(schema), dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle: dict[str, str] = super()._repr_mimebundle_(**options)
        return bundle | {"text/html": self._repr_html_()} if "text/html" in bundle else bundle

    @property
    def _repr_html_(self) -> Callable[[], str]:
        return self.summary()._repr_html_ if self.__sklearn_is_fitted__() else super()._repr_html_


class GaussianMixin:
    """The likelihood and the covariance, for an `Estimator` whose result has a Gaussian model."""

    _measure: Callable[..., Any]
    _each_row: Callable[..., Any]

    if TYPE_CHECKING:

        @property
        def model_(self) -> Model[Any]: ...

    @overload
    def score_samples(self, X: OwnKind) -> Any: ...
    @overload
    def score_samples(self, X: object) -> Vector: ...
    def score_samples(self, X: Any) -> Any:
        """Return each row's log-likelihood under the Gaussian that `get_covariance` describes.

        Parameters
        ----------
        X : rows of any kind that `fit` takes, with the same columns

        Returns
        -------
        ndarray of shape (n,)

        Examples
        --------
        >>> iso.PCA().fit([[-1], [0], [1]]).score_samples([[0], [2]]).round(2)
        array([-0.92, -2.92])
        """
        return self._each_row(X, self.model_.result.gaussian.log_density)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log-likelihood of the rows.

        Parameters
        ----------
        X : rows of any kind that `fit` takes, with the same columns
        y : ignored

        Returns
        -------
        float

        Examples
        --------
        >>> round(iso.PCA().fit([[-1], [0], [1]]).score([[0], [2]]), 2)
        -1.92
        """
        scores = self._measure(X, self.model_.result.gaussian.log_density)
        return float(scores[scores == scores].mean())  # Dropped rows are NaN.

    @job
    def get_covariance(self) -> Matrix:
        """Return the model's covariance, in the input's units.

        Returns
        -------
        ndarray of shape (d, d)

        Examples
        --------
        >>> X = [[0, 0], [2, 1], [4, 2], [6, 5]]
        >>> np.allclose(iso.PCA().fit(X).get_covariance(), iso.cov(X))
        True
        """
        return self.model_.result.gaussian.covariance()

    @job
    def get_precision(self) -> Matrix:
        """Return the inverse of the model's covariance, on its span.

        Returns
        -------
        ndarray of shape (d, d)

        Examples
        --------
        >>> X = [[0, 0], [2, 1], [4, 2], [6, 5]]
        >>> np.allclose(iso.PCA().fit(X).get_precision() @ iso.cov(X), np.eye(2))
        True
        """
        return self.model_.result.gaussian.precision()


class SpectralEstimator(Estimator, GaussianMixin):
    """An estimator over a `Spectrum`, which can take its rows in batches."""

    components_ = fitted[Matrix]("spectrum.axes", "The principal axes, one a row.")
    singular_values_ = fitted[Vector]("spectrum.values", "The singular value along each axis.")
    explained_variance_ = fitted[Vector]("spectrum.variances", "The variance along each axis.")
    explained_variance_ratio_ = fitted[Vector]("spectrum.shares", "Each axis's share of the total variance.")
    scale_ = fitted[Vector | None]("spectrum.standardization.scale", "What each column is divided by, or None.")
    rank_ = fitted[int | None]("spectrum.rank", "The rank, or None where only leading components were asked for.")
    solver_ = fitted[str]("spectrum.solver", "The solver that ran, a colon, and the reason.")

    @property
    def n_samples_seen_(self) -> int:
        """The number of rows so far, in all batches. Reading it does not start the decomposition."""
        state = self._fitted_state()
        return int((state.stats if isinstance(state, Batches) else state.result).centre.rows)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of any size. The result is that of one fit to all the rows, and is worked out on first use.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        self

        Examples
        --------
        >>> pca = iso.PCA(1).partial_fit([[0, 0]]).partial_fit([[2, 1], [4, 2]])
        >>> pca.mean_
        array([2., 1.])
        """
        method = self._method()
        before = Batches.behind(self._state) if self.__sklearn_is_fitted__() else None
        batch = Batches.of(method, self._source(X, sample_weight), self.missing)
        self._state = before.joined(batch, method, self.missing, type(self).__name__) if before else batch
        return self

    def merge(self, other: Self) -> Self:
        """Return a new estimator, with these parameters, fitted to the rows of both.

        Parameters
        ----------
        other : a fitted estimator of the same class, with the same columns

        Returns
        -------
        estimator

        Examples
        --------
        >>> first, second = iso.PCA(1).partial_fit([[0, 0]]), iso.PCA(1).partial_fit([[2, 1], [4, 2]])
        >>> first.merge(second).mean_
        array([2., 1.])
        """
        if type(other) is not type(self):
            raise InputError(f"A {type(self).__name__} merges only with another; got {type(other).__name__}.")
        merged: Self = clone(self)
        theirs, ours = Batches.behind(other._fitted_state()), Batches.behind(self._fitted_state())
        merged._state = ours.joined(theirs, self._method(), self.missing, type(self).__name__)
        return merged
