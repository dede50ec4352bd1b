"""Computes a 3x3 convolution with fewer multiplications, by Winograd's minimal filtering.

A tile of m x m results takes (m + 2)^2 products for each pair of channels, in place of 9 m^2.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tilewright.errors import InputError
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Module, Op, Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, Map, as_projection, identity, loops_in, projection
from tilewright.ir.rewrite import Declined, Remark, Rewrite, rewrite
from tilewright.ir.tensor import Generic, Layout, Pad
from tilewright.ir.types import F32, Array, TensorType
from tilewright.transforms.contraction import add_initial, find_contraction, is_zero, multiply_add
from tilewright.transforms.layout.packing import pack, unpack

TAPS = 3
POINTS = {2: (0, 1, -1), 3: (0, 1, -1, 2), 4: (0, 0.625, -0.625, 1.5, -1.5)}
"""Where each tile's polynomials are evaluated, besides at infinity. Points near 1 round least."""


@dataclass(frozen=True, slots=True)
class Convolution:
    """The loops of a 3x3 convolution with unit strides and dilations."""

    op: Generic
    image: int
    """Which input the window slides over."""
    items: tuple[int, ...]
    positions: tuple[int, ...]
    taps: tuple[int, ...]
    groups: tuple[int, ...]
    channels: tuple[int, ...]
    features: tuple[int, ...]

    def sizes(self, loops: Sequence[int]) -> list[Dim]:
        return [self.op.extents[loop] for loop in loops]


Control: TypeAlias = Callable[[Convolution], int | None]
"""The side of a tile of results: 2, 3 or 4."""


def fixed_tile(tile: int = 4) -> Control:
    """The control that rewrites every convolution that it can."""
    return lambda _: tile


def winograd(module: Module, control: Control, remarks: list[Remark] | None = None) -> Module:
    def rule(b: Builder, op: Op) -> Rewrite:
        conv = find_convolution(op) if isinstance(op, Generic) else None
        if not isinstance(conv, Convolution):
            return conv
        tile = control(conv)
        if tile is not None and tile not in POINTS:
            raise InputError(f"winograd: a tile is 2, 3 or 4, not {tile}")
        return None if tile is None else [minimal_filtering(b, conv, tile)]

    return rewrite(module, rule, remarks)


def find_convolution(op: Generic) -> Convolution | Declined | None:
    found = find_contraction(op)
    if found is None or not (found.windowed and found.multiply_add):
        return None
    if any(value.type != TensorType(value.shape, F32) for value in op.operands):
        return Declined("an operand is not a plain tensor of f32")
    image = int(as_projection(op.maps[0] or ()) is not None)
    indices, weights = op.maps[image] or (), op.maps[1 - image] or ()
    windows = [
        (position, tap)
        for index in indices
        for position in loops_in(index) - op.reductions - loops_in(*weights)
        for tap in loops_in(index) & op.reductions
        if index == LOOPS[position] + LOOPS[tap] and op.extents[tap] == TAPS
    ]
    if len(windows) != 2:
        return Declined("the window is not 3x3 with unit strides and dilations")
    positions, taps = zip(*windows, strict=True)
    rows, features = (found.n, found.m) if image else (found.m, found.n)
    items = tuple(loop for loop in rows if loop not in positions)
    channels = tuple(loop for loop in found.k if loop not in taps)
    if not channels or not features:
        return Declined("the convolution is depthwise, so no transformed tile is used twice")
    conv = Convolution(op, image, items, positions, taps, found.batch, channels, features)
    for value, used, (wanted, sizes) in zip(
        (op.inputs[image], op.inputs[1 - image], op.result),
        (indices, weights, op.result_maps[0]),
        _axes(conv),
        strict=True,
    ):
        axes = set(zip(used, value.shape, strict=True))
        if len(used) != len(wanted) or axes != set(zip(wanted, sizes, strict=True)):
            return Declined("an operand has axes besides those of a convolution")
    return conv


def _axes(conv: Convolution) -> list[tuple[Map, list[Dim]]]:
    """The indices and sizes of the image, the weights and the result, with channels last."""
    depth = (*conv.groups, *conv.channels)
    windows = [LOOPS[p] + LOOPS[t] for p, t in zip(conv.positions, conv.taps, strict=True)]
    sides = [size + TAPS - 1 for size in conv.sizes(conv.positions)]
    image = (*projection(conv.items), *windows, *projection(depth))
    weights = (*conv.taps, *depth, *conv.features)
    result = (*conv.items, *conv.positions, *conv.groups, *conv.features)
    return [
        (image, [*conv.sizes(conv.items), *sides, *conv.sizes(depth)]),
        *((projection(loops), conv.sizes(loops)) for loops in (weights, result)),
    ]


