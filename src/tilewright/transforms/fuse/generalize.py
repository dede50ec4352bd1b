"""Writes the ops that only move data as generics, so that they fuse like any other.

before:  y = slice(x, offsets=[2], strides=[3])
after:   y[i] = x[2 + 3 * i]

A concat, or a pad around whole rows, becomes inserts into one empty tensor. Each part is then
computed in its place.
"""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.ir.builder import Builder
from tilewright.ir.clone import clone
from tilewright.ir.core import Module, Op, Value
from tilewright.ir.dims import Dim
from tilewright.ir.kernel import Kernel
from tilewright.ir.maps import LOOPS, Map, compose, identity
from tilewright.ir.rewrite import Rewrite, Rewriter, rewrite
from tilewright.ir.scalar import Constant
from tilewright.ir.tensor import (
    Concat,
    Fill,
    Generic,
    Insert,
    Layout,
    Pack,
    Pad,
    Reshape,
    SetEncoding,
    Slice,
    Unpack,
    UnsetEncoding,
)
from tilewright.transforms.layout.packing import padded_axes, within
from tilewright.transforms.work import estimate

_SMALL_BORDER = 1 << 18
"""Up to this many elements, one thread fills a border sooner than several kernels would."""
PACKS = ("tilewright.packs", "unit")
"""Marks a copy that is made for its layout, which would be lost if a contraction absorbed it."""


def generalize(module: Module) -> Module:
    fills: dict[Value, Value] = {}

    def rule(b: Rewriter, op: Op) -> Rewrite:
        match op:
            case Fill(operands=(scalar,)):
                # A reduction starts from the scalar itself. Any other user needs the tensor.
                result = _splat(b, op.result.shape, scalar)
                fills[result] = b.append(op)[0]
                return [result]
            case Generic():
                reads = list(map(_before_expansion, op.inputs, op.input_maps))
                inits = (fills.get(init, init) if op.reductions else init for init in op.inits)
                operands = (*(value for value, _ in reads), *inits)
                maps = (*(indices for _, indices in reads), *op.result_maps)
                if operands != op.operands:
                    return b.append(replace(op, operands=operands, maps=maps))
            case SetEncoding() | UnsetEncoding():
                return op.operands
            case Slice(operands=(source,)):
                steps = zip(op.offsets, op.strides, LOOPS, strict=False)
                return [_copy(b, source, op.result.shape, tuple(o + s * d for o, s, d in steps))]
            case Insert(operands=(source, into)):
                return [b.insert(_copy(b, source), into, op.offsets, op.strides)]
            case Concat():
                return [_concat(b, op)]
            case Pad() if len(op.low) > 1 and (op.low[-1], op.high[-1]) != (0, 0):
                return [_masked_pad(b, op)]
            case Pad(operands=(source, _)):
                return [b.insert(_copy(b, source), _border(b, op), op.low)]
            case Pack():
                return [_pack(b, op)]
            case Unpack(operands=(source,)):
                return [_copy(b, source, op.result.shape, _packed_indices(op.layout))]
        return None

    return rewrite(module, rule)


def _before_expansion(value: Value, indices: Map | None) -> tuple[Value, Map | None]:
    """Read an elementwise result in place of a reshape that only splits its axes."""
    if indices is None or not isinstance(value.op, Reshape):
        return value, indices
    source = value.op.operands[0]
    if not isinstance(source.op, Generic) or source.op.reductions:
        return value, indices
    axes = [(index, size) for index, size in zip(indices, value.shape, strict=True) if size != 1]
    merged: list[Dim] = []
    for whole in source.shape:
        index: Dim = 0
        covered: Dim = 1
        while covered != whole and axes:
            part, size = axes.pop(0)
            index, covered = index * size + part, covered * size
        if covered != whole:
            return value, indices
        merged.append(index)
    return (value, indices) if axes else (source, tuple(merged))


def _splat(b: Builder, shape: Sequence[Dim], scalar: Value) -> Value:
    if isinstance(constant := scalar.op, Constant):
        return b.compute(shape, [], lambda body: body.append(clone(constant, {})))[0]
    return b.compute(shape, [(scalar, ())], lambda _, x: x)[0]


