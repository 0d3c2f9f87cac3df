"""A text file in any encoding, as blocks of whole lines in UTF-8."""

from __future__ import annotations

import codecs
import re
from collections.abc import Generator, Iterable, Iterator, Sequence

import numpy as np
from chardetng_py import EncodingDetector

from isotrope.core.arrays import Array
from isotrope.core.errors import InputError, option
from isotrope.files.reader import MAX_LINE_BYTES
from isotrope.files.stored import Stored

# The first block shows the encoding and the layout. A file that fits is parsed sooner than pyarrow is imported.
HEAD_BYTES = 256 * 2**10
# Parsing takes a sixth longer in blocks of twice this size.
BLOCK_BYTES = 8 * 2**20
# The last block holds at least this much, so that totals and notes below a table are seen together.
TAIL_BYTES = 16 * 2**10
LINE_END = re.compile(rb"\r\n?|\n")
# Line ends are counted in slices that stay in cache.
_COUNTED_BYTES = 2**18
# A byte-order mark states the encoding. UTF-32's comes first, since it begins with UTF-16's.
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32"}
_MARKS |= {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16", codecs.BOM_UTF8: "utf-8"}
# The detector uses the web's names, which stand for these wider codecs in Python.
_CODECS = {"GBK": "gb18030", "Shift_JIS": "cp932", "EUC-KR": "cp949", "Big5": "cp950", "windows-874": "cp874"}


class Lines:
    """The text of a file, which can be read as often as needed."""

    def __init__(self, file: Stored, encoding: str | None) -> None:
        self.file = file
        self.encoding = codecs.lookup(encoding or _encoding(file)).name

    def blocks(self) -> Generator[bytes, None, None]:
        rest = b""
        for piece in self._pieces():
            if len(rest) + len(piece) > MAX_LINE_BYTES:
                self._check_length(rest, piece)
            stop = max(0, len(piece) - TAIL_BYTES)
            end = piece.rfind(b"\n", 0, stop) + 1 or piece.rfind(b"\r", 0, max(0, stop - 1)) + 1
            if end:
                yield b"".join([rest, memoryview(piece)[:end]])
            rest = piece[end:] if end else rest + piece
        if rest:
            yield rest

    def numbered(self, skipped: Sequence[range]) -> Generator[tuple[bytes, range], None, None]:
        """Yield blocks with their lines' numbers. Skipped lines inside a block are made blank, to keep the count."""
        line = 1
        for block in self.blocks():
            numbers = range(line, line + count_lines(block))
            line = numbers.stop
            if here := [lines for lines in skipped if lines.start < numbers.stop and numbers.start < lines.stop]:
                kept = np.flatnonzero(~is_among(np.array(numbers), here)).tolist()
                if not kept:
                    continue
                texts, blanks = block.splitlines(keepends=True), [b"\r\n"] * (kept[-1] + 1)
                for at in kept:
                    blanks[at] = texts[at]
                block, numbers = b"".join(blanks[kept[0] :]), numbers[kept[0] : kept[-1] + 1]
            yield block, numbers

    def _check_length(self, rest: bytes, piece: bytes) -> None:
        before = len(rest) - 1 - max(rest.rfind(b"\n"), rest.rfind(b"\r"))
        end = LINE_END.search(piece)
        if before + (end.start() if end else len(piece)) > MAX_LINE_BYTES:
            raise InputError(f"{self.file.name} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MB.")

    def _pieces(self) -> Iterator[bytes]:
        decoder = codecs.getincrementaldecoder(self.encoding)()
        size, mark = HEAD_BYTES, codecs.BOM_UTF8
        with self.file.open() as stream:
            try:
                while piece := stream.read(size):
                    self.file.check_unchanged()
                    yield (piece if self.encoding == "utf-8" else decoder.decode(piece).encode()).removeprefix(mark)
                    # Pieces grow, so that a look at the head reads little, and parsing starts soon.
                    size, mark = min(4 * size, BLOCK_BYTES), b""
                decoder.decode(b"", final=True)
            except UnicodeError:
                raise InputError(
                    f"{self.file.name} is not all in {self.encoding}. Name its encoding with {option('encoding')}."
                ) from None


def decode(block: bytes) -> str:
    """Bytes that are not UTF-8 may lie in a column that is set aside, so they are left for `check_decoded`."""
    return block.decode(errors="surrogateescape")


def check_decoded(file: str, texts: Iterable[str]) -> None:
    try:
        "".join(texts).encode()
    except UnicodeError:
        raise InputError(f"{file} is not all in UTF-8. Name its encoding with {option('encoding')}.") from None


def is_among(numbers: Array, ranges: Sequence[range]) -> Array:
    found = np.zeros(len(numbers), bool)
    for lines in ranges:
        found |= (lines.start <= numbers) & (numbers < lines.stop)
    return found


def count_lines(block: bytes) -> int:
    codes, has_returns, count = np.frombuffer(block, np.uint8), b"\r" in block, int(bool(block))
    for start in range(0, len(codes) - 1, _COUNTED_BYTES):
        part = codes[start : start + _COUNTED_BYTES + 1]
        ends = part == ord("\n")
        if has_returns:
            ends[:-1] |= (part[:-1] == ord("\r")) & ~ends[1:]
        count += int(np.count_nonzero(ends[:-1]))
    return count


def _encoding(file: Stored) -> str:
    if stated := [name for mark, name in _MARKS.items() if file.magic.startswith(mark)]:
        return stated[0]
    detector = EncodingDetector()
    with file.open() as stream:
        detector.feed(head := stream.read(HEAD_BYTES), last=len(head) < HEAD_BYTES)
    name = detector.guess(tld=None, allow_utf8=True)
    return _CODECS.get(name, name)
