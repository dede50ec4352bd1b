"""Products, normalisations and attention, on the functions that the other front ends use."""

from collections.abc import Sequence
from typing import Any

from tilewright.errors import UnsupportedError
from tilewright.frontends.library import attention, movement, normalization, reductions
from tilewright.frontends.library.contractions import matmul
from tilewright.frontends.library.dtypes import accumulator
from tilewright.frontends.library.elementwise import exp, sqrt
from tilewright.frontends.library.tensor import Tensor, where
from tilewright.frontends.torch.call import Call, Rules
from tilewright.ir import dims
from tilewright.ir.dims import Dim
from tilewright.ir.tensor import Reshape

rule = Rules()


def _unflattened(x: Tensor, kept: int) -> Tensor:
    """`x` before its leading axes were merged, as tracing does to the operands of `matmul`."""
    source = x.value
    while isinstance(source.op, Reshape):
        source = source.op.operands[0]
        if len(source.shape) > x.rank and source.shape[-kept:] == x.shape[-kept:]:
            return x.with_value(source)
    return x


def _product(call: Call, a: Tensor, b: Tensor) -> Tensor:
    """The product in the accumulator's type, with the axes that the model gave its operands."""
    if a.rank == 2 == b.rank:
        a = _unflattened(a, 1)
    elif a.rank == 3 and _unflattened(a, 2).shape[:-2] == _unflattened(b, 2).shape[:-2]:
        a, b = _unflattened(a, 2), _unflattened(b, 2)
    return matmul(a, b, accumulator(call.dtype))


@rule("mm bmm mv dot _int_mm")
def _multiply(call: Call, a: Tensor, b: Tensor, *_: object) -> Tensor:
    return _product(call, a, b).astype(call.dtype).reshape(call.shape)


@rule("addmm.default baddbmm.default")
def _multiply_add(call: Call, bias: Tensor, a: Tensor, b: Tensor) -> Tensor:
    result, (alpha, beta) = _product(call, a, b), (call.keywords[x] for x in ("alpha", "beta"))
    result = result if bias.rank < 2 else result.reshape(call.shape)
    if alpha != 1:
        result = result * call.tensor(alpha, result.dtype)
    if beta != 0:
        bias = bias.astype(result.dtype)
        result = result + (bias if beta == 1 else bias * call.tensor(beta, result.dtype))
    return result.astype(call.dtype).reshape(call.shape)


@rule("native_layer_norm")
def _layer_norm(
    _: Call,
    x: Tensor,
    sizes: Sequence[Dim],
    scale: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
) -> tuple[Tensor, Tensor, Tensor]:
    normal, mean, inverse = normalization.standardize(x, range(-len(sizes), 0), epsilon)
    return normalization.affine(normal, scale, bias), mean, inverse


@rule("_native_batch_norm_legit_no_training")
def _batch_norm(
    call: Call,
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    _: float,
    epsilon: float,
) -> list[Tensor]:
    """In inference, the statistics that are saved for the gradient are empty."""
    nothing = movement.narrow(mean, 0, 0, 0)
    return [normalization.batch_norm(x, mean, variance, scale, bias, epsilon), nothing, nothing]


@rule("_safe_softmax")
def _safe_softmax(call: Call, x: Tensor, axis: int, _: object) -> Tensor:
    last = movement.move_axis(x.astype(call.dtype).widened(), axis, -1)
    return movement.move_axis(attention.probabilities(last), -1, axis)


def _logits(call: Call, query: Tensor, key: Tensor, dropout: float, causal: bool) -> Tensor:
    if dropout:
        raise UnsupportedError("with dropout")
    scores = attention.scores(query, key, call.keywords["scale"])
    logits = attention.masked(scores, call.keywords["attn_mask"])
    if causal:
        return attention.masked(logits, attention.causal_mask(call.builder, *logits.shape[-2:]))
    return logits


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    call: Call, query: Tensor, key: Tensor, value: Tensor, dropout: float, causal: bool
) -> tuple[Tensor, Tensor]:
    logits = _logits(call, query, key, dropout, causal)
    total = reductions.log_sum_exp(logits, [-1])
    result = attention.weigh(attention.probabilities(logits), value)
    return result, where(total.equal(float("-inf")), 0, total)


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(call: Call, *given: Any) -> list[Tensor]:
    gradient, query, key, value, result, total = (x.widened() for x in given[:6])
    weights = exp(_logits(call, query, key, *given[6:]) - movement.unsqueeze(total, [-1]))
    through = reductions.reduce(gradient * result, "add", [-1], keepdims=True)
    scale = call.keywords["scale"]
    if scale is None:
        scale = 1 / sqrt(call.tensor(query.shape[-1], query.dtype))
    of_scores = weights * (attention.scores(gradient, value, 1) - through) * scale

    def summed(a: Tensor, b: Tensor) -> Tensor:
        """Over the queries of all the heads that share a key."""
        batch, heads = key.shape[:2]
        rows = dims.floordiv(a.shape[1], heads) * a.shape[2]
        a, b = (x.reshape((batch, heads, rows, x.shape[3])) for x in (a, b))
        return matmul(movement.move_axis(a, -1, -2), b)

    return [attention.weigh(of_scores, key), summed(of_scores, query), summed(weights, gradient)]
