"""Random ops. Each run draws afresh, so the `seed` attribute is not used."""

from tilewright.frontends.library import creation, movement, random, reductions, sorting
from tilewright.frontends.library.dtypes import BOOL, FLOAT32, INT32
from tilewright.frontends.library.elementwise import exp
from tilewright.frontends.library.tensor import Tensor, where
from tilewright.frontends.onnx.node import Node, Rules

RULES = Rules()


@RULES.add("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def draw(node: Node) -> Tensor:
    if node.op.endswith("Like"):
        shape, dtype = node[0].shape, node.dtype("dtype", node[0].dtype)
    else:
        shape, dtype = tuple(map(node.scope.size, node.get("shape"))), node.dtype("dtype", FLOAT32)
    if "Normal" in node.op:
        scale, mean = float(node.get("scale")), float(node.get("mean"))
        return random.normal(node.builder, shape, dtype) * scale + mean
    low, high = float(node.get("low")), float(node.get("high"))
    return random.uniform(node.builder, shape, dtype) * (high - low) + low


@RULES.add("Bernoulli")
def bernoulli(node: Node) -> Tensor:
    # The standard's body compares the wrong way round, and gives 1 with probability 1 - p.
    p = node[0].widened()
    return (random.uniform(node.builder, p.shape, p.dtype) < p).astype(
        node.dtype("dtype", node[0].dtype)
    )


@RULES.add("Multinomial")
def multinomial(node: Node) -> Tensor:
    logits = node[0].widened()
    batch, classes = logits.shape
    sums = sorting.scan(exp(logits - reductions.reduce(logits, "max", [1], True)), "add", 1)
    sums = movement.unsqueeze(sums, [1])
    draws = random.uniform(
        node.builder, (batch, node.scope.size(node.get("sample_size")), 1), sums.dtype
    )
    passed = sums <= draws * movement.narrow(sums, 2, classes - 1, 1)
    return reductions.reduce(passed.astype(INT32), "add", [2]).astype(node.dtype("dtype", INT32))


@RULES.add("Dropout")
def dropout(node: Node) -> tuple[Tensor, ...]:
    x, ratio, training = node[0], node.optional(1), node.optional(2)
    known = None if training is None else node.scope.known(training)
    if training is None or (known is not None and not known.any()):
        return x, creation.full(node.builder, x.shape, 1, BOOL if node.version >= 10 else x.dtype)
    wide = x.widened()
    ratio = creation.full(node.builder, (), 0.5 if ratio is None else ratio, wide.dtype)
    ratio = where(training.reshape(()), ratio, 0)
    kept = random.uniform(node.builder, x.shape, wide.dtype) >= ratio
    return (wide * kept.astype(wide.dtype) * (1 / (1 - ratio))).astype(x.dtype), kept
