"""The bytes of one input, which can be read again and again whether it is a file, gzipped, a pipe or a folder."""

from __future__ import annotations

import gzip
import io
import os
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
from isotrope.files.atomic import TEMPORARY

# Enough to hold any format's signature, and to tell text from other bytes.
_MAGIC_BYTES = 4096


def damaged(name: str, kind: str, why: object) -> InputError:
    reason = str(why).strip().partition("\n")[0][:200]
    return InputError(f"{name} is truncated or damaged: it cannot be read as {kind} ({reason}).")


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
        self.is_folder = not piped and self.path.is_dir()
        if self.is_folder:
            self.gzipped, self.magic = False, b""
            self.watch_only(("",))
            return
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
            self.magic = content.read(_MAGIC_BYTES)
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

    @contextmanager
    def parsed_as(self, kind: str) -> Iterator[None]:
        """Report a library's error, of whatever type, as damage to the file."""
        try:
            yield
        except InputError as error:
            if error.__cause__ is None:
                raise
            raise damaged(self.name, kind, error.__cause__) from None
        except Exception as error:
            raise damaged(self.name, kind, error) from None

    def members(self) -> list[str]:
        """Return the files in a folder and in those below it, as paths from it."""
        found, seen = [], set()
        with self._explained():
            for parent, folders, names in os.walk(self.path, onerror=_raise, followlinks=True):
                seen.add(os.path.realpath(parent))
                # Skip links that loop, and our own half-written outputs, which would count as a change to the folder.
                folders[:] = sorted(
                    name
                    for name in folders
                    if not name.startswith(TEMPORARY) and os.path.realpath(Path(parent, name)) not in seen
                )
                start = "".join(f"{part}/" for part in Path(parent).relative_to(self.path).parts)
                found += [start + name for name in sorted(names) if not name.startswith(TEMPORARY)]
        return found

    def watch_only(self, suffixes: tuple[str, ...]) -> None:
        """Watch only a folder's files that have these suffixes, so that a log beside them may grow."""
        self._suffixes = suffixes
        with self._explained():
            self._version = self._version_now()
        self.size = self._version[0]

    def check_block(self) -> None:
        """Check a file after each block. A folder takes too long, so it is checked at the ends of a pass."""
        if not self.is_folder:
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

    def _version_now(self) -> tuple[int, int]:
        names = [name for name in self.members() if name.lower().endswith(self._suffixes)] if self.is_folder else [""]
        statuses = ((self.path / name).stat() for name in names)
        versions = tuple((status.st_size, status.st_mtime_ns, status.st_ino) for status in statuses)
        return sum(size for size, _, _ in versions), hash((versions, *names))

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


def _raise(error: OSError) -> None:
    raise error
