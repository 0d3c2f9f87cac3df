"""Passes that multiply a block by a matrix: to transform it, or to apply its scatter without forming it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from isotrope.compute.plan import ITERATION_PASSES, Plan
from isotrope.compute.threads import job
from isotrope.core.arrays import FLOAT64, ROUNDING, Array, DType, Matrix, Vector, aligned, result_dtype
from isotrope.core.projection import Affine
from isotrope.sources.block import Block, Tile
from isotrope.sources.buffers import add_to_rows, frozen
from isotrope.sources.source import Source

# Up to this many multiply-adds, working in float64 takes less time than casting the map would.
_TINY_PRODUCT = 4096


class Multiplier:
    """A matrix, laid out as a plan wants it for multiplying one block's tiles.

    ``pad`` lets the compiled loop add columns of zeros, up to a whole vector.
    """

    def __init__(self, plan: Plan, block: Block, matrix: Array, pad: bool = False) -> None:
        self.plan, self.block = plan, block
        self.count = matrix.shape[1]
        self.loops = plan.kernel == "loop"
        dtype = matrix.dtype
        n_dense = len(plan.split.dense) if plan.split else block.width
        self.loop_origin = np.zeros(n_dense, dtype)  # What the compiled loop subtracts from each tile.
        if self.loops and pad:
            from isotrope.compute.kernels.narrow import in_whole_units

            if spare := in_whole_units(self.count, dtype) - self.count:
                matrix = np.hstack([matrix, np.zeros((len(matrix), spare), dtype)])
        if split := plan.split:
            sparse_part = matrix[split.sparse] if n_dense else matrix
            self.sparse = aligned(len(split.sparse), matrix.shape[1], dtype, sparse_part)
            matrix = matrix[split.dense]
        self.matrix = aligned(n_dense, matrix.shape[1], dtype, matrix) if self.loops else block.send(matrix)

    def tiles(self, origin: Array, centred: bool = False) -> Iterator[Tile]:
        """Yield the tiles to multiply. Unless the caller needs them ``centred``, the loop may take the origin off."""
        block, plan = self.block, self.plan
        as_stored = block.storage == "rows" and block.dtype == origin.dtype and block.weights is None
        if self.loops:
            from isotrope.compute.kernels.narrow import products_scratch

            if as_stored and not (centred or plan.split):
                self.loop_origin, origin = origin, self.loop_origin  # The tiles get zeros, and so need no copy.
            self.scratch = products_scratch(self.loop_origin)
        return block.tiles(origin, plan.arithmetic, plan.tile_rows, plan.split)

    def add_products(self, tile: Tile, image: Any, cross: Any = None) -> None:
        """``image += tile @ matrix``, and then ``cross += image.T @ tile`` for the dense columns."""
        if tile.sparse:
            tile.sparse.add_product(self.sparse, image)
        if self.loops and tile.dense.flags.c_contiguous:
            from isotrope.compute.kernels.narrow import add_products

            part = aligned(0 if cross is None else len(cross), len(self.matrix), image.dtype)
            add_products(frozen(tile.dense), self.loop_origin, self.scratch, self.matrix, image, part)
            if cross is not None:
                cross += part
        elif len(self.matrix):
            image += tile.dense @ self.matrix
            if cross is not None:
                self.block.add_products(cross.T, tile.dense, image)

    def times(self, tile: Tile, out: Any) -> Any:
        """Return ``tile @ matrix``, in ``out`` if that is given and saves a copy."""
        if self.loops:
            image = np.zeros((len(tile.sqrt_weights), self.matrix.shape[1]), self.matrix.dtype)
            self.add_products(tile, image)
            return image[:, : self.count]
        image = _matmul(tile.dense, self.matrix, out)
        if tile.sparse:
            tile.sparse.add_product(self.sparse, image)
        return image


def _matmul(left: Any, right: Any, out: Any) -> Any:
    return left @ right if out is None else np.matmul(left, right, out=out)


@np.errstate(all="ignore")
def apply(affine: Affine, block: Block, out: Any) -> None:
    """Write the block's image into ``out``."""
    dtype = result_dtype(block.dtype)
    affine = affine.cast(dtype)
    in_place = block.on_host and out.dtype == dtype
    centred = affine.diagonal is not None  # The diagonal term needs every column dense and centred.
    plan = block.planner.product(block, affine.factors[0].shape[1], dtype, None if centred else affine.origin)
    first = Multiplier(plan, block, affine.factors[0], pad=True)
    second = block.send(affine.factors[1]) if len(affine.factors) > 1 else None
    bias = block.send(affine.bias)
    for tile in first.tiles(affine.origin, centred):
        target = out[tile.rows] if in_place else None
        image = first.times(tile, target if second is None else None)
        if second is not None:
            image = _matmul(image, second, target)
        if affine.diagonal is not None:
            image += tile.dense * block.send(affine.diagonal)
        image = image + bias if target is None else add_to_rows(image, bias, target)
        # A NaN or an infinity anywhere in a row reaches every number of its image, so one column tells.
        if not abs(image[:, 0]).max() < np.inf:
            block.refuse()
        if not in_place:
            block.store(out, tile.rows, image)


