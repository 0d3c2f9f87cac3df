"""A batch-norm layer as plain data, which is what a model file holds."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import ClassVar

from isotrope.core.arrays import Vector
from isotrope.core.errors import InputError, whole_number
from isotrope.core.record import Fields, SavedFields
from isotrope.nn.checks import (
    check_axis,
    check_eps,
    check_finite,
    check_momentum,
    check_variance,
    per_channel,
    real_array,
)


@dataclass(frozen=True, eq=False)
class BatchNormState:
    """Everything about a `BatchNorm` but its last batch. It checks its fields, and keeps read-only float64 copies.

    Parameters
    ----------
    gamma, beta, running_mean, running_var, num_batches_tracked, eps, momentum, axis, training
        The layer's attributes of these names.

    Examples
    --------
    >>> from dataclasses import replace
    >>> state = replace(iso.nn.BatchNorm(2).state(), gamma=[2, 3])
    >>> state.gamma
    array([2., 3.])
    """

    gamma: Vector
    beta: Vector
    running_mean: Vector
    running_var: Vector
    num_batches_tracked: int
    eps: float
    momentum: float | None
    axis: int
    training: bool

    kind: ClassVar[str] = "batch-norm"

    def to_fields(self) -> Fields:
        return {"kind": self.kind} | {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_record(cls, record: SavedFields) -> BatchNormState:
        return cls(
            record.array("gamma", "d"),
            record.array("beta", "d"),
            record.array("running_mean", "d"),
            record.array("running_var", "d"),
            record.value("num_batches_tracked", int),
            record.value("eps", float),
            record.value("momentum", float, None),
            record.value("axis", int),
            record.value("training", bool),
        )

    def __post_init__(self) -> None:
        channels = max(1, real_array("gamma", self.gamma).size)
        vectors = {
            name: per_channel(name, getattr(self, name), channels)
            for name in ("gamma", "beta", "running_mean", "running_var")
        }
        check_finite(**vectors)
        check_variance("running_var", vectors["running_var"])
        for vector in vectors.values():
            vector.setflags(write=False)
        if self.training not in (True, False):
            raise InputError(f"training must be True or False; got {self.training!r}.")
        numbers = {
            "num_batches_tracked": whole_number("num_batches_tracked", self.num_batches_tracked, 0),
            "eps": check_eps(self.eps),
            "momentum": check_momentum(self.momentum),
            "axis": check_axis(self.axis),
            "training": bool(self.training),
        }
        for name, value in (vectors | numbers).items():
            object.__setattr__(self, name, value)
