"""The memory and cores that this process may use, so that what cannot fit is refused before any work.

Linux's control groups limit both under Docker, Kubernetes, Slurm and systemd. Dask and joblib read them too, but
importing either takes longer than a small job.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

from isotrope.core.errors import InputError

# Matrices of its own order that a direct decomposition holds at once.
DIRECT_COPIES = 5
# Assumed where the system will not say, as on Windows.
_ASSUMED_BYTES = 64 * 2**30
_ROOT = Path("/")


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


def memory_limit() -> float:
    """Return the bytes that this process may use, or infinity."""
    limits = (_numbers(group, "memory.max", "memory.limit_in_bytes") for group in _groups("memory"))
    return min((limit[0] for limit in limits if limit), default=math.inf)


def cpu_limit() -> float:
    """Return the cores' worth of time that this process may use, or infinity."""
    quotas = (_numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us") for group in _groups("cpu"))
    return min((quota[0] / quota[1] for quota in quotas if len(quota) == 2), default=math.inf)


def _groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's group and of those above it, whose limits also bind it."""
    for line in _text(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # Version 2 has one tree, with no name.
            group = PurePosixPath(path.lstrip("/"))
            yield from (_ROOT / "sys/fs/cgroup" / controllers / folder for folder in (group, *group.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """Read whichever of these files exist, leaving out "max" and -1, which stand for no limit."""
    return [int(word) for name in names for word in _text(group / name).split() if word.isdecimal()]


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
