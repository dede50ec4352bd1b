"""Cuts each parallel nest into register tiles, and a deep reduction into passes.

before:  parallel i < 20 { body }                 with 8 lanes, unrolled twice
after:   for i < 1 { tile 2 x 8 { body } };  tile 1 x 8 { masked 4 { body } }

A tail gets smaller tiles of its own, so no work is spent on padding.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from tilewright.codegen.stages import linearize
from tilewright.codegen.staging import stage_panel
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.clone import clone, clone_block, inline
from tilewright.ir.core import Block, Module, Op, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.memory import Alloc, Load, Store
from tilewright.ir.nest import Masked, Parallel, Piece, Reduce, Tile
from tilewright.ir.rewrite import Rewrite, Rewriter, rewrite
from tilewright.ir.types import BufferType

_Nest = TypeVar("_Nest", Parallel, Reduce)


def tile(module: Module) -> Module:
    def rule(b: Rewriter, op: Op) -> Rewrite:
        if not isinstance(op, Parallel):
            return None
        rows = dims.product(loop.extent for loop in op.loops[op.panel :])
        if not op.staged or dims.at_most(op.staged, rows):
            return _tile_nest(b, op)
        few = [replace(x, extent=dims.minimum(x.extent, op.staged - 1)) for x in op.loops]
        direct = replace(op, loops=(*op.loops[: op.panel], *few[op.panel :]), staged=0)
        many = b.compare("sge", b.dim(rows), op.staged)
        return b.branch(many, partial(_tile_nest, op=op), partial(_tile_nest, op=direct))

    return rewrite(module, rule)


def _tile_nest(b: Builder, op: Parallel) -> Sequence[Value]:
    op, fill = stage_panel(b, op) if op.staged else (op, None)
    _Tiler(b, op, fill).nest(b, op.body, [])
    return ()


@dataclass(frozen=True, slots=True)
class _Place:
    """Where one register tile lies along a loop."""

    start: Dim
    unroll: int
    size: Dim | None


class _Tiler:
    def __init__(self, b: Builder, op: Parallel, fill: Parallel | None = None) -> None:
        self.op, self.fill = op, fill
        self.reduce = next((inner for inner in op.body.ops if isinstance(inner, Reduce)), None)
        reductions = self.reduce.loops if self.reduce else ()
        self.lanes = max((loop.lanes for loop in (*op.loops, *reductions)), default=1)
        self.partials: list[Value] = []
        if op.depth and self.reduce:
            size = dims.product(self._partial_shape())
            types = [BufferType(result.element) for result in self.reduce.results]
            self.partials = [b.value(Alloc, (), type_, size, "arena") for type_ in types]

    def nest(self, b: Builder, body: Block, places: Sequence[_Place]) -> None:
        level = len(places)
        if self.fill and level == self.op.panel and not self.partials:
            _Tiler(b, self.fill).nest(b, self.fill.body, places)
        if self.partials and level == self.op.panel and body is self.op.body:
            assert self.reduce is not None
            # An empty reduction still takes one pass, which writes the initial values.
            passes = dims.maximum(dims.ceildiv(self.reduce.loops[0].extent, self.op.depth), 1)

            def one_pass(inner: Builder, index: Dim, _: Sequence[Value]) -> Sequence[Value]:
                if self.fill:
                    fill = self._one_pass(self.fill, level, index)
                    _Tiler(inner, fill).nest(inner, fill.body, places)
                self.nest(inner, self._pass_body(index, passes), places)
                return ()

            b.repeat(passes, (), one_pass)
        elif level == len(self.op.loops):
            self._register_tile(b, body, places)
        else:
            for piece in self.op.loops[level].pieces():
                b.repeat(piece.count, (), partial(self._step, body, places, piece))

    def _step(
        self, body: Block, places: Sequence[_Place], piece: Piece, b: Builder, index: Dim, _: object
    ) -> Sequence[Value]:
        done = index * piece.unroll * self.op.loops[len(places)].lanes
        size = None if piece.size is None else piece.size - done
        self.nest(b, body, [*places, _Place(piece.start + done, piece.unroll, size)])
        return ()

    def _register_tile(self, b: Builder, body: Block, places: Sequence[_Place]) -> None:
        lane = Symbol("lane", 0, self.lanes - 1)
        indices: dict[Symbol, int] = {}
        at: dict[Symbol, Dim] = {}
        count: Dim | None = None
        for loop, place in zip(self.op.loops, places, strict=True):
            within: Dim = 0
            if place.unroll > 1:
                index = Symbol("u", 0, place.unroll - 1)
                indices[index], within = place.unroll, index * loop.lanes
            at[loop.index] = place.start + within + (lane if loop.lanes > 1 else 0)
            if place.size is not None:
                count = place.size - within
        inner = Builder(b.origin)
        inline(inner, body, (), at)
        if count is not None:
            masked, inner = inner.finish((), ()), Builder(b.origin)
            inner.emit(Masked, (), (), count, masked)
        # What the last index selects stays in registers for the whole tile, so it is the shortest.
        order = sorted(indices, key=lambda index: -indices[index])
        shape = tuple(order), tuple(indices[index] for index in order), lane, self.lanes
        b.emit(Tile, (), (), *shape, inner.finish((), ()))

    def _partial_loops(self) -> list[tuple[Dim, Dim, int]]:
        """Index, size and lanes of each axis of the partial results, with the vectors last."""
        found = [
            (loop.index % loop.step, loop.step, loop.lanes)
            if level < self.op.panel
            else (loop.index, dims.round_up(loop.limit, loop.lanes), loop.lanes)
            for level, loop in enumerate(self.op.loops)
        ]
        return sorted(found, key=lambda entry: entry[2])

    def _partial_shape(self) -> list[Dim]:
        return [size for _, size, _ in self._partial_loops()]

    def _one_pass(self, op: _Nest, level: int, index: Dim) -> _Nest:
        """`op`, with its loop at `level` cut down to one pass."""
        first, depth = op.loops[level], self.op.depth
        exact = first.extent % depth == 0 and dims.at_most(1, first.extent)
        size = depth if exact else dims.minimum(depth, first.extent - index * depth)
        step = Symbol("k", 0, depth - 1)
        tail = first.tail if depth % first.step == 0 else None
        loop = replace(first, index=step, extent=size, tail=tail)
        block = clone_block(op.body, {}, {first.index: index * depth + step})
        return replace(op, loops=(*op.loops[:level], loop, *op.loops[level + 1 :]), body=block)

    def _pass_body(self, index: Dim, passes: Dim) -> Block:
        """The body for one pass: sum a block, add the passes before, and finish or put aside."""
        reduce = self.reduce
        assert reduce is not None
        offset = linearize([i for i, _, _ in self._partial_loops()], self._partial_shape())
        b = Builder(reduce.origin)
        starts = tuple(map(b.constant, reduce.identities, reduce.types))
        sums = b.append(replace(self._one_pass(reduce, 0, index), operands=starts))

        def add_earlier(inner: Builder) -> Sequence[Value]:
            earlier = [inner.value(Load, [p], p.element, offset) for p in self.partials]
            return inline(inner, reduce.merge, [*earlier, *sums])

        totals = b.branch(b.compare("eq", b.dim(index), 0), lambda _: sums, add_earlier)

        def finish(inner: Builder) -> Sequence[Value]:
            values: dict[Value, Value] = {}
            for op in self.op.body.ops:
                if op is reduce:
                    inits = [values.get(init, init) for init in op.operands]
                    results = inline(inner, reduce.apply, [*inits, *totals])
                    values.update(zip(op.results, results, strict=True))
                else:
                    inner.append(clone(op, values))
            return ()

        def put_aside(inner: Builder) -> Sequence[Value]:
            for total, buffer in zip(totals, self.partials, strict=True):
                inner.emit(Store, [total, buffer], (), offset)
            return ()

        b.branch(b.compare("eq", b.dim(index), b.dim(passes - 1)), finish, put_aside)
        return b.finish((), ())
