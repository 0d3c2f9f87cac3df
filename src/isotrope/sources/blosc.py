"""Zarr arrays compressed with Blosc, which reads past the end of a truncated chunk and returns what it finds there."""

from __future__ import annotations

from typing import Any

import zarr
from zarr.storage import StorePath, WrapperStore

# Blosc's header ends with the length of the whole chunk.
_HEADER_BYTES, _LENGTH_FIELD = 16, slice(12, 16)


class _LengthChecking(WrapperStore[Any]):
    """A store from which only Blosc chunks are fetched."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        chunk = await super().get(key, prototype, byte_range)
        if chunk is not None:
            stated = int.from_bytes(chunk[_LENGTH_FIELD].to_bytes(), "little")
            if len(chunk) < max(_HEADER_BYTES, stated):
                raise EOFError(f"the chunk {key} is cut short")
        return chunk


def checking_lengths(array: Any) -> Any:
    """Return the same array, but one that refuses a chunk which is shorter than its header says."""
    return zarr.Array(zarr.AsyncArray(array.metadata, StorePath(_LengthChecking(array.store), array.path)))
