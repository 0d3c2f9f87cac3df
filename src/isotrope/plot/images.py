"""Rows as images: their shape, their colours, and the rows to show as examples."""

from __future__ import annotations

import math
from numbers import Integral
from typing import Any

import numpy as np

from isotrope.core.arrays import Array, Matrix
from isotrope.core.errors import InputError, is_number
from isotrope.core.schema import Schema, as_images, is_image
from isotrope.methods.model import Model
from isotrope.plot.colours import Colouring
from isotrope.plot.sample import Points, ranks_within, read_rows
from isotrope.sources.block import Block

Shape = tuple[int, ...]


def shape_of(given: Any, *schemas: Schema) -> Shape | None:
    """Return the shape of a row as an image, if the caller or a file gave one. A square width alone is no sign."""
    width = schemas[0].width
    if given is None:
        shapes = (schema.image_shape for schema in schemas if schema.holds_images)
        return next((shape for shape in shapes if shape and is_image(shape)), None)
    shape = (math.isqrt(width),) * 2 if isinstance(given, str) and given == "square" else given
    whole = np.iterable(shape) and all(is_number(side, Integral) and side > 0 for side in shape)
    if not (whole and is_image(shape) and math.prod(shape) == width):
        raise InputError(
            f'image_shape must be "square", (height, width), or that with 3 colours first or last, '
            f"and hold the {width:,} columns; got {given!r}."
        )
    return tuple(shape)


def photos(rows: Array, originals: Array, shape: Shape) -> Array:
    """Return RGB images from 0 to 1, on the scale that runs from the originals' least value to their greatest."""
    low, span = originals.min(), np.ptp(originals) or 1.0
    return np.clip((as_images(rows, shape) - low) / span, 0, 1) * np.ones(3)


def signed(rows: Matrix, shape: Shape) -> Array:
    """Return RGB images of patterns, each at full contrast: red above zero and blue below, or colours about grey."""
    from matplotlib import colormaps

    largest = np.abs(rows).max(axis=1, keepdims=True)
    images = as_images(rows / np.where(largest > 0, 2 * largest, 1) + 0.5, shape)
    return colormaps["RdBu_r"](images[..., 0])[..., :3] if images.shape[3] == 1 else images


def examples(model: Model[Any], block: Block, points: Points, count: int) -> tuple[Matrix, Points]:
    """Read a block's first complete rows, taking each label in turn."""
    complete = np.flatnonzero(~np.isnan(points.values[:, 0]))
    groups = Colouring.of(points.labels[complete]).groups
    rows = complete[np.lexsort((groups, ranks_within(groups)))[:count]]
    return model.missing_values.impute(read_rows(block, rows)).values, points[rows]
