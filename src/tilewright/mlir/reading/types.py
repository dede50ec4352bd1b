"""Turns written types into the IR's, and reads back what the printer says beyond them."""

import dataclasses
import math
import types
import typing
from collections.abc import Iterable, Sequence
from enum import Enum
from functools import cache
from typing import Any, Literal, Union

import numpy as np

from tilewright.errors import Error
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim, Expr, Symbol
from tilewright.ir.maps import LOOPS
from tilewright.ir.signatures import Violation, expect
from tilewright.ir.types import BufferType, Encoding, TensorType, Type, VectorType
from tilewright.mlir.printing.spelling import ROLES
from tilewright.mlir.reading.literals import decode, element_type, static_shape
from tilewright.mlir.reading.reader import Program, Reader, Unsupported
from tilewright.mlir.syntax.affine import parse_expression
from tilewright.mlir.syntax.scanner import Scanner, Source
from tilewright.mlir.syntax.tree import Attribute, Elements, Opaque, Operation, Typed, WrittenType

_MATMUL = ((LOOPS[0], LOOPS[2]), (LOOPS[2], LOOPS[1]), (LOOPS[0], LOOPS[1]))
_DEFAULT_PADDING = (32, 32, 32)


def get(op: Operation, name: str, default: Attribute = None) -> Attribute:
    expect(name in op.attributes or default is not None, f"needs the attribute {name}")
    return plain(op.attributes.get(name, default))


def integers(r: Reader, attribute: Attribute, count: int = 1) -> list[int]:
    """A list, which may be written as a tensor. One number stands for `count` of them."""
    if isinstance(attribute, Elements):
        attribute = decode(r.program.parser, attribute).tolist()
    return [attribute] * count if isinstance(attribute, int) else list(attribute)


def plain(attribute: Attribute) -> Attribute:
    """Without the types of its numbers, and with the case of an enumeration as a string."""
    match attribute:
        case Typed(value):
            return value
        case Opaque(body=str(body)):
            return body
        case tuple():
            return tuple(map(plain, attribute))
    return attribute


def result_type(r: Reader, op: Operation, sizes: Iterable[Value] = ()) -> Type:
    """The type of an op's one result, whose dynamic sizes are the given values."""
    written = op.results[0].type
    shape = r.mixed(written.shape, iter(sizes))
    return make_type(r, written, shape, op.attributes.get("tilewright.padding", [None])[0])


def make_type(r: Reader, written: WrittenType, shape: Sequence[Dim], padding: Any = None) -> Type:
    match written.kind, written.shape:
        case "scalar", _:
            return element_type(written.element)
        case "tensor", _:
            encoding = _encoding(written.encoding, padding)
            return TensorType(tuple(shape), element_type(written.element), encoding)
        case "vector", (int(lanes),) if r.program.checked and lanes:
            return VectorType(lanes, element_type(written.element))
        case "memref", (None,) if r.program.checked:
            return BufferType(element_type(written.element))
    raise Unsupported(f"the type {written} is not supported: expected a ranked tensor or a scalar")


def annotated_types(
    r: Reader, op: Operation, written: Sequence[WrittenType], key: str = "shapes"
) -> list[Type]:
    """The types, with the sizes and padding that `Writer.details` printed for them."""
    shapes = [type_.shape if type_.kind == "tensor" else () for type_ in written]
    noted: Any = shapes
    if any(None in shape for shape in shapes):
        noted = convert(r.program, get(op, f"tilewright.{key}"), tuple[tuple[int | Expr, ...], ...])
    paddings = list(op.attributes.get(f"tilewright.{key.replace('shapes', 'padding')}", ()))
    return [
        make_type(r, type_, shape, paddings.pop(0) if type_.encoding and paddings else None)
        for type_, shape in zip(written, noted, strict=True)
    ]


def _encoding(attribute: Attribute, padding: Any) -> Encoding | None:
    """An encoding changes no value, so one that is not a contraction's can be dropped."""
    fields = attribute.body if isinstance(attribute, Opaque) else None
    if not isinstance(fields, dict) or "element_types" not in fields:
        return None
    left, right, result = (type_.element for type_ in fields["element_types"])
    maps: Any = tuple(m.results for m in fields.get("user_indexing_maps", ())) or _MATMUL
    m, n, k = plain(padding or fields.get("round_dims_to", _DEFAULT_PADDING))
    expect(len(maps) == 3 and min(m, n, k) > 0, "an encoding needs three maps, and positive bounds")
    older = "role" in fields
    role: Any = ROLES[
        ROLES.index(fields["role"].lower()) if older else plain(fields["operand_index"])
    ]
    elements = element_type(left), element_type(right), element_type(result)
    return Encoding(role, elements, (left[0] == "u", right[0] == "u"), maps, (m, n, k))


def declare_symbols(declarations: Attribute) -> dict[str, Symbol]:
    def bound(entry: dict[str, Attribute], key: str, default: float) -> float:
        number = plain(entry.get(key, default))
        number = float(number) if isinstance(number, str) else number
        return int(number) if not math.isinf(number) else float(number)

    return {
        entry["id"]: Symbol(
            str(entry.get("name", entry["id"])),
            bound(entry, "low", 0),
            bound(entry, "high", math.inf),
        )
        for entry in declarations
    }


@cache
def _hints(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind, localns={"Expr": Expr})


def convert_fields(
    program: Program, kind: type, names: Iterable[str], attributes: dict[str, Attribute]
) -> dict[str, Any]:
    """Those of the named fields of a dataclass that are among the attributes."""
    present = (name for name in names if name in attributes)
    return {name: convert(program, attributes[name], _hints(kind)[name]) for name in present}


def convert(program: Program, attribute: Attribute, hint: Any) -> Any:
    """The inverse of `Writer.attribute`, led by the type of the field."""
    item = attribute.value if isinstance(attribute, Typed) else attribute
    generic, arguments = typing.get_origin(hint), typing.get_args(hint)
    if generic in (Union, types.UnionType):
        for choice in arguments[:-1]:
            try:
                return convert(program, item, choice)
            except Violation:
                continue
        return convert(program, item, arguments[-1])
    if generic in (tuple, frozenset) and isinstance(item, tuple):
        repeated = generic is frozenset or arguments[-1] is ...
        hints = [arguments[0]] * len(item) if repeated else arguments
        return generic(convert(program, x, h) for x, h in zip(item, hints, strict=True))
    if generic is np.ndarray and isinstance(item, Elements):
        return np.broadcast_to(decode(program.parser, item), static_shape(item.type))
    if type(item) is hint or (generic is Literal and item in arguments):
        return item
    if hint in (Expr, Symbol) and isinstance(item, str):
        return _expression(program, item, hint)
    if isinstance(hint, type) and issubclass(hint, Enum) and isinstance(item, str):
        return hint(item)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint) and isinstance(item, dict):
        return hint(**convert_fields(program, hint, item, item))
    raise Violation(f"an attribute is not of the type {getattr(hint, '__name__', hint)}")


def _expression(program: Program, text: str, hint: type) -> Dim:
    if text in program.symbols:
        return program.symbols[text]
    scanner = Scanner(Source(text, ""))
    try:
        dim = parse_expression(scanner, program.symbols)
        if scanner.finished and hint is Expr:
            return dim
    except Error:
        pass
    raise Violation(f"{text!r} is not a valid {hint.__name__.lower()} over tilewright.symbols")
