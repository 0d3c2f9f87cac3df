"""Whole numbers so large that float64 rounds away some of their spread."""

from __future__ import annotations

import numpy as np

from isotrope.core.arrays import EXACT_WHOLE, Array


def huge_columns(values: Array) -> list[int]:
    """Return the columns of float64 that start where it skips whole numbers.

    One that starts lower has a spread that hides the loss.
    """
    unsure = np.flatnonzero(~(np.abs(values[:1]) < EXACT_WHOLE))
    huge: list[int] = unsure[(np.abs(values[:, unsure]) >= EXACT_WHOLE).any(axis=0)].tolist()
    return huge


def rounding_note(name: str) -> str:
    return (
        f'The whole numbers in "{name}" are rounded to 16 digits. '
        "If they differ only in the last few, subtract a common offset from them."
    )
