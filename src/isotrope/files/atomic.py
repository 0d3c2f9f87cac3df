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
# Finished temporary files and their targets, while they wait for the others.
_waiting: ContextVar[list[tuple[Path, Path]] | None] = ContextVar("waiting", default=None)


def check_suffix(kind: str, path: str | os.PathLike[str], *suffixes: str) -> None:
    if Path(path).suffix.lower() not in suffixes:
        raise InputError(f'Cannot write "{path}": the name of a {kind} must end in {" or ".join(suffixes)}.')


def check_folder(path: str | os.PathLike[str]) -> None:
    """Refuse a place where no file can be written."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {target.parent}.")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device, not a file.")
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise InputError(f"Cannot write {path}: permission denied.")


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces ``path`` if the block succeeds."""
    check_folder(path)
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".isotrope-{os.urandom(6).hex()}{Path(path).suffix}")
    try:
        temporary.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        if (waiting := _waiting.get()) is None:
            temporary.replace(target)
        else:
            waiting.append((temporary.replace(temporary.with_name(f"{temporary.name}.whole")), target))
    except OSError as error:
        if error.errno not in OUT_OF_ROOM and str(error.filename) != str(temporary):
            raise
        raise InputError(f"Cannot write {path}: {os.strerror(error.errno or 0)}. Nothing was changed.") from None
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def all_or_none() -> Iterator[None]:
    """Hold back every file that `atomic` writes in this block, until the block has succeeded."""
    waiting: list[tuple[Path, Path]] = []
    token = _waiting.set(waiting)
    try:
        yield
        for finished, target in waiting:
            finished.replace(target)
    finally:
        _waiting.reset(token)
        for finished, _ in waiting:
            finished.unlink(missing_ok=True)
