"""Ops that read images at computed coordinates."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

from tilewright.frontends.library import creation, indexing, movement, reductions, sampling
from tilewright.frontends.library.contractions import einsum
from tilewright.frontends.library.dtypes import FLOAT32, INT64
from tilewright.frontends.library.elementwise import (
    ceil,
    clip,
    floor,
    floor_mod,
    maximum,
    roundeven,
)
from tilewright.frontends.library.sampling import Tap
from tilewright.frontends.library.tensor import Tensor, conform, primitive, where
from tilewright.frontends.onnx.node import Node, Rules
from tilewright.frontends.onnx.rules.windows import add_bias, explicit_windows
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS

RULES = Rules()


def _number(size: Dim, like: Tensor) -> Tensor:
    return creation.from_dims(like.builder, [size]).astype(like.dtype)


def _reflected(x: Tensor, low: float, high: Tensor) -> Tensor:
    span = high - low
    return where(span > 0, high - abs(floor_mod(x - low, 2 * span) - span), low)


@RULES.add("GridSample")
def grid_sample(node: Node) -> Tensor:
    x, corners = node[0], bool(node.get("align_corners"))
    spatial = x.rank - 2
    grid = conform(node[1].widened(), (x.shape[0], *node[1].shape[1 : 1 + spatial], spatial))
    modes: dict[str, Callable[[Tensor], Sequence[Tap]]] = {
        "nearest": lambda place: [Tap(roundeven(place).astype(INT64))],
        **dict.fromkeys(("linear", "bilinear"), sampling.linear_taps),
        **dict.fromkeys(("cubic", "bicubic"), sampling.cubic_taps),
    }
    taps_at = node.choice("mode", modes)
    outside = node.choice("padding_mode", {"zeros": 0, "border": None, "reflection": None})

    def taps(axis: int) -> Sequence[Tap]:
        place = movement.unsqueeze(movement.select(grid, -1, spatial - 1 - axis), [1])
        size, edge = _number(x.shape[2 + axis], place), 0 if corners else 0.5
        place = (place + 1) / 2 * (size - 1) if corners else ((place + 1) * size - 1) / 2
        if node.get("padding_mode") != "reflection":
            # Far outside, all taps read the same. This keeps their positions from overflowing.
            return taps_at(clip(place, -4, size + 3))
        if taps_at is sampling.linear_taps:
            return taps_at(_reflected(place, -edge, size - 1 + edge))
        return [
            Tap(_reflected(i.astype(place.dtype), -edge, size - 1 + edge).astype(INT64), weight)
            for i, weight in taps_at(place)
        ]

    reads: list[Sequence[Tap] | Dim] = [*LOOPS[:2], *map(taps, range(spatial))]
    dtype = (
        x.widened().dtype if x.is_float else x.dtype if node.get("mode") == "nearest" else FLOAT32
    )
    shape = (*x.shape[:2], *grid.shape[1:-1])
    return sampling.interpolate(x, shape, reads, outside, dtype).astype(x.dtype)


@RULES.add("DeformConv")
def deform_conv(node: Node) -> Tensor:
    x, weights, groups = node[0].widened(), node[1].widened(), node.get("offset_group")
    found = explicit_windows(node, weights.shape[2:])
    counts = [w.count(size) for w, size in zip(found, x.shape[2:], strict=True)]
    batch, kernel, spatial = x.shape[0], weights.shape[2:], len(found)
    grouped = movement.split_axis(x, 1, groups)
    # Axes: batch, group of offsets, channel, taps, places.
    shape = (*grouped.shape[:3], *kernel, *counts)
    offsets = movement.checked_reshape(
        node[2].widened(), (batch, groups, 1, *kernel, spatial, *counts)
    )

    def taps(axis: int) -> list[Tap]:
        w, shift = found[axis], movement.select(offsets, 3 + spatial, axis)
        tap, place = (
            movement.along(creation.iota(node.builder, (shape[i],), 0, x.dtype), i, len(shape))
            for i in (3 + axis, 3 + spatial + axis)
        )
        return sampling.linear_taps(place * w.stride + tap * w.dilation - _number(w.low, x) + shift)

    samples = sampling.interpolate(grouped, shape, [*LOOPS[:3], *map(taps, range(spatial))], 0)
    if (mask := node.optional(4)) is not None:
        samples = samples * movement.checked_reshape(mask.widened(), movement.replaced(shape, 2, 1))
    filters = movement.split_axis(
        movement.merge_axes(weights, 1, weights.rank), 0, node.get("group")
    )
    columns = movement.checked_reshape(
        samples, (batch, filters.shape[0], filters.shape[2], *counts)
    )
    places = list(range(spatial))
    result = einsum([columns, filters], [[*"ngk", *places], "gfk"], [*"ngf", *places])
    return add_bias(movement.merge_axes(result, 1, 3), node.optional(3)).astype(node[0].dtype)


def _column(boxes: Tensor, position: int) -> Tensor:
    """One number of each box, on the first of the axes box, cells, samples and channel."""
    return movement.along(movement.select(boxes, 1, position), 0, 6)


def _positions(like: Tensor, size: Dim, axis: int) -> Tensor:
    return movement.along(creation.iota(like.builder, (size,), 0, like.dtype), axis, 6)


def _most(node: Node, counts: Tensor) -> Dim:
    most = maximum(reductions.reduce(counts.astype(INT64), "max"), 1)
    return node.scope.size(node.scope.elements(most)[0])


def _read_channels(x: Tensor, shape: Sequence[Dim], *taps: Sequence[Tap]) -> Tensor:
    """With the channels last, each tap loads whole vectors."""
    return sampling.interpolate(movement.move_axis(x, 1, 3), shape, [*taps, LOOPS[5]])


@RULES.add("RoiAlign")
def roi_align(node: Node) -> Tensor:
    x, boxes = node[0].widened(), conform(node[1].widened(), (node[2].size, 4))
    modes = {"half_pixel": True, "output_half_pixel": False}
    aligned = node.choice("coordinate_transformation_mode", modes, "output_half_pixel")
    cells, ratio = (node.get("output_height"), node.get("output_width")), node.get("sampling_ratio")
    taps, counts, used, samples = [], [], [], []
    for axis in (0, 1):
        start, end = (
            _column(boxes, i - axis) * node.get("spatial_scale") - 0.5 * aligned for i in (1, 3)
        )
        cell = (end - start if aligned else maximum(end - start, 1)) / cells[axis]
        counts.append(creation.full_like(cell, ratio) if ratio else maximum(ceil(cell), 0))
        samples.append(ratio or _most(node, counts[axis]))
        sample, size = _positions(x, samples[axis], 3 + axis), _number(x.shape[2 + axis], x)
        place = (
            start
            + _positions(x, cells[axis], 1 + axis) * cell
            + (sample + 0.5) * cell / maximum(counts[axis], 1)
        )
        used.append(sample < counts[axis])
        inside = used[axis] & (place >= -1) & (place <= size)
        pairs = sampling.linear_taps(clip(place, 0, size - 1))
        taps.append([Tap(i, where(inside, w, 0)) for i, w in pairs if w is not None])
    shape = (boxes.shape[0], *cells, *samples, x.shape[1])
    image = [Tap(movement.along(indexing.checked_indices(node[2], x.shape[0]), 0, 6))]
    if node.choice("mode", {"avg": True, "max": False}):
        sums = reductions.reduce(_read_channels(x, shape, image, *taps), "add", [3, 4], True)
        result = sums / maximum(counts[0] * counts[1], 1)
    else:
        # The standard takes the largest of the weighted corners, not of their sum.
        corners = [_read_channels(x, shape, image, [a], [b]) for a in taps[0] for b in taps[1]]
        peak = where(used[0] & used[1], reduce(maximum, corners), -math.inf)
        result = where(counts[0] * counts[1] > 0, reductions.reduce(peak, "max", [3, 4], True), 0)
    return movement.move_axis(movement.squeeze(result, [3, 4]), 3, 1).astype(node[0].dtype)


@RULES.add("MaxRoiPool")
def max_roi_pool(node: Node) -> Tensor:
    x, boxes, cells = node[0], node[1].widened(), node.get("pooled_shape")
    taps, used, samples = [], [], []
    for axis in (0, 1):
        start, end = (
            primitive("round", _column(boxes, i - axis) * node.get("spatial_scale")) for i in (2, 4)
        )
        step, cell = (
            maximum(end - start + 1, 1) / cells[axis],
            _positions(boxes, cells[axis], 1 + axis),
        )
        size = _number(x.shape[2 + axis], boxes)
        low, high = (
            clip(edge + start, 0, size) for edge in (floor(cell * step), ceil((cell + 1) * step))
        )
        samples.append(_most(node, high - low))
        place = low + _positions(boxes, samples[axis], 3 + axis)
        used.append(place < high)
        taps.append([Tap(place.astype(INT64))])
    image = [Tap(indexing.checked_indices(_column(boxes, 0).astype(INT64), x.shape[0]))]
    shape, inside = (boxes.shape[0], *cells, *samples, x.shape[1]), used[0] & used[1]
    values = where(inside, _read_channels(x, shape, image, *taps), -math.inf)
    peaks = reductions.reduce(values, "max", [3, 4])
    return movement.move_axis(where(reductions.reduce(inside, "or", [3, 4]), peaks, 0), 3, 1)


@RULES.add("AffineGrid")
def affine_grid(node: Node) -> Tensor:
    # The standard's body squeezes every axis of size 1, and so fails on a batch of one.
    batch, _, *sizes = node.sizes(1)
    theta = conform(node[0].widened(), (batch, len(sizes), len(sizes) + 1))

    def coordinate(axis: int) -> Tensor:
        place = creation.iota(node.builder, sizes, axis, theta.dtype)
        size = _number(sizes[axis], theta)
        if node.get("align_corners"):
            return where(size > 1, 2 * place / (size - 1), 0) - 1
        return (2 * place + 1) / size - 1

    points = [coordinate(axis) for axis in reversed(range(len(sizes)))]
    grid = movement.stack([*points, creation.full_like(points[0], 1)], -1)
    axes = list(range(len(sizes)))
    return einsum([grid, theta], [[*axes, "j"], "nij"], ["n", *axes, "i"]).astype(node[0].dtype)
