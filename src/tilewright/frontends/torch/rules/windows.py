"""Convolution and pooling, and their gradients."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tilewright.errors import UnsupportedError
from tilewright.frontends.library import creation, indexing, movement, reductions, windows
from tilewright.frontends.library.contractions import contract
from tilewright.frontends.library.dtypes import INT64, accumulator, identity_of
from tilewright.frontends.library.tensor import Tensor, index, where
from tilewright.frontends.library.windows import Window
from tilewright.frontends.torch.call import Call, Rules
from tilewright.ir import dims
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, identity

rule = Rules()


def _windows(
    spatial: int, sizes: Any, strides: Any, padding: Any, dilations: Any = 1
) -> list[Window]:
    """One number serves every axis, and the strides default to the sizes."""
    given = [
        [x] if isinstance(x, int) else list(x)
        for x in (sizes, strides or sizes, padding, dilations)
    ]
    columns = zip(*(x * spatial if len(x) == 1 else x for x in given), strict=True)
    return [Window(size, stride, gap, pad, pad) for size, stride, pad, gap in columns]


def _spread(
    x: Tensor, weights: Tensor, found: Sequence[Window], groups: int, lengths: Sequence[Dim]
) -> Tensor:
    """The transposed convolution whose result has the given lengths."""
    fitted = [
        replace(w, high=(count - 1) * w.stride + w.span - w.low - length)
        for w, count, length in zip(found, x.shape[2:], lengths, strict=True)
    ]
    return windows.transposed_convolution(x, weights, fitted, groups)


@rule("convolution")
def _convolution(
    call: Call, x: Tensor, weights: Tensor, bias: Tensor | None, *given: Any
) -> Tensor:
    strides, padding, dilations, transposed, _, groups = given
    found = _windows(x.rank - 2, weights.shape[2:], strides, padding, dilations)
    if transposed:
        result = _spread(x.widened(), weights.widened(), found, groups, call.shape[2:])
    else:
        result = windows.convolution(x, weights, found, groups, accumulator(x.dtype))
    return result if bias is None else result + movement.along(bias.astype(result.dtype), 1, x.rank)


def _weight_gradient(x: Tensor, gradient: Tensor, found: Sequence[Window], groups: int) -> Tensor:
    """The loops are group, feature, channel and taps, and then batch and places."""
    rank = 3 + len(found)
    x, _, indices = windows.slide(x, found, 0, rank + 1, 3)
    x, gradient = (movement.split_axis(y, 1, groups) for y in (x, gradient))
    batch, _, features, *places = gradient.shape
    result = contract(
        (groups, features, x.shape[2], *(w.size for w in found), batch, *places),
        (gradient, (LOOPS[rank], *LOOPS[:2], *LOOPS[rank + 1 : rank + 1 + len(found)])),
        (x, (LOOPS[rank], LOOPS[0], LOOPS[2], *indices)),
        rank,
    )
    return movement.merge_axes(result, 0, 2)


@rule("convolution_backward")
def _convolution_backward(
    call: Call, gradient: Tensor, x: Tensor, weights: Tensor, *given: Any
) -> list[Tensor | None]:
    _, strides, padding, dilations, transposed, _, groups, wanted = given
    found = _windows(x.rank - 2, weights.shape[2:], strides, padding, dilations)
    if transposed:
        wide = windows.convolution(gradient, weights, found, groups)
        of_input = movement.strided_slice(wide, [0] * x.rank, x.shape, [1] * x.rank)
        of_weights = _weight_gradient(gradient, x, found, groups)
    else:
        of_input = _spread(gradient, weights, found, groups, x.shape[2:])
        of_weights = _weight_gradient(x, gradient, found, groups)
    results = of_input, of_weights, reductions.reduce(gradient, "add", [0, *range(2, x.rank)])
    return [result if flag else None for result, flag in zip(results, wanted, strict=True)]


def _rounded_up(x: Tensor, found: Sequence[Window], ceil_mode: bool) -> list[Window]:
    return list(map(Window.rounded_up, found, x.shape[-len(found) :]) if ceil_mode else found)


def _max_pool(spatial: int, call: Call, x: Tensor, *given: Any) -> list[Tensor | None]:
    found = _rounded_up(x, _windows(spatial, *given[:4]), given[4])
    if not call.wants(1):
        return [windows.reduce_window(x, "max", found), None]
    lead, lowest = x.rank - spatial, identity_of("max", x.dtype)
    padded, counts, indices = windows.slide(x, found, lowest, lead, x.rank)

    def choose(element: Tensor, best: Tensor, place: Tensor) -> list[Tensor]:
        builder = element.builder
        flat: Dim = 0
        wins = (element > best) | element.unequal(element) | (place < 0)
        for position, w, size in zip(indices, found, x.shape[lead:], strict=True):
            flat = flat * size + position - w.low
            if (w.low, w.high) != (0, 0):
                inside = index(builder, position - w.low)
                wins = wins & (inside >= 0) & (inside < index(builder, size))
        return [where(wins, element, best), where(wins, index(builder, flat), place)]

    shape = (*x.shape[:lead], *counts)
    inits = [creation.full(call.builder, shape, *pair) for pair in ((lowest, x.dtype), (-1, INT64))]
    extents, inputs = (*shape, *(w.size for w in found)), [(padded, (*LOOPS[:lead], *indices))]
    return [*reductions.accumulate(extents, inputs, inits, identity(x.rank), choose)]


def _max_pool_backward(spatial: int, _: Call, gradient: Tensor, x: Tensor, *given: Any) -> Tensor:
    def flat(y: Tensor) -> Tensor:
        return y.reshape((dims.product(y.shape[:-spatial]), dims.product(y.shape[-spatial:])))

    zeros = creation.full_like(flat(x), 0)
    spread = indexing.scatter_along_axis(zeros, flat(given[-1]), flat(gradient), 1, operator.add)
    return spread.reshape(x.shape)


def _average_pool(spatial: int, _: Call, x: Tensor, *given: Any) -> Tensor:
    sizes, strides, padding, ceil_mode, count_padding, divisor = given
    declared = _windows(spatial, sizes, strides, padding)
    found = _rounded_up(x, declared, ceil_mode)
    if divisor:
        return windows.reduce_window(x.widened(), "add", found) / int(divisor)
    return windows.average_pool(x, found, [(w.low, w.high) for w in declared] * count_padding)


def _shared_out(gradient: Tensor, x: Tensor, found: Sequence[Window]) -> Tensor:
    """Add each element of `gradient` to all of its window."""
    spatial = len(found)
    planes = gradient.reshape((dims.product(x.shape[:-spatial]), 1, *gradient.shape[-spatial:]))
    ones = creation.full(x.builder, (1, 1, *(w.size for w in found)), 1, planes.dtype)
    return _spread(planes, ones, found, 1, x.shape[-spatial:]).reshape(x.shape)


def _average_pool_backward(
    spatial: int, call: Call, gradient: Tensor, x: Tensor, *given: Any
) -> Tensor:
    found = _rounded_up(x, _windows(spatial, *given[:3]), given[3])
    ones = creation.full(call.builder, x.shape[-spatial:], 1, accumulator(x.dtype))
    share = _average_pool(spatial, call, ones, *given) / windows.reduce_window(ones, "add", found)
    return _shared_out(gradient.widened() * share, x, found)


for _n in (2, 3):
    rule[f"max_pool{_n}d_with_indices"] = partial(_max_pool, _n)
    rule[f"max_pool{_n}d_with_indices_backward"] = partial(_max_pool_backward, _n)
    rule[f"avg_pool{_n}d"] = partial(_average_pool, _n)
    rule[f"avg_pool{_n}d_backward"] = partial(_average_pool_backward, _n)


@rule("_adaptive_avg_pool2d_backward")
def _adaptive_pool_backward(call: Call, gradient: Tensor, x: Tensor) -> Tensor:
    sizes = [dims.divide_exactly(x.shape[axis], gradient.shape[axis]) for axis in (-2, -1)]
    if not all(isinstance(size, int) for size in sizes):
        raise UnsupportedError("with windows of unequal sizes")
    return _average_pool_backward(2, call, gradient, x, sizes, sizes, 0, False, True, None)
