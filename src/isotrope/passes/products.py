"""Passes that multiply a block by a matrix: to transform it, or to apply its scatter without forming it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from isotrope.core.arrays import (
    CACHED_CELLS,
    FLOAT64,
    ROUNDING,
    Array,
    DType,
    Matrix,
    Vector,
    aligned,
    result_dtype,
)
from isotrope.core.projection import Affine
from isotrope.kernels.pool import job
from isotrope.passes.factor import Factor, times
from isotrope.passes.limits import refuse
from isotrope.sources.block import Block
from isotrope.sources.buffers import add_to_rows

# The calls made for every piece, and BLAS's repacking of the matrix, stop showing at about this many rows.
_LEAST_ROWS = 2048
# Up to this many multiply-adds, working in float64 takes less time than casting the map would.
_TINY_PRODUCT = 4096
# An iteration has at least about this many passes in which to earn back the loading of compiled loops.
ITERATION_PASSES = 8


@np.errstate(all="ignore")
def apply(affine: Affine, block: Block, out: Any) -> None:
    """Write the block's image into ``out``."""
    dtype = result_dtype(block.dtype)
    in_place, affine = block.on_host and out.dtype == dtype, affine.cast(dtype)
    plain, work = affine.diagonal is None, affine.factors[0].shape[1] * dtype.itemsize // 4
    split = block.split(work, affine.origin) if plain else None
    first = Factor(block, affine.factors[0], split, pad=True)
    origin = first.take_over(affine.origin) if plain else affine.origin
    second, bias = block.send(affine.factors[1]) if len(affine.factors) > 1 else None, block.send(affine.bias)
    for piece in block.pieces(origin, dtype, block.step(dtype, _LEAST_ROWS, split), split):
        target = out[piece.rows] if in_place else None
        image = first.times(piece, target if second is None else None)
        if second is not None:
            image = times(image, second, target)
        if affine.diagonal is not None:
            image += piece.dense * block.send(affine.diagonal)
        image = image + bias if target is None else add_to_rows(image, bias, target)
        # A NaN or an infinity anywhere in a row reaches every number of its image, so one column tells.
        if not abs(image[:, 0]).max() < np.inf:
            refuse(block)
        if not in_place:
            block.store(out, piece.rows, image)


@np.errstate(all="ignore")
def apply_to_few(affine: Affine, rows: Any) -> Array | None:
    """Map a small array of floats at once: cutting it into pieces would take longer than the product.

    Return None for anything else, and for rows with something amiss, which `apply` will name.
    """
    if type(rows) is not np.ndarray or rows.dtype not in ROUNDING or rows.shape[1:] != affine.origin.shape:
        return None
    if not 0 < rows.size <= CACHED_CELLS:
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
def product(affine: Affine, dtype: DType, once: bool, block: Block) -> Product:
    """Multiply by the map and by the transposed rows, each piece while it is in cache.

    A pass that is made only ``once`` gathers the image's own products too, which an iteration has no use for.
    """
    affine, width = affine.cast(dtype), affine.width
    block = block if once else replace(block, job_rows=ITERATION_PASSES * block.job_rows)
    split = block.split(width * dtype.itemsize // 2, affine.origin) if block.count else None
    first = Factor(block, affine.factors[0], split)
    bias = block.send(affine.bias)
    cross, sums = block.zeros(width, len(first.matrix)), block.zeros(width)
    gram = block.zeros(*(width, width) if once else (0, 0))
    thin = aligned(len(split.thin) if split else 0, width, dtype)
    for piece in block.pieces(first.take_over(affine.origin), dtype, block.step(dtype, _LEAST_ROWS, split), split):
        image = piece.lead[:, None] * bias
        first.add_products(piece, image, cross)
        block.add_products(sums, piece.lead, image)
        if once:
            block.add_products(gram, image, image)
        if piece.thin:
            piece.thin.add_transposed_product(image, thin)
    cross = block.fetch(cross)
    if split and len(split.filled):
        filled, cross = cross, np.empty((width, block.width))
        cross[:, split.filled], cross[:, split.thin] = filled, thin.T
    elif split:
        cross = thin.T.astype(FLOAT64, order="C")
    return Product(cross, block.fetch(sums), block.fetch(gram))
