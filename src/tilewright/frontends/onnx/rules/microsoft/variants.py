"""Standard ops with an activation fused in, with their channels last, or under another domain."""

from dataclasses import replace
from typing import Any

from tilewright.frontends.library import movement, normalization
from tilewright.frontends.library.contractions import matmul
from tilewright.frontends.library.elementwise import gelu_tanh, silu
from tilewright.frontends.library.tensor import Tensor
from tilewright.frontends.onnx.node import Node, Rules
from tilewright.frontends.onnx.rules import indexing, linear, sampling, windows
from tilewright.frontends.onnx.rules.activations import activation
from tilewright.frontends.onnx.rules.microsoft.layers import biased

RULES = Rules()


def _with_defaults(node: Node, **defaults: Any) -> Node:
    return replace(node, attributes={**defaults, **node.attributes})


RULES["Trilu"] = lambda node: indexing.RULES["Trilu"](_with_defaults(node, upper=1))
RULES["GridSample"] = lambda node: sampling.grid_sample(
    _with_defaults(node, mode="bilinear", padding_mode="zeros")
)
RULES["GemmFastGelu"] = lambda node: gelu_tanh(biased(matmul(node[0], node[1]), node.optional(2)))


@RULES.add("FusedConv")
def fused_conv(node: Node) -> Tensor:
    result = biased(windows.conv(_with_defaults(node, group=1)), node.optional(3))
    parameters = iter(node.get("activation_params", ()))
    name = node.get("activation")
    return activation(name, parameters, parameters)(result) if name else result


@RULES.add("FusedGemm")
def fused_gemm(node: Node) -> Tensor:
    result = linear.gemm(_with_defaults(node, alpha=1.0, beta=1.0))
    alphas, betas = (
        (node.get(name) for name in names if name in node.attributes)
        for names in (["activation_alpha"], ["activation_beta", "activation_gamma"])
    )
    return activation(node.attribute("activation"), alphas, betas)(result)


@RULES.add("NhwcConv")
def channels_last_conv(node: Node) -> Tensor:
    inputs = [*(movement.move_axis(node[i], -1, 1) for i in (0, 1)), node.optional(2)]
    result = windows.conv(_with_defaults(replace(node, inputs=inputs), group=1))
    return movement.move_axis(result, 1, -1)


@RULES.add("GroupNorm", "SkipGroupNorm")
def group_norm(node: Node) -> tuple[Tensor, ...]:
    dtype, channels = node[0].dtype, -1 if node.get("channels_last", 1) else 1
    x = movement.move_axis(node[0].widened(), channels, 1)
    if (skip := node.optional(3)) is not None:
        skip = movement.move_axis(skip.widened(), channels, 1)
        x = x + movement.unsqueeze(skip, range(skip.rank, x.rank))
    x = windows.add_bias(x, node.optional(4))
    groups, epsilon = node.attribute("groups"), node.get("epsilon", 1e-5)
    result = normalization.group_norm(x, groups, node[1], node[2], epsilon)
    result = silu(result) if node.attribute("activation") else result
    return tuple(movement.move_axis(y, 1, channels).astype(dtype) for y in (result, x))
