"""Two ways to keep the best k of the elements that top-k offers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tilewright.codegen.buffers import load, repeat, store, when
from tilewright.codegen.rows.common import Workspace, apply, first_lanes, splat
from tilewright.codegen.rows.sort import merge_sort, move
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Block, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.memory import Shuffle
from tilewright.ir.types import I1, I32, I64, INDEX, VectorType

MAX_LIST_VECTORS = 16
"""Past this length, shifting a list for each element costs more than sorting now and then."""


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
    """Collects elements, and each time that it holds 2k, sorts them and drops the worse half."""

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

    def settle(self, b: Builder, last: Value) -> None:
        """Called after each block. After the `last`, the first k must be the answer."""
        count, columns = load(b, self.count, 0), (self.values, self.positions)

        def before(b: Builder, left: Sequence[Value], right: Sequence[Value]) -> Value:
            return apply(b, self.body, [left[0], right[0]])[0]

        def drop_losers(b: Builder) -> None:
            held = b.bind(count, Symbol("held"))
            done = merge_sort(b, columns, self.spares, held, before)
            repeat(b, 0, self.k, lambda b, i: move(b, done, i, columns, i))
            store(b, b.dim(self.k), self.count, 0)

        when(b, b.arith("ori", last, b.compare("sge", count, b.dim(self.warm_up))), drop_losers)


Selection: TypeAlias = SortedList | Candidates


def choose_selection(
    b: Builder, body: Block, length: Dim, k: Dim, lanes: int, block: int
) -> Callable[[Builder, Dim], Selection]:
    """Allocate for every worker. The result starts an empty selection, given a worker."""
    elements = body.arguments[0].element, I32 if dims.at_most(length, 2**31) else I64
    if lanes > 1 and dims.at_most(k, MAX_LIST_VECTORS * lanes):
        kept, places = (Workspace.of(b, dims.round_up(k, lanes), e) for e in elements)
        return lambda b, worker: SortedList(
            body, k, kept.part(b, worker), places.part(b, worker), lanes
        )
    spaces = [Workspace.of(b, dims.minimum(2 * k + block, length), e) for e in elements * 2]
    counts = Workspace.of(b, 1, INDEX)

    def start(b: Builder, worker: Dim) -> Selection:
        values, positions, *spares = (space.part(b, worker) for space in spaces)
        count = counts.part(b, worker)
        store(b, b.dim(0), count, 0)
        return Candidates(body, k, values, positions, spares, count)

    return start
