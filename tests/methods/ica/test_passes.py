import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from isotrope.inputs import hold
from isotrope.methods.ica.densities import DENSITIES, CompiledLogCosh, LogCosh
from isotrope.methods.ica.objectives import Orthogonal, Point, Unconstrained
from isotrope.methods.ica.sums import ScoreSums, WhiteRows

STEP = 1e-5


@pytest.mark.parametrize("density", DENSITIES.values(), ids=DENSITIES)
def test_each_density_has_the_derivatives_of_its_contrast(density):
    y = np.linspace(-6, 6, 100)
    score, slope = density.derivatives(y)
    assert_allclose(score, (density.contrast(y + STEP) - density.contrast(y - STEP)) / (2 * STEP), atol=1e-7)
    assert_allclose(
        slope, (density.derivatives(y + STEP)[0] - density.derivatives(y - STEP)[0]) / (2 * STEP), atol=1e-7
    )


def test_the_compiled_tanh_is_accurate_in_float32():
    y = np.append(np.linspace(-12, 12, 100_001), [1e-20, 1e30, -1e30]).astype(np.float32)
    score, slope = CompiledLogCosh().derivatives(y)
    assert_allclose(score, np.tanh(y.astype(float)), rtol=5e-7)
    assert_allclose(slope, 1 - np.tanh(y.astype(float)) ** 2, atol=6e-7)


@given(seed=st.integers(0, 10**6), cut=st.integers(0, 5000))
def test_sums_of_parts_add_up_to_the_definition(seed, cut):
    rng = np.random.default_rng(seed)
    rows, unmixing = rng.standard_normal((5000, 3)), rng.standard_normal((3, 3))
    block = hold(rows).block
    first, second = (ScoreSums.of(LogCosh(), unmixing, True, part) for part in (block[:cut], block[cut:]))
    y, sums = rows @ unmixing.T, first + second
    assert_allclose(sums.products, np.tanh(y).T @ y, atol=1e-8)
    assert_allclose(sums.slopes, np.sum(np.cosh(y) ** -2, axis=0))
    assert_allclose(sums.curvatures, np.cosh(y).T ** -2 @ y**2)


@pytest.mark.parametrize("objective", [Orthogonal(), Unconstrained()], ids=["orthogonal", "unconstrained"])
def test_the_gradient_gives_the_slope_of_the_loss_along_a_path(objective):
    rng = np.random.default_rng(0)
    rows = WhiteRows(hold(np.linalg.qr(rng.laplace(size=(400, 3)))[0] * 20), 400, LogCosh())
    signs, step = np.array([1.0, -1.0, 1.0]), rng.standard_normal((3, 3)) / 5
    step = step - step.T if isinstance(objective, Orthogonal) else step
    before, here, after = (Point.at(rows, objective.path(step * far)[0]) for far in (1 - STEP, 1, 1 + STEP))
    slope = (objective.loss(after, signs) - objective.loss(before, signs)) / (2 * STEP)
    assert np.vdot(objective.gradient(here, signs), objective.path(step)[1]) == pytest.approx(slope, rel=1e-6)
