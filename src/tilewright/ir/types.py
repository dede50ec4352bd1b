"""The types of values. Integers are signless: the ops and a function's ports carry the sign."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum
from functools import cache
from typing import Any, Literal, TypeAlias

import numpy as np

from tilewright.dtypes import dtype_named
from tilewright.ir.dims import Dim, product
from tilewright.ir.maps import Map

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]


class Scalar(Enum):
    """An element type, named as in MLIR. `index` behaves as `i64`; `i4` is only stored."""

    I1 = "i1"
    I4 = "i4"
    I8 = "i8"
    I16 = "i16"
    I32 = "i32"
    I64 = "i64"
    INDEX = "index"
    F16 = "f16"
    BF16 = "bf16"
    F32 = "f32"
    F64 = "f64"

    __hash__ = object.__hash__

    def __init__(self, spelling: str) -> None:
        self.is_float = "f" in spelling
        self.bits = 64 if spelling == "index" else int(spelling.lstrip("bfi"))
        self.bytes = max(self.bits // 8, 1)

    def __repr__(self) -> str:
        return self.value

    __str__ = __repr__

    @property
    def element(self) -> Scalar:
        return self

    def dtype(self, unsigned: bool = False) -> np.dtype[Any]:
        return dtype_named(_DTYPES[self][-1 if unsigned else 0])

    @staticmethod
    def of(dtype: np.dtype[Any]) -> Scalar:
        """The element type that holds `dtype`. Raises KeyError if there is none."""
        return _scalar_of(dtype)


I1, I4, I8, I16, I32, I64, INDEX, F16, BF16, F32, F64 = Scalar

_DTYPES = {
    I1: ("bool",),
    I4: ("int4", "uint4"),
    I8: ("int8", "uint8"),
    I16: ("int16", "uint16"),
    I32: ("int32", "uint32"),
    INDEX: ("int64", "uint64"),
    I64: ("int64", "uint64"),
    F16: ("float16",),
    BF16: ("bfloat16",),
    F32: ("float32",),
    F64: ("float64",),
}
_SCALARS = {name: scalar for scalar, names in _DTYPES.items() for name in names}


@cache
def _scalar_of(dtype: np.dtype[Any]) -> Scalar:
    return _SCALARS[dtype.name if dtype.isnative else dtype.str]


def integer(bits: int) -> Scalar:
    return Scalar(f"i{bits}")


@dataclass(frozen=True, slots=True)
class Encoding:
    """Marks an operand of a contraction as free to take a tiled layout."""

    role: Literal["lhs", "rhs", "result"]
    elements: tuple[Scalar, Scalar, Scalar]
    unsigned: tuple[bool, bool]
    """Whether the body zero-extends the left and the right operand."""
    maps: tuple[Map, Map, Map]
    padding: tuple[int, int, int]
    """How far M, N and K may be padded."""


@dataclass(frozen=True, slots=True)
class TensorType:
    shape: tuple[Dim, ...]
    element: Scalar
    encoding: Encoding | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)


@dataclass(frozen=True, slots=True)
class VectorType:
    lanes: int
    element: Scalar


@dataclass(frozen=True, slots=True)
class BufferType:
    """The address of elements in memory. It has no shape: each access gives a flat offset."""

    element: Scalar


Type: TypeAlias = Scalar | TensorType | VectorType | BufferType


def with_element(type_: Type, element: Scalar) -> Type:
    return element if isinstance(type_, Scalar) else replace(type_, element=element)
