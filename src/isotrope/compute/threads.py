"""One pool of threads that survives a fork, and the BLAS limit that goes with it.

The limit is process-wide, and it changes how BLAS rounds. So callers queue for it: those that want the same limit run
together, and the others wait. Each then gets the bits that it would get alone.
"""

from __future__ import annotations

import atexit
import math
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial, wraps
from itertools import pairwise, takewhile
from typing import Any, ParamSpec, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from isotrope.compute.workers import Task, Workers
from isotrope.core.arrays import CACHED_CELLS, Matrix
from isotrope.core.resources import cpu_limit

Item = TypeVar("Item")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

# BLAS wakes its threads for matrices of this order or more.
_WOKEN_FROM = 16
# They pay off only from this order.
_THREADED_FROM = 1024
# Multiply-adds from which a product earns back the time that waking a thread takes.
_SHARED_PRODUCT = 2**22
# Seconds between polls of the queue. Callers poll, since Ctrl-C can leave a `threading.Condition` locked.
_POLL = 2e-4
# The limit that leaves BLAS as the user has it.
_UNLIMITED = sys.maxsize


class _Caller(threading.local):
    limit: int | None = None
    """The limit that this thread has asked for, or None while it is not in the queue."""
    in_run = False
    """Whether this thread is working on an item of `run`, under the limit of whoever called that."""


class _Threads:
    """The process's pool, and the queue for BLAS's limit."""

    def __init__(self) -> None:
        visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.cores = math.ceil(min(visible, cpu_limit()))
        # BLAS counts the cores that it can see, and knows nothing of a container's quota.
        self.usual_limit = self.cores if self.cores < visible else _UNLIMITED
        self.pool = Workers(self.cores, "isotrope")
        self.caller = _Caller()
        self.lock = threading.Lock()
        self.queue: dict[int, int] = {}  # Each thread's limit, in the order of asking.
        self.imposed: tuple[int, int] | None = (_UNLIMITED, 0)  # The limit in force, and on how many libraries.
        self.originals: dict[str, tuple[Any, int]] = {}  # Each library that is limited, and the user's limit on it.

    def ask(self, limit: int | None) -> None:
        """Go to the back of the queue and wait for this limit, or leave the queue for None.

        If this is interrupted, the next call repairs whatever was left half done.
        """
        if self.caller.in_run:
            return
        me = threading.get_ident()
        self.caller.limit = limit
        with self.lock:
            self.queue.pop(me, None)
            alone = not self.queue
            if limit:
                self.queue[me] = limit
            if alone:
                self.impose(limit or _UNLIMITED)
                return
        while limit:
            with self.lock:
                ahead = takewhile(lambda thread: thread != me, self.queue)
                # Where the user has held BLAS to one thread, all limits come to the same.
                if all(self.queue[thread] == limit for thread in ahead) or max(self.users_limits(), default=1) == 1:
                    self.impose(limit)
                    return
            time.sleep(_POLL)

    def impose(self, limit: int) -> None:
        """Hold every BLAS to this limit, or to the user's own where that is lower."""
        libraries = [] if limit == _UNLIMITED else _blas_libraries()
        if self.imposed == (limit, len(libraries)):
            return
        self.imposed = None
        for blas in libraries:
            self.originals.setdefault(blas.filepath, (blas, blas.num_threads))
        for blas, original in self.originals.values():
            _set_threads(blas, min(limit, original))
        if limit == _UNLIMITED:
            self.originals = {}
        self.imposed = (limit, len(libraries))

    def users_limits(self) -> list[int]:
        return [limit for _, limit in self.originals.values()] or [blas.num_threads for blas in _blas_libraries()]


_threads = _Threads()
_libraries: dict[bool, list[Any]] = {}


def _after_fork() -> None:
    global _threads
    _threads.impose(_UNLIMITED)
    atexit.unregister(_threads.pool.close)
    _threads = _Threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _blas_libraries() -> list[Any]:
    # Searching takes milliseconds, so it is repeated only when SciPy has brought in its own BLAS.
    with_scipy = "scipy.linalg" in sys.modules
    if with_scipy not in _libraries:
        found = ThreadpoolController().select(user_api="blas").lib_controllers
        _libraries[with_scipy] = [blas for blas in found if blas.num_threads and not _is_foreign(blas.filepath)]
    return _libraries[with_scipy]


def _is_foreign(path: str) -> bool:
    """Say whether a BLAS is another wheel's own copy, which none of our work runs on.

    faiss's has a limit for each thread, so one caller could not restore what another had set.
    """
    wheel = re.search(r"(\w+)(\.libs|/\.dylibs)[/\\][^/\\]+$", path)
    return wheel is not None and wheel[1] not in ("numpy", "scipy")


def _set_threads(blas: Any, count: int) -> None:
    # threadpoolctl 3.8 gives OpenBLAS to the first thread that sets a limit, and ignores the others until it is freed.
    free = getattr(blas, "clear_controlling_thread", lambda force: None)
    free(force=True)
    blas.set_num_threads(count)
    free(force=True)


