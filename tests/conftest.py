import gzip
import json

import numpy as np
import pytest
from hypothesis import settings

from tests.oracles import DATA, EXAMPLES, make_cloud

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def cloud():
    return make_cloud()


@pytest.fixture(scope="session")
def mnist():
    """The 60,000 training images, as read-only bytes."""
    pixels = gzip.decompress((EXAMPLES / "train-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 784)


@pytest.fixture(scope="session")
def expected():
    """R's results on the tables in tests/data."""
    return json.loads((DATA / "expected.json").read_text())


@pytest.fixture(params=["as chosen", "as for large data"])
def any_size(request, monkeypatch):
    """Run a test twice: the second time with the threads, float32 passes and compiled loops of a large job."""
    if request.param == "as for large data":
        monkeypatch.setattr("isotrope.sources.split._LIBRARY_SAVING", -np.inf)
        monkeypatch.setattr("isotrope.sources.source._WORK_A_THREAD", 1)
        monkeypatch.setattr("isotrope.passes.limits.SMALL_JOB", 0)
        monkeypatch.setattr("isotrope.passes.scatter.SMALL_JOB", 0)
        monkeypatch.setattr("isotrope.solvers.covariance.SMALL_JOB", 0)
        monkeypatch.setattr("isotrope.passes.scatter.FEW_CELLS", 0)
        monkeypatch.setattr("isotrope.passes.variances.FEW_CELLS", 0)
        monkeypatch.setattr("isotrope.sources.table._SMALL_TABLE", 0)
        monkeypatch.setattr("isotrope.api.statistics.FEW_CELLS", 0)
