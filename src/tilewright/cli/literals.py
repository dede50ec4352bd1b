"""Tensors as text, in the form of IREE's tools: `2x2xf32=[1 2][3 4]`."""

import math
import re
from typing import Any

import numpy as np

from tilewright.dtypes import dtype_named
from tilewright.errors import InputError
from tilewright.runtime.files import reading
from tilewright.runtime.memory import Array
from tilewright.runtime.signature import MAX_RANK

SHOWN_ELEMENTS = 256

_NAMES = {
    "i1": "bool",
    "bf16": "bfloat16",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{
        f"{prefix}{bits}": f"{kind}{bits}"
        for prefix, kind in (("i", "int"), ("ui", "uint"), ("si", "int"), ("u", "uint"))
        for bits in (4, 8, 16, 32, 64)
    },
    "index": "int64",
}
LITERAL = re.compile(rf"((?:[0-9]{{1,18}}x)*)({'|'.join(_NAMES)})(?:=(.*))?", re.DOTALL)


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


def parse_literal(text: str, wanted: np.dtype[Any]) -> Array:
    """One value fills the tensor, and none gives zeros. A bare number is a `wanted` scalar."""
    if match := LITERAL.fullmatch(text.strip()):
        shape, name, values = tuple(map(int, match[1].split("x")[:-1])), match[2], match[3]
        # As in MLIR, `i8` has no sign of its own.
        is_signless = name.startswith("i") and wanted.name == f"u{_NAMES[name]}"
        dtype = wanted if is_signless else dtype_named(_NAMES[name])
    elif re.fullmatch(r"[-+]?([0-9.]+(e[-+]?[0-9]+)?|inf|nan)|true|false", text.strip(), re.I):
        shape, dtype, values = (), wanted, text
    else:
        raise InputError("expected @FILE.npy, or a tensor such as 2x2xf32=1 2 3 4")
    if len(shape) > MAX_RANK:
        raise InputError(f"a tensor has at most {MAX_RANK} axes, found {len(shape)}")
    count = math.prod(shape)
    if values and values.startswith("@"):
        flat = _read_raw(values[1:], dtype, count)
    else:
        numbers = [_number(word, dtype) for word in re.findall(r"[^\s,\[\]]+", values or "")]
        if len(numbers) not in (1, count) and values is not None:
            raise InputError(f"expected {count} values or one, found {len(numbers)}")
        flat = np.array(numbers or [0], dtype)
    try:
        return flat.reshape(shape) if flat.size == count else np.full(shape, flat[0], dtype)
    except (ValueError, MemoryError):
        raise InputError(f"a tensor of shape {list(shape)} is too large") from None


def _read_raw(path: str, dtype: np.dtype[Any], count: int) -> Array:
    with reading(path, InputError) as file:
        content = file.read()
    if len(content) != count * dtype.itemsize:
        raise InputError(f"expected {count * dtype.itemsize} raw bytes, found {len(content)}")
    return np.frombuffer(content, dtype)


def _number(word: str, dtype: np.dtype[Any]) -> float:
    digits = {"true": "1", "false": "0"}.get(word.lower(), word)
    try:
        number = float(digits) if is_float(dtype) else int(digits, 16 if "x" in digits else 10)
    except ValueError:
        raise InputError(f"{word!r} is not a value of {type_name(dtype)}") from None
    if is_float(dtype):
        with np.errstate(over="ignore"):
            fits = math.isfinite(np.array(number).astype(dtype)) or not math.isfinite(number)
    elif dtype == np.bool_:
        fits = number in (0, 1)
    else:
        bits = 4 if dtype.name.endswith("int4") else 8 * dtype.itemsize
        least = 0 if dtype.name.startswith("u") else -(1 << bits - 1)
        fits = least <= number < least + (1 << bits)
    if not fits:
        raise InputError(f"{word} is out of the range of {type_name(dtype)}")
    return number


def type_name(dtype: np.dtype[Any]) -> str:
    return next((name for name, full in _NAMES.items() if full == dtype.name), dtype.name)


def show_type(array: Array) -> str:
    return "x".join([*map(str, array.shape), type_name(array.dtype)])


def show_number(number: Any) -> str:
    """The fewest digits that read back as the same number."""
    return str(number).removesuffix(".0") if is_float(number.dtype) else str(int(number))


def show_literal(array: Array) -> str:
    """Stops with `...` after `SHOWN_ELEMENTS`."""
    spans = [math.prod(array.shape[axis:]) for axis in range(1, array.ndim)]
    parts = []
    for position, number in enumerate(array.flat[:SHOWN_ELEMENTS]):
        opened = sum(position % span == 0 for span in spans)
        closed = sum((position + 1) % span == 0 for span in spans)
        start = "[" * opened if opened or not position else " "
        parts.append(start + show_number(number) + "]" * closed)
    return f"{show_type(array)}={''.join(parts)}{' ...' * (array.size > SHOWN_ELEMENTS)}"
