"""Scaled dot-product attention and rotary embeddings, on batch x heads x sequence x size."""

from tilewright.errors import ParseError
from tilewright.frontends.library import movement
from tilewright.frontends.library.contractions import matmul
from tilewright.frontends.library.dtypes import BOOL
from tilewright.frontends.library.elementwise import exp, maximum, sqrt
from tilewright.frontends.library.reductions import reduce
from tilewright.frontends.library.tensor import Tensor, compute, elementwise, index, where
from tilewright.ir.builder import Builder
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS

_INFINITY = float("inf")


def split_heads(x: Tensor, heads: Dim) -> Tensor:
    """From batch x sequence x hidden."""
    if x.rank != 3:
        raise ParseError(f"expected batch x sequence x hidden, found {list(x.shape)}")
    return movement.split_axis(x, 2, heads).transpose((0, 2, 1, 3))


def merge_heads(x: Tensor) -> Tensor:
    return movement.merge_axes(x.transpose((0, 2, 1, 3)), 2, 4)


def _by_head(x: Tensor, shared: Tensor) -> Tensor:
    """A matrix product in which each head of `shared` serves a run of the heads of `x`."""
    if min(x.rank, shared.rank) < 3 or shared.shape[-3] in (1, x.shape[-3]):
        return matmul(x, shared)
    grouped = movement.split_axis(x, x.rank - 3, shared.shape[-3])
    result = matmul(grouped, movement.unsqueeze(shared, [-3]))
    return result.reshape((*result.shape[:-4], x.shape[-3], *result.shape[-2:]))


def scores(query: Tensor, key: Tensor, scale: float | None = None) -> Tensor:
    """The widened products of queries and keys. The default scale is 1 / sqrt(size)."""
    products = _by_head(query.widened(), movement.move_axis(key.widened(), -1, -2))
    if scale is not None:
        return products * scale
    size = query.shape[-1]
    return elementwise(lambda p: p * (1 / sqrt(index(p.builder, size, p.dtype))), products)


def causal_mask(builder: Builder, queries: Dim, keys: Dim, offset: Dim = 0) -> Tensor:
    """Lets query i see the keys up to i + offset."""
    return compute(
        builder, (queries, keys), [], lambda b: index(b, LOOPS[1]) <= index(b, LOOPS[0] + offset)
    )


def masked(logits: Tensor, mask: Tensor | None) -> Tensor:
    """A boolean mask says which keys take part. Any other is added."""
    if mask is None:
        return logits
    if mask.dtype == BOOL:
        return where(mask, logits, -_INFINITY)
    return logits + mask.astype(logits.dtype)


def probabilities(logits: Tensor) -> Tensor:
    """A softmax over the keys, which gives zeros for a query that sees none."""
    peak = reduce(logits, "max", [-1], keepdims=True)
    powers = exp(logits - elementwise(lambda p: where(p.equal(-_INFINITY), 0, p), peak))
    # The peak alone contributes 1, so the floor matters only where nothing is visible.
    return powers / maximum(reduce(powers, "add", [-1], keepdims=True), 1)


def weigh(weights: Tensor, value: Tensor) -> Tensor:
    return _by_head(weights, value.astype(weights.dtype)).astype(value.dtype)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    scale: float | None = None,
    causal: bool = False,
) -> Tensor:
    """Keys and values may have fewer heads than the queries. `causal` aligns the first of each."""
    logits = masked(scores(query, key, scale), mask)
    if causal:
        logits = masked(logits, causal_mask(query.builder, *logits.shape[-2:]))
    return weigh(probabilities(logits), value)


def rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    """Turn one pair of the last axis by each angle. Elements beyond the pairs stay."""
    half = cos.shape[-1]
    turned, rest = movement.split(x, -1, [2 * half, x.shape[-1] - 2 * half])
    axis = -1 if interleaved else -2
    pairs = movement.split_axis(turned, x.rank - 1, half if interleaved else 2).widened()
    cos, sin = (movement.unsqueeze(t.astype(pairs.dtype), [axis]) for t in (cos, sin))
    signed = movement.concat([-sin, sin], axis)
    result = pairs * cos + movement.flip(pairs, [axis]) * signed
    return movement.concat([result.astype(x.dtype).reshape(turned.shape), rest], -1)
