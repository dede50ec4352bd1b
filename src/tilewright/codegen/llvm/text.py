"""How types and constants are spelled in LLVM text."""

import struct
from typing import NamedTuple

import numpy as np

from tilewright.ir.types import F32, F64, I1, I4, Array, BufferType, Scalar, Type, VectorType

# f16 and bf16 travel as their bits, so that LLVM never calls a helper to convert them.
_ELEMENTS = {element: f"i{element.bits}" for element in Scalar} | {F32: "float", F64: "double"}
_ESCAPES = [chr(b) if b == 32 or bytes([b]).isalnum() else f"\\{b:02X}" for b in range(256)]


class Term(NamedTuple):
    """A register or a literal. It prints with its type, as an argument is written."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def lanes(self) -> int | None:
        return int(self.type[1:].split()[0]) if self.type[0] == "<" else None

    def shaped(self, element: str) -> str:
        """The type with as many lanes as this one, of another element."""
        return f"<{self.lanes} x {element}>" if self.lanes else element

    def splat(self, number: float) -> "Term":
        """`number` in every lane of this type."""
        element = self.type.split()[-1].rstrip(">")
        text = _double(number) if element in ("float", "double") else str(int(number))
        return Term(self.type, f"splat ({element} {text})" if self.lanes else text)


def word(number: int) -> Term:
    return Term("i64", str(number))


def spell(type_: Type) -> str:
    match type_:
        case Scalar():
            return _ELEMENTS[type_]
        case VectorType(lanes, element):
            return f"<{lanes} x {_ELEMENTS[element]}>"
        case BufferType():
            return "ptr"
    raise AssertionError(f"a value of {type_} was not lowered")


def stored(element: Scalar) -> str:
    """The type that holds an element in memory."""
    return "i8" if element in (I1, I4) else _ELEMENTS[element]


def literal(value: Array, type_: Type) -> Term:
    element = type_.element
    if element.is_float:
        numbers = value.reshape(-1).view(f"i{element.bytes}").tolist()
    else:
        numbers = value.reshape(-1).astype(np.int64).tolist()
    texts = {number: _element(number, element) for number in set(numbers)}
    if isinstance(type_, Scalar):
        text = texts[numbers[0]]
    elif len(texts) == 1:
        text = f"splat ({_ELEMENTS[element]} {texts[numbers[0]]})"
    else:
        text = f"<{', '.join(f'{_ELEMENTS[element]} {texts[n]}' for n in numbers)}>"
    return Term(spell(type_), text)


def byte_array(data: bytes) -> Term:
    """Everything but plain words is escaped, so that no text can end the string."""
    return Term(f"[{len(data)} x i8]", f'c"{data.decode("latin-1").translate(_ESCAPES)}"')


def _element(bits: int, element: Scalar) -> str:
    if element is F64:
        return f"0x{bits % 2**64:016X}"
    if element is F32:
        (number,) = struct.unpack("f", struct.pack("i", bits))
        return _double(number) if number == number else f"bitcast (i32 {bits} to float)"
    return str(bits)


def _double(number: float) -> str:
    """LLVM writes a `float` too as the bits of the equal `double`."""
    return "0x" + struct.pack(">d", number).hex().upper()
