import itertools
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import dask.array
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import isotrope as iso
from isotrope.compute import threads, workers
from isotrope.compute.plan import Planner
from tests.oracles import blas_limits


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=120, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def limits():
    return [library["num_threads"] for library in threadpool_info()]


@pytest.fixture
def two_threads(monkeypatch):
    """Give BLAS and the pool two threads, whatever the machine has."""
    monkeypatch.setattr(threads._threads, "cores", 2)
    iso.PCA()  # Loads SciPy's BLAS, so that the limit reaches it too.
    with threadpool_limits(2):
        yield


def test_the_blas_that_faiss_brings_is_left_alone():
    code = """
import faiss
from isotrope.compute import threads
faiss.omp_set_num_threads(3)
with threads.single_threaded_blas():
    print(faiss.omp_get_max_threads())
"""
    assert python(code) == "3"


@pytest.mark.usefixtures("two_threads")
def test_concurrent_callers_get_the_bits_that_they_get_alone():
    rng = np.random.default_rng(0)
    tall, square, wide = (
        rng.laplace(size=(n, d)) * 0.97 ** np.arange(d) + 1 for n, d in [(12_000, 100), (450, 400), (100, 700)]
    )
    calls = [
        lambda: iso.PCA(10).fit_transform(tall),
        lambda: iso.PCA().fit(square).components_,
        lambda: iso.PCA().fit(wide).components_,
        lambda: iso.PCA(5, solver="krylov").fit(square).components_,
        lambda: iso.PCA().partial_fit(square[:300]).partial_fit(square[300:]).components_,
        lambda: iso.PCA(5).fit(iter(np.split(tall, 4))).components_,
        lambda: iso.PCA(5).fit(dask.array.from_array(tall, (3000, -1))).components_,
        lambda: iso.Whitening().fit(square).transform(square),
        lambda: iso.Whitening().fit(square).transform(square[:101]),
        lambda: iso.ICA().fit_transform(tall[:, :4]),
        iso.PCA(50).fit(square).get_precision,
        lambda: iso.cov(square),
        lambda: iso.var(tall[:, 0]),
    ]
    before, alone = limits(), [call() for call in calls]
    with ThreadPoolExecutor(4) as callers:
        for found, expected in zip(callers.map(lambda call: call(), calls * 2), alone * 2, strict=True):
            assert_array_equal(found, expected)
    with pytest.raises(iso.InputError):
        iso.PCA(20).fit(tall * np.nan)
    assert limits() == before


@pytest.mark.usefixtures("two_threads")
def test_a_fit_may_wait_for_rows_that_other_threads_transform():
    rows = np.random.default_rng(0).standard_normal((8000, 50))
    first = iso.PCA(20).fit(rows)
    with ThreadPoolExecutor(1) as other:
        waited_for = (other.submit(first.transform, block).result(60) for block in np.split(rows, 4))
        for scores in (waited_for, first.transform(dask.array.from_array(rows, (2000, -1)))):
            assert_allclose(iso.PCA().fit(scores).singular_values_, first.singular_values_)


def test_one_cached_property_can_be_worked_out_in_two_threads_at_once():
    both_inside = threading.Barrier(2, timeout=60)

    class Owner:
        @threads.cached_job
        def place(self):
            return both_inside.wait()

    owners = [Owner(), Owner()]
    with ThreadPoolExecutor(2) as callers:
        places = list(callers.map(lambda owner: owner.place, owners))
    assert sorted(places) == [0, 1]
    assert [owner.place for owner in owners] == places


@pytest.mark.usefixtures("two_threads")
def test_any_thread_can_limit_blas():
    held = threads.job(blas_limits, limit=1)
    with ThreadPoolExecutor(1) as other:
        assert held() == other.submit(held).result() == {1}
    assert blas_limits() == {2}


