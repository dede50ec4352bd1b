"""A stable bottom-up merge sort of each row. Its inner loop has no branch on the data."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tilewright.codegen.buffers import load, repeat, repeat_while, store
from tilewright.codegen.rows.common import Rows, Workspace, apply, for_each_row
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.tensor import Sort
from tilewright.ir.types import INDEX

Order: TypeAlias = Callable[[Builder, Sequence[Value], Sequence[Value]], Value]
"""Whether one item comes before another. An item is one element of each column."""

STEPS_PER_ITEM = 16


def emit_sort(b: Builder, op: Sort, operands: Sequence[Value], results: Sequence[Value]) -> None:
    rows = Rows.along(op.operands[0].shape, op.axis)
    spaces = [Workspace.of(b, rows.length, column.element) for column in (*operands, *operands)]

    def before(b: Builder, left: Sequence[Value], right: Sequence[Value]) -> Value:
        return apply(b, op.body, [x for pair in zip(left, right, strict=True) for x in pair])[0]

    def sort_row(b: Builder, row: Dim, worker: Dim) -> None:
        parts = [space.part(b, worker) for space in spaces]
        columns, spares = parts[: len(operands)], parts[len(operands) :]
        repeat(b, 0, rows.length, lambda b, i: move(b, operands, rows.offset(row, i), columns, i))
        done = merge_sort(b, columns, spares, rows.length, before)
        repeat(b, 0, rows.length, lambda b, i: move(b, done, i, results, rows.offset(row, i)))

    for_each_row(b, rows.count, rows.length * STEPS_PER_ITEM, sort_row)


def move(b: Builder, sources: Sequence[Value], at: Dim, targets: Sequence[Value], to: Dim) -> None:
    for source, target in zip(sources, targets, strict=True):
        store(b, load(b, source, at), target, to)


def merge_sort(
    b: Builder,
    columns: Sequence[Value],
    spares: Sequence[Value],
    count: Dim,
    before: Order,
) -> Sequence[Value]:
    """Sort `count` items. Returns `columns` or `spares`, whichever ends up holding them."""

    def unfinished(b: Builder, width: Value, *_: Value) -> Value:
        return b.compare("slt", width, b.dim(count))

    def sweep(b: Builder, width: Value, *buffers: Value) -> Sequence[Value]:
        sources, targets = buffers[: len(columns)], buffers[len(columns) :]
        run = b.bind(width, Symbol("run", low=1))

        def merge_two_pairs(b: Builder, start: Dim) -> None:
            pairs = [(at, at + run, at + 2 * run) for at in (start, start + 2 * run)]
            merge(b, sources, targets, pairs, 2 * run, before)

        def merge_pair(b: Builder, start: Dim) -> None:
            middle, end = dims.minimum(start + run, count), dims.minimum(start + 2 * run, count)
            merge(b, sources, targets, [(start, middle, end)], end - start, before)

        whole = count - count % (4 * run)
        repeat(b, 0, whole, merge_two_pairs, step=4 * run)
        repeat(b, whole, count, merge_pair, step=2 * run)
        return b.arith("addi", width, width), *targets, *sources

    state = repeat_while(b, (b.constant(1, INDEX), *columns, *spares), unfinished, sweep)
    return state[1 : 1 + len(columns)]


def merge(
    b: Builder,
    sources: Sequence[Value],
    targets: Sequence[Value],
    pairs: Sequence[tuple[Dim, Dim, Dim]],
    count: Dim,
    before: Order,
) -> None:
    """Write the first `count` items of each pair of runs, given by its start, middle and end.

    A step waits for the one before it, so two pairs in one loop take little longer than one.
    """

    def take(b: Builder, position: Dim, middle: Dim, end: Dim, i: Value, j: Value) -> list[Value]:
        # A run that is used up still offers an item, which is in bounds and is never taken.
        at = b.arith("minsi", j, b.dim(end - 1))
        left = [load(b, source, i) for source in sources]
        right = [load(b, source, at) for source in sources]
        preferred = b.arith("ori", b.compare("sge", i, b.dim(middle)), before(b, right, left))
        from_right = b.arith("andi", b.compare("slt", j, b.dim(end)), preferred)
        taken = b.select(from_right, j, i)
        for source, target in zip(sources, targets, strict=True):
            store(b, load(b, source, taken), target, position)
        step = b.convert(from_right, INDEX)
        return [b.arith("subi", b.arith("addi", i, 1), step), b.arith("addi", j, step)]

    def step(b: Builder, done: Dim, *cursors: Value) -> Sequence[Value]:
        return [
            cursor
            for n, (start, middle, end) in enumerate(pairs)
            for cursor in take(b, start + done, middle, end, *cursors[2 * n : 2 * n + 2])
        ]

    b.loop(0, count, [b.dim(at) for pair in pairs for at in pair[:2]], step)
