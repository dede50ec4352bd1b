"""Top-k of many short rows: one row to a lane, with the best so far held in k vectors.

In a short row too many elements are winners for a test to pay, and this way nothing branches.
"""

from collections.abc import Callable, Sequence
from functools import partial

from tilewright.codegen.buffers import load, repeat, store, view
from tilewright.codegen.rows.common import Rows, Workspace, apply, for_each_row, splat
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Block, Value
from tilewright.ir.dims import Dim
from tilewright.ir.memory import LoadAt, Prefetch
from tilewright.ir.types import I32, INDEX, VectorType

MAX_K = 16
PREFETCH_AHEAD = 8
"""Hardware prefetchers do not follow the long strides of a column."""

Report = Callable[[Builder, Dim, Dim, Value, Value], None]
"""Takes a builder, a row, a rank, and the value and the position that have that rank."""


def advantage(rows: Rows, k: Dim, lanes: int) -> Dim:
    """Positive if this way is expected to be quicker than testing blocks. In tenths of a cycle."""
    if not isinstance(k, int) or not 0 < k <= MAX_K or lanes == 1:
        return 0
    gathering = 0 if rows.inner == 1 else 30
    tested = (2 + gathering) * rows.length + 350 * dims.minimum(rows.length, 64 + 3 * k)
    in_lanes = (80 + 24 * k) * rows.length // lanes
    return dims.minimum(tested - in_lanes, rows.count - lanes // 2, 2**31 - rows.length)


def emit_short_topk(
    b: Builder, body: Block, source: Value, rows: Rows, k: int, lanes: int, report: Report
) -> None:
    kinds = (source.element, I32)
    spaces = [Workspace.of(b, k * lanes, element) for element in (*kinds, INDEX)]

    def select_group(b: Builder, group: Dim, worker: Dim) -> None:
        values, positions, starts = (space.part(b, worker) for space in spaces)
        first = group * lanes

        def locate(b: Builder, lane: Dim) -> None:
            row = dims.minimum(first + lane, rows.count - 1)
            store(b, b.dim(rows.offset(row, 0)), starts, lane)

        repeat(b, 0, lanes, locate)
        offsets = load(b, starts, 0, lanes)

        def insert(filling: bool, b: Builder, position: Dim, *held: Value) -> Sequence[Value]:
            if rows.inner != 1:
                b.emit(Prefetch, (source,), (), rows.offset(first, position + PREFETCH_AHEAD), 1)
            if rows.inner % lanes == 0:
                value = load(b, source, rows.offset(first, position), lanes)
            else:
                base = view(b, source, position * rows.inner)
                value = b.value(LoadAt, (base, offsets), VectorType(lanes, source.element))
            return _insert(b, body, value, position, held, filling)

        empty = [b.constant(0, VectorType(lanes, element)) for element in kinds] * k
        held = b.loop(
            k, rows.length, b.loop(0, k, empty, partial(insert, True)), partial(insert, False)
        )
        for at, vector in enumerate(held):
            store(b, vector, (values, positions)[at % 2], at // 2 * lanes)

        def report_row(b: Builder, lane: Dim) -> None:
            def report_rank(b: Builder, rank: Dim) -> None:
                at = rank * lanes + lane
                report(b, first + lane, rank, load(b, values, at), load(b, positions, at))

            repeat(b, 0, k, report_rank)

        repeat(b, 0, dims.minimum(lanes, rows.count - first), report_row)

    for_each_row(b, dims.ceildiv(rows.count, lanes), rows.length * (3 + k), select_group)


def _insert(
    b: Builder, body: Block, value: Value, position: Dim, held: Sequence[Value], filling: bool
) -> Sequence[Value]:
    """`held` has a value and a position for each rank. While `filling`, some are not yet set."""
    assert isinstance(value.type, VectorType)
    lanes = value.type.lanes
    item = value, splat(b, b.convert(b.dim(position), I32), lanes)
    incoming, updated = list(item), []
    for rank in range(len(held) // 2):
        old = held[2 * rank : 2 * rank + 2]
        (moved,) = apply(b, body, [value, old[0]])
        if filling:
            is_unset = b.compare("sle", b.dim(position), rank)
            moved = b.arith("ori", moved, splat(b, is_unset, lanes))
        updated += [b.select(moved, *pair) for pair in zip(incoming, old, strict=True)]
        incoming = [b.select(moved, *pair) for pair in zip(old, item, strict=True)]
    return updated
