"""Elementwise functions and activations. Each takes tensors or scalars, and makes one generic."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, wraps

from tilewright.frontends.library.dtypes import DType, element_of
from tilewright.frontends.library.tensor import Operand, Tensor, elementwise, primitive, where

exp, expm1, log, log1p, sqrt, rsqrt, tanh, erf, erfc, sin, cos, floor, ceil, roundeven = (
    partial(primitive, name)
    for name in "exp expm1 log log1p sqrt rsqrt tanh erf erfc sin cos floor ceil roundeven".split()
)
maximum, minimum = partial(primitive, "max"), partial(primitive, "min")


def composite(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Lift a function of scalars to tensors. It works in f32 on 16-bit floats and rounds once.

    The result has the first operand's dtype.
    """

    def body(first: Tensor, *others: Operand) -> Tensor:
        wide = (x.widened() if isinstance(x, Tensor) else x for x in (first, *others))
        return function(*wide).astype(first.dtype)

    return wraps(function)(lambda *operands: elementwise(body, *operands))


def is_nan(x: Tensor) -> Tensor:
    return elementwise(lambda x: x.unequal(x), x)


def bitcast(x: Tensor, dtype: DType) -> Tensor:
    """The bits of `x` as another dtype of the same width."""
    element = element_of(dtype)
    if element is x.value.element:
        return x.astype(dtype)
    return elementwise(
        lambda x: Tensor(x.builder, x.builder.cast("bitcast", x.value, element), dtype), x
    )


@composite
def clip(x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


@composite
def sign(x: Tensor) -> Tensor:
    """Zeros and NaN stay as they are."""
    return where(x > 0, 1, where(x < 0, -1, x))


@composite
def floor_mod(x: Tensor, y: Operand) -> Tensor:
    """The remainder that has the divisor's sign, as Python's `%`."""
    rest = primitive("rem", x, y)
    return where(rest.unequal(0) & ((rest < 0) ^ (y < 0)), rest + y, rest)


def relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


@composite
def leaky_relu(x: Tensor, slope: Operand) -> Tensor:
    return where(x < 0, x * slope, x)


@composite
def sigmoid(x: Tensor) -> Tensor:
    # exp(-|x|) cannot overflow, so the small results of the left tail keep their digits.
    small = exp(-abs(x))
    return where(x >= 0, 1, small) / (1 + small)


@composite
def silu(x: Tensor) -> Tensor:
    return x * sigmoid(x)


@composite
def softplus(x: Tensor) -> Tensor:
    return maximum(x, 0) + log1p(exp(-abs(x)))


@composite
def mish(x: Tensor) -> Tensor:
    return x * tanh(softplus(x))


@composite
def elu(x: Tensor, alpha: Operand) -> Tensor:
    return where(x < 0, alpha * expm1(x), x)


@composite
def hard_sigmoid(x: Tensor, alpha: float, beta: float) -> Tensor:
    return clip(x * alpha + beta, 0, 1)


@composite
def gelu(x: Tensor) -> Tensor:
    return x * 0.5 * (1 + erf(x * math.sqrt(0.5)))


@composite
def gelu_tanh(x: Tensor) -> Tensor:
    return x * 0.5 * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
