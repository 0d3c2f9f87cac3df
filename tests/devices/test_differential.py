"""The differential test's cases, with the rows on a device."""

import pytest
import torch

import isotrope as iso
from tests.differential import Case, verify


@pytest.mark.parametrize("seed", range(1000, 1300 if torch.cuda.is_available() else 1040))
def test_a_structured_matrix_on_a_device_meets_the_contract(seed, put, monkeypatch):
    case = Case.of(seed, largest=1)
    given = put(case.rows)
    monkeypatch.setattr(case, "fit", lambda: iso.PCA(**case.options).fit(given))
    assert "failed its check" not in verify(case)
