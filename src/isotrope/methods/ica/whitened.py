"""Where the whitened rows live while ICA makes its passes, and the sample of them that it starts on."""

from __future__ import annotations

import shutil
import tempfile
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from isotrope.core.arrays import GOLDEN, DType
from isotrope.core.projection import Affine
from isotrope.core.schema import Schema
from isotrope.methods.ica.sums import WhiteRows
from isotrope.passes.products import apply
from isotrope.sources.block import Block
from isotrope.sources.source import InMemory, Prepared, Source, share
from isotrope.sources.tensors import Tensors, on_device

# Whitened rows up to this size are kept in memory. With the sample, that stays within a fit's 64 MB.
HELD_BYTES = 40 * 2**20
# Likewise on a device, where the smallest cards have several times this.
DEVICE_BYTES = 2**30
# A temporary file may take this share of the free disk.
DISK_SHARE = 0.5
# A sample that sees less than this share of the variance along some direction has missed a rare source.
LEAST_SAMPLE_VARIANCE = 0.01


def whitened(source: Source, whitening: Affine, n_rows: int, dtype: DType) -> Source:
    """Return the rows whitened: in memory if they are few, on disk if they are slow to read, and else afresh."""
    shape = (n_rows, whitening.width)
    size = n_rows * whitening.width * dtype.itemsize
    if source.device and not source.device.is_cpu and source.device.holds(dtype) and size <= DEVICE_BYTES:
        return _stored(source, whitening, source.device.empty(shape, dtype))
    if size <= HELD_BYTES:
        return _stored(source, whitening, np.empty(shape, dtype))
    if source.rereading and size <= DISK_SHARE * shutil.disk_usage(tempfile.gettempdir()).free:
        with tempfile.TemporaryFile() as file:  # The map keeps the nameless file alive, and then frees it.
            return _stored(source, whitening, np.asarray(np.memmap(file, dtype, "w+", shape=shape)))
    return Prepared(
        source, partial(_whitened_block, whitening, dtype), Schema.of(whitening.width, dtype), on_device=True
    )


def _write(whitening: Affine, block: Block, out: Any, rows: slice = slice(None)) -> None:
    for span, part in block[rows].sub_blocks(on_device=True):
        apply(whitening, replace(part, weights=None), out[rows][span])


def _whitened_block(whitening: Affine, dtype: DType, block: Block) -> Block:
    out = block.empty(whitening.width, dtype)
    _write(whitening, block, out)
    return replace(block, values=out, names=None)


def _stored(source: Source, whitening: Affine, out: Any) -> Source:
    start, weights = 0, []
    for block in source.blocks():
        write = partial(_write, whitening, block, out[start : start + len(block)])
        share(write, len(block), block, block.planner.threads(block, 0, whitening.width))
        start += len(block)
        weights += [] if block.weights is None else [block.weights]
    stored = InMemory.of(out) if isinstance(out, np.ndarray) else Tensors(out, None)
    stored.carry = partial(on_device, device=source.device) if source.device else None
    stored.weights = np.concatenate(weights) if weights else None
    return stored


def _picked(chance: float, block: Block) -> list[Block]:
    """Pick rows evenly, but never in step with a periodic signal."""
    multiples = GOLDEN * block.row_numbers()
    rows = np.flatnonzero(multiples - np.floor(multiples) < chance)
    return [Block(block.read(rows), rows, weights=None if block.weights is None else block.weights[rows])]


def sample_of(rows: WhiteRows, chance: float) -> WhiteRows | None:
    """Return about this share of the rows, whitened again with the least possible change."""
    blocks = rows.source.reduce(partial(_picked, chance))
    values = np.concatenate([block.values for block in blocks])
    weights = None if blocks[0].weights is None else np.concatenate([block.weights for block in blocks])
    count = len(values) if weights is None else weights.sum()
    weighted = values if weights is None else values * weights[:, None]
    squares, axes = np.linalg.eigh((weighted.T @ values).astype(np.float64))
    if squares[0] <= LEAST_SAMPLE_VARIANCE * count:
        return None
    again = axes * np.sqrt(count / squares) @ axes.T
    sample = InMemory.of(values @ again.astype(values.dtype))
    sample.weights = weights
    return replace(rows, source=sample, count=count)
