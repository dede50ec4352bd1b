"""Facts about layouts, and the packs and unpacks that go between them."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.ir import dims
from tilewright.ir.builder import Builder, packed_shape
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, identity
from tilewright.ir.scalar import Constant
from tilewright.ir.tensor import Empty, Fill, Layout, Pack


def plain(rank: int) -> Layout:
    """The row-major layout, which needs no pack."""
    return Layout((), (), tuple(range(rank)))


def is_plain(layout: Layout) -> bool:
    return layout == plain(len(layout.order))


def tiles_of(layout: Layout) -> dict[int, Dim]:
    return dict(zip(layout.axes, layout.tiles, strict=True))


def divides(tile: Dim, size: Dim) -> bool:
    return dims.divide_exactly(size, tile) is not None


def padded_axes(shape: Sequence[Dim], layout: Layout) -> list[int]:
    """The axes whose last tile may be partial."""
    return [axis for axis, tile in tiles_of(layout).items() if not divides(tile, shape[axis])]


def canonical(shape: Sequence[Dim], layout: Layout) -> Layout:
    """The same for all layouts that differ only in where they put axes of size 1."""
    moving = [axis for axis in layout.order if shape[axis] != 1]
    placed = iter(moving)
    order = (next(placed) if axis in moving else axis for axis in range(len(shape)))
    return replace(layout, order=tuple(order))


def pack(b: Builder, source: Value, layout: Layout, padding: Value | None = None) -> Value:
    """`source` in `layout`. Partial tiles are filled with `padding`, by default with zero."""
    if is_plain(layout):
        return source
    shape = packed_shape(source.shape, layout)
    partial = bool(padded_axes(source.shape, layout))
    free = padding is None or not partial
    match source.op:
        case Empty() if free:
            return b.empty(shape, source.element)
        case Fill(operands=(scalar,)) if free or same_scalar(scalar, padding):
            return b.fill(shape, scalar)
    if partial and padding is None:
        padding = b.constant(0, source.element)
    return b.pack(source, layout, padding if partial else None)


def unpack(b: Builder, source: Value, layout: Layout, shape: Sequence[Dim]) -> Value:
    if isinstance(source.op, Pack) and source.op.layout == layout:
        original = source.op.operands[0]
        if original.shape == tuple(shape):
            return original
    return source if is_plain(layout) else b.unpack(source, layout, shape)


def repad(b: Builder, packed: Value, layout: Layout, shape: Sequence[Dim], padding: Value) -> Value:
    """`packed`, with `padding` wherever it holds no element of the tensor of `shape`."""
    rank = len(shape)
    limits = []
    for axis in padded_axes(shape, layout):
        inner = layout.axes.index(axis)
        position = LOOPS[layout.order.index(axis)] * layout.tiles[inner] + LOOPS[rank + inner]
        limits.append((position, shape[axis]))
    if not limits:
        return packed
    inputs = [(packed, identity(len(packed.shape))), (padding, ())]
    return b.compute(packed.shape, inputs, lambda b, x, pad: b.select(within(b, limits), x, pad))[0]


def within(b: Builder, limits: Sequence[tuple[Dim, Dim]]) -> Value:
    """Whether each position is below its limit."""
    inside, *others = (b.compare("slt", b.dim(at), b.dim(limit)) for at, limit in limits)
    for other in others:
        inside = b.arith("andi", inside, other)
    return inside


def same_scalar(first: Value | None, second: Value | None) -> bool:
    match first, second:
        case Value(Constant(value=a)), Value(Constant(value=b)):
            return a.tobytes() == b.tobytes()
    return first is second
