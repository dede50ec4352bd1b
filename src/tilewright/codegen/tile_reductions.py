"""Turns the reductions of register tiles into loops, with the horizontal step after the loop.

before:  s = reduce k < n from init { s + f(k) }
after:   v = for k < n / 8 from identity { v + f(8 * k + lane) };  v = masked tail
         s = apply(init, across(v))

This is the `tile-reduction` rewrite, with the same combiner, at the level of registers.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from tilewright.codegen.tile import Piece, pieces, repeat
from tilewright.ir import dims
from tilewright.ir.builder import Builder, build_block
from tilewright.ir.clone import inline
from tilewright.ir.core import Module, Op, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.nest import Across, Masked, Reduce, Tile
from tilewright.ir.rewrite import Rewrite, Rewriter, rewrite, rewrite_block

Values: TypeAlias = Sequence[Value]
Step: TypeAlias = Callable[[Builder, Dim, Values], Values]
_DYNAMIC_LEVELS = 3
"""How many levels of blocks a sum of unknown length gets."""


def tile_reductions(module: Module) -> Module:
    def lower(lane: Symbol, b: Rewriter, op: Op) -> Rewrite:
        return _Reduction(op, lane).emit(b) if isinstance(op, Reduce) else None

    def rule(b: Rewriter, op: Op) -> Rewrite:
        if not isinstance(op, Tile):
            return None
        body = rewrite_block(op.body, partial(lower, op.lane))
        return b.emit(Tile, (), (), op.indices, op.sizes, op.lane, op.lanes, body)

    return rewrite(module, rule)


@dataclass(frozen=True)
class _Reduction:
    """The values that its loops carry are `op.parts` groups of accumulators, end to end."""

    op: Reduce
    lane: Symbol

    def emit(self, b: Builder) -> Values:
        op = self.op
        across = op.loops[-1].lanes > 1
        if not (across or op.parts > 1 or op.block):
            return self._nest(b, {}, op.operands)
        groups = self._groups(self._nest(b, {}, self._identities(b)))
        while len(groups) > 1:
            groups = [*groups[2:], inline(b, op.merge, [*groups[0], *groups[1]])]
        total = b.emit(Across, groups[0], op.types, op.merge) if across else groups[0]
        return inline(b, op.apply, [*op.operands, *total])

    def _identities(self, b: Builder) -> Values:
        return list(map(b.constant, self.op.identities, self.op.types)) * self.op.parts

    def _groups(self, values: Values) -> list[Values]:
        width = len(self.op.types)
        return [values[start : start + width] for start in range(0, len(values), width)]

    def _afresh(self, b: Builder, carried: Values, run: Callable[[Values], Values]) -> Values:
        """Add to `carried` what `run` sums up from nothing."""
        pairs = zip(self._groups(carried), self._groups(run(self._identities(b))), strict=True)
        return [value for old, new in pairs for value in inline(b, self.op.merge, [*old, *new])]

    def _nest(self, b: Builder, at: Mapping[Symbol, Dim], carried: Values) -> Values:
        for piece in pieces(self.op.loops[len(at)]):
            step = partial(self._step, at, piece)
            carried = self._blocked(b, piece.count, carried, step, _DYNAMIC_LEVELS)
        return carried

    def _blocked(self, b: Builder, count: Dim, carried: Values, step: Step, levels: int) -> Values:
        """`repeat`, in blocks whose sums are added in blocks, so that the error grows slowly."""
        size = self.op.block
        if not size or dims.at_most(count, 2 * size) or not (levels or isinstance(count, int)):
            return repeat(b, count, carried, step)

        def block(outer: Builder, number: Dim, values: Values) -> Values:
            length = size if count % size == 0 else dims.minimum(size, count - number * size)

            def shifted(inner: Builder, index: Dim, sums: Values) -> Values:
                return step(inner, number * size + index, sums)

            return self._afresh(outer, values, lambda zero: repeat(outer, length, zero, shifted))

        return self._blocked(b, dims.ceildiv(count, size), carried, block, max(levels - 1, 0))

    def _step(
        self, at: Mapping[Symbol, Dim], piece: Piece, b: Builder, index: Dim, carried: Values
    ) -> Values:
        op = self.op
        loop, *deeper = op.loops[len(at) :]
        for slot in range(piece.unroll):
            done = (index * piece.unroll + slot) * loop.lanes
            here = {**at, loop.index: piece.start + done + (self.lane if loop.lanes > 1 else 0)}
            if not deeper:
                groups = self._groups(carried)
                count = None if piece.size is None else piece.size - done
                groups[slot % op.parts] = self._body(b, here, groups[slot % op.parts], count)
                carried = [value for group in groups for value in group]
            elif op.block and not dims.at_most(dims.product(x.extent // x.step for x in deeper), 4):
                carried = self._afresh(b, carried, partial(self._nest, b, here))
            else:
                carried = self._nest(b, here, carried)
        return carried

    def _body(
        self, b: Builder, at: Mapping[Symbol, Dim], sums: Values, count: Dim | None
    ) -> Values:
        op = self.op
        if count is None or dims.at_most(op.loops[-1].lanes, count):
            return inline(b, op.body, sums, at)
        body = build_block(op.types, lambda inner, *old: inline(inner, op.body, old, at), b.origin)
        return b.emit(Masked, sums, op.types, count, body)
