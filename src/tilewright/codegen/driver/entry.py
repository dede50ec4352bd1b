"""The edges of an entry: it reads its inputs and their shapes, and reports its outputs' shapes."""

import math
from collections.abc import Hashable, Sequence

from tilewright.codegen.buffers import buffer_type, load, store
from tilewright.codegen.driver.records import follow, record_in
from tilewright.ir.builder import Builder
from tilewright.ir.control import Assert
from tilewright.ir.core import Function, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.fingerprint import fingerprint
from tilewright.ir.tensor import Parameter
from tilewright.ir.types import TensorType
from tilewright.runtime import abi


def parameters_of(function: Function) -> dict[Hashable, Parameter]:
    """The distinct weights of a function, by fingerprint, in the order of its weights table."""
    return {fingerprint(op): op for op in function.body.walk() if isinstance(op, Parameter)}


def read_inputs(b: Builder, function: Function, table: Value) -> tuple[list[Value], set[Symbol]]:
    """A buffer or a scalar for each argument, and the symbols that their shapes bind."""
    values = []
    axes: list[tuple[Dim, Value, str]] = []
    for position, argument in enumerate(function.body.arguments):
        name = function.inputs[position].name if function.inputs else position
        record = record_in(b, table, position)
        data = follow(b, record, abi.Buffer.DATA.value, buffer_type(argument.type))
        values.append(data if isinstance(argument.type, TensorType) else load(b, data, 0))
        shape = follow(b, record, abi.Buffer.SHAPE.value)
        for axis, size in enumerate(argument.shape):
            place = f"{abi.INPUT_FAULT}axis {axis} of {name!r}"
            axes.append((size, load(b, shape, axis), place))
    bound: set[Symbol] = set()
    for size, found, place in sorted(axes, key=lambda axis: not isinstance(axis[0], Symbol)):
        if isinstance(size, Symbol) and size not in bound:
            _bind(b, size, found, place)
            bound.add(size)
        else:
            b.emit(Assert, (b.compare("eq", found, b.dim(size)),), (), f"{place} must be {size}")
    return values, bound


def write_shape(b: Builder, record: Value, shape: Sequence[Dim]) -> None:
    words = follow(b, record, abi.Buffer.SHAPE.value)
    for axis, size in enumerate(shape):
        store(b, b.dim(size), words, axis)


def _bind(b: Builder, symbol: Symbol, value: Value, place: str) -> None:
    for predicate, words, limit in (("sge", "least", symbol.low), ("sle", "most", symbol.high)):
        if not math.isinf(limit):
            holds = b.compare(predicate, value, int(limit))
            b.emit(Assert, (holds,), (), f"{place} needs {symbol} to be at {words} {int(limit)}")
    b.bind(value, symbol)
