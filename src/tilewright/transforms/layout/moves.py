"""How a layout passes through one op: given that of one tensor, those of the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tilewright.ir import dims
from tilewright.ir.builder import Builder, packed_shape
from tilewright.ir.clone import count_uses
from tilewright.ir.core import Op, Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, Map, loop_of, loops_in
from tilewright.ir.rewrite import Declined
from tilewright.ir.scalar import Extract
from tilewright.ir.tensor import Concat, Generic, Layout, Pad, Reshape, Slice
from tilewright.transforms.contraction import find_contraction
from tilewright.transforms.indexing import reshaped
from tilewright.transforms.layout.packed_generic import packed_generic
from tilewright.transforms.layout.packing import canonical, divides, plain, tiles_of

MOVABLE = (Generic, Pad, Slice, Concat, Reshape)


@dataclass(frozen=True, slots=True)
class Move:
    """An op, restated for tensors in other layouts."""

    operands: tuple[Layout, ...]
    results: tuple[Layout, ...]
    emit: Callable[[Builder, Sequence[Value]], Sequence[Value]]
    """Takes the packed operands and returns the packed results, whose padding is undefined."""
    padding: dict[int, Value] = field(default_factory=dict)
    """For some operands, the scalar that their padding must hold."""


def plan_move(op: Op, value: Value, layout: Layout) -> Move | Declined:
    """Run `op` with `value`, one of its operands or results, in `layout`."""
    match op:
        case Generic():
            return _generic(op, value, layout)
        case Pad():
            return _pad(op, layout)
        case Slice():
            return _slice(op, layout)
        case Concat():
            return _concat(op, layout)
    assert isinstance(op, Reshape)
    return _reshape(op, value, layout)


def overwritten(op: Op) -> set[int]:
    """The positions of operands that only give a result its shape."""
    if not isinstance(op, Generic) or op.reductions:
        return set()
    used = count_uses(op.body)
    return {
        position
        for position, indices in enumerate(op.result_maps, op.input_count)
        if op.body.arguments[position] not in used and _covers(op, op.operands[position], indices)
    }


def _covers(op: Generic, value: Value, indices: Map) -> bool:
    written = [pair for pair in zip(indices, value.shape, strict=True) if pair != (0, 1)]
    loops = set(zip(LOOPS, op.extents, strict=False))
    return len(written) == len(loops) and set(written) == loops


def _generic(op: Generic, value: Value, layout: Layout) -> Move | Declined:
    """before:  pack(elementwise(x, y))
    after:   elementwise(pack(x), pack(y)), with one more loop for each tile
    """
    contraction = find_contraction(op)
    if contraction and contraction.multiply_add and (contraction.m or contraction.n):
        return Declined("a contraction takes its layouts from its encodings")
    if "compilation_info" in dict(op.attributes):
        return Declined("the op has a preset schedule (compilation_info)")
    seed = op.input_count + value.position if value.op is op else op.operands.index(value)
    indices = op.maps[seed]
    if indices is None:
        indices = op.result_maps[0]
        if layout.axes or len(indices) != len(value.shape) or not _only_extracted(op, seed):
            return Declined("the body reads the tensor at indices of its own")
    split: dict[int, Dim] = {}
    for axis, tile in tiles_of(layout).items():
        loop = loop_of(indices[axis])
        if loop is None or loop in split:
            return Declined("a tiled axis is not indexed by a loop of its own")
        split[loop] = tile
    for operand, others in zip(op.operands, op.maps, strict=True):
        for index, size in zip(others or (), operand.shape, strict=False):
            for loop in loops_in(index) & split.keys():
                if index != LOOPS[loop] or size != op.extents[loop]:
                    return Declined("a tiled loop slides a window, or covers only part of an axis")
    layouts = [
        plain(len(operand.shape))
        if others is None
        else follow(layout, indices, others, operand.shape, split)
        for operand, others in zip(op.operands, op.maps, strict=True)
    ]
    layouts[seed] = layout
    return Move(
        tuple(layouts),
        tuple(layouts[op.input_count :]),
        lambda b, operands: packed_generic(b, op, operands, layouts, split),
    )


def _only_extracted(op: Generic, position: int) -> bool:
    table = op.body.arguments[position]
    return not any(
        inner.regions or (table in inner.operands and not isinstance(inner, Extract))
        for inner in op.body.ops
    )


def follow(
    seed: Layout, seed_map: Map, indices: Map, shape: Sequence[Dim], split: dict[int, Dim]
) -> Layout:
    """The layout in which a tensor with this map is traversed as the seed is."""
    tiled = [(a, t) for loop, t in split.items() for a, i in enumerate(indices) if i == LOOPS[loop]]
    order = list(range(len(indices)))
    if list(seed.order) != sorted(seed.order):
        ranks = {loop: at for at, a in enumerate(seed.order) for loop in loops_in(seed_map[a])}
        ranked = {
            axis: max(ranks[loop] for loop in shared)
            for axis, index in enumerate(indices)
            if (shared := loops_in(index) & ranks.keys())
        }
        for slot, axis in zip(ranked, sorted(ranked, key=ranked.__getitem__), strict=True):
            order[slot] = axis
    found = Layout(tuple(a for a, _ in tiled), tuple(t for _, t in tiled), tuple(order))
    # Where axes of size 1 leave a choice, agree with the seed, so that no reshape is needed.
    same = len(seed.order) == len(shape) and canonical(shape, seed) == canonical(shape, found)
    return seed if same else found


def _per_axis(outer: Sequence[Dim], layout: Layout, inner: Dim) -> list[Dim]:
    return [outer[axis] for axis in layout.order] + [inner] * len(layout.axes)


def _in_tiles(amounts: Sequence[Dim], layout: Layout) -> list[Dim] | None:
    """An offset for each axis, as offsets into the packed tensor."""
    tiles = tiles_of(layout)
    exact = [dims.divide_exactly(n, tiles.get(axis, 1)) for axis, n in enumerate(amounts)]
    whole = [n for n in exact if n is not None]
    return _per_axis(whole, layout, 0) if len(whole) == len(amounts) else None


def _pad(op: Pad, layout: Layout) -> Move | Declined:
    source, scalar = op.operands
    low = _in_tiles(op.low, layout)
    if low is None:
        return Declined("the pad shifts a tiled axis by part of a tile")
    shapes = (packed_shape(value.shape, layout) for value in (source, op.result))
    high = [after - before - n for before, after, n in zip(*shapes, low, strict=True)]
    exposed = any(op.high[axis] != 0 for axis in layout.axes)
    return Move(
        (layout, plain(0)),
        (layout,),
        lambda b, operands: [b.pad(operands[0], operands[1], low, high)],
        {0: scalar} if exposed else {},
    )


def _slice(op: Slice, layout: Layout) -> Move | Declined:
    offsets = _in_tiles(op.offsets, layout)
    if offsets is None or any(op.strides[axis] != 1 for axis in layout.axes):
        return Declined("the slice cuts through tiles")
    sizes, strides = packed_shape(op.result.shape, layout), _per_axis(op.strides, layout, 1)
    return Move((layout,), (layout,), lambda b, xs: [b.slice(xs[0], offsets, sizes, strides)])


def _concat(op: Concat, layout: Layout) -> Move | Declined:
    tile = tiles_of(layout).get(op.axis, 1)
    if not all(divides(tile, source.shape[op.axis]) for source in op.operands[:-1]):
        return Declined("the concatenation joins partial tiles")
    axis = layout.order.index(op.axis)
    return Move((layout,) * len(op.operands), (layout,), lambda b, xs: [b.concat(xs, axis)])


def _reshape(op: Reshape, value: Value, layout: Layout) -> Move | Declined:
    other = op.operands[0] if value.op is op else op.result
    found = _layout_after(layout, value.shape, other.shape)
    if found is None:
        return Declined("the reshape mixes axes that the layout keeps apart")
    source, result = (found, layout) if value.op is op else (layout, found)
    shape = packed_shape(op.result.shape, result)
    return Move((source,), (result,), lambda b, operands: [reshaped(b, operands[0], shape)])


def _layout_after(layout: Layout, old: Sequence[Dim], new: Sequence[Dim]) -> Layout | None:
    """The layout that stores a tensor of shape `new` just as `layout` stores it under `old`."""
    groups = _matching_axes(old, new)
    if groups is None:
        return None
    stored = [axis for axis in layout.order if old[axis] != 1]
    groups.sort(key=lambda group: stored.index(group[0][0]))
    if [axis for before, _ in groups for axis in before] != stored:
        return None
    axes = []
    for axis, tile in tiles_of(layout).items():
        before, after = next((group for group in groups if group[0][-1] == axis), ([], []))
        if not before or not (
            old[axis] == new[after[-1]]
            or (divides(tile, old[axis]) and divides(tile, new[after[-1]]))
        ):
            return None
        axes.append(after[-1])
    order = [axis for _, after in groups for axis in after]
    for axis in reversed(range(len(new))):
        if new[axis] == 1:
            leading = all(size == 1 for size in new[:axis])
            beside = order.index(axis + 1) if axis + 1 in order else len(order)
            order.insert(0 if leading else beside, axis)
    return replace(layout, axes=tuple(axes), order=tuple(order))


def _matching_axes(
    old: Sequence[Dim], new: Sequence[Dim]
) -> list[tuple[list[int], list[int]]] | None:
    """The smallest runs of axes that hold the same elements in both shapes, without size 1."""
    if 0 in old:
        return None
    lefts, rights = ([a for a, size in enumerate(shape) if size != 1] for shape in (old, new))
    sizes = {dims.product(new[: axis + 1]): at + 1 for at, axis in enumerate(rights)}
    groups, start, done = [], 0, 0
    for at, axis in enumerate(lefts, 1):
        if end := sizes.get(dims.product(old[: axis + 1])):
            groups.append((lefts[start:at], rights[done:end]))
            start, done = at, end
    return groups if (start, done) == (len(lefts), len(rights)) else None
