"""Softmax and the normalisations. They work in f32 on 16-bit floats, and round once."""

import math
from collections.abc import Sequence

from tilewright.frontends.library.creation import full
from tilewright.frontends.library.elementwise import composite, exp, log1p, sqrt
from tilewright.frontends.library.movement import along, merge_axes, replaced, split_axis, unsqueeze
from tilewright.frontends.library.reductions import accumulate, mean, reduce
from tilewright.frontends.library.tensor import Tensor, elementwise, where
from tilewright.ir.maps import identity


def _shifted(x: Tensor, axis: int) -> Tensor:
    wide = x.widened()
    return wide - reduce(wide, "max", [axis], keepdims=True)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    powers = exp(_shifted(x, axis))
    return (powers / reduce(powers, "add", [axis], keepdims=True)).astype(x.dtype)


def stepwise_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """With the powers and their sum rounded to the dtype, unless the sum would overflow it."""
    powers = exp(_shifted(x, axis)).astype(x.dtype).widened()
    exact = reduce(powers, "add", [axis], keepdims=True)
    rounded = exact.astype(x.dtype).widened()
    return (powers / where(rounded < math.inf, rounded, exact)).astype(x.dtype)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    shifted = _shifted(x, axis)
    axis = x.axis(axis)

    def body(element: Tensor, others: Tensor, peaks: Tensor) -> list[Tensor]:
        # The peak's term is 1. Kept apart from the others, it cannot round a tiny sum away.
        is_peak = element.equal(0)
        return [others + where(is_peak, 0, exp(element)), peaks + is_peak.astype(peaks.dtype)]

    zeros = full(x.builder, replaced(x.shape, axis), 0, shifted.dtype)
    loops = identity(x.rank)
    others, peaks = accumulate(
        x.shape, [(shifted, loops)], [zeros] * 2, replaced(loops, axis), body
    )
    return (shifted - unsqueeze(log1p(others + (peaks - 1)), [axis])).astype(x.dtype)


def _inverse_root(squares: Tensor, epsilon: float) -> Tensor:
    return elementwise(lambda square: 1 / sqrt(square + epsilon), squares)


def moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The widened `x` less its mean, the mean and the variance. The last two keep their axes."""
    wide = x.widened()
    average = mean(wide, axes, keepdims=True)
    centred = wide - average
    return centred, average, mean(centred * centred, axes, keepdims=True)


def standardize(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """The widened `x` at mean 0 and variance 1, with its mean and its inverse deviation."""
    centred, average, variance = moments(x, axes)
    inverse = _inverse_root(variance, epsilon)
    return centred * inverse, average, inverse


@composite
def affine(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if scale is None else x * scale.astype(x.dtype)
    return x if bias is None else x + bias.astype(x.dtype)


def layer_norm(
    x: Tensor, axes: Sequence[int], scale: Tensor | None, bias: Tensor | None, epsilon: float
) -> Tensor:
    return affine(standardize(x, axes, epsilon)[0], scale, bias).astype(x.dtype)


def inverse_root_mean_square(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    wide = x.widened()
    return _inverse_root(mean(wide * wide, axes, keepdims=True), epsilon)


def rms_norm(x: Tensor, axes: Sequence[int], scale: Tensor | None, epsilon: float) -> Tensor:
    normal = x.widened() * inverse_root_mean_square(x, axes, epsilon)
    return affine(normal, scale, None).astype(x.dtype)


def channel_affine(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    """`scale` and `bias` have one element for each position on axis 1."""
    return affine(x, *(None if v is None else along(v, 1, x.rank) for v in (scale, bias)))


def group_norm(
    x: Tensor, groups: int, scale: Tensor | None, bias: Tensor | None, epsilon: float
) -> Tensor:
    grouped = merge_axes(split_axis(x, 1, groups), 2, x.rank + 1)
    normal = standardize(grouped, [2], epsilon)[0].reshape(x.shape)
    return channel_affine(normal, scale, bias).astype(x.dtype)


def batch_norm(
    x: Tensor,
    average: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
) -> Tensor:
    """Normalise axis 1 with the given statistics."""
    wide = x.widened()
    factor = affine(_inverse_root(variance.astype(wide.dtype), epsilon), scale, None)
    centred = wide - along(average.astype(wide.dtype), 1, x.rank)
    return channel_affine(centred, factor, bias).astype(x.dtype)
