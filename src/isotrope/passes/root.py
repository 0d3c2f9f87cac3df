"""A block's mean and a root of its scatter, by QR."""

from __future__ import annotations

import numpy as np

from isotrope.core.arrays import FLOAT64, Array
from isotrope.core.moments import Centre
from isotrope.core.root import Root, leaf_rows, triangle
from isotrope.passes.limits import FAINT, refuse
from isotrope.passes.origin import no_moments, origin_of
from isotrope.sources.block import Block


@np.errstate(all="ignore")
def block_root(block: Block) -> Root:
    """Gather the mean and a triangular root of the scatter, without squaring anything."""
    centre, factor = no_moments(block).centre, np.zeros((0, block.width))
    if not block.count:
        return Root(centre, factor)
    origin = origin_of(block.sample())
    for piece in block.pieces(origin, FLOAT64, min(block.step(FLOAT64, 8 * block.width), 2 * leaf_rows(block.width))):
        lead, rows = block.fetch(piece.lead), block.fetch(piece.dense)
        count = len(lead) if block.weights is None else float(block.weights[piece.rows].sum())
        shift: Array = lead @ rows / (count or 1)
        centre, between = centre.join(Centre(count, origin, shift))
        factor = triangle(factor, rows - lead[:, None] * shift, between)
    found = Root(centre, factor)
    if not np.isfinite(found.squares).all() or (found.squares.max() < FAINT[FLOAT64] and factor.any()):
        refuse(block)
    return found
