"""A scatter, in place. Windows are applied in order, so equal indices give a definite result.

Workers share out an axis that no index moves along, since their parts can then never meet.
"""

from collections.abc import Mapping, Sequence

from tilewright.codegen.buffers import all_of, load, repeat, store, when
from tilewright.codegen.rows.common import apply, for_each_row, lanes_for, tail_mask
from tilewright.codegen.stages import linearize
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.tensor import Scatter
from tilewright.ir.types import INDEX
from tilewright.targets import Target


def emit_scatter(
    b: Builder, op: Scatter, operands: Sequence[Value], results: Sequence[Value], target: Target
) -> None:
    """The results already hold the originals."""
    count, *window = op.operands[1].shape
    lanes = lanes_for(op.body, target.vector_bytes) if window and window[-1] != 1 else 1
    shared = next((a for a, n in enumerate(window[:-1]) if a not in op.axes and n != 1), None)

    def scatter_part(b: Builder, position: Dim, _: Dim) -> None:
        part = {} if shared is None else {shared: position}
        scatter_in_order(b, op, operands, results, lanes, part)

    work = count * dims.product(size for axis, size in enumerate(window) if axis != shared)
    for_each_row(b, 1 if shared is None else window[shared], work, scatter_part)


def scatter_in_order(
    b: Builder,
    op: Scatter,
    operands: Sequence[Value],
    results: Sequence[Value],
    lanes: int = 1,
    part: Mapping[int, Dim] | None = None,
) -> None:
    """Apply the windows on this thread. `part` keeps them to one position on some axes."""
    indices, updates = operands[0], operands[1 : 1 + len(results)]
    (count, *window), shape = op.operands[1].shape, op.results[0].shape
    last = len(window) - 1
    fixed = {axis: 0 for axis, size in enumerate(window) if size == 1} | dict(part or {})

    def combine(b: Builder, item: Dim, corner: Sequence[Dim], point: Sequence[Dim]) -> None:
        source = linearize((item, *point), (count, *window))
        at = linearize([c + p for c, p in zip(corner, point, strict=True)], shape)
        mask = tail_mask(b, window[last], point[last], lanes) if lanes > 1 else None
        given = [load(b, update, source, lanes, mask) for update in updates]
        current = [load(b, result, at, lanes, mask) for result in results]
        for value, result in zip(apply(b, op.body, given + current), results, strict=True):
            store(b, value, result, at, mask)

    def visit(b: Builder, item: Dim, corner: Sequence[Dim], *point: Dim) -> None:
        axis = len(point)
        if axis == len(window):
            combine(b, item, corner, point)
        elif axis in fixed:
            visit(b, item, corner, *point, fixed[axis])
        else:
            step = lanes if axis == last else 1
            repeat(b, 0, window[axis], lambda b, i: visit(b, item, corner, *point, i), step)

    def place(b: Builder, item: Dim) -> None:
        starts = dict.fromkeys(range(len(window)), b.constant(0, INDEX))
        for column, axis in enumerate(op.axes):
            starts[axis] = b.convert(load(b, indices, item * len(op.axes) + column), INDEX)
        checks = [b.compare("sge", start, 0) for start in starts.values()]
        checks += [b.compare("sle", starts[a], b.dim(shape[a] - window[a])) for a in starts]

        def inside(b: Builder) -> None:
            corner = [b.bind(starts[a], Symbol("start")) if a in op.axes else 0 for a in starts]
            visit(b, item, corner)

        when(b, all_of(b, checks), inside)

    if count == 1:
        place(b, 0)
    else:
        repeat(b, 0, count, place)
