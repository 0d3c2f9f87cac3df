"""Variance, covariance and correlation."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack, overload

import numpy as np

from isotrope.compute.device import to_host
from isotrope.compute.threads import job
from isotrope.core import moments
from isotrope.core.arrays import Matrix, OwnKind, Vector
from isotrope.core.errors import InputError, check_amount
from isotrope.core.schema import Schema
from isotrope.inputs import is_dask, is_paths, is_store, is_stream, is_table, source_of, unwrapped
from isotrope.methods.imputation import complete_moments, without_missing
from isotrope.passes.moments import at_once, moments_of
from isotrope.passes.products import is_few
from isotrope.sources.array import SideBySide, explained, readable, real_array
from isotrope.sources.integers import common_dtype, exceeds_float64
from isotrope.sources.sliced import Sliced
from isotrope.sources.source import InMemory, Source

# BLAS sums this many numbers on one thread whatever its limit, so they need not wait their turn for it.
_UNTHREADED_CELLS = 2048
_at_once_job = job(at_once)


class _Options(TypedDict, total=False):
    ddof: float
    weights: Any
    missing: str
    device: Any


@overload
def var(x: OwnKind, *, axis: int | None = 0, **options: Unpack[_Options]) -> Any: ...
@overload
def var(x: object, *, axis: int | None = 0, **options: Unpack[_Options]) -> Vector: ...
def var(
    x: Any, *, axis: int | None = 0, ddof: float = 1, weights: Any = None, missing: str = "error", device: Any = None
) -> Any:
    """Return the variance along an axis, in float64.

    Parameters
    ----------
    x : array, table, sparse matrix, tensor, Dask collection, iterator of blocks, or paths
    axis : int or None
        The axis that holds the observations. None takes all the values as one variable.
    ddof : float
        The sum of squares is divided by ``n - ddof``: 1 gives the unbiased estimate, 0 the population's variance.
    weights : array of shape (n,), optional
        How many times each observation counts.
    missing : {"error", "drop", "mean", "em"}
        What to do about NaN and masked cells. "drop" leaves out the whole observation.
    device : str, optional
        A torch device, such as "cuda", to stream host data through.

    Returns
    -------
    ndarray
        Shaped as ``x`` without ``axis``, so a vector gives a scalar. A tensor gives a tensor.

    Examples
    --------
    >>> iso.var([[1, 10], [2, 20], [3, 30]])
    array([  1., 100.])
    """
    check_amount("ddof", ddof)
    rows, shape = _observations_first(x, axis)
    like, found = _moments(rows, weights, missing, device, diagonal=True)
    variances = found.variance(ddof)
    return like(variances if shape is None else variances.reshape(shape)[()])


@overload
def cov(x: OwnKind, y: Any = None, **options: Unpack[_Options]) -> Any: ...
@overload
def cov(x: object, y: Any = None, **options: Unpack[_Options]) -> Matrix: ...
def cov(
    x: Any, y: Any = None, *, ddof: float = 1, weights: Any = None, missing: str = "error", device: Any = None
) -> Any:
    """Return the covariance matrix of the columns of ``x``, in float64.

    Parameters
    ----------
    x : array, table, sparse matrix, tensor, Dask collection, iterator of blocks, or paths
    y : array, optional
        As in MATLAB, ``cov(x, y)`` flattens two inputs of one shape, and gives 2 x 2.
    ddof, weights, missing, device
        As for `var`.

    Returns
    -------
    ndarray of shape (d, d)
        A vector gives a scalar, and a tensor gives a tensor.

    Examples
    --------
    >>> iso.cov([[1, 6], [2, 4], [3, 2]])
    array([[ 1., -2.],
           [-2.,  4.]])
    """
    check_amount("ddof", ddof)
    rows, scalar = _variables(x, y)
    like, found = _moments(rows, weights, missing, device)
    covariance = found.scatter  # Nobody else holds it, and a second d x d matrix can take as long as the first.
    covariance /= found.centre.degrees_of_freedom(ddof)
    return like(covariance[(0, 0) if scalar else ()])


@overload
def corr(x: OwnKind, y: Any = None, **options: Unpack[_Options]) -> Any: ...
@overload
def corr(x: object, y: Any = None, **options: Unpack[_Options]) -> Matrix: ...
def corr(
    x: Any, y: Any = None, *, ddof: float = 1, weights: Any = None, missing: str = "error", device: Any = None
) -> Any:
    """Return Pearson's correlations between the columns of ``x``, in float64.

    Parameters
    ----------
    x, y, ddof, weights, missing, device
        As for `cov`. ``ddof`` cancels out.

    Returns
    -------
    ndarray of shape (d, d)
        A constant column gives NaN.

    Examples
    --------
    >>> iso.corr([[1, 1], [2, 3], [3, 2]])
    array([[1. , 0.5],
           [0.5, 1. ]])
    """
    check_amount("ddof", ddof)
    rows, scalar = _variables(x, y)
    like, found = _moments(rows, weights, missing, device)
    return like(found.correlation()[(0, 0) if scalar else ()])


@dataclass(frozen=True, eq=False)
class TableMoments(moments.Moments):
    """The count, mean and scatter of some rows. Adding two, of the same columns, gives those of all their rows.

    Attributes
    ----------
    count : float
        The number of rows, or their total weight.
    mean : ndarray of shape (d,)
    scatter : ndarray of shape (d, d)
        The sums of products of deviations from the mean.

    Examples
    --------
    >>> both = iso.Moments.of([[1, 6]]) + iso.Moments.of([[2, 4], [3, 2]])
    >>> both.mean, both.variance()
    (array([2., 4.]), array([1., 4.]))
    """

    schema: Schema

    @classmethod
    def of(cls, x: Any, *, weights: Any = None, missing: str = "error") -> TableMoments:
        """Gather the moments of the rows of ``x``.

        Parameters
        ----------
        x, weights, missing
            As for `cov`.

        Returns
        -------
        Moments

        Examples
        --------
        >>> iso.Moments.of([[0, 0], [4, 8]], weights=[3, 1]).mean
        array([1., 2.])
        """
        source = source_of(_variables(x, None)[0], weights)
        return cls(**vars(moments_of(without_missing(source, missing)[0])), schema=source.schema)

    def __add__(self, other: moments.Moments) -> TableMoments:
        if not isinstance(other, TableMoments):
            return NotImplemented
        schema = self.schema.join(other.schema, "the first Moments", self.count, other.count)
        return TableMoments(**vars(super().__add__(other)), schema=schema)


# The public name. The solvers' own Moments carry no schema, and so do not check that columns agree.
Moments = TableMoments


def _moments(rows: Any, weights: Any, missing: str, device: Any, diagonal: bool = False) -> tuple[Any, moments.Moments]:
    """Return what turns a statistic into the kind of array that the rows were, and their moments."""
    if is_few(rows) and (diagonal or rows.shape[1] <= len(rows)) and weights is device is None and missing == "error":
        gather = at_once if rows.size <= _UNTHREADED_CELLS else _at_once_job
        if few := gather(rows, diagonal):
            return lambda statistic: statistic, few
    source = source_of(rows, weights, device)
    found = complete_moments(source, missing, diagonal)[0]
    source.announce()
    return source.like, found


def _variables(x: Any, y: Any) -> tuple[Any, bool]:
    """Return the rows to take the covariance of, and whether it should be a scalar."""
    x = _indexable(x)
    scalar = y is None and len(getattr(x, "shape", ())) == 1
    return _pair(x, y) if y is not None else x.reshape(-1, 1) if scalar else x, scalar


def _indexable(x: Any) -> Any:
    """Turn lists and series into arrays. Other containers have sources of their own."""
    if type(x) is np.ndarray and x.dtype.kind == "f":
        return x
    if is_dask(x):
        return x.to_frame() if hasattr(x, "to_frame") and x.ndim == 1 else x
    is_whole = isinstance(x, Source) or is_paths(x) or is_stream(x) or is_table(x) or is_store(x)
    with explained(x):
        return x if is_whole else unwrapped(x).values


def _observations_first(x: Any, axis: int | None) -> tuple[Any, tuple[int, ...] | None]:
    """Return rows to take the columns' variances of, and the shape to give those, if it is not a vector's."""
    x = _indexable(x)
    dimensions = len(getattr(x, "shape", (0, 0)))
    if axis is not None and not -dimensions <= axis < dimensions:
        raise InputError(f"axis={axis} is out of range for {dimensions} dimension(s).")
    if dimensions == 2 and axis in (0, -2):
        return x, None
    if is_store(x) and dimensions > 2 and axis in (0, -dimensions):
        return Sliced(unwrapped(x).values), tuple(x.shape[1:])
    if is_store(x) and dimensions > 2:
        x = real_array(x)
    elif is_store(x) or (is_table(x) and not is_dask(x)):
        x = source_of(x).whole().read()
    if not hasattr(x, "reshape"):
        raise InputError("Rows that are streamed have variances only along axis=0.")
    if axis is None:
        return x.reshape(-1, 1), ()
    moved = x.T if dimensions == 2 else x.movedim(axis, 0) if hasattr(x, "movedim") else np.moveaxis(x, axis, 0)
    return moved.reshape(moved.shape[0], math.prod(moved.shape[1:])), tuple(moved.shape[1:])


def _pair(x: Any, y: Any) -> Source:
    x, y = (real_array(to_host(values)) for values in (x, y))
    if np.squeeze(x).shape != np.squeeze(y).shape:
        raise InputError(f"x and y must have the same shape; got {x.shape} and {y.shape}.")
    vectors = [readable(values.reshape(-1)) for values in (x, y)]
    wide = any(exceeds_float64(values.reshape(-1), values.dtype) for values in (x, y))
    return InMemory.of(SideBySide(vectors, common_dtype([vector.dtype for vector in vectors], wide)))
