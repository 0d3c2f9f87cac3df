"""Reading version 1 of the model format, a tree of typed nodes, as the flat fields of the present version."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from isotrope.core.record import Damaged, Fields, prefixed

# The types that stand for a whole result. Each is now a value of "kind".
_KINDS = ("pca", "whitening", "factors", "ica", "batch-norm")
# The new name of each type's fields. Those that are not listed keep theirs.
_RENAMED: dict[str, dict[str, str]] = {
    "layout": {"width": "n_features", "names": "feature_names"},
    "gaps": {
        "policy": "missing",
        "mean": "fill_mean",
        "precision": "fill_precision",
        "rows": "n_incomplete_rows",
        "cells": "n_filled_cells",
    },
    "centre": {"count": "sum_of_weights", "origin": "mean", "shift": "mean_correction", "rows": "n_samples"},
    "moments": {"noise": "rounding_error"},
    "root": {"factor": "r_factor"},
    "frame": {"squares": "sum_of_squares", "degrees": "divisor"},
    "spectrum": {"values": "singular_values", "axes": "components", "tail": "unkept_singular_values"},
    "whitening": {"rest": "other_variance"},
    "factors": {"weights": "score_weights"},
    "ica": {"squares": "sum_of_squares", "shares": "explained_variance_ratio", "gaussian_looking": "looks_gaussian"},
}


def from_version_1(model: Any, decode: Callable[[Any], Any]) -> Fields:
    """Flatten the header's ``model``. ``decode`` turns a leaf into its value."""

    def flattened(node: Any) -> Fields:
        if not _is_typed(node):
            raise Damaged("it holds a part of an unknown type")
        kind = node["type"]
        flat: Fields = {"kind": kind} if kind in _KINDS else {}
        for name, child in node["fields"].items():
            if name == "options":
                flat[name] = flattened(child)
            elif name == "folds":
                for index, fold in enumerate(child):
                    flat |= prefixed(f"fold{index}_", flattened(fold))
            elif name == "tally" and child is not None:
                flat |= prefixed("moments_", flattened(child))
            elif (kind, name) == ("frame", "layout"):
                flat["fitted_roundoff"] = flattened(child)["roundoff"]
            elif _is_typed(child):
                flat |= flattened(child)
            else:
                flat[_RENAMED.get(kind, {}).get(name, name)] = decode(child)
        return flat

    flat = flattened(model)
    if (unkept := flat.get("unkept_singular_values")) is not None and "moments_rounding_error" in flat:
        # Version 1 gave the unkept values no error bars. None is wider than the rounding of the worst column.
        scale = 1 if flat["scale"] is None else flat["scale"]
        flat["unkept_errors"] = np.full(np.shape(unkept), np.max(flat["moments_rounding_error"] / scale**2))
    return flat


def _is_typed(node: Any) -> bool:
    return isinstance(node, dict) and isinstance(node.get("type"), str) and isinstance(node.get("fields"), dict)
