"""The bytes of one input, which can be read again and again whether it is a file, gzipped or a pipe."""

from __future__ import annotations

import gzip
import io
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import BinaryIO

from isotrope.core.errors import InputError


class Stored:
    """An input's ``name`` in messages, its ``path`` and ``size`` on disk, and its first bytes, ``magic``.

    All reads must see one version of the file, so a reader calls `check_unchanged` before it hands on what it has read.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        piped = str(path) == "-"
        self.name = "standard input" if piped else str(path)
        self.path = Path(path).absolute()
        if piped and sys.stdin is None:
            raise InputError("Cannot read standard input: it is closed. Name a file, or pipe the rows in.")
        with self._explained():
            if piped:
                self._spool(sys.stdin.buffer)
            elif not self.path.is_file():
                with self.path.open("rb") as pipe:
                    self._spool(pipe)
            self._version = self._version_now()
            self.size = self._version[0]
            with self.path.open("rb") as stream:
                self.gzipped = stream.read(2) == b"\x1f\x8b"
        with self.open() as content:
            self.magic = content.read(8)
        if not self.magic:
            raise InputError(f"{self.name} is empty.")

    @contextmanager
    def open(self) -> Iterator[io.BufferedIOBase]:
        with (
            self.watched(),
            self._explained(),
            gzip.open(self.path) if self.gzipped else self.path.open("rb") as stream,
        ):
            yield stream

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Check the file before and after reading. If it has changed, that is the cause of any error in between."""
        self.check_unchanged()
        try:
            yield
        except Exception:
            self.check_unchanged()
            raise
        self.check_unchanged()

    def check_unchanged(self) -> None:
        with self._explained():
            try:
                fault = "changed" if self._version_now() != self._version else None
            except FileNotFoundError:
                fault = "was moved or deleted"
        if fault:
            raise InputError(
                f"{self.name} {fault} while it was being read. Start again once nothing else is using it."
            ) from None

    def _version_now(self) -> tuple[int, int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ino

    def stated_size(self) -> int:
        """Return the size of the content without reading it. Gzip states it modulo 2**32, for its last member."""
        if not self.gzipped:
            return self.size
        with self.watched(), self.path.open("rb") as stream:
            stream.seek(-4, io.SEEK_END)
            return int.from_bytes(stream.read(), "little")

    def _spool(self, pipe: BinaryIO) -> None:
        folder = tempfile.mkdtemp(prefix="isotrope-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.path = Path(folder, "input")
        with self.path.open("wb") as copy:
            shutil.copyfileobj(pipe, copy)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self.name} is truncated or damaged: it cannot be unpacked ({error}).") from None
        except OSError as error:
            raise InputError(f"Cannot read {self.name}: {error.strerror or error}.") from None
