"""Merges and removes the ops that only move elements."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Op, Value
from tilewright.ir.dims import Dim
from tilewright.ir.tensor import (
    Concat,
    Empty,
    Fill,
    Insert,
    Pack,
    Pad,
    Reshape,
    SetEncoding,
    Slice,
    Unpack,
    UnsetEncoding,
)

_MOVES = (Reshape, Slice, Insert, Pad, Concat, Pack, Unpack, SetEncoding, UnsetEncoding)
# Each slice of a concat searches its parts.
_MAX_PARTS = 64


def simplify_movement(b: Builder, op: Op) -> Sequence[Value] | None:
    if not isinstance(op, _MOVES):
        return None
    if 0 in op.result.shape:
        return b.emit(Empty, (), op.types)
    scalars = {_filler(operand) for operand in op.operands}
    if len(scalars) == 1 and (scalar := scalars.pop()) is not None:
        return b.emit(Fill, [scalar], op.types)
    if all(isinstance(operand.op, Empty) for operand in op.operands):
        return b.emit(Empty, (), op.types)
    found = _undone(op) or _merged(b, op)
    return None if found is None else [found]


def _filler(value: Value) -> Value | None:
    """The one scalar that an operand contributes, if that is all."""
    if isinstance(value.op, Fill):
        return value.op.operands[0]
    return value if value.type is value.element else None


def _undone(op: Op) -> Value | None:
    """The earlier value that the op gives back unchanged."""
    source = op.operands[0]
    found = None
    match op, source.op:
        case Reshape() | Pad(), _:
            found = source
        case Slice() | Insert(), _ if _starts_at_zero(op) and source.type == op.result.type:
            found = source
        case Insert(), _ if 0 in source.shape:
            found = op.operands[1]
        case Slice(), Insert() as inner if (op.offsets, op.strides) == (
            inner.offsets,
            inner.strides,
        ):
            found = inner.operands[0]
        case (SetEncoding(), UnsetEncoding() as inner) | (UnsetEncoding(), SetEncoding() as inner):
            found = inner.operands[0]
        case Unpack(), Pack() as inner if op.layout == inner.layout:
            found = inner.operands[0]
        case Pack(), Unpack() as inner if op.layout == inner.layout:
            # What the partial tiles held before need not be the padding that is asked for.
            tiled = zip(op.layout.axes, op.layout.tiles, strict=True)
            if len(op.operands) == 1 or all(source.shape[a] % tile == 0 for a, tile in tiled):
                found = inner.operands[0]
    return found if found is not None and found.type == op.result.type else None


def _starts_at_zero(op: Slice | Insert) -> bool:
    axes = zip(op.offsets, op.strides, op.result.shape, strict=True)
    return all(offset == 0 and (stride == 1 or size == 1) for offset, stride, size in axes)


def _merged(b: Builder, op: Op) -> Value | None:
    match op, op.operands[0].op:
        case Reshape(), Reshape(operands=(source,)):
            return b.append(replace(op, operands=(source,)))[0]
        case Reshape(), Slice() as inner:
            return _split_before_slice(b, inner, op.result.shape)
        case Slice(), Slice(operands=(source,)) as inner:
            offsets = _sums(inner.offsets, _products(op.offsets, inner.strides))
            return b.slice(source, offsets, op.result.shape, _products(op.strides, inner.strides))
        case Slice(), Pad(operands=(source, _), low=low):
            return _slice_of_part(b, op, source, low)
        case Slice(), Concat(operands=parts, axis=axis) if len(parts) <= _MAX_PARTS:
            corner: list[Dim] = [0] * len(op.offsets)
            for part in parts:
                if found := _slice_of_part(b, op, part, corner):
                    return found
                corner[axis] += part.shape[axis]
        case Pad(), Pad(operands=(source, scalar)) as inner if scalar is op.operands[1]:
            return b.pad(source, scalar, _sums(op.low, inner.low), _sums(op.high, inner.high))
        case Concat(operands=parts, axis=axis), _:
            kept = [part for part in parts if part.shape[axis] != 0]
            if len(kept) == 1 and kept[0].type == op.result.type:
                return kept[0]
            if 0 < len(kept) < len(parts):
                return b.append(replace(op, operands=tuple(kept)))[0]
    return None


def _split_before_slice(b: Builder, op: Slice, shape: Sequence[Dim]) -> Value | None:
    """A reshape hides a slice from its consumers, which could fold it into their maps.

    before:  q = reshape(qkv[:, 768:1536]) to [n, 12, 64]
    after:   q = (reshape(qkv) to [n, 36, 64])[:, 12:24, :]
    """
    source, sizes = op.operands[0], op.result.shape
    cut = [axis for axis, size in enumerate(sizes) if size != source.shape[axis]]
    if len(cut) != 1 or set(op.strides) != {1} or source.tensor.encoding:
        return None
    (axis,) = cut
    outer = dims.product(sizes[:axis])
    first = next(
        (a for a, n in enumerate(shape) if n != 1 and dims.product(shape[:a]) == outer), None
    )
    step = None if first is None else dims.divide_exactly(sizes[axis], shape[first])
    if first is None or not isinstance(step, int) or step < 2:
        return None
    count, start = (dims.divide_exactly(n, step) for n in (source.shape[axis], op.offsets[axis]))
    if count is None or start is None:
        return None
    finer = (*shape[:first], count, *shape[first + 1 :])
    if dims.product(finer) != source.tensor.size:
        return None
    offsets = [start if a == first else 0 for a in range(len(shape))]
    return b.slice(b.reshape(source, finer), offsets, shape)


def _slice_of_part(b: Builder, op: Slice, part: Value, corner: Sequence[Dim]) -> Value | None:
    """The slice, taken from a part of its source that starts at `corner` and holds all of it."""
    offsets = [offset - start for offset, start in zip(op.offsets, corner, strict=True)]
    for first, size, step, limit in zip(
        offsets, op.result.shape, op.strides, part.shape, strict=True
    ):
        last = first + (size - 1) * step
        low, high = (first, last) if dims.at_most(0, step) else (last, first)
        signed = dims.at_most(0, step) or dims.at_most(step, 0)
        if not (signed and dims.at_most(0, low) and dims.at_most(high + 1, limit)):
            return None
    return b.slice(part, offsets, op.result.shape, op.strides)


def _sums(left: Sequence[Dim], right: Sequence[Dim]) -> list[Dim]:
    return [a + b for a, b in zip(left, right, strict=True)]


def _products(left: Sequence[Dim], right: Sequence[Dim]) -> list[Dim]:
    return [a * b for a, b in zip(left, right, strict=True)]
