"""Quantized ops, and weights of 2, 4 or 8 bits in blocks."""

from collections.abc import Callable
from dataclasses import replace

from tilewright.errors import ParseError
from tilewright.frontends.library import creation, indexing, movement, quantized, reductions
from tilewright.frontends.library.contractions import matmul
from tilewright.frontends.library.dtypes import FLOAT32
from tilewright.frontends.library.elementwise import leaky_relu, sigmoid
from tilewright.frontends.library.quantized import Quantized
from tilewright.frontends.library.tensor import Tensor, conform, elementwise
from tilewright.frontends.onnx.node import Node, Rules
from tilewright.frontends.onnx.rules import normalization, windows
from tilewright.frontends.onnx.rules import quantization as standard
from tilewright.frontends.onnx.rules.microsoft.attention import attend_to_projection
from tilewright.frontends.onnx.rules.microsoft.layers import biased
from tilewright.frontends.onnx.rules.quantization import UINT8, operand, requantize, spread
from tilewright.frontends.onnx.scope import Item
from tilewright.ir import dims
from tilewright.ir.types import I4

RULES = Rules({op: standard.RULES[op] for op in ("QuantizeLinear", "DequantizeLinear")})
UINT4 = I4.dtype(unsigned=True)


def _real(node: Node, position: int) -> Tensor:
    """The input at `position`, dequantized by the two after it."""
    return operand(node, position, position + 1, position + 2, 1).dequantize()


@RULES.add("QLinearAdd", "QLinearMul")
def qlinear_binary(node: Node) -> Tensor:
    a, b = _real(node, 0), _real(node, 3)
    return requantize(node, a + b if node.op == "QLinearAdd" else a * b, 6, node[0])


def _average_pool(node: Node, x: Tensor) -> Tensor:
    node.refuse(channels_last=0)
    return windows.average_pool(replace(node, inputs=[x]))


def _global_average_pool(node: Node, x: Tensor) -> Tensor:
    axes = range(1, x.rank - 1) if node.get("channels_last") else range(2, x.rank)
    return reductions.mean(x, axes, keepdims=True)


def _softmax(node: Node, x: Tensor) -> Tensor:
    attributes = {"axis": node.get("axis", -1)}
    return normalization.softmax(
        replace(node, inputs=[x], version=node.attribute("opset"), attributes=attributes)
    )


_UNARY: dict[str, Callable[[Node, Tensor], Tensor]] = {
    "QLinearSigmoid": lambda node, x: sigmoid(x),
    "QLinearLeakyRelu": lambda node, x: leaky_relu(x, node.get("alpha", 0.01)),
    "QLinearAveragePool": _average_pool,
    "QLinearGlobalAveragePool": _global_average_pool,
    "QLinearSoftmax": _softmax,
}


@RULES.add(*_UNARY)
def qlinear_unary(node: Node) -> Tensor:
    return requantize(node, _UNARY[node.op](node, _real(node, 0)), 3, node[0])


@RULES.add("QLinearConcat")
def qlinear_concat(node: Node) -> Tensor:
    parts = [requantize(node, _real(node, i), 0, node[i]) for i in range(2, len(node.inputs), 3)]
    return movement.concat(parts, node.attribute("axis"))


@RULES.add("QGemm")
def qgemm(node: Node) -> Tensor:
    a = operand(node, 0, 1, 2, 0)
    b = operand(node, 3, 4, 5, 0 if node.get("transB") else 1)
    a, b = (
        x.map(lambda part: part.transpose((1, 0))) if node.get(name) else x
        for x, name in ((a, "transA"), (b, "transB"))
    )
    sums = biased(quantized.integer_matmul(a.values, a.zero, b.values, b.zero), node.optional(6))
    result = sums.astype(FLOAT32) * (a.scale * b.scale * node.get("alpha", 1.0))
    return result if node.optional(7) is None else requantize(node, result, 7, node[0])


@RULES.add("MatMulIntegerToFloat")
def matmul_integer_to_float(node: Node) -> Tensor:
    product = quantized.scaled_matmul(operand(node, 0, 2, 4, -2), operand(node, 1, 3, 5, -1))
    return biased(product, node.optional(6)).astype(node[2].dtype)