def is_few(rows: Any) -> bool:
    """Say whether this is a small array of floats, for which opening a source would take longer than the work."""
    return (
        type(rows) is np.ndarray
        and rows.ndim == 2
        and rows.dtype in ROUNDING
        and 0 < 2 * rows.size <= Source.planner.few_cells
    )


@np.errstate(all="ignore")
def apply_at_once(affine: Affine, rows: Any) -> Array | None:
    """Map a small array directly. Return None for other input, or a result that is not finite: `apply` takes those."""
    if not is_few(rows) or rows.shape[1:] != affine.origin.shape:
        return None
    if rows.size * len(affine.bias) > _TINY_PRODUCT:
        image = _in_own_type(affine, rows)
    else:
        image = affine(rows.astype(FLOAT64)).astype(rows.dtype)
    return image if math.isfinite(image[0, 0] if len(rows) == 1 else image[:, 0].dot(image[:, 0])) else None


@job
def _in_own_type(affine: Affine, rows: Array) -> Array:
    return affine.cast(rows.dtype)(rows)


@dataclass(frozen=True, eq=False)
class Product:
    """For rows X and their image Y under a map: Y'(X - origin), the sums of Y, and Y'Y if it was asked for."""

    cross: Matrix
    sums: Vector
    gram: Matrix

    def __add__(self, other: Product) -> Product:
        return Product(self.cross + other.cross, self.sums + other.sums, self.gram + other.gram)


@np.errstate(all="ignore")
def product(affine: Affine, dtype: DType, block: Block, once: bool = False) -> Product:
    """Form the image Y of the rows X under a map, and then Y'X, each tile while it is in cache.

    A pass that is made only ``once`` also gathers Y'Y, which an iteration has no use for.
    """
    affine, width = affine.cast(dtype), affine.width
    passes = 2 if once else ITERATION_PASSES
    plan = block.planner.product(block, width, dtype, affine.origin if block.count else None, passes)
    split = plan.split
    first = Multiplier(plan, block, affine.factors[0])
    bias = block.send(affine.bias)
    cross, sums = block.zeros(width, len(first.matrix)), block.zeros(width)
    gram = block.zeros(width, width) if once else block.zeros(0, 0)
    sparse_cross = aligned(len(split.sparse) if split else 0, width, dtype)
    for tile in first.tiles(affine.origin):
        image = tile.sqrt_weights[:, None] * bias
        first.add_products(tile, image, cross)
        block.add_products(sums, tile.sqrt_weights, image)
        if once:
            block.add_products(gram, image, image)
        if tile.sparse:
            tile.sparse.add_transposed_product(image, sparse_cross)
    cross = block.fetch(cross)
    if split and len(split.dense):
        dense_cross = cross
        cross = np.empty((width, block.width))
        cross[:, split.dense], cross[:, split.sparse] = dense_cross, sparse_cross.T
    elif split:
        cross = sparse_cross.T.astype(FLOAT64, order="C")
    return Product(cross, block.fetch(sums), block.fetch(gram))
