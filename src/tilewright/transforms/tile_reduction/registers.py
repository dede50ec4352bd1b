"""Tiles the reductions in a register tile. The vectorizer makes a vector of each partial result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright.ir import dims
from tilewright.ir.builder import Builder, build_block
from tilewright.ir.clone import inline
from tilewright.ir.core import Op
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.nest import Across, Masked, Reduce, Tile
from tilewright.ir.rewrite import Rewrite, rewrite_block
from tilewright.transforms.tile_reduction.loops import Step, Values, tile_in_order, tile_in_parts


def tile_in_registers(b: Builder, tile: Tile) -> Values:
    def rule(b: Builder, op: Op) -> Rewrite:
        if not isinstance(op, Reduce):
            return None
        held = _Registers(op, tile.lane)
        if op.loops[-1].lanes == op.parts == 1 and not op.block:
            return tile_in_order(b, held, op.operands, op.loops)
        return tile_in_parts(b, held, op.operands, op.loops, op.block)

    return b.append(replace(tile, body=rewrite_block(tile.body, rule)))


@dataclass(frozen=True)
class _Registers:
    """The sums are `op.parts` groups of accumulators, end to end, which take rows in turn."""

    op: Reduce
    lane: Symbol

    def repeat(self, b: Builder, count: Dim, sums: Values, step: Step) -> Values:
        return b.repeat(count, sums, step)

    def identities(self, b: Builder) -> Values:
        return list(map(b.constant, self.op.identities, self.op.types)) * self.op.parts

    def add(
        self, b: Builder, at: Sequence[Dim], rows: int, mask: Dim | None, sums: Values
    ) -> Values:
        op, groups = self.op, self._groups(sums)
        lanes = op.loops[-1].lanes
        for row in range(rows):
            place = [*at[:-1], at[-1] + row * lanes + (self.lane if lanes > 1 else 0)]
            count = None if mask is None else mask - row * lanes
            groups[row % op.parts] = self._row(b, place, count, groups[row % op.parts])
        return [value for group in groups for value in group]

    def merge(self, b: Builder, old: Values, new: Values) -> Values:
        pairs = zip(self._groups(old), self._groups(new), strict=True)
        return [value for x, y in pairs for value in inline(b, self.op.merge, [*x, *y])]

    def finish(self, b: Builder, inits: Values, sums: Values) -> Values:
        op, groups = self.op, self._groups(sums)
        while len(groups) > 1:
            groups = [*groups[2:], inline(b, op.merge, [*groups[0], *groups[1]])]
        (total,) = groups
        if op.loops[-1].lanes > 1:
            total = b.emit(Across, total, op.types, op.merge)
        return inline(b, op.apply, [*inits, *total])

    def _groups(self, sums: Values) -> list[Values]:
        width = len(self.op.types)
        return [sums[start : start + width] for start in range(0, len(sums), width)]

    def _row(self, b: Builder, place: Sequence[Dim], count: Dim | None, sums: Values) -> Values:
        op = self.op
        at = {loop.index: index for loop, index in zip(op.loops, place, strict=True)}
        if count is None or dims.at_most(op.loops[-1].lanes, count):
            return inline(b, op.body, sums, at)
        body = build_block(op.types, lambda inner, *old: inline(inner, op.body, old, at), b.origin)
        return b.emit(Masked, sums, op.types, count, body)