def _environment_limits() -> list[int]:
    """Return the limits that the user has set for a BLAS that cannot be asked, as Apple's Accelerate cannot."""
    # OpenMP takes a list, whose first entry is for the outermost threads.
    texts = (os.environ.get(name, "").split(",")[0].strip() for name in ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"))
    return [int(text) for text in texts if text.isdecimal() and int(text)]


def thread_count() -> int:
    """Return how many threads a job may use: the cores, or fewer where the user has limited BLAS."""
    if _threads.caller.in_run:
        return 1
    with _threads.lock:
        limits = _threads.users_limits()
    return min([_threads.cores, *(limits or _environment_limits())])


def job(function: Callable[Arguments, Result], limit: int | None = None) -> Callable[Arguments, Result]:
    """Make a function wait its turn for BLAS's limit, and put the limit back however it ends.

    By default it keeps the limit of the job that calls it. A job within a job lets those who are waiting go first.
    """

    @wraps(function)
    def queued(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        before = _threads.caller.limit
        if before and not limit and len(_threads.queue) == 1:
            return function(*args, **kwargs)
        try:
            _threads.ask(limit or before or _threads.usual_limit)
            return function(*args, **kwargs)
        finally:
            # Ctrl-C can arrive as any function starts, so neither an `__exit__` nor a single call is sure to run.
            try:
                _threads.ask(before)
            except BaseException:
                _threads.ask(before)
                raise

    return queued


class cached_job(cached_property[Result]):
    """A cached property that is worked out as a `job`."""

    def __init__(self, function: Callable[[Any], Result]) -> None:
        super().__init__(job(function))
        # Python 3.11 locks the property for all instances, and waiting for a turn under that lock could deadlock.
        self.lock = nullcontext()


class _Limit:
    """Another limit for part of a `job`, which repairs it if Ctrl-C cuts the exit short."""

    def __init__(self, limit: int | None) -> None:
        self.limit = limit

    def __enter__(self) -> None:
        self.before = _threads.caller.limit
        _threads.ask(self.limit)

    def __exit__(self, *error: object) -> None:
        _threads.ask(self.before)


def single_threaded_blas() -> AbstractContextManager[None]:
    """Hold BLAS to one thread, within a `job`."""
    return _Limit(1)


def out_of_queue() -> AbstractContextManager[None]:
    """Give up a job's turn while it waits for code that may itself need one, such as Dask's tasks or an iterator."""
    return _Limit(None)


def quiet_blas(order: int) -> AbstractContextManager[None]:
    """Hold BLAS to one thread for work on a matrix of this order, unless it is large.

    More threads gain little there, and go on spinning afterwards, in the way of the next pass over the rows.
    """
    return single_threaded_blas() if _WOKEN_FROM <= order < _THREADED_FROM else nullcontext()


def spans(length: int, parts: int) -> list[slice]:
    """Cut ``range(length)`` into at most ``parts`` even slices, and at least one."""
    parts = max(1, min(parts, length))
    return [slice(*ends) for ends in pairwise(length * part // parts for part in range(parts + 1))]


def submit(function: Callable[[Item], Result], item: Item) -> Task[Result]:
    return _threads.pool.submit(partial(function, item))


def run(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Call ``function`` on all items at once, the first in this thread. The earliest item's error is the one raised."""
    if len(items) == 1 or _threads.caller.in_run:  # Waiting for the pool from inside it could deadlock.
        return list(map(function, items))
    tasks = [submit(partial(_in_run, function), item) for item in items[1:]]
    try:
        return [_in_run(function, items[0]), *(task.result() for task in tasks)]
    except Exception:
        for task in tasks:
            task.wait()
        raise


def _in_run(function: Callable[[Item], Result], item: Item) -> Result:
    try:
        _threads.caller.in_run = True
        return function(item)
    finally:
        _threads.caller.in_run = False


def times(left: Matrix, right: Matrix) -> Matrix:
    """Multiply matrices. While this caller holds BLAS to one thread, the pool shares the work instead."""
    held = _threads.caller.limit == 1
    if not held or left.size * right.shape[1] < _SHARED_PRODUCT or (threads := thread_count()) < 2:
        return left @ right
    if len(right) > right.shape[1]:
        return np.add.reduce(run(lambda part: left[:, part] @ right[part], spans(len(right), threads)))
    out = np.empty((len(left), right.shape[1]))
    run(lambda part: np.matmul(left, right[:, part], out=out[:, part]), spans(right.shape[1], threads))
    return out


@job
def side_by_side(function: Callable[[Item], Result], items: Sequence[Item], cells: int) -> list[Result]:
    """Work on a few matrices of ``cells`` numbers: each in a thread of its own, if they are of middling size."""
    if not CACHED_CELLS < cells < _THREADED_FROM**2 or thread_count() < len(items):
        return list(map(function, items))
    with single_threaded_blas():
        return run(function, items)