@pytest.mark.usefixtures("two_threads")
def test_ctrl_c_at_any_call_in_the_pool_arrives_and_restores_the_limits(monkeypatch):
    monkeypatch.setattr("isotrope.sources.source.Source.planner", Planner(thread_work=1))
    rows = np.random.default_rng(0).standard_normal((4200, 16))
    expected, before = iso.PCA().fit_transform(rows), limits()

    def interrupt(frame, event, _):
        # Python looks for signals as a function starts, and after a call returns.
        nonlocal countdown
        if event in ("call", "c_return") and frame.f_code.co_filename in (threads.__file__, workers.__file__):
            countdown -= 1
            if not countdown:
                raise KeyboardInterrupt

    for moment in itertools.count(1):
        countdown, scores = moment, None
        sys.setprofile(interrupt)
        try:
            with suppress(KeyboardInterrupt):
                scores = iso.PCA().fit_transform(rows)
        finally:
            sys.setprofile(None)
        assert [blas.num_threads for blas in threads._blas_libraries()] == [2] * len(threads._blas_libraries())
        assert not threads._threads.queue
        if scores is not None:
            break
    assert countdown > 0
    assert moment > 100
    assert limits() == before
    assert_array_equal(scores, expected)


def test_a_thread_that_outlives_the_script_can_fit(tmp_path):
    rows = np.random.default_rng(0).random((40_000, 20))
    np.save(tmp_path / "rows.npy", rows)
    np.savetxt(tmp_path / "rows.csv", rows, "%.9f", ",")
    code = f"""
import os, threading, numpy as np, isotrope as iso
def late():
    threading.main_thread().join()
    print(iso.cov("rows.csv").trace())
    for rows in ("rows.npy", np.tile(np.load("rows.npy"), (4, 1))):
        print(iso.PCA().fit(rows).explained_variance_.sum())
os.chdir({str(tmp_path)!r})
threading.Thread(target=late).start()
"""
    assert_allclose(list(map(float, python(code).split())), [rows.var(0).sum()] * 3, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "value", "count"),
    [("OMP_NUM_THREADS", "1", 1), ("OMP_NUM_THREADS", "3,1", 3), ("VECLIB_MAXIMUM_THREADS", "2", 2)]
    + [("OMP_NUM_THREADS", unusable, 8) for unusable in ("", "0", "all", "99")],
)
def test_the_environment_limits_a_blas_that_has_no_controller(name, value, count, monkeypatch):
    monkeypatch.setattr(threads, "_blas_libraries", list)
    monkeypatch.setattr(threads._threads, "cores", 8)
    monkeypatch.setattr(os, "environ", {name: value})
    assert threads.thread_count() == count


def test_the_users_limit_is_honoured():
    with threadpool_limits(1):
        assert threads.thread_count() == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_can_fit():
    code = """
import multiprocessing, numpy as np, isotrope as iso
rows = np.random.default_rng(0).random((400_000, 20), "float32")
def variance(_): return iso.cov(rows)[0, 0]
before = variance(0)
with multiprocessing.get_context("fork").Pool(2) as children:
    print(children.map(variance, range(2)) == [before, before])
"""
    assert python(code) == "True"


def test_loops_compile_where_no_cache_folder_is_writable():
    code = """
import numba.core.caching, numpy as np, isotrope as iso
def refuse(self): raise PermissionError
numba.core.caching._CacheLocator.ensure_cache_path = refuse
print(iso.var(np.tile(np.float32([[0], [2]]), (2**18, 32)), ddof=0)[0])
"""
    assert python(code) == "1.0"


def test_a_small_job_loads_no_heavy_library():
    code = """
import sys, isotrope as iso
print("numpy" in sys.modules)
import numpy as np
rows = np.random.default_rng(0).random((3000, 100))
iso.cov(rows), iso.var(rows)
print({"sklearn", "scipy", "numba"} & set(sys.modules))
iso.PCA(5).fit_transform(rows), iso.Whitening().fit_transform(rows)
print("numba" in sys.modules)
"""
    assert python(code).split() == ["False", "set()", "False"]
