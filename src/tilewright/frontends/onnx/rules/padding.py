"""Pad."""

from collections.abc import Sequence

from tilewright.frontends.library import creation, movement
from tilewright.frontends.library.elementwise import clip, floor_mod, maximum, minimum
from tilewright.frontends.library.tensor import Operand, Tensor, compute, index, where
from tilewright.frontends.onnx.node import Node, Rules
from tilewright.frontends.onnx.scope import is_data
from tilewright.ir.builder import Builder
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS

RULES = Rules()


@RULES.add("Pad")
def pad(node: Node) -> Tensor:
    x, amounts = node[0], node.dims(1)
    axes = movement.distinct_axes(node.ints(3, range(x.rank)), x.rank)
    low, high = (
        [dict(zip(axes, side, strict=True)).get(axis, 0) for axis in range(x.rank)]
        for side in (amounts[: len(axes)], amounts[len(axes) :])
    )
    sizes = [node.scope.size(a + n + b) for a, n, b in zip(low, x.shape, high, strict=True)]
    borders: dict[str, movement.Border | None]
    borders = {"constant": None, "edge": "edge", "reflect": "reflect", "wrap": "wrap"}
    border, value = node.choice("mode", borders), node.optional(2)
    filler = 0 if value is None or value.size == 0 else value.reshape(())
    if any(map(is_data, amounts)):
        return _pad_by_data(x, low, high, sizes, border, filler)
    if border:
        return movement.pad_border(x, low, high, border).reshape(sizes)
    return movement.pad(x, low, high, filler).reshape(sizes)


def _pad_by_data(
    x: Tensor,
    low: Sequence[Dim],
    high: Sequence[Dim],
    sizes: Sequence[Dim],
    border: movement.Border | None,
    filler: Operand,
) -> Tensor:
    """A gather. As sizes, amounts of unknown sign would make expressions that explode."""

    def source(builder: Builder, axis: int) -> Tensor:
        before, after, size = (index(builder, d[axis]) for d in (low, high, x.shape))
        place = index(builder, LOOPS[axis]) - before
        first, last = maximum(-before, 0), size - 1 + minimum(after, 0)
        match border:
            case "edge":
                return clip(place, first, last)
            case "wrap":
                return first + floor_mod(place - first, last - first + 1)
            case "reflect":
                span = last - first
                return where(span > 0, last - abs(floor_mod(place - first, 2 * span) - span), first)
        return place

    def body(builder: Builder, table: Tensor, fallback: Tensor) -> Tensor:
        places = (source(builder, axis) for axis in range(x.rank))
        return table.at(*places, fallback=None if border else fallback)

    outside = creation.as_scalar(x.builder, filler, x.dtype)
    return compute(x.builder, sizes, [(x, None), (outside, ())], body)
