"""Ops on quantized tensors."""

import numpy as np

from tilewright.errors import ParseError
from tilewright.frontends.library import movement, quantized, reductions
from tilewright.frontends.library.dtypes import FLOAT32, is_float
from tilewright.frontends.library.elementwise import maximum, minimum
from tilewright.frontends.library.quantized import Quantized
from tilewright.frontends.library.tensor import Tensor, conform, where
from tilewright.frontends.onnx.node import Node, Rules
from tilewright.frontends.onnx.rules.windows import windows_of
from tilewright.ir import dims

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


def blocked(x: Tensor, scale: Tensor, zero: Tensor | None, axis: int, block: int) -> Quantized:
    """`x` with one axis padded and split into blocks, each of which has its own scale."""
    count = dims.ceildiv(x.shape[axis], block)
    shape = movement.replaced(x.shape, axis, count)

    def per_block(parameter: Tensor) -> Tensor:
        return movement.unsqueeze(conform(parameter, shape, "the counts of blocks"), [axis + 1])

    padded = movement.pad_axis(x, axis, 0, count * block - x.shape[axis])
    blocks = padded.reshape(movement.replaced(x.shape, axis, count, block))
    return Quantized(blocks, per_block(scale), None if zero is None else per_block(zero))


def unblocked(blocks: Tensor, like: Tensor, axis: int) -> Tensor:
    return movement.narrow(movement.merge_axes(blocks, axis, axis + 2), axis, 0, like.shape[axis])


def _parts(node: Node) -> tuple[Quantized, int | None]:
    """The first three inputs, and the axis that is split into blocks, if any."""
    axis, block = node.get("axis", 1), node.get("block_size", 0)
    if not block:
        return operand(node, 0, 1, 2, axis), None
    axis = node[0].axis(axis)
    return blocked(node[0], node[1], zero_point(node, 2), axis, block), axis


@RULES.add("QuantizeLinear")
def quantize_linear(node: Node) -> Tensor:
    (parts, axis), zero = _parts(node), node.optional(2)
    dtype = node.dtype("output_dtype", UINT8 if zero is None else zero.dtype)
    if is_float(dtype):
        raise ParseError(f"cannot quantize to {dtype}")
    precision = node.dtype("precision", parts.scale.dtype if parts.scale.is_float else FLOAT32)
    ratio = parts.values.astype(precision) / parts.scale.astype(precision)
    result = quantized.saturate(ratio, parts.zero, dtype)
    return result if axis is None else unblocked(result, node[0], axis)


@RULES.add("DequantizeLinear")
def dequantize_linear(node: Node) -> Tensor:
    parts, axis = _parts(node)
    result = parts.dequantize(node.dtype("output_dtype", parts.scale.dtype))
    if axis is not None:
        return unblocked(result, node[0], axis)
    if parts.values.value.element.bits == 8:
        node.scope.context.dequantized[result.value] = parts
    return result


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
