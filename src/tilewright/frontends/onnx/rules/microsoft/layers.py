"""Fused activations, layer norms and products."""

from tilewright.frontends.library import creation, indexing, movement, normalization, reductions
from tilewright.frontends.library.contractions import matmul
from tilewright.frontends.library.dtypes import INT32
from tilewright.frontends.library.elementwise import gelu, gelu_tanh, sigmoid
from tilewright.frontends.library.tensor import Tensor
from tilewright.frontends.onnx.node import Node, Rules
from tilewright.frontends.onnx.scope import Item

RULES = Rules()

_EPSILON = 1e-12


def biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias.astype(x.dtype)


@RULES.add("Gelu", "BiasGelu", "FastGelu")
def biased_gelu(node: Node) -> Tensor:
    function = gelu_tanh if node.op == "FastGelu" else gelu
    return function(biased(node[0].widened(), node.optional(1))).astype(node[0].dtype)


RULES["QuickGelu"] = lambda node: node[0] * sigmoid(node[0] * node.get("alpha", 1.702))
RULES["BiasAdd"] = lambda node: node[0] + node[1] + node[2]


@RULES.add("BiasSplitGelu")
def bias_split_gelu(node: Node) -> Tensor:
    x = node[0] + node[1]
    left, right = movement.split(x, -1, [x.shape[-1] // 2] * 2)
    return left * gelu(right)


@RULES.add("SkipLayerNormalization")
def skip_layer_norm(node: Node) -> tuple[Item, ...]:
    dtype, total = node[0].dtype, biased(node[0].widened() + node[1].widened(), node.optional(4))
    normal, average, inverse = normalization.standardize(total, [-1], node.get("epsilon", _EPSILON))
    result = normalization.affine(normal, node[2], node.optional(3))
    return result.astype(dtype), average, inverse, total.astype(dtype)


@RULES.add("SkipSimplifiedLayerNormalization")
def skip_rms_norm(node: Node) -> tuple[Item, ...]:
    dtype, total = node[0].dtype, biased(node[0].widened() + node[1].widened(), node.optional(3))
    inverse = normalization.inverse_root_mean_square(total, [-1], node.get("epsilon", _EPSILON))
    result = normalization.affine(total * inverse, node[2], None)
    return result.astype(dtype), creation.full_like(inverse, 0), inverse, total.astype(dtype)


@RULES.add("EmbedLayerNormalization")
def embed_layer_norm(node: Node) -> tuple[Item, ...]:
    def look_up(table: Tensor, ids: Tensor) -> Tensor:
        return indexing.take(table, indexing.checked_indices(ids, table.shape[0]), 0).widened()

    batch, length = node[0].shape
    positions = node.optional(8)
    positions = creation.iota(node.builder, (length,)) if positions is None else positions
    total = look_up(node[2], node[0]) + look_up(node[3], positions)
    if (segments := node.optional(1)) is not None:
        total = total + look_up(node[4], segments)
    result = normalization.layer_norm(total, [-1], node[5], node[6], node.get("epsilon", _EPSILON))
    if (mask := node.optional(7)) is None:
        lengths = creation.full(node.builder, (batch,), 0, INT32)
    else:
        lengths = reductions.reduce(mask.equal(1).astype(INT32), "add", [1])
    return result.astype(node[2].dtype), lengths, total.astype(node[2].dtype)


@RULES.add("FusedMatMul")
def fused_matmul(node: Node) -> Tensor:
    def operand(x: Tensor, name: str) -> Tensor:
        x = movement.move_axis(x, 0, -2) if node.get(f"transBatch{name}") else x
        return movement.move_axis(x, -1, -2) if node.get(f"trans{name}") and x.rank > 1 else x

    product = matmul(operand(node[0], "A"), operand(node[1], "B"), node[0].widened().dtype)
    return (product * float(node.get("alpha", 1))).astype(node[0].dtype)
