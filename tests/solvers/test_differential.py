"""A slice of the long differential run, `make differential`."""

import pytest

from tests.differential import Case, verify


@pytest.mark.parametrize("seed", range(250))
def test_a_structured_matrix_meets_the_contract(seed):
    assert "failed its check" not in verify(Case.of(seed, largest=1))


@pytest.mark.parametrize("seed", range(250, 400))
def test_a_small_one_does_on_the_paths_of_large_data(seed, any_size):
    assert "failed its check" not in verify(Case.of(seed, largest=0))
