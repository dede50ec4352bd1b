"""Top-k of each row, for any comparator.

Nearly every element loses to the k-th best so far, so whole blocks are tested against it with
vectors, and only the winners are offered to a selection. Elements are offered in order and must be
strictly better to pass another, which gives a tie to the earlier position.
"""

from collections.abc import Callable, Sequence
from functools import reduce

from tilewright.codegen.buffers import load, repeat, repeat_while, store, view, when
from tilewright.codegen.rows.common import Rows, Workspace, apply, for_each_row, lanes_for, splat
from tilewright.codegen.rows.selection import Candidates, Selection, choose_selection
from tilewright.codegen.rows.short_topk import Report, advantage, emit_short_topk
from tilewright.codegen.rows.sort import move
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Block, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.memory import Intrinsic
from tilewright.ir.scalar import Cast
from tilewright.ir.tensor import TopK
from tilewright.ir.types import I1, I64, integer
from tilewright.targets import Target

BLOCK = 64
"""How many elements one test covers: one for each bit of an integer."""
STEPS_PER_WINNER = 32


def emit_topk(
    b: Builder, op: TopK, operands: Sequence[Value], results: Sequence[Value], target: Target
) -> None:
    rows = Rows.along(op.operands[0].shape, op.axis)
    best = Rows.along(op.results[0].shape, op.axis)
    lanes = lanes_for(op.body, target.vector_bytes)

    def report(b: Builder, row: Dim, rank: Dim, value: Value, index: Value) -> None:
        at = best.offset(row, rank)
        store(b, value, results[0], at)
        if len(operands) > 1:
            index = load(b, operands[1], rows.offset(row, b.bind(index, Symbol("position"))))
        store(b, b.convert(index, results[1].element), results[1], at)

    def in_lanes(b: Builder) -> None:
        assert isinstance(best.length, int)
        emit_short_topk(b, op.body, operands[0], rows, best.length, lanes, report)

    def by_blocks(b: Builder) -> None:
        _emit_by_blocks(b, op.body, operands[0], rows, best.length, lanes, report)

    gain = advantage(rows, best.length, lanes)
    if dims.at_most(gain, 0):
        by_blocks(b)
    elif dims.at_most(1, gain):
        in_lanes(b)
    else:
        when(b, b.compare("sgt", b.dim(gain), 0), in_lanes, by_blocks)


def _emit_by_blocks(
    b: Builder, body: Block, values: Value, rows: Rows, k: Dim, lanes: int, report: Report
) -> None:
    start_selection = choose_selection(b, body, rows.length, k, lanes, BLOCK)
    gathered = None if rows.inner == 1 else Workspace.of(b, rows.length, values.element)

    def select_row(b: Builder, row: Dim, worker: Dim) -> None:
        if gathered is None:
            source = view(b, values, rows.offset(row, 0))
        else:
            source = gathered.part(b, worker)
            repeat(
                b,
                0,
                rows.length,
                lambda b, i: move(b, [values], rows.offset(row, i), [source], i),
            )
        selection = start_selection(b, worker)

        def report_rank(b: Builder, rank: Dim) -> None:
            found = load(b, selection.values, rank), load(b, selection.positions, rank)
            report(b, row, rank, *found)

        _select(b, selection, source, rows.length, lanes)
        repeat(b, 0, k, report_rank)

    work = (rows.length // lanes + k * STEPS_PER_WINNER) * dims.minimum(k, 1)
    for_each_row(b, rows.count, work, select_row)


def _select(b: Builder, selection: Selection, source: Value, length: Dim, lanes: int) -> None:
    """Leave the best of a row in `selection`. For a large k, try first with a guessed bar."""

    def offer_row(b: Builder, warm_up: Dim, bar: Callable[[Builder], Value]) -> None:
        def visit(b: Builder, start: Dim) -> None:
            def winners(b: Builder) -> Value:
                return _winners(b, selection.body, bar(b), source, start, lanes)

            ready = b.compare("sge", b.dim(start), b.dim(warm_up))
            _offer_block(b, selection, source, start, length - start, ready, winners)

        if isinstance(selection, Candidates):
            selection.clear(b)
        repeat(b, 0, length, visit, step=BLOCK)

    def plainly(b: Builder) -> None:
        offer_row(b, selection.warm_up, lambda b: load(b, selection.values, selection.k - 1))

    if not isinstance(selection, Candidates):
        plainly(b)
        return

    def by_guess(b: Builder) -> Value:
        guess = selection.guess(b, source, length)
        offer_row(b, 0, lambda b: selection.bar(b, guess))
        return selection.confirms(b, guess)

    (done,) = b.branch(selection.can_guess(b, length), by_guess, lambda b: b.constant(0, I1))
    when(b, b.compare("eq", done, 0), plainly)


def _offer_block(
    b: Builder,
    selection: Selection,
    source: Value,
    start: Dim,
    left: Dim,
    ready: Value,
    winners: Callable[[Builder], Value],
) -> None:
    """Offer the elements from `start`, or if `ready` only the winners. The row has `left` more."""

    def everything(b: Builder) -> Value:
        absent = b.convert(b.dim(BLOCK - dims.minimum(left, BLOCK)), I64)
        return b.arith("shrui", b.constant(-1, I64), absent)

    def offer(b: Builder, bits: Value) -> Value:
        lowest = b.bind(b.arith("cttz", bits), Symbol("lane", high=BLOCK - 1))
        selection.offer(b, load(b, source, start + lowest), start + lowest)
        return b.arith("andi", bits, b.arith("subi", bits, 1))

    whole = b.compare("sge", b.dim(left), BLOCK)
    bits = b.branch(b.arith("andi", whole, ready), winners, everything)
    repeat_while(b, bits, lambda b, bits: b.compare("ne", bits, 0), offer)
    selection.settle(b, b.compare("sle", b.dim(left), BLOCK))


def _winners(b: Builder, body: Block, bar: Value, source: Value, start: Dim, lanes: int) -> Value:
    """One bit for each element of the block that comes before `bar`."""

    def test(b: Builder, at: Dim, lanes: int) -> Value:
        return apply(b, body, [load(b, source, start + at, lanes), splat(b, bar, lanes)])[0]

    def locate(b: Builder) -> Value:
        width = max(lanes, 8)
        bits = b.constant(0, I64)
        for at in range(0, BLOCK, width):
            found = b.value(Cast, (test(b, at, width),), integer(width), "bitcast")
            bits = b.arith("ori", bits, b.arith("shli", b.convert(found, I64, unsigned=True), at))
        return bits

    if lanes == 1:
        return b.constant(-1, I64)
    masks = [test(b, at, lanes) for at in range(0, BLOCK, lanes)]
    merged = reduce(lambda left, right: b.arith("ori", left, right), masks)
    some = b.value(Intrinsic, (merged,), I1, f"llvm.vector.reduce.or.v{lanes}i1")
    return b.branch(some, locate, lambda b: b.constant(0, I64))[0]
