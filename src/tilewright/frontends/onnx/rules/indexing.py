"""Gathers, scatters and selections. An index out of range stops the run."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tilewright.frontends.library import creation, indexing, movement, reductions, sorting
from tilewright.frontends.library.dtypes import INT64
from tilewright.frontends.library.elementwise import floor_mod
from tilewright.frontends.library.sizes import require_at_most
from tilewright.frontends.library.tensor import Tensor, conform, primitive, where
from tilewright.frontends.onnx.node import Node, Rules
from tilewright.ir import dims
from tilewright.ir.dims import Dim

RULES = Rules()

RULES["Trilu"] = lambda node: indexing.triangle(node[0], node.dim(1, 0), node.get("upper"))


def _checked(node: Node, indices: Tensor, size: Dim) -> Tensor:
    known = node.scope.known(indices)
    if known is not None and isinstance(size, int) and np.all((known >= 0) & (known < size)):
        return indices
    return indexing.checked_indices(indices, size)


@RULES.add("Gather")
def gather(node: Node) -> Tensor:
    x, indices = node[0], node[1]
    axis = x.axis(node.get("axis"))
    size, known = x.shape[axis], node.scope.known(indices) if indices.size == 1 else None
    if known is not None and not indices.is_float:
        position = int(known.item())
        needed = position + 1 if position >= 0 else -position
        if not dims.at_most(size + 1, needed):
            require_at_most(node.builder, needed, size, f"index {position} is out of range")
            part = movement.narrow(x, axis, position if position >= 0 else size + position, 1)
            return part.reshape(movement.replaced(x.shape, axis, *indices.shape))
    return indexing.take(x, _checked(node, indices, size), axis)


def _element_indices(node: Node) -> tuple[Tensor, int]:
    x, indices = node[0], node[1]
    axis = x.axis(node.get("axis"))
    for i, (count, size) in enumerate(zip(indices.shape, x.shape, strict=True)):
        if i != axis:
            require_at_most(node.builder, count, size, f"the indices exceed the data on axis {i}")
    return _checked(node, indices, x.shape[axis]), axis


RULES["GatherElements"] = lambda node: indexing.take_along_axis(node[0], *_element_indices(node))


def _coordinates(node: Node, sizes: Sequence[Dim]) -> list[Tensor]:
    """The components of the index tuples in input 1."""
    indices = node[1]
    depth = indices.shape[-1]
    if not isinstance(depth, int):
        raise node.scope.needs(indices, "the length of an index", shape_only=True)
    return [_checked(node, movement.select(indices, -1, i), sizes[i]) for i in range(depth)]


@RULES.add("GatherND")
def gather_nd(node: Node) -> Tensor:
    x, batch = node[0], node.get("batch_dims", 0)
    coordinates = _coordinates(node, x.shape[batch:])
    x = conform(x, (*coordinates[0].shape[:batch], *x.shape[batch:]), "batch sizes")
    return indexing.gather_nd(x, coordinates, batch)


def _scatter(
    node: Node, apply: Callable[[Tensor, Tensor, indexing.Update | None], Tensor]
) -> Tensor:
    """`apply` takes the data, the updates, and how to combine them."""
    x, updates = node[0], node[2]
    combiners = {"none": "", "mean": "add", **{name: name for name in ("add", "mul", "max", "min")}}
    combiner = node.choice("reduction", combiners, "none")
    if node.get("reduction") != "mean":
        return apply(x, updates, partial(primitive, combiner) if combiner else None)
    wide = x.widened().dtype if x.is_float else INT64
    x, updates = x.astype(wide), updates.astype(wide)
    sums = apply(x, updates, Tensor.__add__)
    counts = apply(creation.full_like(x, 1), creation.full_like(updates, 1), Tensor.__add__)
    exact = sums if x.is_float else sums - floor_mod(sums, counts)
    return (exact / counts).astype(node[0].dtype)


@RULES.add("ScatterElements", "Scatter")
def scatter_elements(node: Node) -> Tensor:
    indices, axis = _element_indices(node)
    return _scatter(
        node, lambda x, new, how: indexing.scatter_along_axis(x, indices, new, axis, how)
    )


@RULES.add("ScatterND")
def scatter_nd(node: Node) -> Tensor:
    shape = node[0].shape
    # A leading axis of size 1 lets an index of length 0 address the whole tensor.
    first = creation.full(node.builder, node[1].shape[:-1], 0, INT64)
    coordinates = _coordinates(node, shape)
    lead = () if coordinates else (1,)

    def apply(x: Tensor, updates: Tensor, update: indexing.Update | None) -> Tensor:
        x = x.reshape((*lead, *shape))
        return indexing.scatter_nd(x, coordinates or [first], updates, update).reshape(shape)

    return _scatter(node, apply)


@RULES.add("TensorScatter")
def tensor_scatter(node: Node) -> Tensor:
    axis = node[0].axis(node.get("axis"))
    cache, update = (movement.move_axis(node[i], axis, 1) for i in (0, 1))
    rows, places = (creation.iota(node.builder, update.shape[:2], i) for i in (0, 1))
    if (starts := node.optional(2)) is not None:
        places = places + movement.along(starts, 0, 2)
    if node.choice("mode", {"linear": False, "circular": True}):
        places = floor_mod(places, creation.from_dims(node.builder, cache.shape[1:2]))
    places = indexing.checked_indices(places, cache.shape[1])
    return movement.move_axis(indexing.scatter_nd(cache, [rows, places], update), 1, axis)


@RULES.add("OneHot")
def one_hot(node: Node) -> Tensor:
    (depth,), values = node.sizes(1), conform(node[2], (2,), "off and on values")
    indices = movement.unsqueeze(node[0].astype(INT64), [node.get("axis")])
    if node.version >= 11:
        indices = where(indices < 0, indices + creation.from_dims(node.builder, [depth]), indices)
    classes = movement.along(creation.iota(node.builder, (depth,)), node.get("axis"), indices.rank)
    return where(
        indices.equal(classes), movement.select(values, 0, 1), movement.select(values, 0, 0)
    )


@RULES.add("ReverseSequence")
def reverse_sequence(node: Node) -> Tensor:
    x, time, batch = node[0], node.get("time_axis"), node.get("batch_axis")
    lengths = movement.along(conform(node[1], (x.shape[batch],), "batch sizes"), batch, x.rank)
    limit = creation.from_dims(node.builder, [x.shape[time]])
    reductions.require_all((lengths >= 0) & (lengths <= limit), "a length is out of range")
    steps = creation.iota(node.builder, x.shape, time)
    return indexing.take_along_axis(x, where(steps < lengths, lengths - 1 - steps, steps), time)


@RULES.add("NonZero")
def non_zero(node: Node) -> Tensor:
    x = node[0]
    positions = indexing.true_positions(x)
    if not x.rank:
        return creation.full(node.builder, (0, positions.size), 0, INT64)
    return movement.stack(indexing.unravel(positions, x.shape), 0)


def _along_axis(node: Node) -> tuple[Tensor, int]:
    """Without an axis, these ops work on the flattened input."""
    x, axis = node[0], node.get("axis")
    return (x.reshape((x.size,)), 0) if axis is None else (x, x.axis(axis))


@RULES.add("Compress")
def compress(node: Node) -> Tensor:
    x, axis = _along_axis(node)
    return indexing.take(x, _checked(node, indexing.true_positions(node[1]), x.shape[axis]), axis)


@RULES.add("Unique")
def unique(node: Node) -> tuple[Tensor, ...]:
    x, axis = _along_axis(node)
    builder, count = node.builder, x.shape[axis]
    rows = movement.merge_axes(movement.move_axis(x, axis, 0), 1, x.rank)
    order = indexing.lexicographic_order(rows)
    ranked = indexing.take(rows, order, 0)
    previous = indexing.take(ranked, creation.iota(builder, (count,)) - 1, 0)
    same = ranked.equal(previous) | (ranked.unequal(ranked) & previous.unequal(previous))
    opens = ~reductions.reduce(same, "and", [1]) | creation.iota(builder, (count,)).equal(0)
    starts = indexing.true_positions(opens)
    ends = movement.concat([starts, creation.from_dims(builder, [count])], 0)
    counts = movement.narrow(ends, 0, 1, starts.size) - starts
    firsts, groups = (
        indexing.take(order, starts, 0),
        sorting.scan(opens.astype(INT64), "add", 0) - 1,
    )
    if not node.get("sorted"):
        firsts, by_arrival = sorting.sort(firsts)
        counts = indexing.take(counts, by_arrival, 0)
        groups = indexing.take(sorting.sort(by_arrival)[1], groups, 0)
    inverse = indexing.scatter_nd(creation.full_like(groups, 0), [order], groups)
    return indexing.take(x, firsts, axis), firsts, inverse, counts
