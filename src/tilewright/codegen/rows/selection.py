"""Two ways to keep the best k of the elements that top-k offers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tilewright.codegen.buffers import load, repeat, store, view, when
from tilewright.codegen.rows.common import Workspace, apply, first_lanes, splat
from tilewright.codegen.rows.sort import merge, merge_sort, move
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Block, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.memory import Shuffle
from tilewright.ir.types import I1, I32, I64, INDEX, VectorType

MAX_LIST_VECTORS = 16
"""Past this length, shifting a list for each element costs more than sorting now and then."""
FEWEST_FOR_GUESS = 128


@dataclass(frozen=True)
class SortedList:
    """Keeps the best in order, and makes room for an element by shifting vectors, unbranched."""

    body: Block
    k: Dim
    values: Value
    positions: Value
    lanes: int

    @property
    def warm_up(self) -> Dim:
        """After this many elements, `values[k - 1]` is a bar that a winner must pass."""
        return self.k

    def offer(self, b: Builder, value: Value, position: Dim) -> None:
        lanes, columns = self.lanes, (self.values, self.positions)
        index = b.convert(b.dim(position), self.positions.element)
        item = splat(b, value, lanes), splat(b, index, lanes)

        def shifted(b: Builder, earlier: Value, later: Value) -> Value:
            picks = tuple(range(lanes - 1, 2 * lanes - 1))
            return b.value(Shuffle, (earlier, later), later.type, picks)

        def step(b: Builder, at: Dim, moved_earlier: Value, *earlier: Value) -> Sequence[Value]:
            held = [load(b, column, at, lanes) for column in columns]
            (passed,) = apply(b, self.body, [item[0], held[0]])
            moved = b.select(
                first_lanes(b, position - at, lanes), passed, b.constant(1, passed.type)
            )
            pushed = shifted(b, moved_earlier, moved)
            for column, new, before, old in zip(columns, item, earlier, held, strict=True):
                incoming = b.select(pushed, shifted(b, before, old), new)
                store(b, b.select(moved, incoming, old), column, at)
            return moved, *held

        b.loop(0, self.k, (b.constant(0, VectorType(lanes, I1)), *item), step, lanes)

    def settle(self, b: Builder, last: Value) -> None:
        """The list is always in order."""


@dataclass(frozen=True)
class Candidates:
    """Collects elements, and each time that it holds 2k, sorts them and drops the worse half.

    `count` has how many it holds, and then how many of those are in order already.
    """

    body: Block
    k: Dim
    values: Value
    positions: Value
    spares: Sequence[Value]
    count: Value

    @property
    def warm_up(self) -> Dim:
        return 2 * self.k

    def offer(self, b: Builder, value: Value, position: Dim) -> None:
        count = load(b, self.count, 0)
        store(b, value, self.values, count)
        store(b, b.convert(b.dim(position), self.positions.element), self.positions, count)
        store(b, b.arith("addi", count, 1), self.count, 0)

    def clear(self, b: Builder) -> None:
        for slot in (0, 1):
            store(b, b.dim(0), self.count, slot)

    def can_guess(self, b: Builder, length: Dim) -> Value:
        room = dims.minimum(self.k - FEWEST_FOR_GUESS, length - 4 * self.k)
        return b.compare("sge", b.dim(room), 0)

    def guess(self, b: Builder, source: Value, length: Dim) -> Value:
        """From a sample of the row, a bar that a few more than k elements are likely to pass."""
        size = self.k // 2
        # Less 1 than the widest stride, which is often a multiple of a period in the data.
        stride = length // size - 1
        repeat(b, 0, size, lambda b, i: move(b, [source], i * stride, [self.values], i))
        (ranked,) = merge_sort(b, [self.values], self.spares[:1], size, self._before)
        expected = size * self.k // length
        # This margin is at least three standard deviations, 3 * sqrt(expected).
        bar = load(b, ranked, expected + expected // 4 + 9)
        # It stays there if fewer than k pass.
        store(b, bar, self.values, self.k - 1)
        return bar

    def bar(self, b: Builder, guess: Value) -> Value:
        is_sorted = b.compare("sgt", load(b, self.count, 1), 0)
        return b.select(is_sorted, load(b, self.values, self.k - 1), guess)

    def confirms(self, b: Builder, guess: Value) -> Value:
        """Whether k elements passed. The second test guards against an order that is not strict."""
        last = load(b, self.values, self.k - 1)
        ahead, behind = self._before(b, [last], [guess]), self._before(b, [guess], [last])
        return b.compare("ugt", ahead, behind)

    def _before(self, b: Builder, left: Sequence[Value], right: Sequence[Value]) -> Value:
        return apply(b, self.body, [left[0], right[0]])[0]

    def settle(self, b: Builder, last: Value) -> None:
        """Called after each block. After the `last`, the first k must be the answer."""
        count, columns = load(b, self.count, 0), (self.values, self.positions)

        def drop_losers(b: Builder) -> None:
            held, old = b.bind(count, Symbol("held")), b.bind(load(b, self.count, 1), Symbol("old"))
            new = [view(b, column, old) for column in columns]
            done = merge_sort(b, new, self.spares, held - old, self._before)
            repeat(b, 0, held - old, lambda b, i: move(b, done, i, new, i))

            def merge_with_old(b: Builder) -> None:
                merge(b, columns, self.spares, [(0, old, held)], self.k, self._before)
                repeat(b, 0, self.k, lambda b, i: move(b, self.spares, i, columns, i))

            when(b, b.compare("sgt", b.dim(old), 0), merge_with_old)
            for slot in (0, 1):
                store(b, b.dim(self.k), self.count, slot)

        when(b, b.arith("ori", last, b.compare("sge", count, b.dim(self.warm_up))), drop_losers)


Selection: TypeAlias = SortedList | Candidates


def choose_selection(
    b: Builder, body: Block, length: Dim, k: Dim, lanes: int, block: int
) -> Callable[[Builder, Dim], Selection]:
    """Allocate for every worker. The result gives a worker its selection."""
    elements = body.arguments[0].element, I32 if dims.at_most(length, 2**31) else I64
    if lanes > 1 and dims.at_most(k, MAX_LIST_VECTORS * lanes):
        kept, places = (Workspace.of(b, dims.round_up(k, lanes), e) for e in elements)
        return lambda b, worker: SortedList(
            body, k, kept.part(b, worker), places.part(b, worker), lanes
        )
    spaces = [Workspace.of(b, dims.minimum(2 * k + block, length), e) for e in elements * 2]
    counts = Workspace.of(b, 2, INDEX)

    def start(b: Builder, worker: Dim) -> Selection:
        values, positions, *spares = (space.part(b, worker) for space in spaces)
        return Candidates(body, k, values, positions, spares, counts.part(b, worker))

    return start