@RULES.add("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(node: Node) -> Tensor:
    values, scale, zero = standard.quantize_dynamically(node[0])
    a = Quantized(values, spread(scale, values, 0), spread(zero, values, 0))
    return biased(quantized.scaled_matmul(a, operand(node, 1, 2, 3, -1)), node.optional(4))


@RULES.add("QAttention")
def quantized_attention(node: Node) -> tuple[Item, ...]:
    product = quantized.scaled_matmul(operand(node, 0, 3, 6, -2), operand(node, 1, 4, 7, -1))
    projected = biased(product, node[2]).astype(node[2].dtype)
    return attend_to_projection(node, projected, node.optional(5), node.optional(8), None)


def _bits(node: Node) -> int:
    return node.choice("bits", {2: 2, 4: 4, 8: 8}, 4)


def _block_size(size: int) -> int:
    if size < 1:
        raise ParseError(f"block_size must be positive, but is {size}")
    return size


def _unpacked(packed: Tensor, bits: int) -> Tensor:
    """The fields of each byte along the last axis, lowest first."""
    if bits == 8:
        return packed
    shifts = creation.iota(packed.builder, (8 // bits,), 0, UINT8) * bits
    fields = elementwise(
        lambda byte, shift: ((byte >> shift) & (2**bits - 1)).astype(UINT4),
        movement.unsqueeze(packed, [-1]),
        shifts,
    )
    return movement.merge_axes(fields, packed.rank - 1, packed.rank + 1)


@RULES.add("MatMulNBits")
def matmul_n_bits(node: Node) -> Tensor:
    node.refuse(4, weight_prepacked=0)
    depth, columns = (node.attribute(name) for name in ("K", "N"))
    block = _block_size(node.attribute("block_size"))
    bits, blocks = _bits(node), dims.ceildiv(depth, block)
    packed = movement.checked_reshape(node[1], (columns, blocks, block * bits // 8))
    scales = movement.checked_reshape(node[2], (columns, blocks))
    if (zeros := node.optional(3)) is None:
        zeros = creation.full_like(scales, 2 ** (bits - 1))
    elif zeros.is_float:
        zeros = movement.checked_reshape(zeros, scales.shape)
    else:
        rows = movement.checked_reshape(zeros, (columns, dims.ceildiv(blocks * bits, 8)))
        zeros = movement.narrow(_unpacked(rows, bits), 1, 0, blocks)
    x = conform(node[0].widened(), (*node[0].shape[:-1], depth), "contracted sizes")
    x = movement.pad_axis(x, -1, 0, blocks * block - depth)
    fields = movement.merge_axes(_unpacked(packed, bits), 1, 3)
    weights = Quantized(fields, scales, zeros).in_blocks(1, block, Quantized.dequantize)
    result = matmul(x, weights.transpose((1, 0)))
    return biased(result, node.optional(5)).astype(node[0].dtype)


@RULES.add("GatherBlockQuantized")
def gather_block_quantized(node: Node) -> Tensor:
    data, scales, zeros = node[0], node[2], node.optional(3)
    axis, along = data.axis(node.get("gather_axis", 0)), data.axis(node.get("quantize_axis", 1))
    size, bits = _block_size(node.get("block_size", 128)), _bits(node)
    is_packed = data.dtype == UINT8
    if is_packed and axis == data.rank - 1 and bits < 8:
        raise ParseError("cannot gather along the axis whose elements share bytes")
    indices = indexing.checked_indices(node[1], data.shape[axis])
    x = Quantized(data, scales, zeros)
    if axis != along:
        # Gathering first dequantizes only the rows that are used.
        x = x.map(lambda part: indexing.take(part, indices, axis))
    if is_packed:
        if x.zero is None:
            zeros = creation.full_like(x.scale, 2 ** (bits - 1))
        else:
            zeros = movement.narrow(_unpacked(x.zero, bits), -1, 0, x.scale.shape[-1])
        x = Quantized(_unpacked(x.values, bits), x.scale, zeros)
    split = along + (indices.rank - 1) * (along > axis)
    result = x.in_blocks(split, size, lambda part: part.dequantize(scales.dtype))
    return result if axis != along else indexing.take(result, indices, axis)
