"""The route for wide data: the n x n products of rows, gathered a slab of columns at a time."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from isotrope.compute.plan import Plan
from isotrope.core.arrays import FLOAT32, FLOAT64, ROUNDING, DType, Matrix, add_outer
from isotrope.core.errors import InputError
from isotrope.core.moments import tsqr
from isotrope.core.projection import SOLVING_OFFSET, split_mean
from isotrope.core.standardization import TOLERANCES
from isotrope.passes.moments import block_variances
from isotrope.solvers.check import probes
from isotrope.solvers.eigh import MatrixError, eigenpairs
from isotrope.solvers.estimate import (
    Estimate,
    Request,
    Sketch,
    correlated_rounding,
    kept_count,
    rank_limit,
    suits_float32,
)
from isotrope.solvers.qr import from_factor
from isotrope.solvers.residual import MANY_PROBES
from isotrope.sources.source import InMemory, Source, share

Result = TypeVar("Result")
Slabs = Iterator[tuple[slice, Any]]

# An eigenvalue this many times another can show in the other's scores, if their axes are not quite orthogonal.
_DOMINANT = 100.0


class _Columns:
    """The standardized rows' columns, a few at a time. They are only roughly centred: `centred` finishes the job."""

    def __init__(self, source: Source, request: Request) -> None:
        self.block = source.whole()
        try:
            moments = InMemory(self.block, source.schema).reduce(block_variances)
        except InputError:
            source.reduce(block_variances)  # Only the source knows which file and line a bad cell came from.
            raise
        self.standardization = request.standardization(source.schema, moments.centre, moments.sum_of_squares)
        self.origin = split_mean(self.standardization.centre, self.standardization.sum_of_squares, SOLVING_OFFSET)[0]
        weights = np.ones(len(self.block)) if self.block.weights is None else self.block.weights
        self.along_mean = np.sqrt(weights / weights.sum()) * request.center

    def centred(self, rows: Matrix) -> Matrix:
        return rows - np.outer(self.along_mean, self.along_mean @ rows)

    def each(self, work: Callable[[Slabs], Result], dtype: DType | None, step: int = 0) -> list[Result]:
        """Give each thread its own run of slabs, ``step`` columns wide. Without a type, they come as stored."""
        block, scale = self.block, self.standardization.scale
        height = len(block)
        step = step or block.tile_length(height, dtype or block.dtype, 8 * height)

        def slab_of(columns: slice) -> Any:
            if dtype is None:
                return block.columns(columns).read()
            slab = next(block.columns(columns).tiles(self.origin[columns].astype(dtype), dtype, height)).dense
            return slab if scale is None else slab / block.send(scale[columns].astype(dtype))

        def slabs(span: slice) -> Slabs:
            for start in range(span.start, span.stop, step):
                columns = slice(start, min(start + step, span.stop))
                yield columns, slab_of(columns)

        n_threads = block.planner.threads(block, height**2, height / 2)
        return share(lambda span: work(slabs(span)), block.width, block, n_threads)

    def gram(self, plan: Plan) -> tuple[Matrix, MatrixError] | None:
        """Return the products of the centred rows, or None if they are out of the plan's range."""
        if (found := self._packed(plan) if plan.kernel == "packed" else self._by_blas(plan)) is None:
            return None
        gram, error = found
        if self.along_mean.any():  # Project the direction of the mean out of both sides.
            image = gram @ self.along_mean
            image -= self.along_mean * (image @ self.along_mean / 2)
            add_outer(gram, -image, self.along_mean)
            add_outer(gram, -self.along_mean, image)
        return gram, error

    def _by_blas(self, plan: Plan) -> tuple[Matrix, MatrixError]:
        def total(slabs: Slabs) -> Matrix:
            products = self.block.zeros(len(self.block), len(self.block))
            for _, slab in slabs:
                columns = slab.T
                self.block.add_products(products, columns, columns)
            return self.block.fetch(products)

        gram = reduce(operator.iadd, self.each(total, plan.arithmetic, plan.tile_rows))
        return gram, MatrixError(ROUNDING[plan.arithmetic] * gram.diagonal())

    def _packed(self, plan: Plan) -> tuple[Matrix, MatrixError] | None:
        from isotrope.passes.packed import accumulator

        block = self.block
        exact = plan.arithmetic != FLOAT64 and block.dtype.kind != "f"
        rounds = plan.arithmetic != FLOAT64 and not exact
        std = math.sqrt(self.standardization.total / (len(block) * block.width)) if rounds else 1

        def total(slabs: Slabs) -> Any:
            products = None
            for columns, slab in slabs:
                products = products or accumulator(plan, block, len(block), columns.start, stds=std)
                products.add(slab.T)
            return products

        parts = self.each(total, None if exact else FLOAT32 if rounds else FLOAT64, plan.tile_rows)
        if (found := reduce(operator.iadd, parts).result(center=False)) is None:
            return None
        gram, sums = found
        return gram, MatrixError(ROUNDING[FLOAT64] * gram.diagonal() + sums.variance, sums.peak if rounds else None)

    def r_factor(self) -> Matrix:
        def factor(slabs: Slabs) -> Matrix:
            parts = (self.centred(self.block.fetch(slab)).T for _, slab in slabs)
            return reduce(tsqr, parts, np.zeros((0, len(self.block))))

        return tsqr(*self.each(factor, FLOAT64))

    def combined(self, left_vectors: Matrix, dtype: DType) -> Matrix:
        """Return ``left_vectors`` times the centred rows."""
        out = np.empty((len(left_vectors), self.block.width))
        left = self.block.send(self.centred(left_vectors.T).T.astype(dtype))

        def write(slabs: Slabs) -> None:
            for columns, slab in slabs:
                out[:, columns] = self.block.fetch(left @ slab)

        self.each(write, dtype, self.block.tile_length(len(self.block), dtype, 4 * len(left_vectors)))
        out[:, self.standardization.sum_of_squares == 0] = 0
        return out


