"""CSV and its kin. A short file is held; a long one streams, through pyarrow wherever its lines are regular."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from itertools import chain, pairwise

from isotrope.compute.workers import ahead
from isotrope.core.arrays import FLOAT64
from isotrope.core.errors import option
from isotrope.files.lines import HEAD_BYTES, LINE_END, Lines, count_lines, decode
from isotrope.files.options import ReadOptions
from isotrope.files.reader import MAX_LINE_BYTES, Reader
from isotrope.files.stored import Stored
from isotrope.files.tables.cells import Record, filled
from isotrope.files.tables.dialect import find_separator, open_quote, split_records
from isotrope.files.tables.rows import HeldReader, Pass
from isotrope.files.tables.table import TELLING_CELLS, Table
from isotrope.sources.block import Block

# The fewest lines that show the layout of a wide file.
HEAD_LINES = 24
# Gzip packs numeric text about this much, which serves for a progress bar when it states no more.
USUAL_GZIP_RATIO = 2


def read_text(file: Stored, options: ReadOptions) -> Reader:
    lines = Lines(file, options.encoding)
    head, complete = _head(lines)
    text = decode(head)
    separator = options.separator or find_separator(file.name, text)
    records, unclosed = split_records(file.name, text, separator)
    if unclosed and (complete or not any(map(Record.is_filled, records))):
        raise open_quote(file.name, count_lines(head) - count_lines(unclosed.encode(errors="replace")) + 1)
    reader: Reader
    if complete:
        reader = HeldReader(Table(file.name, "line", records, options, separator == ";"), records)
    else:
        reader = TextReader(lines, separator, records, options, len(head))
    if options.encoding is None and not lines.encoding.startswith("utf"):
        reader.notes.add(f"Read {file.name} as {lines.encoding}. If its text looks wrong, pass {option('encoding')}.")
    return reader


def _head(lines: Lines) -> tuple[bytes, bool]:
    """Return the first lines, and whether they are all that there is."""
    head = b""
    with closing(lines.blocks()) as blocks:
        for block in blocks:
            end = len(block) if len(head) + len(block) <= HEAD_BYTES else 0
            for _ in range(HEAD_LINES - count_lines(head)):
                if len(head) + end < MAX_LINE_BYTES:
                    end = found.end() if (found := LINE_END.search(block, end)) else len(block)
            head += block[:end]
            if end < len(block):
                return head, False
    return head, True


class TextReader:
    """A long text file, read in blocks."""

    def __init__(self, lines: Lines, separator: str, head: list[Record], options: ReadOptions, head_bytes: int) -> None:
        self._lines, self._separator, file = lines, separator, lines.file
        later = None if options.columns else self._later_cells
        self._table = Table(file.name, "line", head, options, separator == ";", later)
        self.selection, self.notes = self._table.selection, self._table.notes
        self.dtype = FLOAT64
        self.n_rows: int | None = None
        size = max(file.stated_size(), file.size * (USUAL_GZIP_RATIO if file.gzipped else 1))
        self.estimated_rows = (
            sum(bool(cells) for _, cells in head)
            * size
            // head_bytes
            // (2 if lines.encoding.startswith("utf-16") else 1)
        )
        self.image_shape: tuple[int, ...] | None = None

    def chunks(self) -> Iterator[Block]:
        from isotrope.files.tables.regular import read_regular

        table, rows = self._table, Pass(self._table)
        blocks = _Blocks(self._lines, self._separator, table.top_line)
        for block in blocks:
            parsed = None if blocks.last else read_regular(block, blocks.line, blocks.count, self._separator, table)
            chunk = rows.of_numbers(*parsed) if parsed else rows.of_records(blocks.split(block), blocks.last)
            table.note_rounding(chunk.values)
            yield chunk

    def _later_cells(self, first_line: int, width: int, blank: list[int]) -> dict[int, list[str]]:
        """Search the file for the first filled cells of some columns, so that none is set aside in error."""
        from isotrope.files.tables.regular import all_missing

        found: dict[int, list[str]] = {}
        blocks = _Blocks(self._lines, self._separator, first_line)
        for block in blocks:
            if not all_missing(block, self._separator, width, blank):
                for at, cells in filled(blocks.split(block), blank).items():
                    found.setdefault(at, []).extend(cells)
                if not (blank := [at for at in blank if len(found.get(at, ())) < TELLING_CELLS]):
                    break
        return found


class _Blocks:
    """One pass over a file from a given line. ``line``, ``count`` and ``last`` describe the current block."""

    def __init__(self, lines: Lines, separator: str, first_line: int) -> None:
        self._lines, self._separator, self._unclosed = lines, separator, b""
        self.line, self.count, self.last = first_line, 0, False

    def __iter__(self) -> Iterator[bytes]:
        for (block, count), following in pairwise(chain(ahead(self._counted(self.line - 1)), [(b"", 0)])):
            if self._unclosed:
                block, self._unclosed = self._unclosed + block, b""
                count = count_lines(block)
            self.count, self.last = count, not following[0]
            yield block
            self.line += self.count

    def _counted(self, above: int) -> Iterator[tuple[bytes, int]]:
        for block in self._lines.blocks():
            if above:
                lines = block.splitlines(keepends=True)
                block, above = b"".join(lines[above:]), max(0, above - len(lines))
            if block:
                yield block, count_lines(block)

    def split(self, block: bytes) -> list[Record]:
        """Split the current block into records. One that runs on past its end is left for the next."""
        name = self._lines.file.name
        records, unclosed = split_records(name, decode(block), self._separator, self.line)
        self._unclosed = unclosed.encode(errors="surrogateescape")
        self.count -= count_lines(self._unclosed)
        if unclosed and (self.last or len(unclosed) > MAX_LINE_BYTES):
            raise open_quote(name, self.line + self.count)
        return records
