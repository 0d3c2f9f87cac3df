import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from isotrope.solvers.basis import orthonormal
from isotrope.solvers.lanczos import MISS_CHANCE, BlockLanczos, block_size, shortest_gaussian


@given(known=st.integers(0, 30), count=st.integers(1, 12), rank=st.integers(0, 12), decades=st.integers(0, 18))
def test_new_rows_are_orthonormal_and_lose_nothing(known, count, rank, decades):
    rng = np.random.default_rng(known)
    basis = np.linalg.qr(rng.standard_normal((30, known)))[0].T
    rows = rng.standard_normal((count, rank)) * np.logspace(0, -decades, rank) @ rng.standard_normal((rank, 30))
    rows += rng.standard_normal((count, known)) @ basis
    fresh, coordinates = orthonormal(rows.copy(), basis)
    both = np.vstack([basis, fresh])
    assert_allclose(both @ both.T, np.eye(len(both)), atol=1e-12)
    assert_allclose(coordinates @ both, rows, atol=1e-13)


@given(levels=st.integers(1, 300), count=st.integers(1, 40), power=st.floats(0.1, 3), cost=st.sampled_from([1, 1e9]))
def test_the_error_bars_hold_however_often_values_repeat(levels, count, power, cost):
    rng = np.random.default_rng(levels)
    exact = np.sort(rng.integers(1, levels + 1, 300) ** -float(power))[::-1]
    search = BlockLanczos(lambda rows: rows * exact, cost, lambda values: 1e-6 * values[:count] + 1e-14)
    values, vectors, errors = search.from_random(rng.standard_normal((block_size(count), 300)), count).first(count)
    assert_allclose(values, exact[:count], rtol=1e-6, atol=1e-14)
    assert (np.linalg.norm(vectors * (exact - values[:, None]), axis=1) <= errors + 1e-14).all()


@given(
    width=st.sampled_from([200, 5000]),
    plateau=st.floats(0, 1),
    spread=st.sampled_from([0, 1e-5, 1e-3]),
    rise=st.floats(3, 100),
)
def test_no_eigenvalue_hides_from_a_start_that_is_all_but_blind_to_it(width, plateau, spread, rise):
    """One start in ten million lies this little along an eigenvector, and even that one must find it."""
    rng, margin = np.random.default_rng(0), 1e-4
    exact = np.where(np.arange(width) <= plateau * width + 1, 1 - spread * rng.random(width), 0.9 * rng.random(width))
    exact[0] = 1 + rise * margin
    start = rng.standard_normal((8, width))
    start[:, 0] *= 1.01 * shortest_gaussian(8) / np.linalg.norm(start[:, 0])
    found = BlockLanczos(lambda rows: rows * exact, 1e9, lambda values: margin * values[:1], margin=margin).from_block(
        start
    )
    assert found.values[0] > exact[0] - 1.1 * margin


@pytest.mark.parametrize("dof", [1, 4, 8, 64])
def test_the_chance_of_so_blind_a_start(dof):
    assert scipy.stats.chi(dof).cdf(shortest_gaussian(dof)) <= 1.001 * MISS_CHANCE < 1e-6
