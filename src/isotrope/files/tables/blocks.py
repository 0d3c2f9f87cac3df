"""The parser of long text files: pyarrow, for each block in which a line is one row of plainly written numbers.

Any other block gives None, and is split by Python's csv module, which copes with it or names the fault.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.csv

from isotrope.core.arrays import FLOAT64, Array
from isotrope.core.errors import InputError
from isotrope.files.arrow import matrix
from isotrope.files.lines import decode
from isotrope.files.tables.cells import MISSING
from isotrope.files.tables.dialect import split_rows
from isotrope.files.tables.parser import Captions, TableParser
from isotrope.sources.block import Block

NULLS = sorted({spelling for word in MISSING for spelling in (word, word.upper(), word.title())})
# pyarrow's threads parse a piece each. A piece has a fixed cost for each column, so wide tables get larger ones.
PIECE_BYTES = 2**20
PIECE_BYTES_A_COLUMN = 4096
# From this many columns, it is quicker to give it all the numbers as one column.
STACKED_FROM = 2000
# Past this many, its cost in time and memory outgrows the csv module's.
WIDEST = 10_000

# The numbers of a block, and the cells of some other columns by their positions.
Parsed = tuple[Array, dict[int, list[str]]]


def parse_block(block: bytes, lines: range, separator: str, parser: TableParser) -> tuple[Block, Captions] | None:
    """Return the rows in a block that has these lines."""
    chosen, text_columns = parser.selection, parser.text_columns
    if any(chosen.units) or any(at in chosen.values for at in text_columns):
        return None
    if (plain := _normalized(block, separator)) is None:
        return None
    parsed = _stacked(plain, separator, parser, text_columns) if parser.width >= STACKED_FROM else None
    if (parsed := parsed or _by_column(plain, separator, parser, text_columns)) is None:
        return None
    values, texts = parsed

    numbers: range | Array = lines
    if len(values) != len(lines):
        numbers = lines.start + np.flatnonzero([bool(text) for text in block.splitlines()])
        # In a lone column, a blank line may be meant as a row, so it has to be counted.
        if len(values) != len(numbers) or parser.width == 1:
            return None
    gaps = np.flatnonzero(np.isnan(values[:, 0]))
    if len(gaps := gaps[np.isnan(values[gaps]).all(axis=1)]):
        # A line of bare separators is an empty row, not a row of missing values.
        split = block.splitlines()
        if not all(split[numbers[gap] - lines.start].strip(f'{separator}" \t'.encode()) for gap in gaps):
            return None
    return parser.block(values, numbers, texts)


def all_missing(block: bytes, separator: str, width: int, columns: list[int]) -> bool:
    """Say whether pyarrow can parse a block, and finds nothing in some columns."""
    plain = _normalized(block, separator)
    return plain is not None and _parse(plain, separator, width, dict.fromkeys(columns, pa.null())) is not None


def _number_type(parser: TableParser) -> pa.DataType:
    # While the decimal mark is open, only whole numbers may pass.
    return pa.float64() if parser.decimal else pa.int64()


def _by_column(block: bytes, separator: str, parser: TableParser, text_columns: list[int]) -> Parsed | None:
    numeric = dict.fromkeys(parser.selection.values, _number_type(parser))
    parsed = _parse(block, separator, parser.width, numeric | dict.fromkeys(text_columns, pa.string()), parser.decimal)
    if parsed is None:
        return None
    return matrix(parsed.select(range(len(numeric))), FLOAT64), {at: parsed[str(at)].to_pylist() for at in text_columns}


def _stacked(block: bytes, separator: str, parser: TableParser, text_columns: list[int]) -> Parsed | None:
    """Parse the span of columns that holds the numbers as one long column, and the columns beside it as a table."""
    chosen, mark = parser.selection.values, separator.encode()
    first, last = min(chosen), max(chosen)
    if any(first < at < last for at in text_columns):
        return None
    runs, sides = [], []
    for line in filter(None, block.splitlines()):
        if line.count(mark) != parser.width - 1:
            return None
        *before, tail = line.split(mark, first)
        run, *after = tail.rsplit(mark, parser.width - 1 - last)
        runs.append(run)
        sides.append(mark.join([*before, b"0", *after]))
    stack = mark.join([*runs, b""]).translate(bytes.maketrans(mark, b"\n"))
    numbers = _parse(stack, separator, 1, {0: _number_type(parser)}, parser.decimal, keep_blank=True)
    places = [at if at < first else at - last + first for at in text_columns]
    rest = _parse(
        b"\n".join(sides), separator, parser.width - last + first, dict.fromkeys([first, *places], pa.string())
    )
    if numbers is None or rest is None or len(rest) != len(runs) or len(numbers) != len(runs) * (last + 1 - first):
        return None
    values = matrix(numbers, FLOAT64).reshape(len(runs), -1)
    values = values if list(chosen) == list(range(first, last + 1)) else values[:, np.subtract(chosen, first)]
    return values, {at: rest[str(place)].to_pylist() for at, place in zip(text_columns, places, strict=True)}


def _parse(
    block: bytes,
    separator: str,
    width: int,
    types: dict[int, pa.DataType],
    decimal: str | None = None,
    keep_blank: bool = False,
) -> pa.Table | None:
    if width > WIDEST:
        return None
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(width))),
                block_size=max(PIECE_BYTES, min(len(block) // 2 + 1, PIECE_BYTES_A_COLUMN * width)),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=b'"' in block, ignore_empty_lines=not keep_blank
            ),
            pyarrow.csv.ConvertOptions(
                column_types={str(at): kind for at, kind in types.items()},
                include_columns=list(map(str, types)),
                null_values=NULLS,
                decimal_point=decimal or ".",
            ),
        )
    except pa.ArrowInvalid:
        return None


def _normalized(block: bytes, separator: str) -> bytes | None:
    """Return a block as pyarrow needs it, if its quotes allow that."""
    if b'"' in block:
        return block if _quotes_are_plain(block, separator) else None
    if separator == " " and _is_aligned(block):
        return b"\n".join([b" ".join(line.split()) for line in block.splitlines()])
    return block


def _is_aligned(block: bytes) -> bool:
    """Say whether any white space in a block is more than one space between two cells."""
    codes = np.frombuffer(block, np.uint8)
    blank = codes <= ord(" ")
    return bool(blank[0] or b"\t" in block or (blank[1:] & blank[:-1]).any())


def _quotes_are_plain(block: bytes, separator: str) -> bool:
    """Say whether pyarrow would see the quotes as the csv module does, and none is open at the end."""
    if separator == " ":
        if b"\t" in block or _is_aligned(block.replace(b"\r\n", b"\n")):
            return False
    elif (
        b" " in block and b' "' in block and (f'{separator} "'.encode() in block or b'  "' in block or b'\n "' in block)
    ):
        return False
    start = max(block.rfind(b"\n", 0, -2), block.rfind(b"\r", 0, -2)) + 1
    try:
        return not split_rows("", decode(block[start:]), separator)[1]
    except InputError:
        return False
