"""The packed kernels, at every vector width whatever this machine's is, and on rows that are hard on fixed point."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llvmlite import binding, ir
from numpy.testing import assert_allclose, assert_array_equal

import isotrope as iso
from isotrope.compute.kernels import packed_ir
from isotrope.compute.kernels.packed import PackedProducts
from isotrope.compute.processor import Processor, host
from isotrope.sources.source import Source
from tests.oracles import assert_contract, assert_same_axes, centred, exact_svd, with_spreads
from tests.planners import ALWAYS_PACKING


@pytest.fixture
def depths(monkeypatch):
    """Have every fit pack its rows, and list the rows a word of each that did."""
    used, add = set(), PackedProducts.add
    monkeypatch.setattr(Source, "planner", ALWAYS_PACKING)
    monkeypatch.setattr(PackedProducts, "add", lambda self, rows: (used.add(self.depth), add(self, rows)))
    return used


@pytest.mark.parametrize(
    ("lanes", "vnni", "depth", "dtype", "order"),
    [
        (16, False, 4, "u1", "C"),
        (8, False, 4, "i1", "F"),
        (host().lanes, host().vnni, 4, "?", "C"),
        (16, False, 2, "i2", "F"),
        (8, False, 2, "i8", "C"),
        (4, False, 2, "u1", "C"),
        (16, False, 1, "f8", "C"),
        (4, False, 1, "f8", "F"),
    ],
)
@given(height=st.integers(16, 2500), width=st.integers(16, 100))
def test_whole_numbers_are_multiplied_exactly(lanes, vnni, depth, dtype, order, height, width):
    rows = np.random.default_rng(height).integers(-128, 128, (height, width)).astype(dtype, order=order)
    products, exact = PackedProducts(lanes, vnni, depth, width), rows.astype(np.float64)
    products.add(rows)
    found, sums = products.result(center=False)
    assert_array_equal(found, exact.T @ exact)
    assert_array_equal(sums.sums + height * sums.origin, exact.sum(axis=0))


@pytest.mark.parametrize(("lanes", "dtype", "order"), [(16, "f4", "C"), (8, "f2", "C"), (4, "f8", "F")])
def test_rounded_products_err_as_their_model_says(lanes, dtype, order):
    rows = np.random.default_rng(0).standard_t(3, (3000, 70)).astype(dtype, order=order)
    products, exact = PackedProducts(lanes, False, 2, 70), rows.astype(np.float64)
    products.add(rows)
    found, sums = products.result(center=False)
    spread = np.sqrt(np.outer(sums.squares, sums.peak))
    errors = np.abs(found - exact.T @ exact) - np.diag(sums.variance)
    assert 0.1 < (errors / (spread + spread.T)).max() < 5


def hard_rows(name):
    rng, n, d = np.random.default_rng(0), 5000, 64
    rows = with_spreads(n, d, np.arange(1.0, d + 1) ** -0.5)
    if name == "few distinct values":
        rows = rng.choice([0.1, 0.7, 1 / 3], (n, d))
    elif name == "the panel's period":
        rows = rows[np.arange(n) % 512]
    elif name == "seventy distinct rows":
        rows = rows[np.arange(n) % 70]
    elif name == "one huge cell":
        rows[1234, 5] = 1e7
    elif name == "a huge cell in every panel":
        rows[::500] *= 1e4
    elif name == "few rows":
        rows = rows[:130]
    elif name == "steep":
        rows = with_spreads(n, d, np.logspace(0, -6, d))
    elif name == "white":
        rows = np.linalg.qr(centred(rows))[0]
    elif name == "a drifting mean":
        rows += np.arange(n)[:, None]
    elif name == "columns that wake late":
        rows[:-3, :9] = 0
    elif name == "units from 1e-25 to 1e25":
        rows *= np.logspace(-25, 25, d)
    elif name == "wide":
        rows = rows.T + 100
    return rows


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [4, 40])
@pytest.mark.parametrize(
    "name",
    [
        "few distinct values",
        "the panel's period",
        "seventy distinct rows",
        "one huge cell",
        "a huge cell in every panel",
        "few rows",
        "steep",
        "white",
        "a drifting mean",
        "columns that wake late",
        "units from 1e-25 to 1e25",
        "wide",
    ],
)
def test_hard_rows_meet_the_contract(depths, name, count, dtype):
    rows = hard_rows(name).astype(dtype)
    fitted = iso.PCA(count, solver="gram" if name == "wide" else "covariance" if dtype == np.float32 else "auto").fit(
        rows
    )
    assert_contract(fitted.singular_values_, exact_svd(rows)[0], dtype)
    assert "failed its check" not in fitted.solver_
    assert dtype == np.float64 or "units" in name or 2 in depths


@pytest.mark.parametrize("options", [{}, {"center": False}, {"scale": True}])
def test_a_few_float64_components_come_from_a_rough_scatter_and_one_pass(depths, options):
    rows = with_spreads(30000, 300, np.arange(1.0, 301) ** -0.5) + 0.05
    fitted = iso.PCA(5, **options).fit(rows)
    values, axes = exact_svd(rows / (rows.std(axis=0, ddof=1) if "scale" in options else 1), "center" not in options)
    assert fitted.solver_.startswith("subspace")
    assert_contract(fitted.singular_values_, values, np.float64)
    assert_same_axes(fitted.components_, axes, 1e-7)
    assert_allclose(fitted.mean_, rows.mean(axis=0) * ("center" not in options), rtol=1e-12)
    assert_allclose(fitted.explained_variance_ratio_, values[:5] ** 2 / (values**2).sum(), rtol=1e-9)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i4"])
def test_the_covariance_itself_is_never_rounded(depths, dtype):
    rows = (np.abs(hard_rows("easy")) * 100).astype(dtype)
    assert_allclose(iso.cov(rows), np.cov(rows.astype(np.float64).T), rtol=1e-12, atol=1e-10)


def test_true_is_one_whatever_its_byte(depths):
    stored = np.random.default_rng(0).choice(np.array([0, 1, 2, 255], np.uint8), (2000, 64))
    assert_allclose(iso.cov(stored.view(bool)), np.cov((stored != 0).T), atol=1e-12)
    assert_contract(iso.PCA(3).fit(stored.view(bool).T).singular_values_, exact_svd((stored != 0).T)[0], np.float64)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_the_subspace_route_takes_any_units(depths, unit):
    rows = with_spreads(30000, 300, np.arange(1.0, 301) ** -0.5)
    assert_contract(iso.PCA(5).fit(rows * unit).singular_values_ / unit, exact_svd(rows)[0], np.float64)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_cell_that_is_no_number_is_found(depths, dtype, bad):
    rows = hard_rows("easy").astype(dtype)
    rows[4321, 63] = bad
    with pytest.raises(iso.InputError, match=r"4,?321"):
        iso.PCA(3, solver="covariance").fit(rows)


@pytest.mark.parametrize(
    ("triple", "features", "depth", "instruction"),
    [
        ("x86_64-unknown-linux-gnu", "avx512f avx512bw avx512vnni", 2, "vpdpwssd"),
        ("x86_64-unknown-linux-gnu", "avx512f avx512bw avx512vnni", 4, "vpdpbusd"),
        ("x86_64-unknown-linux-gnu", "avx2 avxvnni", 2, "vpdpwssd"),
        ("x86_64-unknown-linux-gnu", "avx2 avxvnni", 4, "vpdpbusd"),
        ("x86_64-unknown-linux-gnu", "avx2", 2, "vpmaddwd"),
        ("x86_64-unknown-linux-gnu", "sse2", 2, "pmaddwd"),
        ("aarch64-unknown-linux-gnu", "neon", 2, "smull"),
    ],
)
def test_each_processor_gets_its_own_instruction(triple, features, depth, instruction):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        target = binding.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"This build of LLVM cannot compile for {triple}.")
    lanes, vnni, _ = Processor.of(features.split())
    module, variant = ir.Module(), packed_ir.Variant(lanes, vnni, "u1" if depth == 4 else "f2", False, depth)
    for build, count in (packed_ir.pack, 8), (packed_ir.multiply, 9):
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * count), build.__name__)
        build(builder := ir.IRBuilder(function.append_basic_block()), variant, *function.args)
        builder.ret_void()
    machine = target.create_target_machine(features=",".join(f"+{name}" for name in features.split()))
    passes, parsed = (
        binding.create_pass_builder(machine, binding.PipelineTuningOptions(3)),
        binding.parse_assembly(str(module)),
    )
    passes.getModulePassManager().run(parsed, passes)
    assert instruction in machine.emit_assembly(parsed)


def test_every_kernel_runs_on_a_processor_with_no_extensions(tmp_path):
    script = """
import numpy as np
from isotrope.compute.kernels.packed import PackedProducts
for depth, dtype in (4, "u1"), (2, "f2"), (1, "f8"):
    rows = np.random.default_rng(0).integers(0, 99, (300, 20))
    products = PackedProducts(4, False, depth, 20)
    products.add(rows.astype(dtype))
    np.testing.assert_allclose(products.result(False)[0], rows.T @ rows, rtol=1e-4)
"""
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)
