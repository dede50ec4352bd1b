"""What a NumPy dtype means for arithmetic: which op it selects, its range, its accumulator."""

from typing import Any, TypeAlias

import numpy as np

from tilewright.errors import UnsupportedError
from tilewright.ir.scalar import ARITY
from tilewright.ir.types import Scalar

DType: TypeAlias = np.dtype[Any]

BOOL, INT32, INT64, UINT64 = map(np.dtype, ("bool", "int32", "int64", "uint64"))
FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")

# The scalar op for floats, signed integers, unsigned integers and booleans. "-" marks none.
_OPERATIONS = {
    "add": "addf addi addi ori",
    "sub": "subf subi subi xori",
    "mul": "mulf muli muli andi",
    "div": "divf divsi divui -",
    "rem": "remf remsi remui -",
    "max": "maximumf maxsi maxui ori",
    "min": "minimumf minsi minui andi",
    "pow": "powf ipowi ipowi -",
    "abs": "absf absi - -",
    "and": "- andi andi andi",
    "or": "- ori ori ori",
    "xor": "- xori xori xori",
    "shl": "- shli shli -",
    "shr": "- shrsi shrui -",
}


def element_of(dtype: DType) -> Scalar:
    try:
        return Scalar.of(dtype)
    except KeyError:
        raise UnsupportedError(f"the element type {dtype} is not supported") from None


def is_float(dtype: DType) -> bool:
    return element_of(dtype).is_float


def is_unsigned(dtype: DType) -> bool:
    return dtype != element_of(dtype).dtype()


def operation_for(name: str, dtype: DType) -> str:
    """The scalar op that does `name` on this dtype. A name of the IR's own stands for itself."""
    if name in ARITY:
        on_floats = not name.endswith("i") and not name.startswith("ct")
        found = name if on_floats == is_float(dtype) or name == "fpowi" else "-"
    else:
        column = 0 if is_float(dtype) else 3 if dtype == BOOL else 1 + is_unsigned(dtype)
        found = _OPERATIONS[name].split()[column]
    if found == "-":
        raise UnsupportedError(f"{name} is not defined for {dtype}")
    return found


def predicate_for(relation: str, dtype: DType) -> str:
    """The predicate for eq, ne, lt, le, gt or ge. Only `ne` holds for a NaN."""
    if is_float(dtype):
        return "une" if relation == "ne" else f"o{relation}"
    if relation in ("eq", "ne"):
        return relation
    return ("u" if is_unsigned(dtype) or dtype == BOOL else "s") + relation


def limits(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value, which are infinite for floats."""
    if is_float(dtype):
        return -np.inf, np.inf
    bits = element_of(dtype).bits
    if dtype == BOOL or is_unsigned(dtype):
        return 0, 2**bits - 1
    return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1


def identity_of(combiner: str, dtype: DType) -> float:
    low, high = limits(dtype)
    ones = -1 if low else high
    return {"add": 0, "mul": 1, "max": low, "min": high, "and": ones, "or": 0, "xor": 0}[combiner]


def accumulator(dtype: DType) -> DType:
    """f32 for the 16-bit floats, whose intermediate results would overflow or drift."""
    return FLOAT32 if is_float(dtype) and dtype.itemsize < 4 else dtype
