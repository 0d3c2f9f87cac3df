"""The moments of a few rows, centred all at once. Sampling and cutting them would take longer than the sums."""

from __future__ import annotations

from typing import Any

import numpy as np

from isotrope.core.arrays import FLOAT64, ROUNDING, column_squares
from isotrope.core.moments import Centre, Moments
from isotrope.passes.limits import FAINT

# A block this small stays in cache whole.
FEW_CELLS = 2**17
# NumPy's loops are slow on rows shorter than this, so such data is laid out by column.
_SHORT_ROW = 16


@np.errstate(all="ignore")
def few_moments(rows: Any, diagonal: bool) -> Moments | None:
    """Return None unless this is a plain array of floats with nothing amiss, for the general pass to name."""
    if type(rows) is not np.ndarray or rows.dtype not in ROUNDING or rows.ndim != 2 or not rows.size:
        return None
    count, width = rows.shape
    origin, deviations = rows[0].astype(FLOAT64), rows.astype(FLOAT64, order="F" if width < _SHORT_ROW else "K")
    deviations -= origin
    shares = np.empty(count)
    shares.fill(1 / count)
    shift = shares.dot(deviations)
    deviations -= shift
    scatter = column_squares(deviations) if diagonal else deviations.T.dot(deviations)
    noise = ROUNDING[FLOAT64] * (scatter if diagonal else scatter.diagonal())
    sound = FAINT[FLOAT64] < noise[noise.argmax()] < np.inf
    return Moments(Centre(count, origin, shift, count), scatter, noise) if sound else None
