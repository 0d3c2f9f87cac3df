"""What the package raises and warns, how a message names an option, and the checks on single options."""

from __future__ import annotations

import importlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from math import inf
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import numpy as np

_on_command_line = False


class InputError(ValueError):
    """The data, a file or an option cannot be used. The message says what, where, and what to do.

    Examples
    --------
    >>> try:
    ...     iso.PCA(solver="guess").fit(np.eye(3))
    ... except iso.InputError as error:
    ...     print(error)
    solver must be one of ...
    """


class AccuracyError(ArithmeticError):
    """Even the most accurate solver gave an answer that failed its check, so there is no result.

    Examples
    --------
    >>> issubclass(iso.AccuracyError, ArithmeticError)
    True
    """


class IsotropeWarning(UserWarning):
    """The result stands, but the caller should know something about it.

    Examples
    --------
    >>> import warnings
    >>> warnings.simplefilter("error", iso.IsotropeWarning)  # Stop at any of this package's warnings.
    """


class AccuracyWarning(IsotropeWarning):
    """Rows that cannot be read again left a result short of the accuracy contract.

    Examples
    --------
    >>> import warnings
    >>> warnings.simplefilter("error", iso.AccuracyWarning)  # Refuse such a result.
    """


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


def is_number(value: object, kind: type = Real) -> bool:
    return type(value) is int or (isinstance(value, kind) and not isinstance(value, bool))


def whole_number(name: str, value: Any, least: float = 1, most: float = inf) -> int:
    if not is_number(value, Integral) or not least <= value <= most:
        at_least = f", {least} or more" if least > -inf else ""
        allowed = f", from {least} to {most:,}" if most < inf else at_least
        raise InputError(f"{option(name)} must be a whole number{allowed}; got {value!r}.")
    return int(value)


def check_amount(name: str, value: Any) -> None:
    if not is_number(value) or not 0 <= value < inf:
        raise InputError(f"{option(name)} must be a number, 0 or more; got {value!r}.")


def check_flags(**flags: Any) -> None:
    for name, value in flags.items():
        if not isinstance(value, (bool, np.bool_)):
            raise InputError(f"{option(name)} must be True or False; got {value!r}.")


def seed_of(random_state: Any) -> int:
    """Turn any of scikit-learn's forms of ``random_state`` into a seed. None is 0, so that fits repeat."""
    if hasattr(random_state, "bytes"):  # A generator.
        return int.from_bytes(random_state.bytes(4))
    return 0 if random_state is None else whole_number("random_state", random_state, 0)
