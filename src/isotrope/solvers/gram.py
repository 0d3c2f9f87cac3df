"""The route for wide data: the n x n products of rows, gathered a slab of columns at a time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from isotrope.core.arrays import FLOAT32, FLOAT64, ROUNDING, DType, Matrix
from isotrope.core.frame import TOLERANCES
from isotrope.core.moments import triangle
from isotrope.core.projection import SOLVING_OFFSET, split_mean
from isotrope.passes.moments import block_variances
from isotrope.solvers.check import probes
from isotrope.solvers.eigen import eigenpairs
from isotrope.solvers.estimate import Estimate, Request, Sketch, kept_count, rank_limit, suits_float32
from isotrope.solvers.qr import from_factor
from isotrope.solvers.residual import MANY_PROBES
from isotrope.sources.source import Held, Source, share

Result = TypeVar("Result")


class _Slabs:
    """A frame's columns, a few at a time. They are only roughly centred: `centred` finishes the job."""

    def __init__(self, source: Source, request: Request) -> None:
        self.block = source.whole()
        moments = Held(self.block, source.layout).reduce(block_variances)
        self.frame = request.standardization(source.layout, moments.centre, moments.squares)
        self.origin = split_mean(self.frame.centre, self.frame.squares, SOLVING_OFFSET)[0]
        weights = np.ones(len(self.block)) if self.block.weights is None else self.block.weights
        self.along_mean = np.sqrt(weights / weights.sum()) * request.center

    def centred(self, rows: Matrix) -> Matrix:
        return rows - np.outer(self.along_mean, self.along_mean @ rows)

    def each(self, work: Callable[[Iterator[tuple[slice, Any]]], Result], dtype: DType) -> list[Result]:
        """Give each thread its own run of slabs."""
        block, scale, height = self.block, self.frame.scale, len(self.block)
        step = block.tile_length(height, dtype, 8 * height)

        def slabs(span: slice) -> Iterator[tuple[slice, Any]]:
            for start in range(span.start, span.stop, step):
                columns = slice(start, min(start + step, span.stop))
                origin = self.origin[columns].astype(dtype)
                slab = next(block.columns(columns).pieces(origin, dtype, height)).dense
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
            return reduce(triangle, parts, np.zeros((0, len(self.block))))

        return triangle(*self.each(factor, FLOAT64))

    def combined(self, mixes: Matrix, dtype: DType) -> Matrix:
        """Return the given mixes of the centred rows."""
        out, left = np.empty((len(mixes), self.block.width)), self.block.send(self.centred(mixes.T).T.astype(dtype))

        def write(slabs: Iterator[tuple[slice, Any]]) -> None:
            for columns, slab in slabs:
                out[:, columns] = self.block.fetch(left @ slab)

        self.each(write, dtype)
        out[:, self.frame.squares == 0] = 0
        return out


def solve(source: Source, request: Request) -> Estimate:
    slabs = _Slabs(source, request)
    frame, rtol = slabs.frame, TOLERANCES[slabs.frame.layout.dtype][0]
    limit, vectors = rank_limit(frame, request), probes(len(slabs.block), MANY_PROBES)
    for dtype in (FLOAT32, FLOAT64) if suits_float32(frame, request) else (FLOAT64,):
        gram = slabs.gram(dtype)
        noise = ROUNDING[dtype] * gram.diagonal()
        gram = slabs.centred(slabs.centred(gram).T)
        found = eigenpairs(gram, noise, min(request.cut.count or limit, limit), rtol, request)
        values, mixes, errors = found.first(limit)
        sketch = Sketch(vectors, vectors @ gram, values, mixes)
        estimate = Estimate(frame, request, values, errors, mixes, len(values) == limit, sketch)
        count = estimate.count
        if (errors[:count] <= 2 * rtol * values[:count]).all() and estimate.count_is_sure():
            axes = slabs.combined(mixes[:count], dtype)
            # Their squared lengths measure the eigenvalues afresh, which catches rounding that was not random.
            measured = np.einsum("ij,ij->i", axes, axes)
            if (np.abs(measured - values[:count]) <= rtol * measured).all():
                axes /= np.sqrt(measured)[:, None]
                return replace(estimate, axes=axes)
    # Squaring lost the weak components, so find the mixes by QR, and decompose the few rows that they give.
    root = slabs.root()
    _, values, mixes = np.linalg.svd(root, full_matrices=False)
    count = min(kept_count(values[:limit], frame, request), limit)
    leading = from_factor(slabs.combined(mixes[:count], FLOAT64), frame, request)
    eigenvalues = np.minimum.accumulate(np.append(leading.eigenvalues, values[count:limit] ** 2))
    sketch = Sketch(vectors, vectors @ root.T @ root, values**2, mixes)
    return replace(leading, eigenvalues=eigenvalues, errors=np.zeros_like(eigenvalues), sketch=sketch)
