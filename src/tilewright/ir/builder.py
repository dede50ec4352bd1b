"""Builds a block, one op at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tilewright.ir import dims
from tilewright.ir.control import Assert, For, If
from tilewright.ir.core import Block, Op, Origin, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.maps import Map, identity, loop_of, projection
from tilewright.ir.scalar import Arith, Bind, Cast, Compare, Constant, DimValue, Extract
from tilewright.ir.tensor import (
    Concat,
    Empty,
    Fill,
    Generic,
    Insert,
    Layout,
    Pack,
    Pad,
    Reshape,
    Slice,
    Unpack,
)
from tilewright.ir.types import I1, INDEX, Scalar, TensorType, Type, with_element

Operand: TypeAlias = Value | float
"""A Python number stands for a constant of the other operands' type."""
Body: TypeAlias = Callable[..., Value | Sequence[Value]]
"""Takes a builder and the block's arguments, and returns what the block yields."""


def build_block(types: Iterable[Type], body: Body, origin: Origin = ()) -> Block:
    builder = Builder(origin)
    arguments = tuple(Value(type_) for type_ in types)
    results = body(builder, *arguments)
    return builder.finish(arguments, (results,) if isinstance(results, Value) else results)


def packed_shape(shape: Sequence[Dim], layout: Layout) -> tuple[Dim, ...]:
    tiles = dict(zip(layout.axes, layout.tiles, strict=True))
    return (*(dims.ceildiv(shape[a], tiles.get(a, 1)) for a in layout.order), *layout.tiles)


