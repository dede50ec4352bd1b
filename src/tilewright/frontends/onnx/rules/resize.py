"""Resize and Upsample, one axis at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from tilewright.errors import ParseError
from tilewright.frontends.library import creation, indexing, movement, reductions, sampling
from tilewright.frontends.library.dtypes import FLOAT32, FLOAT64, INT64
from tilewright.frontends.library.elementwise import ceil, clip, floor, maximum, minimum, roundeven
from tilewright.frontends.library.sampling import Tap
from tilewright.frontends.library.symbolic import Ratio
from tilewright.frontends.library.tensor import Tensor, conform, where
from tilewright.frontends.onnx.node import Node, Rules
from tilewright.ir import dims
from tilewright.ir.dims import Dim
from tilewright.ir.maps import identity

RULES = Rules()

_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda x: ceil(x - 0.5),
    "round_prefer_ceil": lambda x: floor(x + 0.5),
    "floor": floor,
    "ceil": ceil,
}


@dataclass(frozen=True)
class _Axis:
    """`length` is the new size before it is rounded: the old one times the scale, in f64."""

    position: int
    old: Dim
    new: Dim
    length: Tensor
    region: tuple[Tensor, Tensor] | None


def _number(node: Node, size: Dim) -> Tensor:
    return creation.from_dims(node.builder, [size]).reshape(()).astype(FLOAT64)


def _transformation(node: Node) -> str:
    modes = """half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric
        tf_half_pixel_for_nn tf_crop_and_resize""".split()
    return node.choice("coordinate_transformation_mode", {m: m for m in modes}, "asymmetric")


def _axes(node: Node) -> list[_Axis]:
    x = node[0]
    positions = movement.distinct_axes(node.get("axes") or range(x.rank), x.rank)
    scales: Tensor | None
    # Before opset 11 there is no region, and the scales are the second input.
    if node.op == "Upsample" or node.version < 11:
        scales, sizes = node[1] if node.optional(1) is not None else node[2], None
    else:
        scales, sizes = (
            None if t is None or t.size == 0 else t for t in map(node.optional, (2, 3))
        )
    if (scales is None) == (sizes is None):
        raise ParseError("exactly one of scales and sizes must be given")
    olds = [_number(node, x.shape[i]) for i in positions]
    regions: list[tuple[Tensor, Tensor] | None] = [None] * len(positions)
    if _transformation(node) == "tf_crop_and_resize":
        roi = conform(node[1], (2 * len(positions),)).astype(FLOAT64)
        ends = [movement.select(roi, 0, i) for i in range(2 * len(positions))]
        regions = list(zip(ends[: len(positions)], ends[len(positions) :], strict=True))
    if scales is not None:
        scales = conform(scales, (len(positions),), "the counts of scales and axes")
        factors = [movement.select(scales, 0, i) for i in range(len(positions))]
        lengths = [old * f.astype(FLOAT64) for old, f in zip(olds, factors, strict=True)]
        # In f32, as scales are, 10 * 0.7 is 7. In f64 it is just below.
        news = [_as_size(node, length.astype(FLOAT32)) for length in lengths]
    else:
        news = node.sizes(3)
        lengths = [_number(node, size) for size in news]
        policies = {"stretch": None, "not_larger": minimum, "not_smaller": maximum}
        if pick := node.choice("keep_aspect_ratio_policy", policies, "stretch"):
            scale = reduce(pick, (a / b for a, b in zip(lengths, olds, strict=True)))
            lengths = [old * scale for old in olds]
            news = [_as_size(node, length + 0.5) for length in lengths]
    fields = zip(positions, (x.shape[i] for i in positions), news, lengths, regions, strict=True)
    return [_Axis(*values) for values in fields]


def _as_size(node: Node, length: Tensor) -> Dim:
    return node.scope.size(node.scope.elements(length.astype(INT64))[0])


def _coordinates(node: Node, axis: _Axis) -> Tensor:
    """Where each position of the result lies in the input."""
    place, length = creation.iota(node.builder, (axis.new,), 0, FLOAT64), axis.length
    old, new = _number(node, axis.old), _number(node, axis.new)
    centre = (place + 0.5) * old / length
    if axis.region is not None:
        start, end = axis.region
        fraction = where(new > 1, place / (new - 1), 0.5)
        return (start + fraction * (end - start)) * (old - 1)
    match _transformation(node):
        case "asymmetric":
            return place * old / length
        case "align_corners":
            return where(new > 1, place * (old - 1) / (new - 1), 0)
        case "pytorch_half_pixel":
            return where(new > 1, centre - 0.5, 0)
        case "half_pixel_symmetric":
            return old / 2 * (1 - new / length) + centre - 0.5
        case "tf_half_pixel_for_nn":
            return centre
    return centre - 0.5


def _whole_factor(node: Node, axis: _Axis) -> int | None:
    """The scale, if it is known to be an integer."""
    factor = dims.divide_exactly(axis.new, axis.old)
    exact = node.scope.context.folder.contents(axis.length.value)
    whole = exact is not None and exact.item() in (axis.new, Ratio(axis.new))
    return factor if isinstance(factor, int) and whole and axis.region is None else None


def _nearest(node: Node, x: Tensor, axis: _Axis) -> Tensor:
    factor, mode = _whole_factor(node, axis), _transformation(node)
    rounding = node.get("nearest_mode", "")
    centred = "half_pixel" in mode and "tf" not in mode and "round" in rounding
    if factor and (centred or (mode == "asymmetric" and rounding in ("", "floor"))):
        return movement.repeat(x, axis.position, factor)
    # A coordinate that is whole but for the rounding of the scale counts as whole.
    place = _coordinates(node, axis)
    rounded = place.astype(FLOAT32).astype(FLOAT64)
    place = where(place < 2**22, rounded, place)
    if not rounding:
        place = where(axis.length < _number(node, axis.old), ceil(place), floor(place))
    else:
        place = node.choice("nearest_mode", _ROUNDINGS)(place)
    return indexing.take(x, place.astype(INT64), axis.position)


def _inside(node: Node, axis: _Axis, place: Tensor) -> Tensor:
    place = place.astype(FLOAT64)
    return (place >= 0) & (place <= _number(node, axis.old) - 1)


def _interpolated(node: Node, x: Tensor, axis: _Axis) -> Tensor:
    place = movement.along(_coordinates(node, axis), axis.position, x.rank)
    if node.get("mode") != "cubic":
        taps = sampling.linear_taps(clip(place, 0, _number(node, axis.old - 1)))
    else:
        taps = sampling.cubic_taps(place, node.get("cubic_coeff_a"))
        if node.get("exclude_outside"):
            weights = [where(_inside(node, axis, i), w, 0) for i, w in taps if w is not None]
            total = reduce(Tensor.__add__, weights)
            taps = [Tap(tap.place, w / total) for tap, w in zip(taps, weights, strict=True)]
    reads = [taps if i == axis.position else loop for i, loop in enumerate(identity(x.rank))]
    return sampling.interpolate(x, movement.replaced(x.shape, axis.position, axis.new), reads)


def _antialiased(node: Node, x: Tensor, axis: _Axis) -> Tensor:
    """When shrinking, the kernel stretches so that every input contributes."""
    cubic = node.get("mode") == "cubic"
    scale = minimum(axis.length / _number(node, axis.old), 1)
    reach = ceil((2 if cubic else 1) / scale)
    centre = movement.unsqueeze(_coordinates(node, axis), [1])
    offsets = creation.iota(node.builder, (_as_size(node, 2 * reach),), 0, FLOAT64)
    places = floor(centre) + offsets + (1 - reach)
    distances = abs(places - centre) * scale
    weights = (
        sampling.cubic_weight(distances, node.get("cubic_coeff_a"))
        if cubic
        else maximum(1 - distances, 0)
    )
    if node.get("exclude_outside"):
        weights = where(_inside(node, axis, places), weights, 0)
    weights = (weights / reductions.reduce(weights, "add", [1], keepdims=True)).astype(x.dtype)
    weights = weights.reshape((*weights.shape, *[1] * (x.rank - 1 - axis.position)))
    samples = indexing.take(x, places.astype(INT64), axis.position)
    return reductions.reduce(samples * weights, "add", [axis.position + 1])


@RULES.add("Resize", "Upsample")
def resize(node: Node) -> Tensor:
    x = node[0]
    smooth = _antialiased if node.get("antialias") else _interpolated
    method = node.choice(
        "mode", {"nearest": _nearest, "linear": smooth, "bilinear": smooth, "cubic": smooth}
    )
    axes = [axis for axis in _axes(node) if _whole_factor(node, axis) != 1]
    if method is not _nearest:
        x = x.widened() if x.is_float else x.astype(FLOAT32 if x.dtype.itemsize < 4 else FLOAT64)
    # Only the last axis needs a gather for each element, so it goes when there are fewest.
    shrinking = [axis for axis in axes if dims.at_most(axis.new, axis.old)]
    for axis in sorted(
        axes, key=lambda a: a.position - x.rank * 2 if a in shrinking else -a.position
    ):
        x = method(node, x, axis)
    for axis in axes:
        if axis.region is not None:
            inside = movement.along(
                _inside(node, axis, _coordinates(node, axis)), axis.position, x.rank
            )
            x = where(inside, x, node.get("extrapolation_value"))
    return (roundeven(x) if x.is_float and not node[0].is_float else x).astype(node[0].dtype)
