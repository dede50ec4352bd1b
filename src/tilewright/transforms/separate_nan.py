"""Makes regroupable an argmax whose value takes a NaN while its index does not.

torch-mlir and IREE write `max = maximumf(x, max)` beside `index = select(x > max, i, index)`. The
index is then that of the best element before the first NaN, which no partial result can tell.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from tilewright.ir.builder import Builder
from tilewright.ir.clone import inline
from tilewright.ir.core import Block, Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, loops_in
from tilewright.ir.rewrite import Declined, prune
from tilewright.ir.tensor import Generic
from tilewright.ir.types import I64
from tilewright.transforms.combiner import (
    Combiner,
    accumulators_read,
    find_combiner,
    result_groups,
)
from tilewright.transforms.partials import NOT_ASSOCIATIVE
from tilewright.transforms.selection import Reading, extreme, read_selection


def regroup(
    b: Builder,
    op: Generic,
    transform: Callable[[Generic, Combiner], Sequence[Value]],
    in_order: bool = False,
) -> Sequence[Value] | Declined:
    """Apply `transform` to `op`, or else to the two reductions that together compute it.

    before:  max, index = argmax(x)
    after:   max, limit = maximum(x), the first position of a NaN
             _, index   = argmax(x[:limit])
    """
    if combiner := find_combiner(op, in_order):
        return transform(op, combiner)
    reading = stops_at_nan(op, in_order)
    if reading is None:
        return NOT_ASSOCIATIVE
    value, index = reading.rule.results
    inputs = list(zip(op.inputs, op.input_maps, strict=True))
    inits = list(zip(op.inits, op.result_maps, strict=True))
    never = extreme(I64, highest=True)
    position: Dim = 0
    for loop in sorted(op.reductions):
        position = position * op.extents[loop] + LOOPS[loop]
    compute = prune(Block(op.body.arguments, op.body.ops, reading.candidates))

    def candidates(b: Builder, elements: Sequence[Value]) -> tuple[Value, ...]:
        return inline(b, compute, [*elements, *op.body.arguments[op.input_count :]])

    def first_pass(b: Builder, *arguments: Value) -> list[Value]:
        *elements, best, limit = arguments
        x, _ = candidates(b, elements)
        at = b.select(b.compare("uno", x, x), b.convert(b.dim(position), I64), never)
        name = "maximumf" if reading.rule.greatest else "minimumf"
        return [b.arith(name, best, x), b.arith("minsi", limit, at)]

    def second_pass(b: Builder, *arguments: Value) -> list[Value]:
        *elements, limit, best, at = arguments
        x, i = candidates(b, elements)
        early = b.compare("slt", b.convert(b.dim(position), I64), limit)
        return reading.rule.apply(b, (best, at), (b.select(early, x, math.nan), i), partial=False)

    limits = b.fill(op.inits[index].shape, b.constant(never, I64))
    indices = op.result_maps[index]
    first = Builder(op.origin).generic(
        inputs, [inits[value], (limits, indices)], first_pass, op.extents
    )
    best, limits = _transformed(op, first, transform, in_order)
    second = Builder(op.origin).generic(
        [*inputs, (limits, indices)], [inits[value], inits[index]], second_pass, op.extents
    )
    _, found = _transformed(op, second, transform, in_order)
    return (best, found) if value < index else (found, best)


def stops_at_nan(op: Generic, in_order: bool) -> Reading | None:
    """The rule of `op`, if it is an argmax of this kind and nothing else."""
    reads = accumulators_read(op)
    if not op.types or loops_in(*op.result_maps[0]) & op.reductions:
        return None
    if result_groups(op, reads) != [(0, 1)] or op.result_maps[0] != op.result_maps[1]:
        return None
    reading = read_selection(op, (0, 1), reads, in_order)
    return reading if reading and not reading.holds_for_nan else None


def _transformed(
    original: Generic,
    results: Sequence[Value],
    transform: Callable[[Generic, Combiner], Sequence[Value]],
    in_order: bool,
) -> Sequence[Value]:
    op = results[0].op
    assert isinstance(op, Generic)
    combiner = find_combiner(op, in_order)
    assert combiner is not None
    return transform(replace(op, attributes=original.attributes), combiner)
