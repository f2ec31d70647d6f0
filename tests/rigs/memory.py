"""A limit on what Python allocates."""

import tracemalloc
from contextlib import contextmanager


@contextmanager
def allocating_less_than(size):
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < size, f"{peak} bytes were allocated at once"
