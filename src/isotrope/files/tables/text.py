"""CSV and its kin. A short file is held; a long one streams, through pyarrow wherever its lines are regular."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, pairwise

from isotrope.compute.workers import ahead
from isotrope.core.arrays import FLOAT64
from isotrope.core.errors import InputError, option
from isotrope.files.lines import HEAD_BYTES, LINE_END, Lines, count_lines, decode
from isotrope.files.options import ReadOptions
from isotrope.files.reader import MAX_LINE_BYTES, Reader
from isotrope.files.stored import Stored
from isotrope.files.tables.cells import Row, filled
from isotrope.files.tables.dialect import find_separator, open_quote, quoted_columns, split_rows
from isotrope.files.tables.layout import with_triangle_padded
from isotrope.files.tables.parser import TELLING_CELLS, TableParser
from isotrope.files.tables.rows import HeldReader, RowFilter
from isotrope.sources.block import Block

# The fewest lines that show the layout of a wide file.
HEAD_LINES = 24
# Gzip packs numeric text about this much, which serves for a progress bar when it states no more.
USUAL_GZIP_RATIO = 2


def read_text(file: Stored, options: ReadOptions) -> Reader:
    lines = Lines(file, options.encoding)
    head, first_line, complete = _head(lines, options.skipped_lines)
    text = decode(head)
    if 4 * head.count(0) > len(head):
        raise InputError(
            f"{file.name} is full of zero bytes, as UTF-16 with no byte-order mark is. "
            f"Pass {option('encoding', 'utf-16-le')} or {option('encoding', 'utf-16-be')}."
        )
    separator = options.separator or find_separator(file.name, text)
    rows, unclosed = split_rows(file.name, text, separator, first_line)
    if unclosed and (complete or not any(map(Row.is_filled, rows))):
        raise open_quote(file.name, first_line + count_lines(head) - count_lines(unclosed.encode(errors="replace")))
    rows = with_triangle_padded(rows) if complete else rows
    search = None if complete else partial(_search, lines, separator)
    parser = TableParser(file.name, "line", rows, options, separator, search, quoted_columns(text, separator))
    reader: Reader
    if complete:
        reader = HeldReader(parser, rows)
    else:
        reader = TextReader(lines, separator, parser, len(head) / sum(bool(cells) for _, cells in rows))
    if options.encoding is None and not lines.encoding.startswith("utf"):
        reader.notes.add(f"Read {file.name} as {lines.encoding}. If its text looks wrong, pass {option('encoding')}.")
    return reader


class TextReader:
    """A long text file, read in blocks. A line has about ``line_bytes``."""

    def __init__(self, lines: Lines, separator: str, parser: TableParser, line_bytes: float) -> None:
        self._lines, self._separator, self._parser, file = lines, separator, parser, lines.file
        self.selection, self.notes, self.dtype = parser.selection, parser.notes, FLOAT64
        self.n_rows: int | None = None
        size = max(file.stated_size(), file.size * (USUAL_GZIP_RATIO if file.gzipped else 1))
        self.estimated_rows = int(size / line_bytes / (2 if lines.encoding.startswith("utf-16") else 1))
        self.image_shape: tuple[int, ...] | None = None

    def chunks(self) -> Iterator[Block]:
        from isotrope.files.tables.blocks import parse_block

        parser, data = self._parser, RowFilter(self._parser)
        cursor = _Cursor(self._lines, self._separator, parser)
        for text in cursor:
            # The last block may end in notes, which only rows of cells can show.
            parsed = None if cursor.last else parse_block(text, cursor.numbers, self._separator, parser)
            block = data.from_block(*parsed) if parsed else data.from_rows(cursor.split(text), cursor.last)
            parser.note_rounding(block.values)
            yield block


class _Cursor:
    """One pass over the text below a table's header. ``numbers`` and ``last`` describe the current block."""

    def __init__(self, lines: Lines, separator: str, parser: TableParser) -> None:
        self._lines, self._separator, self._unclosed = lines, separator, b""
        self._skipped = [range(1, parser.top_line), *parser.options.skipped_lines]
        self.numbers, self.last = range(0), False

    def __iter__(self) -> Iterator[bytes]:
        blocks = chain(ahead(self._lines.numbered(self._skipped)), [(b"", range(0))])
        for (block, numbers), (following, _) in pairwise(blocks):
            carried, self._unclosed = self._unclosed, b""
            self.numbers, self.last = range(numbers.start - count_lines(carried), numbers.stop), not following
            yield carried + block

    def split(self, block: bytes) -> list[Row]:
        """Split the current block into rows. One whose quote is still open at the end is carried to the next block."""
        name = self._lines.file.name
        rows, unclosed = split_rows(name, decode(block), self._separator, self.numbers.start)
        self._unclosed = unclosed.encode(errors="surrogateescape")
        if unclosed and (self.last or len(unclosed) > MAX_LINE_BYTES):
            raise open_quote(name, self.numbers.stop - count_lines(self._unclosed))
        return rows


def _head(lines: Lines, skipped: Sequence[range]) -> tuple[bytes, int, bool]:
    """Return the first lines, the number of the very first, and whether they are all that there is."""
    head, first_line = b"", 1
    with closing(lines.numbered(skipped)) as blocks:
        for block, numbers in blocks:
            first_line = first_line if head else numbers.start
            # Blank lines stand for any that were skipped between two blocks.
            head += b"\r\n" * (numbers.start - first_line - count_lines(head))
            end = len(block) if len(head) + len(block) <= HEAD_BYTES else 0
            for _ in range(HEAD_LINES - count_lines(head)):
                if len(head) + end < MAX_LINE_BYTES:
                    end = found.end() if (found := LINE_END.search(block, end)) else len(block)
            head += block[:end]
            if end < len(block):
                return head, first_line, False
    return head, first_line, True


def _search(lines: Lines, separator: str, parser: TableParser, columns: list[int]) -> dict[int, list[str]]:
    """Search the file for the first filled cells of some columns, so that none is set aside in error."""
    from isotrope.files.tables.blocks import all_missing

    found: dict[int, list[str]] = {}
    cursor = _Cursor(lines, separator, parser)
    for block in cursor:
        if not all_missing(block, separator, parser.width, columns):
            for at, cells in filled(cursor.split(block), columns).items():
                found.setdefault(at, []).extend(cells)
            if not (columns := [at for at in columns if len(found.get(at, ())) < TELLING_CELLS]):
                break
    return found
