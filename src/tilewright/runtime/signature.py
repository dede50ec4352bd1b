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
