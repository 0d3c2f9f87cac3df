"""From labels to colours: a legend of groups, or a scale for a quantity."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from isotrope.core.arrays import Array, Vector
from isotrope.core.schema import natural_order

# ColorBrewer's Set2, with its tan deepened and three more in place of its grey; then a darker companion of each.
PALETTE = (
    *("#66c2a5", "#fc8d62", "#8da0cb", "#e78ac3", "#a6d854", "#ffd92f", "#c9a16b", "#2f86b8", "#d1495b", "#8a5fb5"),
    *("#1b7a5e", "#b34a12", "#3d4a8f", "#a8327d", "#5c8a1b", "#b39500", "#73512a", "#7fd8e8", "#7d1d2b", "#3b3b3b"),
)
GREY, INK, ACCENT, WARNING = "#b3b3b3", "#27313a", PALETTE[7], PALETTE[8]
# A thin line needs a darker colour than a dot does.
LINES = tuple(PALETTE[place] for place in (7, 8, 10, 15, 9, 16, 13, 19))
# Once the colours run out, they come round again on dots of the next shape. These are matplotlib's markers.
MARKERS = "os^Dv"
# With more labels than there are colours and shapes, only the commonest few are told apart.
_MOST_NAMED, _COMMONEST = len(PALETTE) * len(MARKERS), 10
# A group of up to this many rows is never thinned by sampling.
SMALL_GROUP = 20
# Such a group is drawn large if the largest group is this many times its size.
_CROWD = 50
# Steps in a colour scale: more than the eye tells apart among dots.
_SHADES = 64
# How None, NaN and their kin in pandas print.
_ABSENT = {"", "nan", "<NA>", "NaT"}


@dataclass(frozen=True, eq=False)
class Colouring:
    """How to colour some rows: ``groups`` has each row's index into ``colours``.

    Either each colour has one of ``names``, or they run evenly along ``scale``, with a last, grey one for gaps.
    """

    texts: list[str]
    groups: Array
    names: list[str]
    colours: list[str]
    scale: tuple[float, float] | None = None

    @classmethod
    def of(cls, labels: Array) -> Colouring:
        texts = [as_text(label) for label in labels]
        counts = Counter(filter(None, texts))
        if not counts:
            return cls(texts, np.zeros(len(texts), int), [], [PALETTE[0]])
        finite = {text: number for text in counts if math.isfinite(number := _number(text))}
        numeric = len(finite) == len(counts)
        most_groups = len(PALETTE) if all(map(float.is_integer, finite.values())) else _COMMONEST
        # A few words among many numbers, such as "n/a" or "inf", are gaps in a quantity.
        if len(finite) > (most_groups if numeric else max(_MOST_NAMED, len(counts) / 2)):
            return cls._graded(texts, np.array([finite.get(text, np.nan) for text in texts]))
        kept = list(counts)
        if len(kept) > _MOST_NAMED:  # Labels that tie for the last place are all left out, so that none is singled out.
            *commonest, (_, next_count) = counts.most_common(_COMMONEST + 1)
            kept = [name for name, count in commonest if count > next_count]
        names = sorted(kept, key=lambda name: (finite[name] if numeric else 0, natural_order(name)))
        places = {name: place for place, name in enumerate(names)}
        colours = [PALETTE[place % len(PALETTE)] for place in places.values()]
        others = [f"{len(counts) - len(kept):,} {'others' if kept else 'labels'}"] * (len(kept) < len(counts)) + [
            "no label"
        ] * ("" in texts)
        if others:
            names, colours = [*names, f"({' or '.join(others)})"], [*colours, GREY]
        return cls(texts, np.array([places.get(text, len(places)) for text in texts]), names, colours)

    @property
    def markers(self) -> list[str]:
        """The shape that goes with each colour."""
        named = [MARKERS[place // len(PALETTE) % len(MARKERS)] for place in range(len(self.names))]
        return named or [MARKERS[0]] * len(self.colours)

    @property
    def rare(self) -> Array:
        """Mark the rows of the groups that would be lost in the crowd."""
        sizes = np.bincount(self.groups)
        return (bool(self.names) & (sizes <= SMALL_GROUP) & (sizes * _CROWD < sizes.max()))[self.groups]

    @classmethod
    def _graded(cls, texts: list[str], values: Vector) -> Colouring:
        from matplotlib import colormaps
        from matplotlib.colors import to_hex

        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        steps = np.minimum((values - low) / (high - low or 1) * _SHADES, _SHADES - 1)
        colours = list(map(to_hex, colormaps["viridis"](np.linspace(0, 1, _SHADES))))
        return cls(texts, np.nan_to_num(steps, nan=_SHADES).astype(int), [], [*colours, GREY], (low, high))


def as_text(value: Any) -> str:
    """Return a label or an ID as it was given, and "" for one that is missing."""
    text = "" if value is None else str(value)
    return text if isinstance(value, str) or text not in _ABSENT else ""


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
