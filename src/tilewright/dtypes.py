"""NumPy's types by name. The package of the narrow ones is slow to import, and loads late."""

from functools import cache
from typing import Any

import numpy as np


@cache
def dtype_named(name: str) -> np.dtype[Any]:
    """Raises KeyError unless it is a type that a model can take or return."""
    if name in ("bfloat16", "int4", "uint4"):
        import ml_dtypes

        narrow: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
        return narrow
    return {np.dtype(code).name: np.dtype(code) for code in "?bBhHiIlLefd"}[name]
