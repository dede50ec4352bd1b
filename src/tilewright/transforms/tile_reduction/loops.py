"""The loops of a tiled reduction.

before:  s += x[k]                                     for k < n
after:   v[l] = identity
         for i < n / tile:  v[l] += x[i * tile + j * lanes + l]
         v[l] += x[n - n % tile + j * lanes + l]       masked to the points below n
         s += v[l]
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeAlias

from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim
from tilewright.ir.nest import Loop, Piece

Values: TypeAlias = Sequence[Value]
Step: TypeAlias = Callable[[Builder, Dim, Values], Values]
_DYNAMIC_LEVELS = 3
"""How many levels of blocks a sum of unknown length gets."""


class Sums(Protocol):
    """How the results so far are held: as tensors, or in registers."""

    def repeat(self, b: Builder, count: Dim, sums: Values, step: Step) -> Values: ...

    def add(
        self, b: Builder, at: Sequence[Dim], rows: int, mask: Dim | None, sums: Values
    ) -> Values:
        """Take in `rows` vectors of points from `at` on, or just the first `mask` points."""


class PartialSums(Sums, Protocol):
    def identities(self, b: Builder) -> Values: ...

    def merge(self, b: Builder, old: Values, new: Values) -> Values: ...

    def finish(self, b: Builder, inits: Values, sums: Values) -> Values:
        """The horizontal step, and then the initial values."""


def tile_in_order(b: Builder, held: Sums, inits: Values, loops: Sequence[Loop]) -> Values:
    """Carry the initial values through the tiles. That needs no combiner."""
    return _Nest(held, loops, 0, lambda _, sums, run: run(sums)).emit(b, (), inits)


def tile_in_parts(
    b: Builder, held: PartialSums, inits: Values, loops: Sequence[Loop], block: int
) -> Values:
    """Start from the identities, and afresh after every `block` tiles, which bounds the error."""

    def afresh(b: Builder, sums: Values, run: Callable[[Values], Values]) -> Values:
        return held.merge(b, sums, run(held.identities(b)))

    sums = _Nest(held, loops, block, afresh).emit(b, (), held.identities(b))
    return held.finish(b, inits, sums)


@dataclass(frozen=True)
class _Nest:
    held: Sums
    loops: Sequence[Loop]
    block: int
    afresh: Callable[[Builder, Values, Callable[[Values], Values]], Values]
    """Adds to some sums what a function sums up from nothing."""

    def emit(self, b: Builder, at: Sequence[Dim], sums: Values) -> Values:
        for piece in self.loops[len(at)].pieces():
            step = partial(self._step, at, piece)
            sums = self._blocked(b, piece.count, sums, step, _DYNAMIC_LEVELS)
        return sums

    def _step(
        self, at: Sequence[Dim], piece: Piece, b: Builder, index: Dim, sums: Values
    ) -> Values:
        loop, *deeper = self.loops[len(at) :]
        done = index * piece.unroll * loop.lanes
        if not deeper:
            mask = None if piece.size is None else piece.size - done
            return self.held.add(b, [*at, piece.start + done], piece.unroll, mask, sums)
        long = not dims.at_most(dims.product(inner.extent // inner.step for inner in deeper), 4)
        for slot in range(piece.unroll):
            run = partial(self.emit, b, [*at, piece.start + done + slot])
            sums = self.afresh(b, sums, run) if self.block and long else run(sums)
        return sums

    def _blocked(self, b: Builder, count: Dim, sums: Values, step: Step, levels: int) -> Values:
        """`repeat`, in blocks whose sums are added in blocks, so that the error grows slowly."""
        size, repeat = self.block, self.held.repeat
        if not size or dims.at_most(count, 2 * size) or not (levels or isinstance(count, int)):
            return repeat(b, count, sums, step)

        def block(outer: Builder, number: Dim, values: Values) -> Values:
            length = size if count % size == 0 else dims.minimum(size, count - number * size)

            def shifted(inner: Builder, index: Dim, sums: Values) -> Values:
                return step(inner, number * size + index, sums)

            return self.afresh(outer, values, lambda zero: repeat(outer, length, zero, shifted))

        return self._blocked(b, dims.ceildiv(count, size), sums, block, max(levels - 1, 0))
