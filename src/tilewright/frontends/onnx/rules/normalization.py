"""Softmax and the normalisations. The standard's bodies for these lose precision."""

from tilewright.frontends.library import movement, normalization, reductions
from tilewright.frontends.library.elementwise import sqrt
from tilewright.frontends.library.tensor import Tensor, primitive, where
from tilewright.frontends.library.windows import Window, reduce_window
from tilewright.frontends.onnx.node import Node, Rules
from tilewright.frontends.onnx.rules.elementwise import CastToHalf
from tilewright.frontends.onnx.rules.reductions import over_axis

RULES = Rules()


@RULES.add("Softmax", "LogSoftmax")
def softmax(node: Node) -> Tensor:
    if node.op == "LogSoftmax":
        return over_axis(node, normalization.log_softmax)
    # A Cast just before it is how Attention's body states the precision of the softmax's steps.
    stepwise = isinstance(node[0], CastToHalf)
    return over_axis(node, normalization.stepwise_softmax if stepwise else normalization.softmax)


def _last_axes(node: Node) -> range:
    return range(node[0].axis(node.get("axis", -1)), node[0].rank)


# ONNX Runtime writes these two into the standard domain, the first also below its opset 17.
@RULES.add("LayerNormalization")
def layer_norm(node: Node) -> tuple[Tensor, ...]:
    x = node[0]
    normal, *statistics = normalization.standardize(x, _last_axes(node), node.get("epsilon", 1e-5))
    result = normalization.affine(normal, node[1], node.optional(2)).astype(x.dtype)
    return result, *(s.astype(node.dtype("stash_type", s.dtype)) for s in statistics)


@RULES.add("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(node: Node) -> Tensor:
    x, scale, epsilon = node[0].widened(), node[1], node.get("epsilon", 1e-5)
    return normalization.rms_norm(x, _last_axes(node), scale, epsilon).astype(scale.dtype)


@RULES.add("InstanceNormalization")
def instance_norm(node: Node) -> Tensor:
    x = node[0]
    normal = normalization.standardize(x, range(2, x.rank), node.get("epsilon"))[0]
    return normalization.channel_affine(normal, node[1], node[2]).astype(x.dtype)


@RULES.add("GroupNormalization")
def group_norm(node: Node) -> Tensor:
    x, groups, scale, bias = node[0], node.get("num_groups"), node[1], node[2]
    if node.version < 21:
        scale, bias = (movement.repeat(v, 0, x.shape[1] // groups) for v in (scale, bias))
    return normalization.group_norm(x, groups, scale, bias, node.get("epsilon"))


@RULES.add("BatchNormalization")
def batch_norm(node: Node) -> tuple[Tensor, ...]:
    original, scale, bias, *running = node.tensors()
    x = original if original.rank > 1 else movement.unsqueeze(original, [1])
    if not node.get("spatial", 1):
        x = movement.merge_axes(x, 1, x.rank)
    used, updated = running, []
    if node.get("training_mode") or node.wants(1):
        used = list(normalization.moments(x, [0, *range(2, x.rank)])[1:])
        momentum = node.get("momentum")
        updated = [
            (old.astype(new.dtype) * momentum + new.reshape(old.shape) * (1 - momentum)).astype(
                old.dtype
            )
            for old, new in zip(running, used, strict=True)
        ]
    average, variance, scale, bias = (v.reshape((v.size,)) for v in (*used, scale, bias))
    result = normalization.batch_norm(x, average, variance, scale, bias, node.get("epsilon"))
    return result.reshape(original.shape), *updated


@RULES.add("MeanVarianceNormalization")
def mean_variance_norm(node: Node) -> Tensor:
    x = node[0]
    centred, _, variance = normalization.moments(x, node.get("axes") or range(x.rank))
    return (centred / (sqrt(variance) + float(node.get("epsilon", 1e-9)))).astype(x.dtype)


@RULES.add("LpNormalization")
def lp_norm(node: Node) -> Tensor:
    x, squared = node[0].widened(), node.choice("p", {1: False, 2: True})
    norm = reductions.reduce(x * x if squared else abs(x), "add", [node.get("axis")], True)
    return where(norm.equal(0), 0, x / (sqrt(norm) if squared else norm)).astype(node[0].dtype)


@RULES.add("LRN")
def local_response_norm(node: Node) -> Tensor:
    x, size = node[0].widened(), node.get("size")
    windows = [Window(size, low=(size - 1) // 2, high=size // 2), *[Window(1)] * (x.rank - 2)]
    base = reduce_window(x * x, "add", windows) * (node.get("alpha") / size) + node.get("bias")
    return (x * primitive("pow", base, -node.get("beta"))).astype(node[0].dtype)
