"""A spin-wait scheduler, for compiled jobs that take less time than waking a sleeping thread does.

Workers run on the package's threads, outside the GIL, and poll a shared array for a moment after each job. The caller
publishes a round of tasks there and starts on it at once. It does every task that no worker has claimed, so a late
worker delays nobody.

A round is a row of integers: the number of tasks, then the addresses of the steps that each task takes, padded with
zeros. A step is a kernel that takes `POINTERS` pointers and the task's number, and returns whether it succeeded.
Calling steps by address means that each is compiled once, and only when a job needs it.
"""

from __future__ import annotations

import ctypes
import os
import sys
from time import perf_counter
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from isotrope.compute import threads
from isotrope.compute.kernels.jit import compile_for, kernel
from isotrope.compute.kernels.lanes import intrinsic
from isotrope.core.arrays import Array

# Idle polls after which a worker leaves: well under a millisecond, but enough to span the Python between two calls.
MAX_SPINS = 1000
# Least seconds between two attempts to wake workers. Asking for the user's thread limit takes as long as a small job.
WAKE_INTERVAL = 5e-4
# One job of this many values repays waking a worker.
LARGE_JOB = 2**20
# So do smaller jobs that follow each other within this many seconds a value, since they are then most of the work.
BUSY_SECONDS = 2e-9
# A round's tasks are claimed in at most this many shares, which bounds the size of the shared state.
SHARES = 64
POINTERS, STEPS = 6, 4

# The cells of the shared state, in order: the address of the yield function; whether a caller holds the pool; how many
# rounds there have been; the number of the round that workers may join, or 0; how many workers are in it; whether a
# step failed; how many threads may take part; the round itself; the steps' pointers; and, for each share, the last
# round in which it was claimed.
_PAUSE, _OWNED, _ROUNDS, _OPEN, _INSIDE, _FAILED, _THREADS, _ROUND = range(8)
_ARGUMENTS = _ROUND + 1 + STEPS
_CLAIMS = _ARGUMENTS + POINTERS

# A waiting thread offers its core to others, BLAS's threads above all.
if sys.platform == "win32":
    _YIELD = ctypes.windll.kernel32.SwitchToThread
else:
    _YIELD = ctypes.CDLL(None).sched_yield


def _cell(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, values[0]).data, [values[1]])


def _atomic(operation: str) -> Any:
    @intrinsic
    def change(typing: Any, state: Any, cell: Any, value: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.atomic_rmw(operation, _cell(context, builder, signature, values), values[2], "seq_cst")

        return types.int64(state, types.int64, types.int64), build

    return change


# Atomic changes to a cell. Each returns what the cell held before.
swap, add = _atomic("xchg"), _atomic("add")


@intrinsic
def read(typing: Any, state: Any, cell: Any) -> Any:
    """Read a cell that another thread may be changing."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_cell(context, builder, signature, values), "seq_cst", 8)

    return types.int64(state, types.int64), build


@intrinsic
def call(typing: Any, function: Any, *words: Any) -> Any:
    """Call the C function at an address, with arguments that are each one machine word."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [builder.extract_value(values[1], i) for i in range(len(words))]
        kind = ir.FunctionType(values[0].type, [argument.type for argument in arguments])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), arguments)

    return types.int64(types.int64, types.StarArgTuple.from_types(words)), build


@kernel
def _claim_tasks(state: Array, number: int, worker: Any) -> None:
    tasks, a = state[_ROUND], _ARGUMENTS
    shares = min(tasks, SHARES)
    # A worker always starts at the same share, so it meets the data that is already in its cache.
    for turn in range(shares):
        share = (worker * shares // state[_THREADS] + turn) % shares
        if swap(state, _CLAIMS + share, number) != number:
            pointers = state[a], state[a + 1], state[a + 2], state[a + 3], state[a + 4], state[a + 5]
            for task in range(share * tasks // shares, (share + 1) * tasks // shares):
                for step in range(_ROUND + 1, _ARGUMENTS):
                    if state[step] and not call(state[step], *pointers, task):
                        swap(state, _FAILED, 1)


@kernel
def _spin(state: Array, worker: int) -> None:
    seen = spins = 0
    while spins < MAX_SPINS:
        number = read(state, _OPEN)
        if number and number != seen:
            # The caller closes a round and then waits for those inside, so look again after going in.
            add(state, _INSIDE, 1)
            if read(state, _OPEN) == number and worker < state[_THREADS]:
                _claim_tasks(state, number, worker)
                spins = 0
            add(state, _INSIDE, -1)
            seen = number
        else:
            call(state[_PAUSE])
            spins += 1


@kernel
def run_rounds(state: Array, threads: int, rounds: Array, pointers: tuple[Any, ...]) -> bool:
    """Run the rounds in order, alone if another caller holds the pool. Say whether all succeeded."""
    if threads == 1 or swap(state, _OWNED, 1):
        succeeded = True
        for row in range(len(rounds)):
            for task in range(rounds[row, 0]):
                for step in range(1, 1 + STEPS):
                    if rounds[row, step] and not call(rounds[row, step], *pointers, task):
                        succeeded = False
        return succeeded
    state[_THREADS], state[_FAILED] = threads, 0
    for at in range(POINTERS):
        state[_ARGUMENTS + at] = pointers[at]
    for row in range(len(rounds)):
        for cell in range(1 + STEPS):
            state[_ROUND + cell] = rounds[row, cell]
        state[_ROUNDS] += 1
        swap(state, _OPEN, state[_ROUNDS] if rounds[row, 0] > 1 else 0)
        _claim_tasks(state, state[_ROUNDS], np.int64(0))
        swap(state, _OPEN, 0)
        while read(state, _INSIDE):
            call(state[_PAUSE])
    failed = state[_FAILED]
    swap(state, _OWNED, 0)
    return not failed


class SpinPool:
    """The shared state, and the workers that poll it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.state = np.zeros(_CLAIMS + SHARES, np.int64)
        self.state[_PAUSE] = ctypes.cast(_YIELD, ctypes.c_void_p).value or 0
        self.workers: dict[int, threads.Task[None]] = {}
        self.allowed, self.next_wake, self.last_job = 1, 0.0, 0.0

    def wake(self, wanted: int, values: int) -> int:
        """Return how many threads may share a job of so many values, and wake workers if that is worth while."""
        now = perf_counter()
        worth_waking = values >= LARGE_JOB or now - self.last_job < values * BUSY_SECONDS
        self.last_job = now
        if worth_waking and now > self.next_wake:
            self.allowed = threads.thread_count()
            for worker in range(1, min(wanted, self.allowed)):
                if worker not in self.workers or self.workers[worker].done():
                    self._start(worker)
            self.next_wake = perf_counter() + WAKE_INTERVAL
        return min(wanted, self.allowed)

    def _start(self, worker: int) -> None:
        if not self.workers:
            # The caller compiles: a fork while a worker held Numba's lock would leave the child stuck.
            compile_for(_spin, (types.int64[::1], types.int64))
        self.workers[worker] = threads.submit(lambda worker: _spin(self.state, worker), worker)


pool = SpinPool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.reset)