def minimal_filtering(b: Builder, conv: Convolution, tile: int) -> Value:
    """Transform the tiles and the weights, multiply them point by point, and transform back.

    before:  y[o, h, w] += x[c, h + i, w + j] * f[o, c, i, j]
    after:   u[i, j, c, o] = G f G';  v[i, j, t, c] = B' x B, for each tile t
             m[i, j, t, o] += v[i, j, t, c] * u[i, j, c, o]
             y = A' m A, and directly where that is not finite
    """
    op, row = conv.op, len(conv.items)
    (image_map, _), (weight_map, _), (result_map, result_shape) = _axes(conv)
    to_points, weight_matrix, from_points = _matrices(tile)
    counts = [dims.ceildiv(size, tile) for size in conv.sizes(conv.positions)]
    extents = list(op.extents)
    for position, count in zip(conv.positions, counts, strict=True):
        extents[position] = count * tile

    indices = op.maps[conv.image] or ()
    spare = [dims.total(extents[i] - op.extents[i] for i in loops_in(index)) for index in indices]
    x = pack(b, _extend(b, op.inputs[conv.image], spare), _transposing(indices, image_map))
    # One pass for each direction: [h, w] -> [th, i, w] -> [i, j, th, tw].
    v = _combine(b, x, to_points, row, row + 1, (counts[0], tile))
    v = _combine(b, v, to_points, row + 2, 1, (counts[1], tile), first=row + 1)
    u = _transform_weights(b, conv, weight_matrix, weight_map)
    m = _multiply(b, conv, v, u)
    # [i, j, th, tw] -> [i, th, tw, q] -> [th, p, tw, q].
    y = _combine(b, m, from_points, 1, row + 3)
    y = _combine(b, y, from_points, 0, row + 1)

    def directly(b: Builder) -> Value:
        shape = [extents[loop] for loop in as_projection(result_map) or ()]
        inputs = [(x, image_map), (op.inputs[1 - conv.image], op.maps[1 - conv.image])]
        zeros = b.fill(shape, b.constant(0, F32))
        return b.generic(inputs, [(zeros, result_map)], multiply_add, extents)[0]

    sides = [extents[position] for position in conv.positions]
    shape = [*result_shape[:row], *sides, *result_shape[row + 2 :]]
    y = _repair(b, y, shape, row + 1, directly)
    if shape != result_shape:
        y = b.slice(y, [0] * len(shape), result_shape)
    y = unpack(b, y, _transposing(op.result_maps[0], result_map), op.result.shape)
    return add_initial(b, op, y)


def _matrices(tile: int) -> tuple[Array, Array, Array]:
    """B', G and A' of the Toom-Cook algorithm, each with one row for each value that it makes."""
    points = np.array(POINTS[tile], np.float64)
    others = [np.delete(points, at) for at in range(len(points))]
    to_points = [[*np.poly(roots)[::-1], 0] for roots in others] + [np.poly(points)[::-1]]
    scales = [np.prod(point - roots) for point, roots in zip(points, others, strict=True)]

    def evaluation(size: int) -> Array:
        return np.vstack([np.vander(points, size, increasing=True), np.eye(size)[-1]])

    weights = evaluation(TAPS) / np.array([*scales, 1])[:, None]
    return np.array(to_points), weights, evaluation(tile).T


def _transposing(indices: Map, wanted: Map) -> Layout:
    return Layout((), (), tuple(indices.index(index) for index in wanted))


def _extend(b: Builder, x: Value, spare: Sequence[Dim]) -> Value:
    """`x` with zeros after it, in the same pad as those that it has already."""
    if isinstance(pad := x.op, Pad) and is_zero(pad.operands[1]):
        high = [own + more for own, more in zip(pad.high, spare, strict=True)]
        return (
            x if tuple(high) == pad.high else b.pad(pad.operands[0], pad.operands[1], pad.low, high)
        )
    return b.pad(x, b.constant(0, F32), [0] * len(spare), spare)


