"""Decodes numbers and tensor constants."""

import math
import re

import numpy as np

from tilewright.ir.signatures import Violation, expect
from tilewright.ir.types import BF16, I1, I4, I64, Array, Scalar
from tilewright.mlir.reading.reader import Unsupported
from tilewright.mlir.syntax.attributes import AttributeParser
from tilewright.mlir.syntax.tree import Bits, Elements, WrittenType

_ELEMENTS = {element.value: element for element in Scalar}
_BOOLEANS = {"true": 1, "false": 0}
_ALIGNMENT_BYTES = 4


def element_type(name: str) -> Scalar:
    signless = name[1:] if name.startswith(("ui", "si")) else name
    if signless not in _ELEMENTS:
        raise Unsupported(f"the type {name} is not supported: expected {', '.join(_ELEMENTS)}")
    return _ELEMENTS[signless]


def normal_range(element: Scalar) -> tuple[float, float]:
    if element is BF16:
        return 2.0**-126, float.fromhex("0x1.fep127")
    info = np.finfo(element.dtype())
    return float(info.smallest_normal), float(info.max)


def numbers(values: list[int | float], element: Scalar) -> Array:
    if not element.is_float:
        low, high = -(1 << (element.bits - 1)), 1 << element.bits
        for value in values:
            if not isinstance(value, int) or not low <= value < high:
                raise Violation(f"{value} is not a value of {element}")
        return np.array([int(value) % high for value in values], np.uint64).astype(element.dtype())
    with np.errstate(over="ignore"):
        array = np.array(values, np.float64).astype(element.dtype())
    for position, value in enumerate(values):
        if isinstance(value, Bits):
            expect(0 <= value < 1 << element.bits, f"{value:#x} is too wide for {element}")
            array.view(f"u{element.bytes}")[position] = int(value)
    return array


def is_elided(parser: AttributeParser, constant: Elements) -> bool:
    return constant.resource is not None and constant.resource not in parser.resources


def static_shape(type_: WrittenType) -> tuple[int, ...]:
    expect(None not in type_.shape, "a constant needs a static shape")
    return tuple(size or 0 for size in type_.shape)


def decode(parser: AttributeParser, constant: Elements) -> Array:
    """An array of the constant's shape, or of no dimensions if one value fills the tensor."""
    shape, element = static_shape(constant.type), element_type(constant.type.element)
    start, end = parser.resources[constant.resource] if constant.resource else constant.span
    text = parser.text[start:end].strip()
    if constant.resource:
        return _unpack(_hexadecimal(text)[_ALIGNMENT_BYTES:], shape, element)
    if text.startswith('"'):
        return _unpack(_hexadecimal(text.strip('"')), shape, element)
    text = re.sub(r"//[^\n]*", "", text)
    if constant.sparse:
        return _sparse(text, shape, element)
    array = _listed(text, element)
    if "[" not in text and len(array) == 1:
        return array.reshape(())
    count = math.prod(shape)
    expect(len(array) == count, f"{constant.type} needs {count} values, found {len(array)}")
    if count:
        brackets = re.sub(r"[^,\[\]]+", "", text)
        expect(
            brackets == _skeleton(shape), f"the brackets do not have the shape of {constant.type}"
        )
    return array.reshape(shape)


def _listed(text: str, element: Scalar) -> Array:
    return numbers([_number(token) for token in re.findall(r"[^\s,\[\]]+", text)], element)


def _sparse(text: str, shape: tuple[int, ...], element: Scalar) -> Array:
    """`[[coordinates], ...], [values]`, where one number may stand for either list."""
    array = np.zeros(shape, element.dtype())
    if text:
        cut = text.rindex("[") if text.endswith("]") else text.rindex(",")
        coordinates = _listed(text[:cut], I64)
        points = (coordinates if "[" in text[:cut] else coordinates.repeat(len(shape))).reshape(
            -1, len(shape)
        )
        expect(((points >= 0) & (points < shape)).all(), "a coordinate lies outside the tensor")
        array[tuple(points.T)] = _listed(text[cut:], element)
    return array


def _skeleton(shape: tuple[int, ...]) -> str:
    text = ""
    for size in reversed(shape):
        text = f"[{','.join([text] * size)}]"
    return text


def _number(token: str) -> int | float:
    try:
        if token in _BOOLEANS:
            return _BOOLEANS[token]
        return Bits(token, 16) if "0x" in token else float(token) if "." in token else int(token)
    except ValueError:
        raise Violation(f"expected a number, found {token[:40]!r}") from None


def _hexadecimal(text: str) -> memoryview:
    try:
        expect(text.startswith("0x"), "expected hexadecimal data that starts with 0x")
        return memoryview(bytes.fromhex(text[2:]))
    except ValueError:
        raise Violation("the constant holds something other than pairs of hex digits") from None


def _unpack(data: memoryview, shape: tuple[int, ...], element: Scalar) -> Array:
    count = math.prod(shape)
    raw: Array = np.frombuffer(data, np.uint8)
    if element is I1 and count > 1 and len(raw) == -(-count // 8):
        # Older files hold one bit for each element.
        raw = np.unpackbits(raw, count=count, bitorder="little")
    elif element is I4 and count > 2 and len(raw) == -(-count // 2):
        raw = np.stack([raw & 15, raw >> 4], axis=1).reshape(-1)[:count]
    if len(raw) == element.bytes and count != 1:
        shape = ()
    elif len(raw) != count * element.bytes:
        raise Violation(f"expected {count * element.bytes} bytes of data, found {len(raw)}")
    if element in (I1, I4):
        raw = raw & 15 if element is I4 else raw != 0
    return raw.view(element.dtype()).reshape(shape)
