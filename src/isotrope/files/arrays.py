"""An array in a file of any format, and the one reader of its rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from isotrope.core.arrays import Array, DType
from isotrope.core.errors import InputError
from isotrope.core.schema import listed
from isotrope.files.columns import TEXT, folded, select
from isotrope.files.options import ReadOptions
from isotrope.files.reader import MAX_ARRAY_COLUMNS, MAX_HELD_BYTES, Notes, check_columns
from isotrope.files.stored import Stored
from isotrope.sources.block import Block
from isotrope.sources.sliced import Sliced
from isotrope.sources.sparse import SparseBlock, SparseRows, sparse_rows


@dataclass(frozen=True)
class StoredArray:
    """What a format tells of its array. Rows lie along the first axis.

    Attributes
    ----------
    blocks : callable
        Yields the flattened rows from a given one on, as arrays or as `SparseRows`.
    header : tuple of str or None
        The names of the columns.
    why_not : callable or None
        Says what the column at a position holds, if that is not a measurement.
    annotations : mapping
        For each name that ``--id`` or ``--label`` may give, a function that returns a text for each row.
    id, label : str or None
        The annotations that are carried unless others are asked for.
    sparse : Sliced or None
        The rows as a source, which knows what a pass costs, if they are sparse.
    sample_rate, full_scale
        As in a `Schema`.
    """

    file: Stored
    shape: tuple[int, ...]
    dtype: DType
    blocks: Callable[[int], Iterator[Any]]
    header: tuple[str, ...] | None = None
    why_not: Callable[[int], str | None] | None = None
    annotations: Mapping[str, Callable[[], Sequence[str]]] = field(default_factory=dict)
    id: str | None = None
    label: str | None = None
    sparse: Sliced | None = None
    sample_rate: int | None = None
    full_scale: float | None = None
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, file: Stored, store: Any, **known: Any) -> StoredArray:
        """Describe anything with a shape and slices."""
        check_shape(file, store.shape)
        rows = Sliced(store)
        return cls(
            file,
            tuple(store.shape),
            rows.dtype,
            lambda start: (block.values for block in rows.blocks_from(start)),
            sparse=rows if rows.sparse else None,
            **known,
        )


class ArrayReader:
    """The rows of an array. A vector is one column, and images are flattened."""

    def __init__(self, array: StoredArray, options: ReadOptions) -> None:
        name, width = array.file.name, math.prod(array.shape[1:])
        check_columns(name, width, MAX_ARRAY_COLUMNS)
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name} holds values of type {array.dtype}; only real numbers can be analysed.")
        self.array = array
        known = {folded(text): text for text in array.annotations if text not in (array.header or ())}
        wanted = {"id": options.id or array.id, "label": options.label or array.label}
        # The ID and the label each come from an annotation beside the array, or from one of its columns.
        # Only the second kind takes part in choosing the columns.
        from_annotations: dict[str, Any] = {role: known.get(folded(text)) for role, text in wanted.items() if text}
        from_columns: dict[str, Any] = {
            role: None if from_annotations.get(role) else text for role, text in wanted.items()
        }
        for text in filter(None, from_columns.values()):
            if known and not text.isdecimal() and folded(text) not in map(folded, array.header or ()):
                raise InputError(
                    f'{name} has no column "{text}". Beside its rows it has {listed(list(known.values()))}.'
                )

        def names_rows(at: int) -> bool:
            """Say whether a column differs in every row."""
            return bool(array.header and len(set(array.annotations[array.header[at]]())) == array.shape[0])

        chosen = select(name, array.header, width, replace(options, **from_columns), array.why_not, names_rows)
        if array.why_not and (text_columns := [chosen.name(at) for at in chosen.values if array.why_not(at) == TEXT]):
            raise InputError(f"{name} has {TEXT} in {listed(text_columns)}, not numbers.")
        self.selection = chosen = replace(
            chosen,
            id_name=from_annotations.get("id") or chosen.id_name,
            label_name=from_annotations.get("label") or chosen.label_name,
        )
        self._texts = [
            array.annotations[text]() if text and text in array.annotations else None
            for text in (chosen.id_name, chosen.label_name)
        ]
        self._takes_every_column = len(chosen.values) == width and chosen.values in (range(width), list(range(width)))
        self.dtype = array.dtype.newbyteorder("=")
        self.estimated_rows = array.shape[0]
        self.n_rows: int | None = array.shape[0]
        self.image_shape = array.shape[1:] if len(array.shape) > 2 and self._takes_every_column else None
        self.full_scale = array.full_scale or (255.0 if self.image_shape and self.dtype == np.uint8 else None)
        self.notes = Notes(*array.notes)

    def chunks(self, start: int = 0) -> Iterator[Block]:
        chosen, file = self.selection, self.array.file
        with file.watched():
            for values in self.array.blocks(start):
                file.check_block()
                rows = slice(start, start := start + values.shape[0])
                ids, labels = (
                    texts[rows] if texts is not None else None if at is None else as_text(_column(values, at))
                    for texts, at in zip(self._texts, (chosen.id, chosen.label), strict=True)
                )
                block = Block(values, range(rows.start + 1, rows.stop + 1), ids, labels, file.name)
                if isinstance(values, SparseRows):
                    yield sparse_block(
                        block, values.stored() if self._takes_every_column else values.stored()[:, chosen.values]
                    )
                else:
                    values = values if self._takes_every_column else values[:, chosen.values]
                    yield replace(block, values=values.astype(self.dtype, copy=False))


def sparse_block(block: Block, matrix: Any) -> Block:
    """Return a block's rows with a SciPy sparse matrix for their values."""
    return SparseBlock(sparse_rows(matrix), block.numbers, block.ids, block.labels, block.path)


def _column(values: Any, at: int) -> Array:
    return np.asarray(values[:, at : at + 1]).reshape(-1)


def as_text(vector: Array) -> list[str]:
    """Spell IDs or labels. Those kept among floating-point measurements are usually whole, and lose their ".0"."""
    if vector.dtype.kind == "f":
        return ["" if np.isnan(value) else str(value).removesuffix(".0") for value in vector]
    return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in vector.tolist()]


def check_shape(file: Stored, shape: Sequence[int]) -> None:
    if not shape or min(shape) < 0 or 0 in shape[1:]:
        raise InputError(f"{file.name} holds no rows of numbers: its shape is {tuple(shape)}.")


def check_held(what: str, size: float, advice: str) -> None:
    """Refuse what has to be in memory all at once, if its ``size`` in bytes is past the limit."""
    if size > MAX_HELD_BYTES:
        raise InputError(
            f"{what} has to be held in memory, and is over the limit of {MAX_HELD_BYTES >> 20:,} MB. {advice}"
        )
