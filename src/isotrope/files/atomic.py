"""Writing a file so that it appears whole or not at all."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from isotrope.core.errors import InputError

OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
TEMPORARY = ".isotrope-"
# Finished temporary files and their targets, while they wait for the others.
_waiting: ContextVar[list[tuple[Path, Path]] | None] = ContextVar("waiting", default=None)


def check_suffix(kind: str, path: str | os.PathLike[str], *suffixes: str) -> None:
    if Path(path).suffix.lower() not in suffixes:
        raise InputError(f'Cannot write "{path}": the name of a {kind} must end in {" or ".join(suffixes)}.')


def names_folder(path: str | os.PathLike[str]) -> bool:
    return str(path).endswith(("/", os.sep))


def check_folder(path: str | os.PathLike[str]) -> None:
    """Refuse a place where no file can be written."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {target.parent}.")
    if names_folder(path):
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise InputError(f"Cannot write {path}: it is there already, and is not an empty folder. Name a new one.")
    elif target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device, not a file.")
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise InputError(f"Cannot write {path}: permission denied.")


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces ``path`` if the block succeeds.

    It is a folder if ``path`` ends with a slash.
    """
    check_folder(path)
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f"{TEMPORARY}{os.urandom(6).hex()}{Path(path).suffix}")
    try:
        (temporary.mkdir if names_folder(path) else temporary.touch)(exist_ok=False)
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        if (waiting := _waiting.get()) is None:
            _replace(temporary, target)
        else:
            waiting.append((temporary.replace(temporary.with_name(f"{temporary.name}.whole")), target))
    except OSError as error:
        if error.errno not in OUT_OF_ROOM and str(error.filename) != str(temporary):
            raise
        raise InputError(f"Cannot write {path}: {os.strerror(error.errno or 0)}. Nothing was changed.") from None
    finally:
        _remove(temporary)


@contextmanager
def all_or_none() -> Iterator[None]:
    """Hold back every file that `atomic` writes in this block, until the block has succeeded."""
    waiting: list[tuple[Path, Path]] = []
    token = _waiting.set(waiting)
    try:
        yield
        for finished, target in waiting:
            _replace(finished, target)
    finally:
        _waiting.reset(token)
        for finished, _ in waiting:
            _remove(finished)


def _replace(finished: Path, target: Path) -> None:
    if target.is_dir():  # It is empty, but Windows would not replace it.
        target.rmdir()
    finished.replace(target)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
