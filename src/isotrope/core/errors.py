"""What the package raises and warns, and how a message names an option."""

from __future__ import annotations

import importlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import ModuleType

_on_command_line = False


class InputError(ValueError):
    """The data, a file or an option cannot be used. The message says what, where, and what to do."""


class AccuracyError(ArithmeticError):
    """Even the most careful solver gave an answer that failed its check, so there is no result."""


class IsotropeWarning(UserWarning):
    """The result stands, but the caller should know something about it."""


class AccuracyWarning(IsotropeWarning):
    """Rows that cannot be read again left a result short of the accuracy contract."""


@contextmanager
def command_line() -> Iterator[None]:
    """Mark the process as running one command, whose user knows flags and not keywords."""
    global _on_command_line
    _on_command_line = True
    try:
        yield
    finally:
        _on_command_line = False


def on_command_line() -> bool:
    return _on_command_line


def option(name: str, value: object = None) -> str:
    """Spell an option as the caller would type it: ``missing="drop"`` or ``--missing drop``."""
    if _on_command_line:
        flag = "-k" if name == "n_components" else "--" + name.replace("_", "-")
        return flag if value is None or value is True else f"{flag} {value}"
    if value is None:
        return name
    return f'{name}="{value}"' if isinstance(value, str) else f"{name}={value}"


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise InputError(f"{option(name)} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'This needs {error.name}, which is not installed. In a clone of isotrope, run: pip install ".[{extra}]"',
            name=error.name,
        ) from None
