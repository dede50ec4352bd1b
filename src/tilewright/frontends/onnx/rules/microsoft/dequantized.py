"""Quantized ops that are computed in floats, after their operands have been dequantized."""

from dataclasses import replace

import numpy as np

from tilewright.frontends.library import indexing, movement
from tilewright.frontends.library.contractions import matmul
from tilewright.frontends.library.dtypes import INT32
from tilewright.frontends.library.quantized import Quantized
from tilewright.frontends.library.tensor import Tensor, where
from tilewright.frontends.onnx.node import Node, Rules
from tilewright.frontends.onnx.rules.microsoft.layers import embed_layer_norm
from tilewright.frontends.onnx.rules.quantization import operand, requantize
from tilewright.frontends.onnx.rules.recurrent import recurrent
from tilewright.frontends.onnx.scope import Item
from tilewright.ir import dims

RULES = Rules()

# What each 4-bit code of bitsandbytes stands for: a small float, or a quantile of the normal law.
_FP4 = np.outer([1, -1], [0, 1 / 16, 8, 12, 4, 6, 2, 3]).ravel() / 12
_NF4 = [
    *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
]


@RULES.add("MatMulBnb4")
def matmul_bnb4(node: Node) -> Tensor:
    depth, columns, block = (node.attribute(name) for name in ("K", "N", "block_size"))
    codes = node.scope.constant(np.array(node.choice("quant_type", {0: _FP4, 1: _NF4}), np.float32))
    size, blocks = depth * columns, dims.ceildiv(depth * columns, block)
    packed = movement.checked_reshape(node[1], (dims.ceildiv(size, 2),))
    packed = movement.pad_axis(packed, 0, 0, blocks * block // 2 - packed.size)
    fields = movement.stack([packed >> 4, packed & 15], 1).astype(INT32)
    values = movement.checked_reshape(indexing.take(codes, fields, 0), (blocks, block))
    values = values * movement.checked_reshape(node[2].widened(), (blocks, 1))
    weights = movement.narrow(values.reshape((values.size,)), 0, 0, size).reshape((columns, depth))
    weights = weights.transpose((1, 0)) if node.get("transB", 1) else weights
    return matmul(node[0].widened(), weights).astype(node[0].dtype)


@RULES.add("DynamicQuantizeLSTM")
def dynamic_quantize_lstm(node: Node) -> tuple[Item, ...]:
    def weights(position: int, scale: int) -> Tensor:
        scales, zeros = (
            movement.unsqueeze(node[i], range(node[i].rank, 3)) for i in (scale, scale + 1)
        )
        return Quantized(node[position].transpose((0, 2, 1)), scales, zeros).dequantize()

    inputs = [node[0], weights(1, 8), weights(2, 10), *node.inputs[3:8]]
    attributes = {"direction": "forward", **node.attributes}
    return recurrent(replace(node, op="LSTM", inputs=inputs, attributes=attributes))


@RULES.add("QEmbedLayerNormalization")
def quantized_embed_layer_norm(node: Node) -> tuple[Item, ...]:
    tables = (
        None if node.optional(i) is None else operand(node, i, i + 6, i + 11, 0).dequantize()
        for i in range(2, 7)
    )
    return embed_layer_norm(replace(node, inputs=[*node.inputs[:2], *tables, node.optional(7)]))


@RULES.add("QLinearWhere")
def qlinear_where(node: Node) -> Tensor:
    x, y = (operand(node, i, i + 1, i + 2, 0).dequantize() for i in (1, 4))
    return requantize(node, where(node[0], x, y), 7, node[1])
