"""NonMaxSuppression."""

import math

import numpy as np

from tilewright.frontends.library import creation, indexing, movement, reductions
from tilewright.frontends.library.control import for_loop, while_loop
from tilewright.frontends.library.dtypes import INT64
from tilewright.frontends.library.elementwise import maximum, minimum
from tilewright.frontends.library.tensor import Tensor, conform, elementwise, index, where
from tilewright.frontends.onnx.node import Node, Rules
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.dims import Dim, Symbol

RULES = Rules()


def _corners(node: Node, boxes: Tensor) -> list[Tensor]:
    """Each box's two low ends, then its two high ends."""
    a, b, c, d = (movement.select(boxes, 2, i) for i in range(4))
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


@RULES.add("NonMaxSuppression")
def non_max_suppression(node: Node) -> Tensor:
    """For each image and class: take the best box left, strike those that overlap it, repeat."""
    scores = node[1]
    batch, classes, count = scores.shape
    corners = _corners(node, conform(node[0], (batch, count, 4), "the sizes of boxes and scores"))
    most = node.scope.size(dims.minimum(dims.maximum(node.dim(2, 0), 0), count))
    threshold = node.optional(3)
    threshold = creation.full(node.builder, (), 0 if threshold is None else threshold, scores.dtype)
    # From here on, -inf marks a box that is out.
    alive = scores.equal(scores) if node.optional(4) is None else scores > node[4].reshape(())
    scores = where(alive, maximum(scores, float(np.finfo(np.float32).min)), -math.inf)

    def one_class(builder: Builder, turn: Dim, chosen: Tensor, total: Tensor) -> list[Tensor]:
        image, class_ = turn // classes, turn % classes
        ends = [movement.select(x.within(builder), 0, image) for x in corners]
        live = movement.select(movement.merge_axes(scores.within(builder), 0, 2), 0, turn)
        stop = total.at() + index(builder, most)

        def pick(
            inner: Builder, chosen: Tensor, total: Tensor, live: Tensor, _: Tensor, best: Tensor
        ) -> list[Tensor]:
            row = movement.concat(
                [creation.from_dims(inner, [image, class_]), best.reshape((1,))], 0
            )
            boxes = [x.within(inner) for x in ends]
            overlap = elementwise(_overlap, *boxes, *(indexing.take(x, best, 0) for x in boxes))
            out = (overlap > threshold.within(inner)) | creation.iota(inner, (count,)).equal(best)
            live = where(out, -math.inf, live)
            chosen = indexing.scatter_nd(chosen, [total], row)
            return [chosen, total + 1, live, *reductions.arg_extreme(live, 0)]

        return while_loop(
            [chosen, total, live, *reductions.arg_extreme(live, 0)],
            lambda _, chosen, total, live, top, best: (total.at() < stop) & (top.at() > -math.inf),
            pick,
        )[:2]

    starts = (
        creation.full(node.builder, shape, 0, INT64) for shape in ((batch * classes * most, 3), ())
    )
    chosen, total = for_loop(batch * classes, list(starts), one_class)
    return movement.narrow(chosen, 0, 0, node.builder.bind(total.at().value, Symbol("boxes")))
