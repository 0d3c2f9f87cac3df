"""The route for wide data: the n x n products of rows, gathered a slab of columns at a time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from isotrope.core.arrays import FLOAT32, FLOAT64, ROUNDING, DType, Matrix
from isotrope.core.errors import InputError
from isotrope.core.moments import tsqr
from isotrope.core.projection import SOLVING_OFFSET, split_mean
from isotrope.core.standardization import TOLERANCES
from isotrope.passes.moments import block_variances
from isotrope.solvers.check import probes
from isotrope.solvers.eigh import eigenpairs
from isotrope.solvers.estimate import Estimate, Request, Sketch, kept_count, rank_limit, suits_float32
from isotrope.solvers.qr import from_factor
from isotrope.solvers.residual import MANY_PROBES
from isotrope.sources.source import InMemory, Source, share

Result = TypeVar("Result")


class _Slabs:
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

    def each(self, work: Callable[[Iterator[tuple[slice, Any]]], Result], dtype: DType) -> list[Result]:
        """Give each thread its own run of slabs."""
        block, scale, height = self.block, self.standardization.scale, len(self.block)
        step = block.tile_length(height, dtype, 8 * height)

        def slabs(span: slice) -> Iterator[tuple[slice, Any]]:
            for start in range(span.start, span.stop, step):
                columns = slice(start, min(start + step, span.stop))
                origin = self.origin[columns].astype(dtype)
                slab = next(block.columns(columns).tiles(origin, dtype, height)).dense
                yield columns, slab if scale is None else slab / block.send(scale[columns].astype(dtype))

        return share(
            lambda span: work(slabs(span)), block.width, block, block.planner.threads(block, height**2, height / 2)
        )

    def gram(self, dtype: DType) -> Matrix:
        def total(slabs: Iterator[tuple[slice, Any]]) -> Matrix:
            products = self.block.zeros(len(self.block), len(self.block))
            for _, slab in slabs:
                self.block.add_products(products, columns := slab.T, columns)
            return self.block.fetch(products)

        return reduce(operator.add, self.each(total, dtype))

    def root(self) -> Matrix:
        def factor(slabs: Iterator[tuple[slice, Any]]) -> Matrix:
            parts = (self.centred(self.block.fetch(slab)).T for _, slab in slabs)
            return reduce(tsqr, parts, np.zeros((0, len(self.block))))

        return tsqr(*self.each(factor, FLOAT64))

    def combined(self, left_vectors: Matrix, dtype: DType) -> Matrix:
        """Return ``left_vectors`` times the centred rows."""
        out, left = (
            np.empty((len(left_vectors), self.block.width)),
            self.block.send(self.centred(left_vectors.T).T.astype(dtype)),
        )

        def write(slabs: Iterator[tuple[slice, Any]]) -> None:
            for columns, slab in slabs:
                out[:, columns] = self.block.fetch(left @ slab)

        self.each(write, dtype)
        out[:, self.standardization.sum_of_squares == 0] = 0
        return out


def solve(source: Source, request: Request) -> Estimate:
    slabs = _Slabs(source, request)
    standardization, rtol = slabs.standardization, TOLERANCES[slabs.standardization.schema.dtype][0]
    limit, vectors = rank_limit(standardization, request), probes(len(slabs.block), MANY_PROBES)
    for dtype in (FLOAT32, FLOAT64) if suits_float32(standardization, request) else (FLOAT64,):
        gram = slabs.gram(dtype)
        rounding_error = ROUNDING[dtype] * gram.diagonal()
        gram = slabs.centred(slabs.centred(gram).T)
        found = eigenpairs(gram, rounding_error, min(request.truncation.count or limit, limit), rtol, request)
        values, left_vectors, errors = found.first(limit)
        sketch = Sketch(vectors, vectors @ gram, values, left_vectors)
        estimate = Estimate(standardization, request, values, errors, left_vectors, len(values) == limit, sketch)
        count = estimate.count
        if (errors[:count] <= 2 * rtol * values[:count]).all() and estimate.count_is_sure():
            axes = slabs.combined(left_vectors[:count], dtype)
            # Their squared lengths measure the eigenvalues afresh, which catches rounding that was not random.
            measured = np.einsum("ij,ij->i", axes, axes)
            if (np.abs(measured - values[:count]) <= rtol * measured).all():
                axes /= np.sqrt(measured)[:, None]
                return replace(estimate, axes=axes)
    # Squaring lost the weak components, so find the left singular vectors by QR, and decompose the few rows that they
    # give.
    root = slabs.root()
    _, values, left_vectors = np.linalg.svd(root, full_matrices=False)
    count = min(kept_count(values[:limit], standardization, request), limit)
    leading = from_factor(slabs.combined(left_vectors[:count], FLOAT64), standardization, request)
    eigenvalues = np.minimum.accumulate(np.append(leading.eigenvalues, values[count:limit] ** 2))
    sketch = Sketch(vectors, vectors @ root.T @ root, values**2, left_vectors)
    return replace(leading, eigenvalues=eigenvalues, errors=np.zeros_like(eigenvalues), sketch=sketch)
