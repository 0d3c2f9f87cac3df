"""Checks on the options that are single numbers or flags."""

from __future__ import annotations

from math import inf
from numbers import Integral, Real
from typing import Any

import numpy as np

from isotrope.core.errors import InputError, option


def is_number(value: object, kind: type = Real) -> bool:
    return type(value) is int or (isinstance(value, kind) and not isinstance(value, bool))


def whole_number(name: str, value: Any, least: float = 1, most: float = inf) -> int:
    if not is_number(value, Integral) or not least <= value <= most:
        allowed = f", from {least} to {most:,}" if most < inf else f", {least} or more" * (least > -inf)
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
