"""The one list of benchmark rows."""

from collections.abc import Callable
from dataclasses import dataclass, field

Job = Callable[[], object]


class Unavailable(Exception):
    """This machine lacks the data or the hardware for a row."""


@dataclass(frozen=True)
class Contest:
    """One job, done by us and by each peer. Every callable does the whole job and returns its answer.

    A peer may be a dict of settings, from the quickest to the most careful. They are tried until one counts.
    ``check`` asserts that our answer meets the accuracy contract. ``accepts`` says whether a peer's answer is close
    enough to count. ``close`` releases whatever the row set up.
    """

    ours: Job
    peers: dict[str, Job | dict[str, Job]]
    check: Callable[[object], None]
    accepts: Callable[[object], bool] = field(default=lambda answer: True)
    close: Callable[[], None] = field(default=lambda: None)


@dataclass(frozen=True)
class Workload:
    row: str
    job: str
    floor: float
    goal: float | None
    prepare: Callable[[], Contest]


WORKLOADS: dict[str, Workload] = {}


def workload(row, job, floor=1.0, goal=None):
    """Register a function that builds a row's `Contest`. ``floor`` and ``goal`` are the ratios to reach."""

    def register(prepare):
        WORKLOADS[row] = Workload(row, job, floor, goal, prepare)
        return prepare

    return register
