"""Refusing, before any work, what cannot fit in memory."""

from __future__ import annotations

import os
from functools import cache

from isotrope.core.container import memory_limit
from isotrope.core.errors import InputError

# Matrices of its own order that a direct decomposition holds at once.
DIRECT_COPIES = 5
# Assumed where the system will not say, as on Windows.
_ASSUMED_BYTES = 64 * 2**30


@cache
def memory_bytes() -> int:
    if not hasattr(os, "sysconf"):
        return _ASSUMED_BYTES
    return int(min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), memory_limit()))


def fits(cells: float) -> bool:
    """Say whether this many float64 numbers fit in the memory of the machine, or of the container."""
    return 8 * cells <= memory_bytes()


def require_room(cells: float, what: str, advice: str) -> None:
    if not fits(cells):
        raise InputError(
            f"{what} needs about {8 * cells / 1e9:,.1f} GB of memory, and this process can have "
            f"{memory_bytes() / 1e9:,.1f} GB. {advice}"
        )