def _copy(
    b: Builder, source: Value, shape: Sequence[Dim] | None = None, indices: Map | None = None
) -> Value:
    shape = source.shape if shape is None else shape
    indices = identity(len(shape)) if indices is None else indices
    return b.compute(shape, [_before_expansion(source, indices)], lambda _, x: x)[0]


def _concat(b: Builder, op: Concat) -> Value:
    result = b.empty(op.result.shape, op.result.element)
    offsets: list[Dim] = [0] * len(result.shape)
    for source in op.operands:
        result = b.insert(_copy(b, source), result, offsets)
        offsets[op.axis] += source.shape[op.axis]
    return result


def _masked_pad(b: Builder, op: Pad) -> Value:
    """Padding at the ends of every row lies scattered, so it is written along with the rows."""
    source, scalar = op.operands
    indices = [loop - low for loop, low in zip(LOOPS, op.low, strict=False)]
    return b.compute(
        op.result.shape,
        [(source, None), (scalar, ())],
        lambda body, table, padding: body.extract(table, indices, padding),
    )[0]


def _border(b: Builder, op: Pad) -> Value:
    """Fills the padding and leaves the middle undefined. A small border takes just one kernel."""
    source, scalar = op.operands
    if estimate(op.result.tensor.size - source.tensor.size) > _SMALL_BORDER:
        return _fill_sides(b, op, scalar)
    inner, argument = Builder(op.origin), Value(scalar.type)
    result = _fill_sides(inner, op, argument)
    stages = sum(isinstance(side, Generic) for side in inner.ops)
    if not stages:
        return b.empty(op.result.shape, scalar.element)
    body = inner.finish([argument], [result])
    return b.value(Kernel, [scalar], result.type, body, ((),) * stages)


def _fill_sides(b: Builder, op: Pad, scalar: Value) -> Value:
    result = b.empty(op.result.shape, scalar.element)
    offsets: list[Dim] = [0] * len(op.low)
    sizes = list(op.result.shape)
    for axis, (low, size, high) in enumerate(
        zip(op.low, op.operands[0].shape, op.high, strict=True)
    ):
        for offsets[axis], sizes[axis] in ((0, low), (low + size, high)):
            if sizes[axis] != 0:
                result = b.insert(_splat(b, sizes, scalar), result, offsets)
        offsets[axis], sizes[axis] = low, size
    return result


def _pack(b: Builder, op: Pack) -> Value:
    source, layout = op.operands[0], op.layout
    indices: list[Dim] = [LOOPS[layout.order.index(axis)] for axis in range(len(layout.order))]
    for position, (axis, tile) in enumerate(zip(layout.axes, layout.tiles, strict=True)):
        indices[axis] = indices[axis] * tile + LOOPS[len(indices) + position]
    partial = padded_axes(source.shape, layout)

    whole, at = _before_slice(source, tuple(indices))

    def padded(body: Builder, table: Value, padding: Value) -> Value:
        masked = len(indices) - 1 in partial
        if masked and whole is source:
            return body.extract(table, at, padding)
        # Rows past the end are read from the last one, unmasked, so that rows can load whole.
        inside = within(body, [(indices[axis], source.shape[axis]) for axis in partial])
        return body.select(inside, body.extract(table, at, padding if masked else None), padding)

    if partial:
        padding = op.operands[1] if len(op.operands) > 1 else b.constant(0, source.element)
        b.compute(op.result.shape, [(whole, None), (padding, ())], padded)
    else:
        _copy(b, source, op.result.shape, tuple(indices))
    copy = b.ops.pop()
    assert isinstance(copy, Generic)
    return b.append(replace(copy, attributes=(PACKS,)))[0]


def _before_slice(value: Value, indices: Map) -> tuple[Value, Map]:
    """Read the source of a plain copy in its place. Fusion does that only through maps."""
    match value.op:
        case Generic(operands=(source, _), maps=(tuple(read), written), body=body) as copy:
            plain = written == identity(len(copy.extents)) and copy.attributes in ((), (PACKS,))
            if plain and read and body.results == body.arguments[:1]:
                return source, compose(read, indices)
    return value, indices


def _packed_indices(layout: Layout) -> Map:
    tiles = dict(zip(layout.axes, layout.tiles, strict=True))
    outer = (LOOPS[axis] // tiles.get(axis, 1) for axis in layout.order)
    return (*outer, *(LOOPS[axis] % tile for axis, tile in tiles.items()))
