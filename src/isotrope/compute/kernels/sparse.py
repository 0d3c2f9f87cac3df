"""Loops over mostly-zero (sparse) columns, which skip the zeros that BLAS would multiply.

A tile of rows is split into a dense matrix of its dense columns, and the sparse ones in compressed-row form:
row i's entries are ``entries[starts[i]:starts[i + 1]]``, in ``columns`` of the same range.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from isotrope.compute.kernels.jit import inner, kernel
from isotrope.compute.kernels.lanes import WORD_BITS, add_scaled, lane_count, load, lowest_bit, nonzero_bits, store
from isotrope.core.arrays import Array


class Entries(NamedTuple):
    starts: Array
    columns: Array
    entries: Array

    def add_product(self, right: Array, out: Array) -> None:
        _add_product(*self, right, out)

    def add_transposed_product(self, right: Array, out: Array) -> None:
        _add_transposed_product(*self, right, out)

    def add_sums(self, sqrt_weights: Array, sums: Array, squares: Array) -> None:
        _add_sums(*self, sqrt_weights, sums, squares)

    def add_pairs(self, out: Array) -> None:
        """Add the product of each two entries of a row to one of its two places in ``out``."""
        _add_pairs(*self, out)

    def scale_rows(self, factors: Array) -> None:
        self.entries[: self.starts[-1]] *= np.repeat(factors, np.diff(self.starts).astype(np.intp))


@kernel
def split_dense(
    rows: Array,
    dense_columns: Array,
    places: Array,
    masks: Array,
    origin: Array,
    dense: Array,
    starts: Array,
    columns: Array,
    entries: Array,
) -> None:
    """``masks`` marks the sparse columns a word at a time. The last word ends with the row, so it may overlap."""
    used, one, width = np.uint64(0), np.uint64(1), rows.shape[1]
    by_word = rows.strides[1] == rows.itemsize and width >= WORD_BITS
    for i in range(rows.shape[0]):
        row, out = rows[i], dense[i]
        for word in range(len(masks)):
            first, found = max(min(WORD_BITS * word, width - WORD_BITS), 0), np.uint64(0)
            if by_word:
                found = nonzero_bits(rows, i, first)
            else:
                for bit in range(min(WORD_BITS, width)):
                    found |= np.uint64(row[np.uint64(first + bit)] != 0) << np.uint64(bit)
            found &= masks[word]
            while found:
                column = np.uint64(first) + lowest_bit(found)
                columns[used], entries[used] = places[column], row[column]
                found &= found - one
                used += one
        starts[i + 1] = used
        for j in range(len(dense_columns)):
            out[j] = row[dense_columns[j]] - origin[j]


def sparse_masks(sparse_columns: Array, width: int) -> Array:
    words, masks = sparse_columns // WORD_BITS, np.zeros(-(-width // WORD_BITS), np.uint64)
    bits = sparse_columns - np.clip(WORD_BITS * words, 0, max(width - WORD_BITS, 0))
    np.bitwise_or.at(masks, words, np.uint64(1) << bits.astype(np.uint64))
    return masks


@kernel
def split_sparse(
    indptr: Array,
    indices: Array,
    data: Array,
    places: Array,
    origin: Array,
    dense: Array,
    starts: Array,
    columns: Array,
    entries: Array,
) -> None:
    used = 0
    for i in range(dense.shape[0]):
        out = dense[i]
        for j in range(len(origin)):
            out[j] = -origin[j]
        for p in range(indptr[i], indptr[i + 1]):
            place = places[indices[p]]
            if place < 0:
                out[~place] = data[p] - origin[~place]
            else:
                entries[used] = data[p]
                columns[used] = place
                used += 1
        starts[i + 1] = used


@kernel
def _add_sums(starts: Array, columns: Array, entries: Array, sqrt_weights: Array, sums: Array, squares: Array) -> None:
    for i in range(len(sqrt_weights)):
        for p in range(starts[i], starts[i + 1]):
            value = np.float64(entries[p])
            sums[columns[p]] += value * sqrt_weights[i]
            squares[columns[p]] += value * value


@kernel
def _add_pairs(starts: Array, columns: Array, entries: Array, out: Array) -> None:
    for i in range(len(starts) - 1):
        stop = starts[i + 1]
        for p in range(starts[i], stop):
            value, target = np.float64(entries[p]), out[columns[p]]
            for q in range(p + np.uint64(1), stop):
                target[columns[q]] += value * entries[q]


def _strips(units: int) -> tuple[Any, Any]:
    """Build the loops for one row of each product, over as many strips of ``units`` as fit."""

    @inner
    def scatter(columns: Array, entries: Array, right: Array, out: Array, row: int, column: int) -> int:
        width = lane_count(out, units)
        for _ in range((out.shape[1] - column) // width):
            lanes = load(right, row, column, units)
            for p in range(len(columns)):
                store(out, columns[p], column, add_scaled(load(out, columns[p], column, units), entries[p], lanes))
            column += width
        return column

    @inner
    def gather(columns: Array, entries: Array, right: Array, out: Array, row: int, column: int) -> int:
        width = lane_count(out, units)
        for _ in range((out.shape[1] - column) // width):
            total = load(out, row, column, units)
            for p in range(len(columns)):
                total = add_scaled(total, entries[p], load(right, columns[p], column, units))
            store(out, row, column, total)
            column += width
        return column

    return scatter, gather


# Wide strips hide the latency of a running sum; narrower ones finish the row.
_scatter_wide, _gather_wide = _strips(7)
_scatter_half, _gather_half = _strips(4)
_scatter_pair, _gather_pair = _strips(2)
_scatter_unit, _gather_unit = _strips(1)
_scatter_one, _gather_one = _strips(0)


@kernel
def _add_transposed_product(starts: Array, columns: Array, entries: Array, right: Array, out: Array) -> None:
    for i in range(right.shape[0]):
        at, values = columns[starts[i] : starts[i + 1]], entries[starts[i] : starts[i + 1]]
        done = _scatter_half(at, values, right, out, i, _scatter_wide(at, values, right, out, i, 0))
        done = _scatter_pair(at, values, right, out, i, done)
        _scatter_one(at, values, right, out, i, _scatter_unit(at, values, right, out, i, done))


@kernel
def _add_product(starts: Array, columns: Array, entries: Array, right: Array, out: Array) -> None:
    lanes = lane_count(out, 1)
    last = out.shape[1] - lanes
    for i in range(out.shape[0]):
        at, values = columns[starts[i] : starts[i + 1]], entries[starts[i] : starts[i + 1]]
        if last < 0:
            _gather_one(at, values, right, out, i, 0)
            continue
        # A ragged end is done as one more unit, which overlaps the others: read before they write, stored after.
        end = load(out, i, last, 1)
        for p in range(len(at) if out.shape[1] % lanes else 0):
            end = add_scaled(end, values[p], load(right, at[p], last, 1))
        done = _gather_half(at, values, right, out, i, _gather_wide(at, values, right, out, i, 0))
        done = _gather_pair(at, values, right, out, i, done)
        if _gather_unit(at, values, right, out, i, done) < out.shape[1]:
            store(out, i, last, end)


@kernel
def assemble(
    dense_columns: Array, sparse_columns: Array, dense: Array, cross: Array, pairs: Array, squares: Array, out: Array
) -> None:
    """Lay the sums of products out in the columns' own order."""
    for i in range(len(dense_columns)):
        row = out[dense_columns[i]]
        for j in range(len(dense_columns)):
            row[dense_columns[j]] = dense[i, j]
        for j in range(len(sparse_columns)):
            row[sparse_columns[j]] = cross[j, i]
    for i in range(len(sparse_columns)):
        row = out[sparse_columns[i]]
        for j in range(len(dense_columns)):
            row[dense_columns[j]] = cross[i, j]
        for j in range(len(sparse_columns)):
            row[sparse_columns[j]] = pairs[i, j] + pairs[j, i]
        row[sparse_columns[i]] = squares[i]
