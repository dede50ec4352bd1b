"""Restates a generic on operands that are stored in other layouts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tilewright.ir import dims
from tilewright.ir.builder import Builder, build_block
from tilewright.ir.clone import inline_body
from tilewright.ir.core import Block, Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, Map, compose, loop_of
from tilewright.ir.scalar import Extract
from tilewright.ir.tensor import Generic, Layout
from tilewright.transforms.layout.packing import divides, is_plain, tiles_of, within


def packed_generic(
    b: Builder,
    op: Generic,
    operands: Sequence[Value],
    layouts: Sequence[Layout],
    split: Mapping[int, Dim],
    *,
    masked: bool = True,
    reduction_order: Sequence[int] | None = None,
) -> tuple[Value, ...]:
    """`op` on `operands`, which hold its own in `layouts`.

    Each loop in `split` becomes a loop over tiles of that size and a loop within one; every axis
    that it indexes must be tiled so. Other tiled axes are indexed by quotient and remainder.
    If `masked`, the padding of a split reduction leaves the results unchanged.
    """
    loops = _loop_order(op, layouts[op.input_count], split, reduction_order)
    new = dict(zip(loops, LOOPS, strict=False))
    points = [
        new[loop, False] * split[loop] + new[loop, True] if loop in split else new[loop, False]
        for loop in range(len(op.extents))
    ]

    def packed_map(indices: Map, layout: Layout) -> Map:
        outer = list(compose(indices, points))
        inner: list[Dim] = []
        for axis, tile in tiles_of(layout).items():
            loop = loop_of(indices[axis])
            if loop is not None and loop in split:
                outer[axis] = new[loop, False]
                inner.append(new[loop, True])
            else:
                inner.append(dims.mod(outer[axis], tile))
                outer[axis] = dims.floordiv(outer[axis], tile)
        return (*(outer[axis] for axis in layout.order), *inner)

    limits = [
        (points[loop], op.extents[loop])
        for loop, tile in split.items()
        if masked and loop in op.reductions and not divides(tile, op.extents[loop])
    ]

    def body(b: Builder, *arguments: Value) -> Sequence[Value]:
        results = inline_body(b, op, arguments, points)
        if not limits:
            return results
        inside = within(b, limits)
        kept = arguments[op.input_count :]
        return [b.select(inside, x, old) for x, old in zip(results, kept, strict=True)]

    maps = [m and packed_map(m, layout) for m, layout in zip(op.maps, layouts, strict=True)]
    types = [v.type if m is None else v.element for v, m in zip(operands, maps, strict=True)]
    block = build_block(types, body, op.origin)
    for table, indices, layout in zip(block.arguments, maps, layouts, strict=True):
        if indices is None and not is_plain(layout):
            block = _permute_reads(block, table, layout.order)
    extents = (
        split[loop] if inner else dims.ceildiv(op.extents[loop], split.get(loop, 1))
        for loop, inner in loops
    )
    return b.append(
        replace(
            op,
            operands=tuple(operands),
            types=tuple(init.type for init in operands[op.input_count :]),
            extents=tuple(extents),
            reductions=frozenset(i for i, (loop, _) in enumerate(loops) if loop in op.reductions),
            maps=tuple(maps),
            body=block,
        )
    )


def _loop_order(
    op: Generic, result: Layout, split: Mapping[int, Dim], reduction_order: Sequence[int] | None
) -> list[tuple[int, bool]]:
    """Each new loop as an old one and whether it runs within a tile. Parallel loops follow the
    first result's layout; a reduction visits its points in the order that it did."""
    indices = op.result_maps[0]
    stored = [loop_of(indices[axis]) for axis in result.order]
    if result.order == tuple(range(len(indices))):
        stored = []
    moving = iter(dict.fromkeys(loop for loop in stored if loop is not None))
    outer = [next(moving) if loop in stored else loop for loop in op.parallel]
    tiled = dict.fromkeys([*(loop_of(indices[axis]) for axis in result.axes), *split])
    inner = [loop for loop in tiled if loop is not None and loop in split and loop in op.parallel]
    parallel = iter([(loop, False) for loop in outer] + [(loop, True) for loop in inner])
    reductions = iter(
        (loop, is_inner)
        for loop in reduction_order or sorted(op.reductions)
        for is_inner in (False, True)[: 1 + (loop in split)]
    )
    slots = [loop in op.reductions for loop in range(len(op.extents))]
    slots += sorted(loop in op.reductions for loop in split)
    return [next(reductions if reduces else parallel) for reduces in slots]


def _permute_reads(block: Block, table: Value, order: Sequence[int]) -> Block:
    values: dict[Value, Value] = {}
    ops = []
    for op in block.ops:
        operands = [values.get(value, value) for value in op.operands]
        if isinstance(op, Extract) and op.source is table:
            operands[1 : 1 + len(order)] = [operands[1 + axis] for axis in order]
        ops.append(replace(op, operands=tuple(operands)))
        values.update(zip(op.results, ops[-1].results, strict=True))
    return Block(block.arguments, tuple(ops), tuple(values.get(v, v) for v in block.results))
