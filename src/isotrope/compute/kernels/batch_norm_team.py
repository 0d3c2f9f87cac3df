"""Shares compiled work among threads, for jobs that take less time than waking a thread does.

Helpers run on the threads, outside the GIL, and watch a board for a moment after each job. The caller posts a round of
tasks and starts on it at once. It does every task that no helper has claimed, so a late helper delays nobody.

A round is a row of integers: the number of tasks, then the addresses of the steps that each task takes, padded with
zeros. A step is a kernel that takes `WORDS` pointers and the task's number, and returns whether it succeeded. Calling
steps by address means that each is compiled once, and only when a job needs it.
"""

from __future__ import annotations

import ctypes
import os
import sys
from time import perf_counter
from typing import Any

import numpy as np
from numba import types

from isotrope.compute import threads
from isotrope.compute.kernels.batch_norm_intrinsics import add, call, read, swap
from isotrope.compute.kernels.jit import compile_for, kernel
from isotrope.core.arrays import Array

# Looks at the board before a helper leaves: well under a millisecond, but enough to span the Python between calls.
PATIENCE = 1000
# Seconds between roll calls. Asking for the user's thread limit takes as long as a small job does.
ROLL_CALL = 5e-4
# Waking a helper is repaid by one job of this many values,
LARGE_JOB = 2**20
# or by smaller jobs that come often, within this many seconds a value: then they are most of the program's work.
BUSY = 2e-9
# Tasks are claimed in this many shares at most, which bounds the board.
SHARES = 64
WORDS, STEPS = 6, 4

# The board's cells. Each share's cell holds the last round in which it was claimed.
_PAUSE, _OWNED, _ROUNDS, _OPEN, _INSIDE, _FAILED, _THREADS, _ROUND = range(8)
_ARGUMENTS = _ROUND + 1 + STEPS
_CLAIMS = _ARGUMENTS + WORDS

# A waiting thread offers its core to others, BLAS's threads above all.
if sys.platform == "win32":
    _YIELD = ctypes.windll.kernel32.SwitchToThread
else:
    _YIELD = ctypes.CDLL(None).sched_yield


@kernel
def _take_part(board: Array, number: int, seat: Any) -> None:
    tasks, a = board[_ROUND], _ARGUMENTS
    shares = min(tasks, SHARES)
    # A seat always starts at the same share, so a thread meets the data that is already in its cache.
    for turn in range(shares):
        share = (seat * shares // board[_THREADS] + turn) % shares
        if swap(board, _CLAIMS + share, number) != number:
            words = board[a], board[a + 1], board[a + 2], board[a + 3], board[a + 4], board[a + 5]
            for task in range(share * tasks // shares, (share + 1) * tasks // shares):
                for step in range(_ROUND + 1, _ARGUMENTS):
                    if board[step] and not call(board[step], *words, task):
                        swap(board, _FAILED, 1)


@kernel
def _help(board: Array, seat: int) -> None:
    seen = waited = 0
    while waited < PATIENCE:
        number = read(board, _OPEN)
        if number and number != seen:
            # The caller closes a round and then waits for those inside, so look again after going in.
            add(board, _INSIDE, 1)
            if read(board, _OPEN) == number and seat < board[_THREADS]:
                _take_part(board, number, seat)
                waited = 0
            add(board, _INSIDE, -1)
            seen = number
        else:
            call(board[_PAUSE])
            waited += 1


@kernel
def perform(board: Array, threads: int, rounds: Array, words: tuple[Any, ...]) -> bool:
    """Run all the rounds in order on the steps' pointers, alone if the board is taken. Say whether all succeeded."""
    if threads == 1 or swap(board, _OWNED, 1):
        succeeded = True
        for row in range(len(rounds)):
            for task in range(rounds[row, 0]):
                for step in range(1, 1 + STEPS):
                    if rounds[row, step] and not call(rounds[row, step], *words, task):
                        succeeded = False
        return succeeded
    board[_THREADS], board[_FAILED] = threads, 0
    for word in range(WORDS):
        board[_ARGUMENTS + word] = words[word]
    for row in range(len(rounds)):
        for cell in range(1 + STEPS):
            board[_ROUND + cell] = rounds[row, cell]
        board[_ROUNDS] += 1
        swap(board, _OPEN, board[_ROUNDS] if rounds[row, 0] > 1 else 0)
        _take_part(board, board[_ROUNDS], np.int64(0))
        swap(board, _OPEN, 0)
        while read(board, _INSIDE):
            call(board[_PAUSE])
    failed = board[_FAILED]
    swap(board, _OWNED, 0)
    return not failed


class Team:
    """A board, and the helpers that are watching it."""

    def __init__(self) -> None:
        self.disband()

    def disband(self) -> None:
        self.board = np.zeros(_CLAIMS + SHARES, np.int64)
        self.board[_PAUSE] = ctypes.cast(_YIELD, ctypes.c_void_p).value or 0
        self.helpers: dict[int, threads.Task[None]] = {}
        self.allowed, self.next_roll_call, self.last_job = 1, 0.0, 0.0

    def muster(self, wanted: int, values: int) -> int:
        """Return how many threads may share a job of so many values, and call back helpers if that is worth while."""
        now = perf_counter()
        worth_waking = values >= LARGE_JOB or now - self.last_job < values * BUSY
        self.last_job = now
        if worth_waking and now > self.next_roll_call:
            self.allowed = threads.thread_count()
            for seat in range(1, min(wanted, self.allowed)):
                if seat not in self.helpers or self.helpers[seat].done():
                    self._send(seat)
            self.next_roll_call = perf_counter() + ROLL_CALL
        return min(wanted, self.allowed)

    def _send(self, seat: int) -> None:
        if not self.helpers:
            # The caller compiles: a fork while a helper held Numba's lock would leave the child stuck.
            compile_for(_help, (types.int64[::1], types.int64))
        self.helpers[seat] = threads.submit(lambda seat: _help(self.board, seat), seat)


team = Team()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=team.disband)
