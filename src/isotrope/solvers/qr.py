"""The route for ill-conditioned data: a mergeable QR, then an SVD. Nothing is squared, so no digits are lost."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from isotrope.core.arrays import Matrix
from isotrope.core.moments import RFactor, tsqr
from isotrope.core.schema import Schema
from isotrope.core.standardization import Standardization
from isotrope.passes.moments import block_moments, block_r_factor
from isotrope.solvers.check import probes
from isotrope.solvers.equilibrate import singular_axes
from isotrope.solvers.estimate import (
    Estimate,
    Request,
    Sketch,
    needs_relative_accuracy,
    rank_limit,
    with_constant_columns,
)
from isotrope.sources.block import Block
from isotrope.sources.source import Source

# A Cholesky factor is as good as QR's while the smallest eigenvalue of the correlations is above this.
_WELL_CONDITIONED = 1e-5


def solve(source: Source, request: Request) -> Estimate:
    return from_r_factor(source.reduce(block_r_factor, source.schema.width**2), source.schema, request)


def factor_cells(n_rows: int, schema: Schema) -> int:
    return min(n_rows, schema.width) * schema.width


def cholesky_or_qr(block: Block) -> RFactor:
    """Factor the scatter where that is safe, which is several times quicker than QR."""
    if len(block) < 2 * block.width:
        return block_r_factor(block)
    moments = block_moments(block, precision="full")
    varying = moments.sum_of_squares.nonzero()[0]
    lengths = np.sqrt(moments.sum_of_squares[varying])
    correlation = moments.scatter[np.ix_(varying, varying)] / np.outer(lengths, lengths)
    try:
        np.linalg.cholesky(correlation - _WELL_CONDITIONED * np.eye(len(varying)))
    except np.linalg.LinAlgError:
        return block_r_factor(block)
    factor = np.zeros((len(varying), block.width))
    factor[:, varying] = np.linalg.cholesky(correlation).T * lengths
    return RFactor(moments.centre, factor)


def from_r_factor(gathered: RFactor, schema: Schema, request: Request) -> Estimate:
    centre, factor = gathered.centre, gathered.factor
    standardization = request.standardization(schema, centre, gathered.sum_of_squares)
    if not request.center:
        factor = tsqr(factor, centre.mean * centre.count**0.5)
    if standardization.scale is not None:
        factor = factor / standardization.scale
    return replace(from_factor(factor, standardization, request), stats=gathered)


def from_factor(factor: Matrix, standardization: Standardization, request: Request) -> Estimate:
    """Decompose any matrix F for which F'F is the scatter of the standardized rows."""
    width = standardization.schema.width
    varying = standardization.sum_of_squares.nonzero()[0]
    relative = needs_relative_accuracy(standardization, request) or standardization.is_graded
    values, axes = singular_axes(factor[:, varying], rank_limit(standardization, request), relative)
    axes = with_constant_columns(axes, varying, width)
    vectors = probes(width)
    sketch = Sketch(vectors, vectors @ factor.T @ factor, values**2, axes)
    return Estimate(standardization, request, values**2, np.zeros_like(values), axes, whole=True, sketch=sketch)
