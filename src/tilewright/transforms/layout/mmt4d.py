"""The classic choice of layouts: each operand in tiles that fill the target's registers."""

from collections.abc import Sequence
from itertools import pairwise

from tilewright.ir.core import Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import Map, loop_of, loops_in
from tilewright.ir.rewrite import Declined
from tilewright.ir.tensor import Generic, Layout, Unpack
from tilewright.targets import Target
from tilewright.transforms.contraction import find_contraction
from tilewright.transforms.layout.materialize_encoding import Control, Layouts
from tilewright.transforms.layout.moves import plan_move
from tilewright.transforms.layout.packing import tiles_of

_SEARCH_LIMIT = 32


def mmt4d_layouts(target: Target) -> Control:
    """The control for `materialize_encoding` that tiles every contraction for `target`."""
    return lambda op: _layouts(op, target)


def _layouts(op: Generic, target: Target) -> Layouts | None:
    contraction = find_contraction(op)
    if contraction is None:
        return None
    maps = [indices or () for indices in op.maps]
    # A loop that is part of a window, or of any other expression, cannot be split.
    mixed = loops_in(*(i for indices in maps for i in indices if loop_of(i) is None))

    def last(loops: Sequence[int]) -> list[int]:
        free = [loop for loop in loops if loop not in mixed]
        return ([loop for loop in free if op.extents[loop] != 1] or free)[-1:]

    rows, columns, depth = _register_tile(op, target)
    order: tuple[int, ...] = ()
    tiles: dict[int, Dim]
    if contraction.windowed:
        # Channels are blocked alike on both sides, so that one layer's result suits the next.
        channels = last(contraction.n or contraction.batch) + last(contraction.k)
        tiles = dict.fromkeys(channels, columns)
    else:
        order = (*contraction.batch, *contraction.m, *contraction.n, *contraction.k)
        tiles = dict.fromkeys(last(contraction.m), rows)
        tiles |= dict.fromkeys(last(contraction.n), columns)
        tiles |= dict.fromkeys(last(contraction.k), depth)
    arriving = [None if contraction.windowed else _arriving_layout(value) for value in op.inputs]
    # An input that keeps the layout of the contraction before it needs no pack. Of two, the left.
    for indices, layout in reversed(list(zip(maps, arriving, strict=False))):
        for axis, tile in tiles_of(layout).items() if layout else ():
            if (loop := loop_of(indices[axis])) is not None and loop in tiles:
                tiles[loop] = tile
    *inputs, result = (_layout(indices, tiles, order) for indices in maps)
    left, right = (
        kept if kept and tiles_of(kept) == tiles_of(own) else own
        for kept, own in zip(arriving, inputs, strict=True)
    )
    return Layouts(left, right, result, fold_weights=True)


def _register_tile(op: Generic, target: Target) -> tuple[int, int, int]:
    """Half of the registers accumulate, in a tile that is about square."""
    element = op.result.element
    lanes, accumulators = target.lanes(element), target.registers // 2
    vectors = 2 if accumulators > 2 * lanes else 1
    # Narrow integers are multiplied and added in pairs.
    paired = not element.is_float and all(2 * v.element.bits <= element.bits for v in op.inputs)
    return accumulators // vectors, lanes * vectors, 2 if paired else 1


def _layout(indices: Map, tiles: dict[int, Dim], loop_order: Sequence[int]) -> Layout:
    axes = {loop_of(index): axis for axis, index in enumerate(indices)}
    tiled = {axes[loop]: tile for loop, tile in tiles.items() if loop in axes}
    ranks = {axes[loop]: rank for rank, loop in enumerate(loop_order) if loop in axes}
    order = sorted(range(len(indices)), key=lambda axis: ranks.get(axis, -1))
    return Layout(tuple(tiled), tuple(tiled.values()), tuple(order))


def _arriving_layout(value: Value) -> Layout | None:
    """The layout in which an earlier contraction's result can come here, past elementwise ops."""
    pending: list[tuple[Value, ...]] = [(value,)]
    for _ in range(_SEARCH_LIMIT):
        if not pending:
            break
        path = pending.pop(0)
        match path[0].op:
            case Unpack(layout=layout):
                return _carried_along(path, layout)
            case Generic(inputs=inputs, reductions=reductions) if not reductions:
                pending += [
                    (x, *path) for x in inputs if x.shape and x.tensor.size == value.tensor.size
                ]
    return None


def _carried_along(path: Sequence[Value], layout: Layout) -> Layout | None:
    for source, result in pairwise(path):
        assert result.op is not None
        move = plan_move(result.op, source, layout)
        if isinstance(move, Declined):
            return None
        layout = move.results[result.position]
    return layout
