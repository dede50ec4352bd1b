"""An inclusive scan. Each row is combined in order; rows that lie side by side share a vector."""

from collections.abc import Sequence

from tilewright.codegen.buffers import load, store
from tilewright.codegen.rows.common import Rows, apply, first_lanes, for_each_row, lanes_for
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Block, Value
from tilewright.ir.dims import Dim
from tilewright.ir.scalar import Arith
from tilewright.ir.tensor import Scan
from tilewright.ir.types import F32, F64
from tilewright.targets import CACHE_LINE, Target

WIDEST_STRIP = 16
"""In vectors. Hardware prefetchers do not follow a strip that is one cache line wide."""
FEWEST_STRIPS = 4
SHORT_SUM = 64
"""Up to this length a running sum of f32 does not drift."""


def _is_f32_sum(body: Block) -> bool:
    """A running sum cannot be added in blocks, so it is kept in f64, where it does not drift."""
    match body.results:
        case (Value(Arith(name="addf") as op) as total,):
            return total.element is F32 and set(op.operands) == set(body.arguments)
    return False


def emit_scan(
    b: Builder, op: Scan, operands: Sequence[Value], results: Sequence[Value], target: Target
) -> None:
    rows = Rows.along(op.operands[0].shape, op.axis)
    is_sum = _is_f32_sum(op.body) and not dims.at_most(rows.length, SHORT_SUM)
    lanes = 1 if rows.inner == 1 else lanes_for(op.body, max(target.vector_bytes, CACHE_LINE))
    vectors = 1
    if lanes > 1 and isinstance(rows.inner, int):
        vectors = max(1, min(WIDEST_STRIP, rows.inner // (lanes * FEWEST_STRIPS)))
    if lanes > 1 and is_sum:
        # Half as many lanes widen to one register, with no shuffle.
        lanes, vectors = lanes // 2, vectors * 2
    width = lanes * vectors
    strips = dims.ceildiv(rows.inner, width)

    def scan_strip(b: Builder, strip: Dim, _: Dim) -> None:
        column = strip % strips * width
        start = strip // strips * rows.length * rows.inner + column
        masks = [
            None if rows.inner % width == 0 else first_lanes(b, rows.inner - column - at, lanes)
            for at in range(0, width, lanes)
        ]

        def step(b: Builder, position: Dim, *totals: Value) -> Sequence[Value]:
            updated: list[Value] = []
            for i, mask in enumerate(masks):
                at = start + position * rows.inner + i * lanes
                items: Sequence[Value] = [load(b, x, at, lanes, mask) for x in operands]
                if is_sum:
                    items = [b.convert(items[0], F64)]
                if totals:
                    pairs = [*totals[len(updated) :][: len(items)], *items]
                    items = [b.arith("addf", *pairs)] if is_sum else apply(b, op.body, pairs)
                for item, result in zip(items, results, strict=True):
                    store(b, b.convert(item, F32) if is_sum else item, result, at, mask)
                updated += items
            return updated

        b.loop(1, rows.length, step(b, 0), step)

    for_each_row(b, rows.outer * strips, rows.length * vectors, scan_strip)
