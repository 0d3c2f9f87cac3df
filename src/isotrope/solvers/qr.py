"""The route for ill-conditioned data: a mergeable QR, then an SVD. Nothing is squared, so nothing is doubted."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from isotrope.core.arrays import Matrix
from isotrope.core.frame import Frame
from isotrope.core.layout import Layout
from isotrope.core.moments import Root, triangle
from isotrope.passes.moments import block_moments, block_root
from isotrope.solvers.check import probes
from isotrope.solvers.estimate import Estimate, Request, Sketch, rank_limit, wants_all
from isotrope.solvers.graded import singular_axes
from isotrope.sources.block import Block
from isotrope.sources.source import Source

# A Cholesky factor is as good as QR's while the smallest eigenvalue of the correlations is above this.
_WELL_CONDITIONED = 1e-5


def solve(source: Source, request: Request) -> Estimate:
    return from_root(source.reduce(block_root, source.layout.width**2), source.layout, request)


def factor_cells(n_rows: int, layout: Layout) -> int:
    return min(n_rows, layout.width) * layout.width


def quick_root(block: Block) -> Root:
    """Factor the scatter where that is safe, which is several times quicker than QR."""
    if len(block) < 2 * block.width:
        return block_root(block)
    moments = block_moments(block, precise=True)
    varying = moments.squares.nonzero()[0]
    lengths = np.sqrt(moments.squares[varying])
    correlation = moments.scatter[np.ix_(varying, varying)] / np.outer(lengths, lengths)
    try:
        np.linalg.cholesky(correlation - _WELL_CONDITIONED * np.eye(len(varying)))
    except np.linalg.LinAlgError:
        return block_root(block)
    factor = np.zeros((len(varying), block.width))
    factor[:, varying] = np.linalg.cholesky(correlation).T * lengths
    return Root(moments.centre, factor)


def from_root(root: Root, layout: Layout, request: Request) -> Estimate:
    frame = request.standardization(layout, root.centre, root.squares)
    factor = root.factor if request.center else triangle(root.factor, root.centre.mean * root.centre.count**0.5)
    return replace(from_factor(factor if frame.scale is None else factor / frame.scale, frame, request), tally=root)


def from_factor(factor: Matrix, frame: Frame, request: Request) -> Estimate:
    """Decompose any rows whose sums of products are the frame's."""
    varying, limit = frame.squares.nonzero()[0], rank_limit(frame, request)
    values, axes = singular_axes(
        factor[:, varying], limit, request.invert or wants_all(frame, request) or frame.is_graded
    )
    wide = np.zeros((len(values), frame.layout.width))
    wide[:, varying] = axes
    vectors = probes(frame.layout.width)
    sketch = Sketch(vectors, vectors @ factor.T @ factor, values**2, wide)
    return Estimate(frame, request, values**2, np.zeros_like(values), wide, True, sketch)
