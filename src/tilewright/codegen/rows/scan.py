"""An inclusive scan. Each row is combined in order; rows that lie side by side share a vector."""

from collections.abc import Sequence

from tilewright.codegen.buffers import load, store
from tilewright.codegen.rows.common import Rows, apply, for_each_row, lanes_for, tail_mask
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim
from tilewright.ir.tensor import Scan
from tilewright.targets import CACHE_LINE, Target


def emit_scan(
    b: Builder, op: Scan, operands: Sequence[Value], results: Sequence[Value], target: Target
) -> None:
    rows = Rows.along(op.operands[0].shape, op.axis)
    lanes = 1 if rows.inner == 1 else lanes_for(op.body, max(target.vector_bytes, CACHE_LINE))
    strips = dims.ceildiv(rows.inner, lanes)

    def scan_strip(b: Builder, strip: Dim, _: Dim) -> None:
        column = strip % strips * lanes
        start = strip // strips * rows.length * rows.inner + column
        mask = tail_mask(b, rows.inner, column, lanes)

        def step(b: Builder, position: Dim, *totals: Value) -> Sequence[Value]:
            at = start + position * rows.inner
            items: Sequence[Value] = [load(b, operand, at, lanes, mask) for operand in operands]
            if totals:
                items = apply(b, op.body, [*totals, *items])
            for item, result in zip(items, results, strict=True):
                store(b, item, result, at, mask)
            return items

        b.loop(1, rows.length, step(b, 0), step)

    for_each_row(b, rows.outer * strips, rows.length, scan_strip)