def _combine(
    b: Builder,
    x: Value,
    matrix: Array,
    axis: int,
    place: int,
    tiles: tuple[Dim, int] | None = None,
    first: int | None = None,
) -> Value:
    """Multiply by `matrix` along `axis`. The rows of the matrix become axis `place` of the result.

    With `tiles`, a count and a step, the axis stays and counts overlapping tiles. Otherwise it
    goes. The axis `first` moves to the front.
    """
    axes: list[int | None] = [a for a in range(len(x.shape)) if tiles or a != axis]
    axes.sort(key=lambda a: a != first)
    axes.insert(place, None)
    sizes: dict[int | None, Dim] = {None: len(matrix), **dict(enumerate(x.shape))}
    start: Dim = 0
    if tiles:
        sizes[axis], start = tiles[0], LOOPS[axes.index(axis)] * tiles[1]
    inputs = [
        (x, tuple(start + at if a == axis else LOOPS[axes.index(a)] for a in range(len(x.shape))))
        for at in range(matrix.shape[1])
    ]

    def body(b: Builder, *elements: Value) -> Value:
        # The schedule unrolls a short loop that no input uses, and the choice then folds away.
        result, *others = (_linear(b, row, elements) for row in matrix)
        for at, other in enumerate(others, 1):
            result = b.select(b.compare("eq", b.dim(LOOPS[place]), at), other, result)
        return result

    return b.compute([sizes[a] for a in axes], inputs, body)[0]


def _linear(b: Builder, factors: Sequence[float], elements: Sequence[Value]) -> Value:
    """The weighted sum, with no work for a factor of 0 and no product for one of 1 or -1."""
    terms = [(factor, x) for factor, x in zip(factors, elements, strict=True) if factor]
    (factor, total), *others = sorted(terms, key=lambda term: term[0] != 1)
    if factor != 1:
        total = b.arith("mulf", total, factor)
    for factor, x in others:
        scaled = x if abs(factor) == 1 else b.arith("mulf", x, factor)
        total = b.arith("subf" if factor == -1 else "addf", total, scaled)
    return total


def _transform_weights(b: Builder, conv: Convolution, matrix: Array, order: Map) -> Value:
    weights, indices = conv.op.inputs[1 - conv.image], conv.op.maps[1 - conv.image] or ()
    rank = len(indices)
    loops = (LOOPS[rank], LOOPS[rank + 1], *LOOPS[2:rank])
    factors = b.constant(matrix, TensorType(matrix.shape, F32))
    inputs: list[tuple[Value, Map]] = [(factors, (LOOPS[side], loops[side])) for side in (0, 1)]
    inputs.append((weights, tuple(loops[order.index(index)] for index in indices)))
    shape = [len(matrix)] * 2 + [weights.shape[indices.index(index)] for index in order[2:]]
    return b.generic(
        inputs,
        [(b.fill(shape, b.constant(0, F32)), identity(rank))],
        lambda b, row, column, x, out: multiply_add(b, b.arith("mulf", row, column), x, out),
    )[0]


def _multiply(b: Builder, conv: Convolution, v: Value, u: Value) -> Value:
    """One matmul for each point, in which all tiles of all images are the rows."""
    points, tiles = v.shape[:2], v.shape[2 : len(conv.items) + 4]
    parts = (conv.groups, conv.features, conv.channels)
    numbers = iter(LOOPS[3:])
    groups, features, channels = ([next(numbers) for _ in loops] for loops in parts)
    rows = dims.product(tiles)
    width = conv.sizes((*conv.groups, *conv.features))
    left = b.reshape(v, (*points, rows, *v.shape[2 + len(tiles) :]))
    (product,) = b.generic(
        [
            (left, (*LOOPS[:3], *groups, *channels)),
            (u, (*LOOPS[:2], *groups, *channels, *features)),
        ],
        [(b.fill((*points, rows, *width), b.constant(0, F32)), (*LOOPS[:3], *groups, *features))],
        multiply_add,
    )
    return b.reshape(product, (*points, *tiles, *width))


def _repair(
    b: Builder, y: Value, shape: Sequence[Dim], kept: int, directly: Callable[[Builder], Value]
) -> Value:
    """`y` under `shape`, with the direct form's result wherever it is not finite.

    The transforms would spread an infinity or a NaN over its tile, and can overflow where the
    direct form does not. Either leaves a value that is not finite, since they only add and scale.
    """
    zero = b.constant(0, F32)
    # Zero times a finite number is zero, and times any other is NaN.
    (rows,) = b.generic(
        [(y, identity(len(y.shape)))],
        [(b.fill(y.shape[:kept], zero), identity(kept))],
        lambda b, x, out: multiply_add(b, x, b.constant(0, F32), out),
    )
    (total,) = b.generic(
        [(rows, identity(kept))],
        [(b.fill((), zero), ())],
        lambda b, x, out: b.arith("addf", out, x),
    )
    y = b.reshape(y, shape)

    def finite_or(b: Builder, fast: Value, direct: Value) -> Value:
        return b.select(b.compare("olt", b.arith("absf", fast), np.inf), fast, direct)

    def repaired(b: Builder) -> Sequence[Value]:
        return b.compute(shape, [(x, identity(len(shape))) for x in (y, directly(b))], finite_or)

    flag = b.extract(total, ())
    return b.branch(b.compare("uno", flag, flag), repaired, lambda _: y)[0]