def _orthogonalize(axes: Matrix, dominant: int) -> None:
    """Take the first few axes out of those after them: Gram-Schmidt, to first order.

    The Gram matrix's rounding tilts a weak axis towards a strong one, and scores magnify that by their values' ratio.
    """
    if dominant:
        axes -= np.tril(axes @ axes[:dominant].T, -1) @ axes[:dominant]


def solve(source: Source, request: Request) -> Estimate:
    columns = _Columns(source, request)
    block, standardization = columns.block, columns.standardization
    as_stored = block.weights is None and standardization.scale is None
    vectors = probes(len(block), MANY_PROBES)
    for plan in block.planner.gram(block, suits_float32(standardization, request), as_stored):
        if estimate := _by_gram(columns, request, plan, vectors):
            return estimate
    return _by_qr(columns, request, vectors)


def _by_gram(columns: _Columns, request: Request, plan: Plan, vectors: Matrix) -> Estimate | None:
    """Return None where the plan's arithmetic runs out of range, or does not meet the contract."""
    if (found := columns.gram(plan)) is None:
        return None
    gram, error = found
    standardization = columns.standardization
    rtol, _ = TOLERANCES[standardization.schema.dtype]
    limit = rank_limit(standardization, request)
    values, left_vectors, errors = eigenpairs(gram, error, limit, rtol, request)
    sketch = Sketch(vectors, vectors @ gram, values, left_vectors)
    estimate = Estimate(standardization, request, values, errors, left_vectors, len(values) == limit, sketch)
    count = estimate.count
    if len(left_vectors) < min(count, limit) or not estimate.count_is_certain():
        return None
    if not (errors[:count] <= 2 * rtol * values[:count]).all():
        return None
    dtype = plan.arithmetic if plan.arithmetic.kind == "f" else standardization.schema.dtype
    axes = columns.combined(left_vectors[:count], dtype)
    # Their squared lengths measure the eigenvalues afresh, which catches rounding that was not random.
    measured = np.einsum("ij,ij->i", axes, axes)
    if not (np.abs(measured - values[:count]) <= rtol * measured).all():
        return None
    axes /= np.sqrt(measured)[:, None]
    _orthogonalize(axes, int(np.count_nonzero(measured > _DOMINANT * measured[-1:])))
    if plan.kernel == "blas":
        errors = errors + correlated_rounding(values, dtype)
    return replace(estimate, axes=axes, errors=errors)


def _by_qr(columns: _Columns, request: Request, vectors: Matrix) -> Estimate:
    """Find the left singular vectors without squaring, and decompose the few rows that they give."""
    standardization = columns.standardization
    limit = rank_limit(standardization, request)
    factor = columns.r_factor()
    _, values, left_vectors = np.linalg.svd(factor, full_matrices=False)
    count = min(kept_count(values[:limit], standardization, request), limit)
    leading = from_factor(columns.combined(left_vectors[:count], FLOAT64), standardization, request)
    eigenvalues = np.minimum.accumulate(np.append(leading.eigenvalues, values[count:limit] ** 2))
    sketch = Sketch(vectors, vectors @ factor.T @ factor, values**2, left_vectors)
    return replace(leading, eigenvalues=eigenvalues, errors=np.zeros_like(eigenvalues), sketch=sketch)
