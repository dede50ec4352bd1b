"""The ops that read or write where other values say: gathers and scatters."""

from collections.abc import Sequence
from functools import partial

from tilewright.ir import dims
from tilewright.ir.builder import build_block
from tilewright.ir.core import Block, Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, identity, invert
from tilewright.ir.signatures import expect
from tilewright.ir.tensor import Reshape, Scatter
from tilewright.ir.types import I1
from tilewright.mlir.reading.generics import elementwise, loop_indices, region_body
from tilewright.mlir.reading.reader import Reader, Rule
from tilewright.mlir.reading.tensors import reshape
from tilewright.mlir.reading.types import get
from tilewright.mlir.syntax.tree import Operation


def _batch_rank(indices: Value, depth: int) -> int:
    """An index of one number needs no axis of its own."""
    listed = len(indices.shape) > 1 and indices.shape[-1] == depth
    return len(indices.shape) - (listed or depth > 1)


def _emit_scatter(
    r: Reader,
    operands: Sequence[Value],
    batch: int,
    axes: Sequence[int],
    window: Sequence[Dim],
    body: Block,
) -> Value:
    updates, indices, into = operands
    updates = r.resize(updates, (*indices.shape[:batch], *updates.shape[batch:]))
    count = dims.product(indices.shape[:batch])
    if isinstance(updates.op, Reshape) and updates.op.operands[0].shape == (count, *window):
        updates = updates.op.operands[0]
    rows = reshape(r, indices, (count, len(axes))), reshape(r, updates, (count, *window))
    return r.b.value(Scatter, (*rows, into), into.type, tuple(axes), body)


def _scatter(r: Reader, op: Operation, updates: Value, indices: Value, *rest: Value) -> Value:
    *masks, into = rest
    # Older files have no map, and always a matrix of indices.
    depth = op.operands[1].type.shape[-1] if len(indices.shape) > 1 else 1
    axes = get(op, "dimension_map", tuple(range(min(depth or 0, len(into.shape)))))
    batch = _batch_rank(indices, len(axes))
    for mask in masks:
        loops = identity(len(indices.shape))
        inputs = [(r.resize(mask, indices.shape[:batch]), loops[:batch]), (indices, loops)]
        (indices,) = elementwise(r, indices.shape, inputs, partial(_skipped_unless, r))
    window = updates.shape[batch:]
    window = (1,) * (len(into.shape) - len(window)) + window
    body = region_body(r, op, updates, into)
    return _emit_scatter(r, (updates, indices, into), batch, axes, window, body)


def _skipped_unless(r: Reader, wanted: Value, index: Value) -> Value:
    """A scatter skips a window that starts outside."""
    return r.b.select(r.b.convert(wanted, I1), index, -1)


def _overwriting(into: Value) -> Block:
    return build_block([into.element] * 2, lambda _, new, old: new)


def _tensor_scatter(r: Reader, op: Operation, updates: Value, into: Value, indices: Value) -> Value:
    axes, batch = get(op, "scatter_dims"), len(indices.shape) - 1
    window = [1 if axis in axes else size for axis, size in enumerate(into.shape)]
    # The scattered axes come first, which is the only form that IREE's scatter can print.
    order = [*sorted(axes), *(axis for axis in range(len(window)) if axis not in axes)]
    moves = order != sorted(order)
    source = r.b.transpose(into, order) if moves else into
    leading, window = [order.index(axis) for axis in axes], [window[axis] for axis in order]
    result = _emit_scatter(
        r, (updates, indices, source), batch, leading, window, _overwriting(into)
    )
    return r.b.transpose(result, invert(order)) if moves else result


def _map_store(r: Reader, op: Operation, source: Value, into: Value) -> Value:
    """Its body says where each element goes, and whether it does."""
    rank, axes = len(source.shape), range(len(into.shape))

    def index() -> Value:
        *place, wanted = r.run(op.regions[0], loop_indices(r, rank))
        expect(len(place) == len(axes), f"must yield {len(axes)} indices and a mask")
        chosen = place[0]
        for axis in axes[1:]:
            chosen = r.b.select(r.b.compare("eq", r.b.dim(LOOPS[rank]), axis), place[axis], chosen)
        return _skipped_unless(r, wanted, chosen)

    (indices,) = elementwise(r, (*source.shape, len(axes)), [], index)
    window = (1,) * len(axes)
    return _emit_scatter(r, (source, indices, into), rank, axes, window, _overwriting(into))


def _map_load(r: Reader, op: Operation, source: Value, into: Value) -> Sequence[Value]:
    """Its body says where each element comes from, and what stands in if that is outside."""

    def element() -> Value:
        *place, padding = r.run(op.regions[0], loop_indices(r, len(into.shape)))
        expect(len(place) == len(source.shape), f"must yield {len(source.shape)} indices")
        return r.b.extract(source, place, padding)

    return elementwise(r, into.shape, [], element)


def _gathered(
    r: Reader, source: Value, indices: Value, batch: int, axes: Sequence[int], sizes: Sequence[Dim]
) -> Value:
    """The batch axes, then `sizes` of the axes that are not indexed."""
    columns = [(j,) * (batch < len(indices.shape)) for j in range(len(axes))]
    if batch < len(indices.shape):
        indices = r.resize(indices, (*indices.shape[:-1], len(axes)))

    def element(*starts: Value) -> Value:
        given, rest = dict(zip(axes, starts, strict=True)), iter(LOOPS[batch:])
        point = [given[a] if a in given else next(rest) for a in range(len(source.shape))]
        return r.b.extract(source, point)

    inputs = [(indices, (*identity(batch), *column)) for column in columns]
    return elementwise(r, (*indices.shape[:batch], *sizes), inputs, element)[0]


def _gather(r: Reader, op: Operation, source: Value, indices: Value, into: Value) -> Value:
    axes = get(op, "dimension_map")
    batch = len(into.shape) - len(source.shape) + len(axes)
    return r.resize(_gathered(r, source, indices, batch, axes, into.shape[batch:]), into.shape)


def _tensor_gather(r: Reader, op: Operation, source: Value, indices: Value) -> Value:
    axes, batch = get(op, "gather_dims"), len(indices.shape) - 1
    sizes = [size for axis, size in enumerate(source.shape) if axis not in axes]
    result = _gathered(r, source, indices, batch, axes, sizes)
    if len(result.shape) == len(op.results[0].type.shape):
        return result
    window = [1 if axis in axes else size for axis, size in enumerate(source.shape)]
    return r.b.reshape(result, (*indices.shape[:batch], *window))


RULES: dict[str, Rule] = {
    "iree_linalg_ext.scatter": _scatter,
    "iree_linalg_ext.gather": _gather,
    "iree_linalg_ext.map_store": _map_store,
    "iree_linalg_ext.map_load": _map_load,
    "tensor.gather": _tensor_gather,
    "tensor.scatter": _tensor_scatter,
}
