"""One pool of threads that survives a fork, and the BLAS limit that goes with it."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from isotrope.core.arrays import CACHED_CELLS, Matrix

Item = TypeVar("Item")
Result = TypeVar("Result")

# From matrices of these orders, BLAS wakes its threads, and they earn their keep.
_WOKEN_FROM, _THREADED_FROM = 16, 1024
# Multiply-adds from which a product earns back the time that waking a thread takes.
_SHARED_PRODUCT = 2**22


class _Threads:
    """The process's pool, and who is holding BLAS to one thread."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.local = threading.local()
        self.cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.pool = ThreadPoolExecutor(self.cores, "isotrope", lambda: setattr(self.local, "in_pool", True))
        self.holders = 0
        self.users_limits: list[tuple[Any, int]] = []

    def restore_limits(self) -> None:
        for library, limit in self.users_limits:
            library.set_num_threads(limit)
        self.users_limits = []


_threads = _Threads()
_libraries: dict[bool, list[Any]] = {}


def _after_fork() -> None:
    global _threads
    _threads.restore_limits()
    _threads = _Threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _blas_libraries() -> list[Any]:
    # Searching takes milliseconds, so it is repeated only when SciPy has brought in its own BLAS.
    with_scipy = "scipy.linalg" in sys.modules
    if with_scipy not in _libraries:
        _libraries[with_scipy] = ThreadpoolController().select(user_api="blas").lib_controllers
    return _libraries[with_scipy]


def thread_count() -> int:
    """Return how many threads a job may use: the cores, or fewer where the user has limited BLAS."""
    if getattr(_threads.local, "in_pool", False):
        return 1
    with _threads.lock:
        limits = [limit for _, limit in _threads.users_limits] or [blas.num_threads for blas in _blas_libraries()]
    return max(1, min([_threads.cores, *filter(None, limits)]))


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread. The limit is process-wide, so the last caller to leave restores it."""
    threads = _threads
    with threads.lock:
        if not threads.holders:
            threads.users_limits = [(blas, blas.num_threads) for blas in _blas_libraries()]
            for blas, _ in threads.users_limits:
                blas.set_num_threads(1)
        threads.holders += 1
    try:
        yield
    finally:
        with threads.lock:
            threads.holders -= 1
            if not threads.holders:
                threads.restore_limits()


def quiet_blas(order: int) -> AbstractContextManager[None]:
    """Hold BLAS to one thread for work on a matrix of this order, unless it is large.

    More threads gain little there, and go on spinning afterwards, in the way of the next pass over the rows.
    """
    return single_threaded_blas() if _WOKEN_FROM <= order < _THREADED_FROM else nullcontext()


def spans(length: int, parts: int) -> list[slice]:
    """Cut ``range(length)`` into at most ``parts`` even slices, and at least one."""
    parts = max(1, min(parts, length))
    return [slice(*ends) for ends in pairwise(length * part // parts for part in range(parts + 1))]


def submit(function: Callable[[Item], Result], item: Item) -> Future[Result]:
    return _threads.pool.submit(function, item)


def run(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Call ``function`` on all items at once, the first in this thread. The earliest item's error is the one raised."""
    if getattr(_threads.local, "in_pool", False):  # Waiting for the pool from inside it could deadlock.
        return list(map(function, items))
    futures = [submit(function, item) for item in items[1:]]
    try:
        first = function(items[0])
    except Exception:
        wait(futures)
        raise
    return [first, *(future.result() for future in futures)]


def times(left: Matrix, right: Matrix) -> Matrix:
    """Multiply matrices. While BLAS is held to one thread, the pool shares the work instead."""
    if not _threads.holders or left.size * right.shape[1] < _SHARED_PRODUCT or (threads := thread_count()) < 2:
        return left @ right
    if len(right) > right.shape[1]:
        return np.add.reduce(run(lambda part: left[:, part] @ right[part], spans(len(right), threads)))
    out = np.empty((len(left), right.shape[1]))
    run(lambda part: np.matmul(left, right[:, part], out=out[:, part]), spans(right.shape[1], threads))
    return out


def side_by_side(function: Callable[[Item], Result], items: Sequence[Item], cells: int) -> list[Result]:
    """Work on a few matrices of ``cells`` numbers: each in a thread of its own, if they are of middling size."""
    if not CACHED_CELLS < cells < _THREADED_FROM**2 or thread_count() < len(items):
        return list(map(function, items))
    with single_threaded_blas():
        return run(function, items)
