"""Views, copies and the other ops that only move elements. Result shapes come from tracing."""

from collections.abc import Sequence
from typing import Any

from tilewright.errors import UnsupportedError
from tilewright.frontends.library import indexing, movement
from tilewright.frontends.library.tensor import Tensor, compute, index, stretch
from tilewright.frontends.torch.call import Call, Rules
from tilewright.frontends.torch.metadata import example, memory_order
from tilewright.ir import dims
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, identity, invert

rule = Rules()

rule("alias clone detach lift_fresh_copy")(lambda _, x: x)
rule("t")(lambda _, x: x.transpose(range(x.rank)[::-1]))
rule("permute")(lambda _, x, order: x.transpose([x.axis(axis) for axis in order]))
rule("flip")(lambda _, x, axes: movement.flip(x, map(x.axis, axes)) if x.rank else x)


@rule("view _unsafe_view squeeze unsqueeze")
def _reshape(call: Call, x: Tensor, *_: object) -> Tensor:
    return movement.checked_reshape(x, call.shape)


@rule("expand")
def _expand(call: Call, x: Tensor, *_: object) -> Tensor:
    if x.size == dims.product(call.shape):
        return x.reshape(call.shape)
    source, indices = stretch(x, call.shape)
    return movement.remap(source, call.shape, indices)


@rule("copy")
def _copy(call: Call, _: Tensor, source: Any, *__: object) -> Tensor:
    return _expand(call, call.tensor(source, call.dtype))


def _from_start(position: Dim | None, size: Dim) -> Dim:
    """A position that may count from the end, clamped to the axis."""
    position = 0 if position is None else position
    if not dims.at_most(0, position):
        negative = dims.minimum(dims.maximum(-position, 0), 1)
        position = dims.maximum(position + negative * size, 0)
    return dims.minimum(position, size)


@rule("slice")
def _slice(call: Call, x: Tensor, axis: int, start: Dim | None, _: object, step: Dim) -> Tensor:
    return movement.narrow(x, axis, _from_start(start, x.shape[axis]), call.shape[axis], step)


@rule("select")
def _select(_: Call, x: Tensor, axis: int, position: Dim) -> Tensor:
    return movement.select(x, axis, _from_start(position, x.shape[axis]))


@rule("split_with_sizes")
def _split(_: Call, x: Tensor, sizes: Sequence[Dim], axis: int) -> list[Tensor]:
    return movement.split(x, axis, sizes)


@rule("slice_scatter")
def _slice_scatter(
    call: Call, x: Tensor, part: Tensor, axis: int, start: Dim | None, _: object, step: Dim
) -> Tensor:
    axis = x.axis(axis)
    offsets = movement.replaced([0] * x.rank, axis, _from_start(start, x.shape[axis]))
    strides = movement.replaced([1] * x.rank, axis, step)
    return x.with_value(call.builder.insert(part.astype(x.dtype).value, x.value, offsets, strides))


@rule("select_scatter")
def _select_scatter(call: Call, x: Tensor, part: Tensor, axis: int, position: Dim) -> Tensor:
    return _slice_scatter(call, x, movement.unsqueeze(part, [axis]), axis, position, None, 1)


@rule("diagonal")
def _diagonal(call: Call, x: Tensor, offset: int, first: int, second: int) -> Tensor:
    along, others = LOOPS[x.rank - 2], iter(LOOPS)
    moved = {x.axis(first): along + max(-offset, 0), x.axis(second): along + max(offset, 0)}
    indices = [moved[axis] if axis in moved else next(others) for axis in range(x.rank)]
    return movement.remap(x, call.shape, indices)


@rule("unfold")
def _unfold(call: Call, x: Tensor, axis: int, _: Dim, step: int) -> Tensor:
    if x.rank == 0:
        return _expand(call, x)
    axis = x.axis(axis)
    indices = movement.replaced(identity(x.rank), axis, LOOPS[axis] * step + LOOPS[x.rank])
    return movement.remap(x, call.shape, indices)


@rule("cat")
def _concatenate(call: Call, parts: Sequence[Tensor], axis: int) -> Tensor:
    kept = [x.astype(call.dtype) for x in parts if x.rank == len(call.shape)]
    return movement.concat(kept, axis)


@rule("repeat")
def _repeat(_: Call, x: Tensor, counts: Sequence[Dim]) -> Tensor:
    return movement.tile(x.reshape([1] * (len(counts) - x.rank) + list(x.shape)), counts)


def _sides(x: Tensor, amounts: Sequence[Dim]) -> tuple[list[Dim], list[Dim]]:
    """PyTorch lists a pair for each axis, from the last."""
    every = [*amounts, *[0] * (2 * x.rank - len(amounts))]
    return every[-2::-2], every[::-2]


@rule("constant_pad_nd")
def _pad(call: Call, x: Tensor, amounts: Sequence[Dim], value: Any) -> Tensor:
    return movement.pad(x, *_sides(x, amounts), call.tensor(value, x.dtype))


def _in_storage(
    call: Call, x: Tensor, sizes: Sequence[Dim], strides: Sequence[Dim], offset: Dim | None
) -> tuple[Sequence[int], Dim]:
    """The order of `x`'s axes in memory, and where each element of a view lies there.

    The rest of the storage is not in the graph, so the view must lie within `x`.
    """
    fake = example(call.node.all_input_nodes[0])
    order, origin = memory_order(fake), fake.storage_offset()
    if order is None or not isinstance(origin, int):
        raise UnsupportedError("of a tensor with gaps")
    start = 0 if offset is None else offset - origin
    last = start + dims.total((size - 1) * step for size, step in zip(sizes, strides, strict=True))
    if not dims.at_most(0, start) or not dims.at_most(last + 1, x.size):
        raise UnsupportedError("beyond its tensor")
    return order, start + dims.total(i * step for i, step in zip(LOOPS, strides, strict=False))


@rule("as_strided")
def _as_strided(call: Call, x: Tensor, sizes: Sequence[Dim], *given: Any) -> Tensor:
    order, place = _in_storage(call, x, sizes, *given)
    return movement.remap(x.transpose(order).reshape((x.size,)), sizes, [place])


@rule("as_strided_scatter")
def _as_strided_scatter(
    call: Call, x: Tensor, part: Tensor, sizes: Sequence[Dim], *given: Any
) -> Tensor:
    order, place = _in_storage(call, x, sizes, *given)
    places, stored = compute(call.builder, sizes, [], lambda b: index(b, place)), x.transpose(order)
    flat = indexing.scatter_nd(stored.reshape((x.size,)), [places], part.astype(x.dtype))
    return flat.reshape(stored.shape).transpose(invert(order))
