"""Tiles a generic: each tile is a generic on slices, and the partial results are tensors."""

import math
from collections.abc import Callable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, replace
from typing import TypeAlias

from tilewright.errors import InputError
from tilewright.ir import dims
from tilewright.ir.builder import Builder, build_block
from tilewright.ir.clone import inline, inline_body
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, Map, compose, loop_of, loops_in, projection
from tilewright.ir.nest import Loop
from tilewright.ir.rewrite import Declined
from tilewright.ir.tensor import Generic, Slice
from tilewright.transforms.combiner import Combiner, find_combiner
from tilewright.transforms.partials import (
    NOT_ASSOCIATIVE,
    Span,
    accumulating,
    identities,
    run_part,
    whole_spans,
    window,
)
from tilewright.transforms.separate_nan import regroup, stops_at_nan
from tilewright.transforms.tile_reduction.loops import Step, Values, tile_in_order, tile_in_parts


@dataclass(frozen=True, slots=True)
class Tiles:
    vector_size: int = 8
    tile_1d: int = 32
    """For a reduction to a single element: how many steps of its innermost loop a tile holds."""
    tile_2d: tuple[int, ...] = (4, 4)
    """For any other: the tiles of its innermost parallel and reduction loops, in loop order."""
    block: int = 0
    """After how many tiles, at least 2, a vector starts afresh to bound its error; 0 for never."""

    def __post_init__(self) -> None:
        if len(self.tile_2d) != 2:
            raise InputError(f"tile-reduction: tile-2d takes two sizes, but got {self.tile_2d}")
        if min(self.vector_size, self.tile_1d, *self.tile_2d) < 1:
            raise InputError("tile-reduction: sizes must be positive")
        if self.block < 0 or self.block == 1:
            raise InputError("tile-reduction: a block holds at least 2 tiles")


Control: TypeAlias = Callable[[Generic], Tiles | None]


def fixed_tiles(
    vector_size: int = 8, tile_1d: int = 32, tile_2d: Sequence[int] = (4, 4)
) -> Control:
    """The control that tiles every reduction alike."""
    tiles = Tiles(vector_size, tile_1d, tuple(tile_2d))
    return lambda _: tiles


def tile_generic(
    b: Builder, op: Generic, tiles: Tiles, carried: AbstractSet[Value]
) -> Values | Declined:
    """`carried` holds the arguments of all loops, by which a tile is known again."""
    if any(operand.shape and operand.tensor.encoding for operand in op.operands):
        return Declined("an operand has an encoding")
    sources = [v.op.operands[0] if isinstance(v.op, Slice) else v for v in op.inits]
    points = math.prod(dims.bounds(extent)[1] for extent in op.extents)
    if carried >= set(sources) and points <= max(tiles.tile_1d, math.prod(tiles.tile_2d)):
        return Declined("the op is already one tile of a loop")
    if all(op.extents[loop] == 1 for loop in op.parallel):
        return _tile_to_vector(b, op, tiles)
    return _tile_in_two(b, op, tiles.tile_2d)


