"""Ops on quantized tensors."""

from collections.abc import Callable

import numpy as np

from tilewright.errors import ParseError
from tilewright.frontends.library import movement, quantized, reductions
from tilewright.frontends.library.dtypes import FLOAT32, is_float
from tilewright.frontends.library.elementwise import maximum, minimum
from tilewright.frontends.library.quantized import Quantized
from tilewright.frontends.library.tensor import Tensor, conform, where
from tilewright.frontends.onnx.node import Node, Rules
from tilewright.frontends.onnx.rules.windows import windows_of

RULES = Rules()

UINT8 = np.dtype(np.uint8)


def zero_point(node: Node, position: int) -> Tensor | None:
    """None also where it is known to be all zeros, which saves the correction."""
    zero = node.optional(position)
    known = None if zero is None else node.scope.known(zero)
    return None if known is not None and not known.astype(np.int64).any() else zero


def spread(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    """A scale or a zero point for all of `x` or for one axis, with the rank of `x`."""
    shape = [1] * x.rank
    if parameter.size == 1:
        return parameter.reshape(shape)
    if parameter.rank > 1:
        return movement.unsqueeze(parameter, range(x.rank - parameter.rank))
    size = x.shape[x.axis(axis)]
    vector = conform(parameter, (size,), "the sizes of an axis and of its scales")
    return vector.reshape(movement.replaced(shape, x.axis(axis), size))


def operand(node: Node, values: int, scale: int, zero: int, axis: int) -> Quantized:
    """The quantized tensor that three of the inputs make up."""
    x, point = node[values], zero_point(node, zero)
    return Quantized(
        x, spread(node[scale], x, axis), None if point is None else spread(point, x, axis)
    )


def requantize(node: Node, x: Tensor, scale: int, like: Tensor) -> Tensor:
    """Quantize by the scale at this position, and the zero point after it."""
    zero = node.optional(scale + 1)
    ratio = x / spread(node[scale], x, 1).astype(x.dtype)
    if zero is None:
        return quantized.saturate(ratio, None, like.dtype)
    return quantized.saturate(ratio, spread(zero, x, 1), zero.dtype)


def _scaled(node: Node, function: Callable[[Quantized], Tensor]) -> Tensor:
    """An elementwise function of what the first three inputs make up."""
    axis, size = node.get("axis", 1), node.get("block_size", 0)
    if size < 0:
        raise ParseError(f"block_size must not be negative, but is {size}")
    if not size:
        return function(operand(node, 0, 1, 2, axis))
    parts = Quantized(node[0], node[1], zero_point(node, 2))
    return parts.in_blocks(node[0].axis(axis), size, function)


@RULES.add("QuantizeLinear")
def quantize_linear(node: Node) -> Tensor:
    zero = node.optional(2)
    dtype = node.dtype("output_dtype", UINT8 if zero is None else zero.dtype)
    if is_float(dtype):
        raise ParseError(f"cannot quantize to {dtype}")
    precision = node.dtype("precision", node[1].dtype if node[1].is_float else FLOAT32)

    def quantize(x: Quantized) -> Tensor:
        ratio = x.values.astype(precision) / x.scale.astype(precision)
        return quantized.saturate(ratio, x.zero, dtype)

    return _scaled(node, quantize)


@RULES.add("DequantizeLinear")
def dequantize_linear(node: Node) -> Tensor:
    def dequantize(x: Quantized) -> Tensor:
        result = x.dequantize(node.dtype("output_dtype", x.scale.dtype))
        if x.values.value.element.bits == 8 and not node.get("block_size", 0):
            node.scope.context.dequantized[result.value] = x
        return result

    return _scaled(node, dequantize)


def quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The standard's body, but for a tensor of zeros, where that divides 0 by 0."""
    low = minimum(reductions.reduce(x, "min"), 0)
    extent = maximum(reductions.reduce(x, "max"), 0) - low
    scale = where(extent.equal(0), 1, extent / 255)
    zero = quantized.saturate(-low / scale, None, UINT8)
    return quantized.saturate(x / scale, zero, UINT8), scale, zero


RULES["DynamicQuantizeLinear"] = lambda node: quantize_dynamically(node[0])


@RULES.add("MatMulInteger")
def matmul_integer(node: Node) -> Tensor:
    a, b, a_zero, b_zero = node[0], node[1], zero_point(node, 2), zero_point(node, 3)
    a_zero = None if a_zero is None else spread(a_zero, a, -2)
    b_zero = None if b_zero is None else spread(b_zero, b, -1)
    return quantized.integer_matmul(a, a_zero, b, b_zero)


@RULES.add("QLinearMatMul")
def qlinear_matmul(node: Node) -> Tensor:
    product = quantized.scaled_matmul(operand(node, 0, 1, 2, -2), operand(node, 3, 4, 5, -1))
    return requantize(node, product, 6, node[0])


@RULES.add("ConvInteger")
def conv_integer(node: Node) -> Tensor:
    x, weights = node[0], node[1]
    x_zero, weight_zero = zero_point(node, 2), zero_point(node, 3)
    x_zero = None if x_zero is None else movement.checked_reshape(x_zero, ())
    windows = windows_of(node, x, weights.shape[2:])
    return quantized.integer_convolution(
        x, x_zero, weights, weight_zero, windows, node.get("group")
    )


@RULES.add("QLinearConv")
def qlinear_conv(node: Node) -> Tensor:
    x, weights = operand(node, 0, 1, 2, 1), operand(node, 3, 4, 5, 0)
    if not x.is_uniform(1):
        raise ParseError("the input must have one scale and one zero point")
    windows = windows_of(node, x.values, weights.values.shape[2:])
    result = quantized.scaled_convolution(x, weights, windows, node.get("group"), node.optional(8))
    return requantize(node, result, 6, x.values)
