"""Threads, forks, interrupts and reused memory must not show in any result."""

import gc
import itertools
import os
import signal
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import njit
from numba.core import event
from numpy.testing import assert_array_equal, assert_equal
from threadpoolctl import threadpool_limits

from isotrope.compute.kernels.jit import compile_for
from isotrope.compute.kernels.spin_pool import pool
from isotrope.nn import BatchNorm, buffers


def step(seed):
    x, dy = np.random.default_rng(seed).standard_normal((2, 600, 500), np.float32)
    layer = BatchNorm(500)
    return layer(x), layer.backward(dy), layer.dgamma, layer.running_var


def test_concurrent_callers_get_what_one_thread_does():
    with threadpool_limits(1):
        pool.next_wake = 0
        assert pool.wake(8, 10**9) == 1
        alone = [step(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as callers:
        for turn, together in enumerate(callers.map(step, list(range(4)) * 8)):
            assert_equal(together, alone[turn % 4])


def test_a_large_strided_batch_gives_what_its_copy_does():
    x = np.random.default_rng(0).standard_normal((2101, 1000), np.float32)[:, ::2]
    assert_array_equal(BatchNorm(500)(x), BatchNorm(500)(x.copy()))


FORK = """
import os, sys
import numpy as np
from isotrope.nn import BatchNorm
assert "numba" not in sys.modules
x = np.random.default_rng(0).standard_normal((2200, 500), np.float32)
layer = BatchNorm(500)
y = layer(x)
if not os.fork():
    os._exit(not all((layer(x) == y).all() for _ in range(20)))
sys.exit(os.wait()[1] != 0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_goes_on_working():
    subprocess.run([sys.executable, "-c", FORK], check=True, timeout=120)


def test_ctrl_c_at_any_call_arrives_and_the_next_step_is_right():
    x, dy = np.random.default_rng(0).standard_normal((2, 200, 500), np.float32)
    layer = BatchNorm(500)
    expected = layer(x), layer.backward(dy)

    def interrupt(frame, kind, _):
        nonlocal countdown
        if kind in ("call", "c_return") and (countdown := countdown - 1) == 0:
            raise KeyboardInterrupt

    gc.collect()  # An interrupt would be lost in the finalisers of other tests' garbage.
    for place in itertools.count(1):
        countdown, arrived = place, False
        try:
            sys.setprofile(interrupt)
            layer(x), layer.backward(dy)
            sys.setprofile(None)
        except KeyboardInterrupt:
            arrived = True
        assert arrived == (countdown <= 0)
        assert_equal((layer(x), layer.backward(dy)), expected)
        if not arrived:
            break
    assert place > 20


def test_ctrl_c_in_one_of_the_compilers_finalisers_arrives():
    class Interrupting(event.TimingListener):
        def on_start(self, started):
            weakref.finalize(set(), signal.raise_signal, signal.SIGINT)
            super().on_start(started)

    double = njit(lambda x: 2 * x)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), event.install_listener("numba:compile", Interrupting()):
            compile_for(double, "int64(int64)")
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert double(2) == 4


def test_an_output_is_not_reused_while_a_view_of_it_lives():
    corner = step(0)[0][:5].T
    expected = corner.copy()
    for seed in range(1, 4):
        step(seed)
    assert_array_equal(corner, expected)


def test_idle_memory_is_reused_and_bounded():
    new = buffers.allocator((2**20,), np.dtype(float))
    address = new().ctypes.data
    assert new().ctypes.data == address
    held = [new() for _ in range(20)]
    assert len({array.ctypes.data for array in held}) == 20
    del held
    assert 0 < sum(len(block) for _, block in buffers._blocks.values()) <= buffers.MAX_BYTES
