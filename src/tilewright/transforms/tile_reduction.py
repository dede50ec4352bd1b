"""Turns a reduction into loops over tiles, with one horizontal step after them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tilewright.errors import InputError
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.control import For
from tilewright.ir.core import Module, Op, Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, compose, loop_of, projection
from tilewright.ir.rewrite import Declined, Remark, Rewrite, rewrite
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


@dataclass(frozen=True, slots=True)
class Tiles:
    vector_size: int = 8
    tile_1d: int = 32
    """For a reduction to a single element: how many steps of its innermost loop a tile holds."""
    tile_2d: tuple[int, ...] = (4, 4)
    """For any other: the tiles of its innermost parallel and reduction loops, in loop order."""

    def __post_init__(self) -> None:
        if len(self.tile_2d) != 2:
            raise InputError(f"tile-reduction: tile-2d takes two sizes, but got {self.tile_2d}")
        if min(self.vector_size, self.tile_1d, *self.tile_2d) < 1:
            raise InputError("tile-reduction: sizes must be positive")


Control: TypeAlias = Callable[[Generic], Tiles | None]
_Inner: TypeAlias = Callable[[Builder, list[Span], Sequence[Value]], Sequence[Value]]


def fixed_tiles(
    vector_size: int = 8, tile_1d: int = 32, tile_2d: Sequence[int] = (4, 4)
) -> Control:
    """The control that tiles every reduction alike."""
    tiles = Tiles(vector_size, tile_1d, tuple(tile_2d))
    return lambda _: tiles


def tile_reduction(module: Module, control: Control, remarks: list[Remark] | None = None) -> Module:
    loops = (op for f in module.functions for op in f.body.walk() if isinstance(op, For))
    carried = {argument for loop in loops for argument in loop.body.arguments}

    def rule(b: Builder, op: Op) -> Rewrite:
        if not isinstance(op, Generic) or not op.reductions or not (tiles := control(op)):
            return None
        if any(operand.shape and operand.tensor.encoding for operand in op.operands):
            return Declined("an operand has an encoding")
        sources = [v.op.operands[0] if isinstance(v.op, Slice) else v for v in op.inits]
        points = math.prod(dims.bounds(extent)[1] for extent in op.extents)
        if carried.issuperset(sources) and points <= max(tiles.tile_1d, math.prod(tiles.tile_2d)):
            return Declined("the op is already one tile of a loop")
        if all(op.extents[loop] == 1 for loop in op.parallel):
            return tile_to_vector(b, op, tiles.tile_1d, tiles.vector_size)
        return tile_in_two(b, op, tiles.tile_2d)

    return rewrite(module, rule, remarks)


def tile_to_vector(b: Builder, op: Generic, tile: int, lanes: int) -> Sequence[Value] | Declined:
    """Accumulate into a vector, and reduce that once.

    before:  s += x[k]
    after:   v[l] = identity
             for i in range(0, n - n % tile, tile):   v[l] += x[i + j * lanes + l]
             for i in range(n - n % tile, n, lanes):  v[l] += x[i + l], in the lanes l < n - i
             s += v[l]
    """
    if tile % lanes:
        return Declined(f"the tile {tile} is no multiple of the vector size {lanes}")
    *outer, inner = [i for i in sorted(op.reductions) if op.extents[i] != 1] or [max(op.reductions)]
    extent = op.extents[inner]
    if not outer and dims.at_most(extent, lanes):
        return Declined("the reduction fits in one vector")
    main = extent // tile * tile

    def transform(op: Generic, combiner: Combiner) -> Sequence[Value]:
        def row(b: Builder, spans: list[Span], vectors: Sequence[Value]) -> Sequence[Value]:
            offsets = [span.offset for span in spans]

            def step(b: Builder, span: Span, vectors: Sequence[Value]) -> Sequence[Value]:
                # The other loops stand at one point, so the tile needs none of its own for them.
                part = [span if i == inner else Span(at, (), ()) for i, at in enumerate(offsets)]
                return run_part(b, op, part, [(v, projection(span.loops[-1:])) for v in vectors])

            def whole(b: Builder, at: Dim, *vectors: Value) -> Sequence[Value]:
                return step(b, Span(at, (tile // lanes, lanes), (0, 1)), vectors)

            def tail(b: Builder, at: Dim, *vectors: Value) -> Sequence[Value]:
                size = _tile_size(at, extent, lanes)
                active = [_slice(b, vector, [0], [size]) for vector in vectors]
                parts = step(b, Span(at, (size,), (0,)), active)
                return [_insert(b, x, v, [0]) for x, v in zip(parts, vectors, strict=True)]

            if main != 0:
                vectors = b.loop(0, main, vectors, whole, tile)
            return vectors if main == extent else b.loop(main, extent, vectors, tail, lanes)

        starts = identities(b, op, combiner, (lanes,))
        vectors = _nest(b, op, dict.fromkeys(outer, 1), whole_spans(op), starts, row)
        return _horizontal(b, op, combiner, vectors)

    return regroup(b, op, transform)


def _horizontal(
    b: Builder, op: Generic, combiner: Combiner, vectors: Sequence[Value]
) -> Sequence[Value]:
    origin = [0] * len(op.extents)
    inits = [(v, compose(m, origin)) for v, m in zip(op.inits, op.result_maps, strict=True)]
    inputs = [(vector, LOOPS[:1]) for vector in vectors]
    if all(combiner.names):
        return b.generic(inputs, inits, accumulating(combiner.apply), vectors[0].shape)
    # Lanes interleave, so they must be merged with each other before the initial value joins.
    starts = [(start, ()) for start in identities(b, op, combiner, ())]
    totals = b.generic(inputs, starts, accumulating(combiner.merge))
    return b.generic([(total, ()) for total in totals], inits, accumulating(combiner.apply), ())


def tile_in_two(b: Builder, op: Generic, sizes: Sequence[int]) -> Sequence[Value] | Declined:
    """Tile the innermost parallel and reduction loops. Other loops take one step at a time.

    before:  s[m] += x[m, k]
    after:   for i in range(0, M, t0):
               for j in range(0, K, t1):  s[i + m] += x[i + m, j + k]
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

    def tile(b: Builder, spans: list[Span], results: Sequence[Value]) -> Sequence[Value]:
        pairs = list(zip(results, op.result_maps, strict=True))
        windows = [window(result, indices, spans) for result, indices in pairs]
        inits = [(_slice(b, v, *w), m) for (v, m), w in zip(pairs, windows, strict=True)]
        parts = zip(run_part(b, op, spans, inits), results, windows, strict=True)
        return [_insert(b, part, result, offsets) for part, result, (offsets, _) in parts]

    return _nest(b, op, steps, whole_spans(op), op.inits, tile)


def _nest(
    b: Builder,
    op: Generic,
    steps: dict[int, int],
    spans: list[Span],
    values: Sequence[Value],
    inner: _Inner,
) -> Sequence[Value]:
    """A `For` over the tiles of each loop in `steps`, carrying `values`, around `inner`."""
    if not steps:
        return inner(b, spans, values)
    (loop, step), *others = steps.items()

    def body(b: Builder, at: Dim, *carried: Value) -> Sequence[Value]:
        span = Span(at, (_tile_size(at, op.extents[loop], step),), (loop,))
        return _nest(b, op, dict(others), [*spans[:loop], span, *spans[loop + 1 :]], carried, inner)

    return b.loop(0, op.extents[loop], values, body, step)


def _tile_size(at: Dim, extent: Dim, step: int) -> Dim:
    return step if extent % step == 0 else dims.minimum(step, extent - at)


def _slice(b: Builder, value: Value, offsets: Sequence[Dim], sizes: Sequence[Dim]) -> Value:
    return value if tuple(sizes) == value.shape else b.slice(value, offsets, sizes)


def _insert(b: Builder, part: Value, into: Value, offsets: Sequence[Dim]) -> Value:
    return part if part.shape == into.shape else b.insert(part, into, offsets)
