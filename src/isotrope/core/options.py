"""How a method declares its options, once, as the fields of a dataclass.

The estimator inherits them as its parameters, the command builds its flags from them, and a model file stores them.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import Field, field, fields
from functools import cache
from typing import Any

from isotrope.core.errors import check_choice, check_flags

SOLVERS = ("auto", "covariance", "gram", "krylov", "qr")


def declare(default: Any, help: str, choices: Collection[str | None] = ()) -> Any:
    """Return the field for an option. ``help`` is its line in the command's help."""
    return field(default=default, metadata={"help": help, "choices": tuple(choices)})


def declare_ddof() -> Any:
    return declare(1, "Variances divide by n - ddof.")


def declare_solver() -> Any:
    return declare("auto", "Changes only the speed.", SOLVERS)


def declare_kaiser() -> Any:
    return declare(None, "Kaiser normalisation. By default, for varimax and promax.")


def declare_seed() -> Any:
    return declare(0, "Seeds any random start.")


def is_flag(option: Field[Any]) -> bool:
    return str(option.type).startswith("bool")


def check_declared(options: Any) -> None:
    """Refuse a flag that is not True or False, and a word that is not among its option's choices."""
    for name, default, choices in _checkable(options.__class__):
        if (value := getattr(options, name)) is default:
            continue
        if choices:
            check_choice(name, value, choices)
        else:
            check_flags(**{name: value})


@cache
def _checkable(kind: Any) -> list[tuple[str, Any, Any]]:
    chosen = (option for option in fields(kind) if is_flag(option) or option.metadata.get("choices"))
    return [(option.name, option.default, option.metadata["choices"]) for option in chosen]
