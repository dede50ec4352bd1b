"""What a model takes and returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_RANK = 64
"""That of a NumPy array."""


@dataclass(frozen=True, slots=True)
class TensorSpec:
    name: str
    shape: tuple[int | str, ...]
    """A size that varies is a symbol's name, or an expression over such names.

    In a model that compiles when it is called, a shape that the source does not declare is None.
    """
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.name!r}: {self.dtype}{'' if self.shape is None else show_shape(self.shape)}"


def show_shape(shape: tuple[int | str, ...]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def dtype_named(name: str) -> np.dtype[Any]:
    """Raises KeyError unless it is a type that a model can take or return."""
    if name in ("bfloat16", "int4", "uint4"):
        import ml_dtypes

        narrow: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
        return narrow
    return {np.dtype(code).name: np.dtype(code) for code in "?bBhHiIlLefd"}[name]
