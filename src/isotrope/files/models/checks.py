"""Whether the parts that came out of a model file fit together."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from isotrope.core.arrays import FLOAT32, FLOAT64
from isotrope.core.layout import Layout
from isotrope.core.moments import Centre
from isotrope.core.projection import Affine
from isotrope.files.models.archive import Damaged
from isotrope.files.models.types import ESTIMATORS
from isotrope.methods.gaps import POLICIES, Gaps
from isotrope.methods.model import Model
from isotrope.methods.shrinkage import FOLDS, Folds

_NUMBERS: dict[Any, Any] = {int: int | np.integer, float: int | float | np.number, bool: bool | np.bool_}
_annotations: Callable[[Any], dict[str, Any]] = cache(get_type_hints)


def _conforms(value: Any, hint: Any) -> bool:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return any(_conforms(value, part) for part in parts)
    if kind is tuple:
        # Every item of a kind conforms if one does, and there may be a million names.
        return isinstance(value, tuple) and all(
            _conforms(one, parts[0]) for one in {type(v): v for v in value}.values()
        )
    if isinstance(kind, TypeVar):
        return type(value) in ESTIMATORS
    return kind is Any or isinstance(value, np.ndarray if kind is NDArray else _NUMBERS.get(kind, kind))


class Lengths:
    """The lengths that the letters of the shapes stand for in one file."""

    def __init__(self) -> None:
        self._seen: dict[str, int] = {}

    def agree(self, letter: str, length: int) -> bool:
        return letter == "*" or self._seen.setdefault(letter, length) == length

    def check_fields(self, kind: type[Any], shapes: dict[str, str], values: dict[str, Any], place: str) -> None:
        """Check the values for a dataclass against its annotations, and its arrays against their shapes."""
        for name, value in values.items():
            if not _conforms(value, _annotations(kind)[name]):
                raise Damaged(f"{place}.{name} is the wrong kind of value")
            if isinstance(value, np.ndarray):
                letters = shapes[name].removeprefix("bool").split()
                if value.ndim != len(letters) or not all(map(self.agree, letters, value.shape)):
                    raise Damaged(f"{place}.{name} has the shape {value.shape}, which does not fit the rest")
                if value.dtype.kind != ("b" if shapes[name].startswith("bool") else "f") or not _finite(value):
                    raise Damaged(f"{place}.{name} holds numbers of the wrong kind")

    def check_part(self, part: Any, place: str) -> None:
        """Check what annotations and shapes cannot say."""
        match part:
            case Layout(width=width, names=names, image_shape=image):
                sound = self.agree("d", width) and width > 0 and part.dtype in (FLOAT32, FLOAT64)
                sound &= names is None or len(names) == width
                sound &= image is None or (len(image) <= 64 and min(image) > 0 and math.prod(image) == width)
            case Gaps(policy=policy):
                sound = policy in POLICIES and (part.mean is not None) == (policy in ("mean", "em"))
                sound &= (part.precision is not None) == (policy == "em")
                sound &= part.precision is None or bool(np.linalg.slogdet(part.precision)[0] > 0)
            case Centre():
                sound = 0 <= part.count < np.inf and part.rows >= 0
            case Folds():
                sound = len(part.folds) == FOLDS
            case _:
                sound = True
        if not sound:
            raise Damaged(f"the fields of {place} do not fit together")


def _finite(array: Any) -> bool:
    # The extremes tell without a temporary as large as the array.
    return not array.size or bool(np.isfinite(array.min()) and np.isfinite(array.max()))


@np.errstate(all="ignore")
def check_model(model: Model[Any]) -> None:
    """Try a model, so that it fails now or not at all."""
    projection, width = model.result.projection, len(model.output_names)
    if not (width and _maps(projection.forward, model.layout.width, width)):
        raise Damaged("it does not map its columns to finite scores")
    if not _maps(projection.backward, width, model.layout.width):
        raise Damaged("it does not map its scores back to finite rows")


def _maps(affine: Affine, width_in: int, width_out: int) -> bool:
    image = affine(np.ones((1, width_in)))
    return (len(affine.origin), affine.width) == (width_in, width_out) and _finite(image)
