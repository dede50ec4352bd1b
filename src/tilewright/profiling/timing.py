"""Times a call, and measures how far its results are from another's."""

import math
import time
from collections.abc import Callable

import numpy as np

from tilewright.runtime.memory import Array


def time_calls(call: Callable[[], object], seconds: float) -> list[float]:
    """Each call's time, for at least one call. The first third only warms caches and threads."""
    clock, times = time.perf_counter, list[float]()
    now = clock()
    deadline = now + seconds
    while now < deadline or not times:
        start = clock()
        call()
        now = clock()
        times.append(now - start)
    return times[(len(times) + 1) // 3 :]


def relative_error(found: Array, expected: Array) -> float:
    """In the 2-norm. It is infinite if the shapes differ, or the places of NaNs and infinities."""
    if found.shape != expected.shape:
        return math.inf
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected) & np.isfinite(found)
    if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return math.inf
    # Not `numpy.linalg.norm`, whose BLAS threads would still spin while the next call is timed.
    error, size = (np.square(x).sum() for x in (found[finite] - expected[finite], expected[finite]))
    return math.sqrt(error / size) if size else math.inf if error else 0.0
