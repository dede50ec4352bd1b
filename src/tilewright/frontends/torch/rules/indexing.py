"""Gathers and scatters. An index out of range stops the run, as it does in PyTorch."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

from tilewright.errors import UnsupportedError
from tilewright.frontends.library import creation, indexing, movement
from tilewright.frontends.library.dtypes import INT64, identity_of
from tilewright.frontends.library.elementwise import maximum, minimum
from tilewright.frontends.library.reductions import require_all
from tilewright.frontends.library.sizes import broadcast_shapes
from tilewright.frontends.library.tensor import Tensor, compute, elementwise, index, where
from tilewright.frontends.torch.call import Call, Rules
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, invert

rule = Rules()

_UPDATES: dict[str | None, indexing.Update | None] = {
    None: None,
    "add": operator.add,
    "sum": operator.add,
    "multiply": operator.mul,
    "prod": operator.mul,
    "amax": maximum,
    "amin": minimum,
}


def _in_range(indices: Tensor, size: Dim) -> Tensor:
    """For the ops whose indices may not count from the end."""
    indices = indices.astype(INT64)
    valid = elementwise(lambda i: (i >= 0) & (i < index(i.builder, size)), indices)
    require_all(valid, f"an index is out of range for an axis of size {size}")
    return indices


def _ranked(x: Tensor) -> Tensor:
    return x if x.rank else x.reshape((1,))


@rule("embedding")
def _embedding(_: Call, table: Tensor, indices: Tensor, *__: object) -> Tensor:
    return indexing.take(table, _in_range(indices, table.shape[0]), 0)


@rule("index_select")
def _index_select(call: Call, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    x = _ranked(x)
    return indexing.take(x, _in_range(indices, x.shape[axis]), axis).reshape(call.shape)


@rule("gather")
def _gather(call: Call, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    x = _ranked(x)
    checked = _in_range(_ranked(indices), x.shape[axis])
    return indexing.take_along_axis(x, checked, axis).reshape(call.shape)


def _coordinates(
    call: Call, x: Tensor, indices: Sequence[Tensor | None]
) -> tuple[dict[int, Tensor], int]:
    """The index of each indexed axis, and the axis of the result at which their own axes start."""
    given = {axis: i for axis, i in enumerate(indices) if i is not None}
    if any(i.dtype.kind != "i" for i in given.values()):
        raise UnsupportedError("with a mask")
    if "unsafe" not in str(call.node.target):
        given = {axis: indexing.checked_indices(i, x.shape[axis]) for axis, i in given.items()}
    else:
        given = {axis: _wrapped(i, x.shape[axis]) for axis, i in given.items()}
    shape = broadcast_shapes(call.builder, (i.shape for i in given.values()))
    adjacent = max(given) - min(given) + 1 == len(given)
    return {a: movement.expand(i, shape) for a, i in given.items()}, min(given) if adjacent else 0


def _wrapped(indices: Tensor, size: Dim) -> Tensor:
    return elementwise(lambda i: where(i < 0, i + index(i.builder, size, i.dtype), i), indices)


@rule("index.Tensor _unsafe_index.Tensor")
def _index(call: Call, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    coordinates, start = _coordinates(call, x, indices)
    stop = start + next(iter(coordinates.values())).rank

    def body(_: object, table: Tensor, *elements: Tensor) -> Tensor:
        chosen, loops = (
            dict(zip(coordinates, elements, strict=True)),
            iter(LOOPS[:start] + LOOPS[stop:]),
        )
        return table.at(*(chosen[a] if a in chosen else next(loops) for a in range(x.rank)))

    inputs = [(i, LOOPS[start:stop]) for i in coordinates.values()]
    return compute(call.builder, call.shape, [(x, None), *inputs], body)


@rule("index_put _unsafe_index_put")
def _index_put(
    call: Call, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    values, first = values.astype(x.dtype), indices[0]
    if len(indices) == 1 and first is not None and first.dtype.kind == "b" and values.size == 1:
        mask, value = (
            first.reshape((*first.shape, *[1] * (x.rank - first.rank))),
            values.reshape(()),
        )
        return where(mask, x + value if accumulate else value, x)
    coordinates, start = _coordinates(call, x, indices)
    inner = next(iter(coordinates.values())).shape
    order = [*coordinates, *(axis for axis in range(x.rank) if axis not in coordinates)]
    rest = [x.shape[axis] for axis in order[len(coordinates) :]]
    shape, stop = (*rest[:start], *inner, *rest[start:]), start + len(inner)
    values = movement.expand(values, shape).reshape(shape)
    values = values.transpose([*range(start, stop), *range(start), *range(stop, len(shape))])
    update = operator.add if accumulate else None
    result = indexing.scatter_nd(x.transpose(order), [*coordinates.values()], values, update)
    return result.transpose(invert(order))


def _scatter(
    call: Call, x: Tensor, axis: int, indices: Tensor, source: Any, reduce: str | None
) -> Tensor:
    x, indices = _ranked(x), _ranked(indices)
    if isinstance(source, Tensor) and source.rank:
        values = movement.strided_slice(source, [0] * x.rank, indices.shape, [1] * x.rank)
    else:
        values = creation.full(call.builder, indices.shape, call.tensor(source, x.dtype), x.dtype)
    checked = _in_range(indices, x.shape[axis])
    result = indexing.scatter_along_axis(x, checked, values, axis, _UPDATES[reduce])
    return result.reshape(call.shape)


@rule("scatter")
def _scatter_values(call: Call, x: Tensor, axis: int, indices: Tensor, source: Any) -> Tensor:
    return _scatter(call, x, axis, indices, source, call.keywords.get("reduce"))


rule["scatter_add"] = partial(_scatter, reduce="sum")


@rule("scatter_reduce")
def _scatter_reduce(
    call: Call, x: Tensor, axis: int, indices: Tensor, source: Tensor, reduce: str
) -> Tensor:
    own = call.keywords["include_self"]
    if not own:
        neutral = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}[reduce]
        x = _scatter(call, x, axis, indices, identity_of(neutral, x.dtype), None)
    if reduce != "mean":
        return _scatter(call, x, axis, indices, source, reduce)
    if not x.is_float:
        raise UnsupportedError("a mean of integers")
    counts = _scatter(call, creation.full_like(x, int(own)), axis, indices, 1, "sum")
    return _scatter(call, x, axis, indices, source, "sum") / maximum(counts, 1)
