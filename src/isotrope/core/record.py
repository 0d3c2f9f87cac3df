"""A fitted result as flat, named values: what a model file holds.

Each result has ``to_fields()``, which returns a dict of them, and ``from_record(record)``, which reads them back. The
names are public (docs/model-format.md), so they stay as they are when a class or an attribute is renamed.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeAlias

import numpy as np

from isotrope.core.arrays import Array

Fields: TypeAlias = dict[str, Any]

_NUMBERS: dict[type, Any] = {int: int | np.integer, float: int | float | np.number, bool: bool | np.bool_}
_REQUIRED: Any = object()


class Damaged(ValueError):
    """What is wrong inside a model file, as the end of a sentence."""


def prefixed(prefix: str, values: Fields) -> Fields:
    return {prefix + name: value for name, value in values.items()}


def chosen_options(options: Any) -> Fields:
    """Return the options that are not at their defaults, so that adding an option changes no file."""
    values = ((option, getattr(options, option.name)) for option in fields(options))
    return {option.name: value for option, value in values if repr(value) != repr(option.default)}


def is_finite(array: Array) -> bool:
    # The extremes tell without a temporary as large as the array.
    return not array.size or bool(np.isfinite(array.min()) and np.isfinite(array.max()))


@dataclass(frozen=True)
class SavedFields:
    """Values from a file that is not trusted, each checked as it is read. None counts as absent."""

    values: Fields
    prefix: str = ""
    lengths: dict[str, int] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return self.values.get(self.prefix + name) is not None

    def within(self, prefix: str) -> SavedFields:
        return replace(self, prefix=self.prefix + prefix)

    def require(self, sound: Any, *names: str) -> None:
        if not sound:
            raise Damaged(f"{' or '.join(self.prefix + name for name in names)} does not fit the rest")

    def value(self, name: str, kind: Any, default: Any = _REQUIRED) -> Any:
        if name not in self:
            if default is _REQUIRED:
                raise Damaged(f"it has no {self.prefix + name}")
            return default
        if not isinstance(value := self.values[self.prefix + name], _NUMBERS.get(kind, kind)):
            raise Damaged(f"{self.prefix + name} is the wrong kind of value")
        return value

    def items(self, name: str, kind: Any, default: Any = _REQUIRED) -> Any:
        """Read a tuple whose items are all of one kind."""
        items = self.value(name, tuple, default)
        self.require(all(issubclass(found, kind) for found in set(map(type, items or ()))), name)
        return items

    def array(self, name: str, shape: str, default: Any = _REQUIRED, kind: str = "f") -> Any:
        """Read finite numbers. Each letter of ``shape`` is one length throughout a record, and a star is any."""
        array, letters = self.value(name, np.ndarray, default), shape.split()
        if array is default:
            return array
        if array.ndim != len(letters) or not all(map(self._agrees, letters, array.shape)):
            raise Damaged(f"{self.prefix + name} has the shape {array.shape}, which does not fit the rest")
        if array.dtype.kind != kind or not is_finite(array):
            raise Damaged(f"{self.prefix + name} holds numbers of the wrong kind")
        return array

    def number_or_vector(self, name: str) -> Any:
        """Read one number for all the columns, or one for each."""
        is_vector = isinstance(self.values.get(self.prefix + name), np.ndarray)
        return self.array(name, "d") if is_vector else self.value(name, float)

    def length(self, name: str, letter: str) -> int:
        """Read the length that a letter stands for in the arrays' shapes."""
        length = int(self.value(name, int))
        self.require(length > 0 and self._agrees(letter, length), name)
        return length

    def options(self, kind: Any) -> Any:
        """Read what `chosen_options` gave, and have the options check themselves."""
        given = self.value("options", dict)
        if unknown := given.keys() - kind.__dataclass_fields__.keys():
            raise Damaged(f"it has the option {min(unknown)[:80]!r}, which may need a newer isotrope")
        options = kind(**given)
        options.check()
        return options

    def _agrees(self, letter: str, length: int) -> bool:
        return letter == "*" or self.lengths.setdefault(letter, length) == length
