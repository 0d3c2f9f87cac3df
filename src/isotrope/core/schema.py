"""What the columns of some data are: their number, names and precision."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from isotrope.core.arrays import FLOAT32, FLOAT64, Array, DType, Vector, result_dtype
from isotrope.core.errors import InputError
from isotrope.core.record import Fields, SavedFields

Name = str | int
# More names than this, or longer ones, make a message hard to read.
_NAMES_SHOWN, _LETTERS_SHOWN = 8, 60
# An image is grey or RGB.
_CHANNELS = (1, 3)


@cache
def unit_roundoff(dtype: DType) -> float:
    """Return the relative error of storing a number. Integers are stored exactly."""
    return float(np.finfo(dtype).eps) / 2 if dtype.kind == "f" else 0.0


def quoted(name: Name) -> str:
    if not isinstance(name, str):
        return str(name)
    return f'"{name}"' if len(name) <= _LETTERS_SHOWN else f'"{name[:_LETTERS_SHOWN]}..."'


def listed(names: Sequence[Any], spell: Callable[[Any], str] = quoted, most: int = _NAMES_SHOWN) -> str:
    """Join the first few names for a message, and say how many more there are."""
    more = len(names) - most
    return ", ".join(map(spell, names[:most])) + (f" and {more} more" if more > 0 else "")


def natural_order(name: str) -> tuple[str, str]:
    """Return the key that sorts "site 2" before "site 10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def is_image(shape: tuple[int, ...]) -> bool:
    """Say whether a shape is a height and a width, with any channels first or last."""
    return len(shape) == 2 or (len(shape) == 3 and (shape[0] in _CHANNELS or shape[2] in _CHANNELS))


def as_images(rows: Array, shape: tuple[int, ...]) -> Array:
    """Return flattened images as n x height x width x channels."""
    images = rows.reshape(len(rows), *shape, *[1] * (3 - len(shape)))
    return images if images.shape[3] in _CHANNELS else np.moveaxis(images, 1, 3)


@dataclass(frozen=True, eq=False)
class Schema:
    """The columns of some data.

    Attributes
    ----------
    width : int
    dtype : dtype
        float32 or float64: the type of transformed data, and so which tolerances apply.
    roundoff : float or ndarray of shape (width,)
        The relative error with which the numbers were stored.
    names : tuple or None
    image_shape : tuple or None
        The shape of a row before it was flattened.
    full_scale : float or None
        The value of white, if the rows are pixels, or of the loudest sample, if they are sound.
    sample_rate : int or None
        The rows in a second, if they are sound.
    positions : sequence of int or None
        Where a file has the columns, counted from 1 as its reading options count them.
    empty : tuple of int
        The columns that had no value in any row of a fit. They are held at zero, and do not count as dimensions.
    coordinate : str or None
        The ends and a checksum of the xarray coordinate. Fractions, dates and tuples have no ``names`` to check.
    """

    width: int
    dtype: DType
    roundoff: float | Vector
    names: tuple[Name, ...] | None = None
    image_shape: tuple[int, ...] | None = None
    full_scale: float | None = None
    sample_rate: int | None = None
    positions: Sequence[int] | None = None
    empty: tuple[int, ...] = ()
    coordinate: str | None = None

    @classmethod
    def of(cls, width: int, stored: DType, names: tuple[Name, ...] | None = None) -> Schema:
        return cls(width, result_dtype(stored), unit_roundoff(stored), names)

    def to_fields(self) -> Fields:
        chosen = self.positions if isinstance(self.positions, tuple) else ()  # A range is in order.
        return {
            "n_features": self.width,
            "dtype": self.dtype,
            "roundoff": self.roundoff,
            "feature_names": self.names,
            "image_shape": self.image_shape,
            "full_scale": self.full_scale,
            "sample_rate": self.sample_rate,
            "feature_positions": chosen if list(chosen) != sorted(chosen) else None,
            "feature_coordinate": self.coordinate,
        }

    @classmethod
    def from_record(cls, record: SavedFields) -> Schema:
        width, dtype = record.length("n_features", "d"), record.value("dtype", np.dtype)
        names, image = record.items("feature_names", str | int, None), record.items("image_shape", int, None)
        record.require(dtype in (FLOAT32, FLOAT64), "dtype")
        record.require(names is None or len(names) == width, "feature_names", "n_features")
        if image is not None:
            record.require(0 < len(image) <= 64 and min(image) > 0 and math.prod(image) == width, "image_shape")
        full_scale, rate = record.value("full_scale", float, None), record.value("sample_rate", int, None)
        record.require(full_scale is None or 0 < full_scale < math.inf, "full_scale")
        record.require(rate is None or 0 < rate < 2**31, "sample_rate")
        positions = record.items("feature_positions", int, None)
        record.require(positions is None or len(positions) == width, "feature_positions", "n_features")
        roundoff, coordinate = record.number_or_vector("roundoff"), record.value("feature_coordinate", str, None)
        return cls(width, dtype, roundoff, names, image, full_scale, rate, positions, coordinate=coordinate)

    @property
    def holds_images(self) -> bool:
        """Whether each row has a shape, and is more than one line of a picture's pixels."""
        shape = self.image_shape
        return shape is not None and not (1 in shape[:2] and shape[2:] in ((), (3,)))

    @property
    def keys(self) -> Sequence[Name]:
        """What a message calls each column: its name, its position in a file, or its index."""
        return self.names or self.positions or range(self.width)

    @property
    def dimensions(self) -> int:
        return self.width - len(self.empty)

    @property
    def labels(self) -> list[str]:
        """The columns' names as text, or x0, x1, ... where they have none."""
        return [f"x{column}" for column in range(self.width)] if self.names is None else list(map(str, self.names))

    def check(self, other: Schema, owner: str = "the model") -> None:
        """Refuse columns that are not these ones in this order."""
        if self.names is not None and other.names is not None and self.names != other.names:
            ours, theirs = set(self.names), set(other.names)
            faults = {
                "missing": [name for name in self.names if name not in theirs],
                "unexpected": [name for name in other.names if name not in ours],
            }
            if ours == theirs:
                faults = {"out of order": [b for a, b in zip(self.names, other.names, strict=False) if a != b]}
            found = "; ".join(f"{fault}: {listed(names)}" for fault, names in faults.items() if names)
            if found:
                raise InputError(
                    f"The feature names should match those that {owner} was fitted on ({found}). "
                    f"Select the columns in this order: {listed(self.names)}."
                )
        if other.width != self.width:
            raise InputError(f"X has {other.width} features, but {owner} is expecting {self.width} features as input.")
        if self.coordinate and other.coordinate and self.coordinate != other.coordinate:
            raise InputError(
                f"The variables' coordinate runs from {other.coordinate}, but {owner} was fitted on {self.coordinate}. "
                "Reorder it with reindex_like or, to match the variables by position, remove it with drop_vars."
            )

    def join(self, other: Schema, owner: str, count: float, other_count: float) -> Schema:
        """Return the schema of these rows and the other's together. A side with no rows does not affect the dtype."""
        self.check(other, owner)
        names, coordinate = self.names or other.names, self.coordinate or other.coordinate
        if not (count and other_count):
            return replace(other if other_count else self, names=names, coordinate=coordinate)
        dtype = self.dtype if self.dtype == other.dtype else FLOAT64
        roundoff = np.maximum(self.roundoff, other.roundoff)
        return replace(self, dtype=dtype, roundoff=roundoff, names=names, coordinate=coordinate)