class Builder:
    """Appends ops, giving each the current `origin`."""

    def __init__(self, origin: Origin = ()) -> None:
        self.ops: list[Op] = []
        self.origin = origin

    def append(self, op: Op) -> tuple[Value, ...]:
        self.ops.append(op)
        return op.results

    def emit(
        self, kind: type[Op], operands: Iterable[Value], types: Iterable[Type], *attributes: Any
    ) -> tuple[Value, ...]:
        return self.append(kind(tuple(operands), tuple(types), *attributes, origin=self.origin))

    def value(
        self, kind: type[Op], operands: Iterable[Value], type_: Type, *attributes: Any
    ) -> Value:
        """`emit`, for an op with one result."""
        return self.emit(kind, operands, (type_,), *attributes)[0]

    def finish(self, arguments: Iterable[Value], results: Iterable[Value]) -> Block:
        return Block(tuple(arguments), tuple(self.ops), tuple(results))

    # Scalars and vectors

    def constant(self, value: Any, type_: Type) -> Value:
        """An integer that is too large for the signed type wraps around."""
        with np.errstate(over="ignore"):
            array = np.asarray(value).astype(type_.element.dtype(), copy=False)
        return self.value(Constant, (), type_, array)

    def arith(self, name: str, *operands: Operand) -> Value:
        values = self._values(operands)
        return self.value(Arith, values, values[0].type, name)

    def compare(self, predicate: str, left: Operand, right: Operand) -> Value:
        values = self._values((left, right))
        return self.value(Compare, values, with_element(values[0].type, I1), predicate)

    def select(self, condition: Value, then: Operand, otherwise: Operand) -> Value:
        values = self._values((then, otherwise))
        return self.value(Arith, (condition, *values), values[0].type, "select")

    def cast(self, name: str, value: Value, element: Scalar) -> Value:
        return self.value(Cast, (value,), with_element(value.type, element), name)

    def convert(
        self, value: Value, element: Scalar, unsigned: bool = False, to_unsigned: bool = False
    ) -> Value:
        """The same number in another type. An `i1` is 0 or 1, and anything but zero is true."""
        source = value.element
        unsigned = unsigned or source is I1
        if source is element:
            return value
        if element is I1:
            return self.compare("une" if source.is_float else "ne", value, 0)
        if INDEX in (source, element):
            if source.is_float or element.is_float:
                wide = self.convert(value, Scalar.I64, unsigned, to_unsigned)
                return self.convert(wide, element, unsigned, to_unsigned)
            name = "index_castui" if unsigned else "index_cast"
        elif source.is_float and element.is_float:
            if source.bits == element.bits:
                return self.convert(self.convert(value, Scalar.F32), element)
            name = "extf" if source.bits < element.bits else "truncf"
        elif source.is_float:
            name = "fptoui" if to_unsigned else "fptosi"
        elif element.is_float:
            name = "uitofp" if unsigned else "sitofp"
        elif source.bits < element.bits:
            name = "extui" if unsigned else "extsi"
        else:
            name = "trunci"
        return self.cast(name, value, element)

    def dim(self, dim: Dim) -> Value:
        return self.value(DimValue, (), INDEX, dim)

    def bind(self, value: Value, symbol: Symbol) -> Symbol:
        self.emit(Bind, (self.convert(value, INDEX),), (), symbol)
        return symbol

    def extract(
        self, source: Value, indices: Iterable[Value | Dim], fallback: Value | None = None
    ) -> Value:
        values = [self.convert(i, INDEX) if isinstance(i, Value) else self.dim(i) for i in indices]
        extra = () if fallback is None else (fallback,)
        return self.value(Extract, (source, *values, *extra), source.element)

    def _values(self, operands: Sequence[Operand]) -> list[Value]:
        type_ = next(operand.type for operand in operands if isinstance(operand, Value))
        return [x if isinstance(x, Value) else self.constant(x, type_) for x in operands]

    # Tensors

    def empty(self, shape: Iterable[Dim], element: Scalar) -> Value:
        return self.value(Empty, (), TensorType(tuple(shape), element))

    def fill(self, shape: Iterable[Dim], scalar: Value) -> Value:
        return self.value(Fill, (scalar,), TensorType(tuple(shape), scalar.element))

    def generic(
        self,
        inputs: Sequence[tuple[Value, Map | None]],
        inits: Sequence[tuple[Value, Map]],
        body: Body | Block,
        extents: Sequence[Dim] | None = None,
    ) -> tuple[Value, ...]:
        """A loop that indexes no result is a reduction. Extents default to the operands' sizes."""
        pairs = [*inputs, *inits]
        if extents is None:
            sizes = {
                loop_of(index): size
                for value, indices in pairs
                for index, size in zip(indices or (), value.shape, strict=False)
            }
            extents = [sizes[loop] for loop in range(len(sizes.keys() - {None}))]
        if not isinstance(body, Block):
            types = [value.type if indices is None else value.element for value, indices in pairs]
            body = build_block(types, body, self.origin)
        written = dims.symbols_of(*(index for _, indices in inits for index in indices))
        reductions = frozenset(i for i, d in enumerate(identity(len(extents))) if d not in written)
        return self.emit(
            Generic,
            (value for value, _ in pairs),
            (value.type for value, _ in inits),
            tuple(extents),
            reductions,
            tuple(indices for _, indices in pairs),
            body,
        )

    def compute(
        self, shape: Sequence[Dim], inputs: Sequence[tuple[Value, Map | None]], body: Body
    ) -> tuple[Value, ...]:
        """A generic with one parallel loop for each axis. `body` takes only the inputs."""
        types = [value.type if indices is None else value.element for value, indices in inputs]
        block = build_block(types, body, self.origin)
        inits = [(self.empty(shape, r.element), identity(len(shape))) for r in block.results]
        arguments = (*block.arguments, *(Value(result.type) for result in block.results))
        return self.generic(inputs, inits, Block(arguments, block.ops, block.results), shape)

    def transpose(self, source: Value, order: Sequence[int]) -> Value:
        """Axis `i` of the result is axis `order[i]` of the source."""
        indices = projection(list(order).index(axis) for axis in range(len(order)))
        return self.compute([source.shape[a] for a in order], [(source, indices)], lambda _, x: x)[
            0
        ]

    def reshape(self, source: Value, shape: Iterable[Dim]) -> Value:
        type_ = TensorType(tuple(shape), source.element)
        return source if type_ == source.type else self.value(Reshape, (source,), type_)

    def slice(
        self,
        source: Value,
        offsets: Sequence[Dim],
        sizes: Sequence[Dim],
        strides: Sequence[Dim] | None = None,
    ) -> Value:
        type_ = TensorType(tuple(sizes), source.element)
        return self.value(Slice, (source,), type_, tuple(offsets), _or_ones(strides, len(offsets)))

    def insert(
        self,
        source: Value,
        into: Value,
        offsets: Sequence[Dim],
        strides: Sequence[Dim] | None = None,
    ) -> Value:
        steps = _or_ones(strides, len(offsets))
        return self.value(Insert, (source, into), into.type, tuple(offsets), steps)

    def pad(self, source: Value, scalar: Value, low: Sequence[Dim], high: Sequence[Dim]) -> Value:
        shape = tuple(a + n + b for a, n, b in zip(low, source.shape, high, strict=True))
        if shape == source.shape:
            return source
        type_ = TensorType(shape, source.element)
        return self.value(Pad, (source, scalar), type_, tuple(low), tuple(high))

    def concat(self, sources: Sequence[Value], axis: int) -> Value:
        shape = list(sources[0].shape)
        shape[axis] = dims.total(source.shape[axis] for source in sources)
        return self.value(Concat, sources, TensorType(tuple(shape), sources[0].element), axis)

    def pack(self, source: Value, layout: Layout, padding: Value | None = None) -> Value:
        type_ = TensorType(packed_shape(source.shape, layout), source.element)
        return self.value(Pack, (source,) if padding is None else (source, padding), type_, layout)

    def unpack(self, source: Value, layout: Layout, shape: Iterable[Dim]) -> Value:
        return self.value(Unpack, (source,), TensorType(tuple(shape), source.element), layout)

    # Control flow

    def loop(
        self, lower: Dim, upper: Dim, inits: Sequence[Value], body: Body, step: Dim = 1
    ) -> tuple[Value, ...]:
        """`body` takes a builder, the index as a symbol, and the carried values."""
        low = dims.bounds(lower)[0]
        index = Symbol("i", low, max(low, dims.bounds(upper)[1] - 1))
        types = [init.type for init in inits]
        block = build_block(types, lambda b, *carried: body(b, index, *carried), self.origin)
        return self.emit(For, inits, types, index, lower, upper, step, block)

    def repeat(
        self,
        count: Dim,
        carried: Sequence[Value],
        body: Callable[[Builder, Dim, Sequence[Value]], Sequence[Value]],
    ) -> Sequence[Value]:
        """A `loop` from zero, unless it has one step."""
        if count == 1:
            return body(self, 0, carried)
        return self.loop(0, count, carried, lambda b, index, *values: body(b, index, values))

    def branch(self, condition: Value, then: Body, otherwise: Body) -> tuple[Value, ...]:
        blocks = [build_block((), body, self.origin) for body in (then, otherwise)]
        return self.emit(If, (condition,), (result.type for result in blocks[0].results), *blocks)

    def require(self, predicate: str, left: Dim, right: Dim, message: str) -> None:
        """Check at run time that `left` is `eq` or `sle` to `right`, unless that is proved."""
        if left != right and not (predicate == "sle" and dims.at_most(left, right)):
            holds = self.compare(predicate, self.dim(left), self.dim(right))
            self.emit(Assert, (holds,), (), message)


def _or_ones(strides: Sequence[Dim] | None, rank: int) -> tuple[Dim, ...]:
    return (1,) * rank if strides is None else tuple(strides)