def _tile_to_vector(b: Builder, op: Generic, tiles: Tiles) -> Values | Declined:
    tile, lanes = tiles.tile_1d, tiles.vector_size
    if tile % lanes:
        return Declined(f"the tile {tile} is no multiple of the vector size {lanes}")
    *outer, inner = [i for i in sorted(op.reductions) if op.extents[i] != 1] or [max(op.reductions)]
    if not outer and dims.at_most(op.extents[inner], lanes):
        return Declined("the reduction fits in one vector")
    loops = [*(_loop(op, i, 1) for i in outer), _loop(op, inner, tile // lanes, lanes)]

    def transform(op: Generic, combiner: Combiner) -> Values:
        return tile_in_parts(b, _Vectors(op, loops, combiner), op.inits, loops, tiles.block)

    return regroup(b, op, transform)


def _tile_in_two(b: Builder, op: Generic, sizes: Sequence[int]) -> Values | Declined:
    """Tile the innermost parallel and reduction loops. Other loops take one step at a time.

    before:  s[m] += x[m, k]
    after:   for i < M / t0:
               for j < K / t1:  s[i * t0 + m] += x[i * t0 + m, j * t1 + k]
    """
    if not (find_combiner(op, in_order=True) or stops_at_nan(op, in_order=True)):
        return NOT_ASSOCIATIVE
    if any(loop_of(i) is None and not isinstance(i, int) for m in op.result_maps for i in m):
        return Declined("an axis of a result is not indexed by a loop of its own")
    innermost = sorted(
        max(loops, key=lambda loop: (op.extents[loop] != 1, loop))
        for loops in (op.parallel, op.reductions)
    )
    steps = dict.fromkeys(range(len(op.extents)), 1) | dict(zip(innermost, sizes, strict=True))
    steps = {loop: n for loop, n in steps.items() if not dims.at_most(op.extents[loop], n)}
    if not steps:
        return Declined("the reduction fits in one tile")
    loops = [_loop(op, loop, n) for loop, n in steps.items() if loop in op.reductions]
    rows = {loop: n for loop, n in steps.items() if loop not in op.reductions}
    return _tile_results(b, op, rows, loops, whole_spans(op), op.inits)


def _tile_results(
    b: Builder,
    op: Generic,
    steps: Mapping[int, int],
    loops: Sequence[Loop],
    spans: Sequence[Span],
    results: Values,
) -> Values:
    """A `For` over the tiles of each parallel loop in `steps`, around the reduction's `loops`."""
    if not steps:
        pairs = list(zip(results, op.result_maps, strict=True))
        windows = [window(result, indices, spans) for result, indices in pairs]
        parts: Values = [
            v if tuple(sizes) == v.shape else b.slice(v, offsets, sizes)
            for v, (offsets, sizes) in zip(results, windows, strict=True)
        ]
        if loops:
            parts = tile_in_order(b, _Slices(op, loops, spans), parts, loops)
        else:
            parts = run_part(b, op, spans, list(zip(parts, op.result_maps, strict=True)))
        return [
            part if part.shape == whole.shape else b.insert(part, whole, offsets)
            for part, whole, (offsets, _) in zip(parts, results, windows, strict=True)
        ]
    (loop, step), *others = steps.items()
    extent = op.extents[loop]

    def body(b: Builder, at: Dim, *carried: Value) -> Values:
        size = step if extent % step == 0 else dims.minimum(step, extent - at)
        inner = [*spans[:loop], Span(at, (size,), (loop,)), *spans[loop + 1 :]]
        return _tile_results(b, op, dict(others), loops, inner, carried)

    return b.loop(0, extent, results, body, step)


def _loop(op: Generic, position: int, rows: int, lanes: int = 1) -> Loop:
    return Loop(LOOPS[position], op.extents[position], op.extents[position], rows, lanes)


@dataclass(frozen=True)
class _Tensors:
    op: Generic
    loops: Sequence[Loop]

    def repeat(self, b: Builder, count: Dim, sums: Values, step: Step) -> Values:
        # Even a single tile stands in a loop, so that a second run leaves it alone.
        return b.loop(0, count, sums, lambda inner, index, *values: step(inner, index, values))

    def offsets(self, at: Sequence[Dim]) -> dict[int | None, Dim]:
        return {loop_of(loop.index): x for loop, x in zip(self.loops, at, strict=True)}


@dataclass(frozen=True)
class _Slices(_Tensors):
    """The sums are one tile of the results, at `spans` of the parallel loops."""

    spans: Sequence[Span]

    def add(
        self, b: Builder, at: Sequence[Dim], rows: int, mask: Dim | None, sums: Values
    ) -> Values:
        offsets, last = self.offsets(at), loop_of(self.loops[-1].index)
        spans = [
            Span(offsets[i], (rows if i == last else 1,), (i,)) if i in offsets else span
            for i, span in enumerate(self.spans)
        ]
        return run_part(b, self.op, spans, list(zip(sums, self.op.result_maps, strict=True)))


@dataclass(frozen=True)
class _Vectors(_Tensors):
    """The sums are one vector for each result."""

    combiner: Combiner

    def identities(self, b: Builder) -> Values:
        return identities(b, self.op, self.combiner, (self.loops[-1].lanes,))

    def add(
        self, b: Builder, at: Sequence[Dim], rows: int, mask: Dim | None, sums: Values
    ) -> Values:
        offsets, last = self.offsets(at), loop_of(self.loops[-1].index)
        assert last is not None
        # The other loops stand at one point, so the tile needs none of its own for them.
        spans = [Span(offsets.get(i, 0), (), ()) for i in range(len(self.op.extents))]
        spans[last] = Span(at[-1], (rows, self.loops[-1].lanes), (0, 1))
        op = self.op if mask is None else _masked(self.op, last)
        return run_part(b, op, spans, [(vector, projection([1])) for vector in sums])

    def merge(self, b: Builder, old: Values, new: Values) -> Values:
        return b.compute(
            old[0].shape,
            [(vector, LOOPS[:1]) for vector in (*old, *new)],
            lambda inner, *lanes: inline(inner, self.combiner.merge, lanes),
        )

    def finish(self, b: Builder, inits: Values, sums: Values) -> Values:
        op, combiner = self.op, self.combiner
        origin = [0] * len(op.extents)
        starts = [(v, compose(m, origin)) for v, m in zip(inits, op.result_maps, strict=True)]
        inputs: list[tuple[Value, Map]] = [(vector, LOOPS[:1]) for vector in sums]
        if all(combiner.names):
            return b.generic(inputs, starts, accumulating(combiner.apply), sums[0].shape)
        # Lanes interleave, so they must be merged with each other before the initial value joins.
        fresh = [(start, ()) for start in identities(b, op, combiner, ())]
        totals = b.generic(inputs, fresh, accumulating(combiner.merge))
        return b.generic([(x, ()) for x in totals], starts, accumulating(combiner.apply), ())


def _masked(op: Generic, loop: int) -> Generic:
    """`op`, made safe past the end of `loop`: there it reads the last point, to no effect."""
    point = list(LOOPS[: len(op.extents)])
    clamped = [dims.minimum(d, op.extents[loop] - 1) if d == point[loop] else d for d in point]
    tables = {i: m for i, m in enumerate(op.input_maps) if m and loop in loops_in(*m)}

    def body(b: Builder, *arguments: Value) -> Values:
        read = [
            b.extract(x, compose(tables[i], clamped)) if i in tables else x
            for i, x in enumerate(arguments)
        ]
        inside = b.compare("slt", b.dim(point[loop]), b.dim(op.extents[loop]))
        pairs = zip(inline_body(b, op, read, clamped), arguments[op.input_count :], strict=True)
        return [b.select(inside, new, old) for new, old in pairs]

    types = [
        op.operands[i].type if i in tables else x.type for i, x in enumerate(op.body.arguments)
    ]
    maps = tuple(None if i in tables else indices for i, indices in enumerate(op.maps))
    return replace(op, maps=maps, body=build_block(types, body, op.origin))
