"""NonMaxSuppression."""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.frontends.library import creation, movement, reductions, sorting
from tilewright.frontends.library.control import for_loop, while_loop
from tilewright.frontends.library.dtypes import INT32, INT64
from tilewright.frontends.library.elementwise import maximum, minimum
from tilewright.frontends.library.tensor import Tensor, conform, elementwise, index, where
from tilewright.frontends.onnx.node import Node, Rules
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.types import I64

RULES = Rules()

_GROWTH = 4
"""How many times more boxes each round ranks than the one before."""


def _corners(node: Node, a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> list[Tensor]:
    """A box's two low ends, then its two high ends."""
    if node.get("center_point_box"):
        return [a - c / 2, b - d / 2, a + c / 2, b + d / 2]
    return [minimum(a, c), minimum(b, d), maximum(a, c), maximum(b, d)]


def _overlap(*ends: Tensor) -> Tensor:
    """Intersection over union, from the four corners of one box and the four of another."""
    first, second = ends[:4], ends[4:]

    def shared_length(axis: int) -> Tensor:
        # A plain comparison is one instruction, and a box with a NaN overlaps nothing either way.
        low = where(first[axis] > second[axis], first[axis], second[axis])
        high = where(first[axis + 2] < second[axis + 2], first[axis + 2], second[axis + 2])
        return where(high - low > 0, high - low, 0)

    height, width = shared_length(0), shared_length(1)
    one, other = ((box[2] - box[0]) * (box[3] - box[1]) for box in (first, second))
    shared = height * width
    return where(shared > 0, shared / (one + other - shared), 0)


def _written(into: Tensor, numbers: Sequence[Tensor], place: Dim) -> Tensor:
    """`into` with one of its columns replaced."""
    builder, value = into.builder, into.value
    for row, number in enumerate(numbers):
        value = builder.insert(builder.fill((1, 1), number.value), value, (row, place))
    return into.with_value(value)


@RULES.add("NonMaxSuppression")
def non_max_suppression(node: Node) -> Tensor:
    """For each image and class, go down the ranking and keep what overlaps no box kept so far.

    Few boxes are usually reached, so the ranking is made in rounds of growing length.
    """
    batch, classes, count = node[1].shape
    boxes = conform(node[0], (batch, count, 4), "the sizes of boxes and scores")
    most = node.scope.size(dims.minimum(dims.maximum(node.dim(2, 0), 0), count))
    limit = creation.as_scalar(
        node.builder, 0 if node.optional(3) is None else node[3], boxes.dtype
    )
    floor = node.optional(4)

    def one_class(builder: Builder, turn: Dim, chosen: Tensor, before: Tensor) -> list[Tensor]:
        image, class_ = turn // classes, turn % classes
        scores = movement.select(movement.merge_axes(node[1].within(builder), 0, 2), 0, turn)
        alive = (
            scores.equal(scores) if floor is None else scores > floor.within(builder).reshape(())
        )
        candidates = reductions.reduce(alive.astype(INT32), "add").at().astype(INT64)
        scores = where(alive, maximum(scores, float(np.finfo(np.float32).min)), -math.inf)

        def until(end: Tensor, seen: Tensor, taken: Tensor) -> Tensor:
            return (seen < end) & (taken < index(seen.builder, most))

        def one_round(outer: Builder, *state: Tensor) -> list[Tensor]:
            end = minimum(maximum(state[0] * _GROWTH, index(outer, 2 * most)), candidates)
            ranked = outer.bind(end.value, Symbol("ranked", 0, dims.bounds(count)[1]))
            order = sorting.top_k(scores.within(outer), ranked)[1]

            def visit(
                inner: Builder, seen: Tensor, taken: Tensor, kept: Tensor, chosen: Tensor
            ) -> list[Tensor]:
                box = order.within(inner).at(seen)
                corners = _corners(node, *(boxes.within(inner).at(image, box, i) for i in range(4)))
                held = inner.bind(taken.value, Symbol("held", 0, dims.bounds(most)[1]))
                rivals = (
                    movement.select(movement.narrow(kept, 1, 0, held), 0, i) for i in range(4)
                )
                covered = elementwise(_overlap, *rivals, *corners) > limit
                is_out = reductions.reduce(covered.astype(INT32), "or").at().astype(INT64)
                # A box that is out is written all the same, and the next one takes its place.
                place = inner.bind((taken + before).value, Symbol("place"))
                row = [index(inner, image), index(inner, class_), box]
                kept, chosen = _written(kept, corners, held), _written(chosen, row, place)
                return [seen + 1, taken + 1 - is_out, kept, chosen]

            return while_loop(state, lambda _, seen, taken, *__: until(end, seen, taken), visit)

        zero, kept = index(builder, 0), builder.empty((4, most), boxes.value.element)
        _, taken, _, chosen = while_loop(
            [zero, zero, Tensor(builder, kept, boxes.dtype), chosen],
            lambda _, seen, taken, *__: until(candidates, seen, taken),
            one_round,
        )
        return [chosen, before + taken]

    room = node.builder.empty((3, batch * classes * most), I64)
    starts = [Tensor(node.builder, room, INT64), index(node.builder, 0)]
    chosen, total = for_loop(batch * classes, starts, one_class)
    found = node.builder.bind(total.value, Symbol("boxes"))
    return movement.narrow(chosen, 1, 0, found).transpose((1, 0))
