"""The limits that Linux's control groups put on this process, as Docker, Kubernetes, Slurm and systemd do.

Dask and joblib read these too, but importing either takes longer than a small job.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_ROOT = Path("/")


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
