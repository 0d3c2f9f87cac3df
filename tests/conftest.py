import gzip
import json

import numpy as np
import pytest
from hypothesis import settings

from isotrope.sources.source import Source
from tests.oracles import DATA, EXAMPLES, make_cloud
from tests.planners import AS_FOR_LARGE_DATA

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
        monkeypatch.setattr(Source, "planner", AS_FOR_LARGE_DATA)
