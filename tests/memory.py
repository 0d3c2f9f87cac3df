"""How much memory a piece of a test takes."""

import tracemalloc
from contextlib import contextmanager


@contextmanager
def memory_under(limit):
    """Assert that what Python and NumPy allocate in the block peaks below `limit` bytes."""
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < limit, f"{peak:,} bytes were allocated, and the limit is {limit:,.0f}"
