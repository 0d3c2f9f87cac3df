"""The scratch space for tiles of rows, and how stored numbers are centred into it."""

from __future__ import annotations

import numpy as np

from isotrope.core.arrays import CACHED_CELLS, Array, DType, aligned
from isotrope.sources.integers import has_wide_integers, subtract_exactly

# NumPy's loops are slow on rows shorter than this, so short ones are joined end to end.
_LONG_ROW = 512


def by_column(values: Array) -> bool:
    """Say whether a column's cells lie closer together in memory than a row's."""
    return abs(values.strides[0]) < abs(values.strides[1])


def frozen(array: Array) -> Array:
    """Return a read-only view. A kernel that is given only these is compiled once, and not twice."""
    view = array.view()
    view.flags.writeable = False
    return view


def add_to_rows(values: Array, vector: Array, out: Array) -> Array:
    """Write ``values + vector`` into ``out``."""
    height, width = values.shape
    contiguous = values.flags.c_contiguous and out.flags.c_contiguous
    if not (contiguous and height > _LONG_ROW and 1 < width <= _LONG_ROW // 2):
        return np.add(values, vector, out=out)
    joined = _LONG_ROW // width
    whole = height - height % joined
    shape = (-1, joined * width)
    np.add(values[:whole].reshape(shape), vector[None].repeat(joined, 0).ravel(), out=out[:whole].reshape(shape))
    np.add(values[whole:], vector, out=out[whole:])
    return out


class Buffers:
    """The scratch space that one thread reuses from tile to tile."""

    def __init__(self, step: int, dtype: DType) -> None:
        self.step, self.dtype = step, dtype
        self._held: dict[str, Array] = {}

    def _take(self, name: str, size: int, dtype: DType) -> Array:
        if name not in self._held or len(self._held[name]) < size:
            self._held[name] = aligned(1, size, dtype, None)[0] if size > CACHED_CELLS else np.empty(size, dtype)
        return self._held[name][:size]

    def for_split(self, height: int, n_dense: int, n_entries: int) -> tuple[Array, tuple[Array, Array, Array]]:
        """Return room for a tile's dense columns, and for its sparse ones in compressed-row form."""
        starts = self._take("starts", height + 1, np.dtype(np.uint64))
        starts[0] = 0
        columns = self._take("columns", n_entries + 1, np.dtype(np.uint32))
        entries = self._take("entries", n_entries + 1, self.dtype)
        dense = self._take("dense", height * n_dense, self.dtype).reshape(height, n_dense)
        return dense, (starts, columns, entries)

    def less(self, values: Array, origin: Array) -> Array:
        """Return ``values - origin`` in the working type. Where there is nothing to do, that is the input itself."""
        if values.dtype == self.dtype and values.itemsize in values.strides and not origin.any():
            return values
        out = self._take("less", values.size, self.dtype).reshape(values.shape, order="F" if by_column(values) else "C")
        if has_wide_integers(values.dtype, origin):
            return subtract_exactly(values, origin, out)
        if not origin.any():
            out[:] = values
            return out
        return add_to_rows(values, -origin.astype(np.promote_types(values.dtype, self.dtype)), out)
