"""A container's limits, read from a made-up file system."""

import math
import os

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import isotrope as iso
from isotrope.compute import threads
from isotrope.core import resources
from tests.oracles import blas_limits

NO_LIMIT = math.inf
SYSTEMS = {
    "docker": ("0::/", {"memory.max": "3000", "cpu.max": "150000 100000"}, 3000, 1.5),
    "unlimited": ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}, NO_LIMIT, NO_LIMIT),
    "limits on a parent": (
        "0::/job/step:1",
        {"job/memory.max": "3000", "job/step:1/memory.max": "9000", "job/cpu.max": "200000 100000"},
        3000,
        2,
    ),
    "version 1, under the host's paths": (
        "5:memory:/docker/f00\n3:cpu,cpuacct:/docker/f00\n1:name=systemd:/\n0::/",
        {
            "memory/memory.limit_in_bytes": "3000",
            "cpu,cpuacct/cpu.cfs_quota_us": "50000",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
        },
        3000,
        0.5,
    ),
    "version 1, unlimited": (
        "1:cpu:/",
        {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"},
        NO_LIMIT,
        NO_LIMIT,
    ),
}


@pytest.fixture
def contained(tmp_path, monkeypatch):
    def write(groups, files):
        paths = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in paths.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(resources, "_ROOT", tmp_path)
    resources.memory_bytes.cache_clear()
    yield write
    resources.memory_bytes.cache_clear()


@pytest.mark.parametrize("system", SYSTEMS)
def test_limits_are_read(system, contained):
    groups, files, *limits = SYSTEMS[system]
    contained(groups, files)
    assert [resources.memory_limit(), resources.cpu_limit()] == limits


def test_a_system_without_control_groups_has_no_limits(contained):
    assert resources.memory_limit() == resources.cpu_limit() == NO_LIMIT


@pytest.mark.skipif(not hasattr(os, "sysconf"), reason="there are no control groups")
def test_a_job_too_large_for_the_container_is_refused(contained):
    contained("0::/", {"memory.max": "200000000"})
    with pytest.raises(iso.InputError, match=r"can have 0\.2 GB"):
        iso.cov(np.ones((3, 4000)))


def test_a_quota_limits_the_pool_and_blas(contained, monkeypatch):
    contained("0::/", {"cpu.max": "150000 100000"})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(threads, "_threads", threads._Threads())

    with threadpool_limits(4):
        assert threads.thread_count() == 2
        assert threads.job(blas_limits)() <= {2}
        assert blas_limits() <= {4}
