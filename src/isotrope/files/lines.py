"""A text file in any encoding, as blocks of whole lines in UTF-8."""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Generator, Iterable, Iterator

import charset_normalizer
import numpy as np

from isotrope.core.errors import InputError, option
from isotrope.files.reader import CHUNK_BYTES, MAX_LINE_BYTES
from isotrope.files.stored import Stored

# The first block shows the encoding and the layout. A file that fits is parsed sooner than pyarrow is imported.
HEAD_BYTES = 256 * 2**10
# The last block holds at least this much, so that totals and notes below a table are seen together.
TAIL_BYTES = 16 * 2**10
# What spreadsheets and editors save. With every other encoding in the running, a few accents are often misjudged.
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "gb18030", "cp932", "cp949", "cp950"]
ENCODINGS += ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874", "mac_roman"]
LINE_END = re.compile(rb"\r\n?|\n")


class Lines:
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
                    size, mark = min(4 * size, CHUNK_BYTES), b""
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


def count_lines(block: bytes) -> int:
    codes = np.frombuffer(block, np.uint8)
    ends = codes == ord("\n")
    if b"\r" in block:
        ends[:-1] |= (codes[:-1] == ord("\r")) & ~ends[1:]
    return int(np.count_nonzero(ends[:-1])) + bool(block)


def _encoding(file: Stored) -> str:
    with file.open() as stream:
        head = stream.read(HEAD_BYTES)
    if len(head) == HEAD_BYTES:
        # Cut between two characters: no byte below "0" continues one, and UTF-16 and UTF-32 keep in step with 4.
        head = head[: next((at for at in range(HEAD_BYTES - 4, 0, -4) if head[at] < ord("0")), None)]
    # The library scores prose, and tables look like noise to it. So it rules nothing out, and valid UTF-8 comes first.
    matches = charset_normalizer.from_bytes(head, threshold=math.inf, cp_isolation=ENCODINGS)
    best = min(matches, key=lambda match: not (match.encoding == "utf_8" and match.multi_byte_usage), default=None)
    return "utf-8" if best is None or best.encoding == "ascii" else best.encoding
