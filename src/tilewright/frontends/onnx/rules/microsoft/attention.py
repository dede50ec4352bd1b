"""The attention ops, and rotary embeddings."""

from tilewright.errors import UnsupportedError
from tilewright.frontends.library import attention, creation, indexing, movement
from tilewright.frontends.library.contractions import matmul
from tilewright.frontends.library.dtypes import INT64
from tilewright.frontends.library.elementwise import exp, maximum, tanh
from tilewright.frontends.library.normalization import rms_norm, softmax
from tilewright.frontends.library.reductions import reduce, require_all
from tilewright.frontends.library.sizes import require_at_most
from tilewright.frontends.library.tensor import Operand, Tensor, compute, conform, index, where
from tilewright.frontends.onnx.node import Node, Rules
from tilewright.frontends.onnx.rules.microsoft.layers import biased
from tilewright.frontends.onnx.scope import Item
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS

RULES = Rules()


def _visible_keys(mask: Tensor, batch: Dim, queries: Dim, keys: Dim) -> Tensor:
    """A padding mask in any of its forms, as booleans that broadcast to the scores."""
    if mask.rank in (2, 3):
        shape = (batch, keys) if mask.rank == 2 else (batch, queries, keys)
        return movement.unsqueeze(movement.broadcast_to(mask > 0, shape), range(1, 5 - mask.rank))
    if mask.rank != 1:
        raise UnsupportedError(f"a mask of rank {mask.rank} is not supported")
    # Where each sequence ends, and then maybe where it starts.
    limits = movement.checked_reshape(mask.astype(INT64), (mask.size // batch, batch))
    require_at_most(mask.builder, limits.shape[0], 2, "this form of the mask is not supported")

    def body(b: Builder, table: Tensor) -> Tensor:
        key = index(b, LOOPS[3])
        return (key < table.at(0, LOOPS[0])) & (key >= table.at(1, LOOPS[0], fallback=0))

    return compute(mask.builder, (batch, 1, 1, keys), [(limits, None)], body)


def _attend(
    node: Node, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, bias: Tensor | None
) -> Tensor:
    """What Attention and MultiHeadAttention share. Padding is a large penalty, not -inf."""
    logits = attention.masked(attention.scores(query, key, node.get("scale") or None), bias)
    batch, _, queries, keys = logits.shape
    if mask is not None:
        hidden = ~_visible_keys(mask, batch, queries, keys)
        logits = logits + hidden.astype(logits.dtype) * node.get("mask_filter_value", -10000.0)
    if node.get("unidirectional"):
        logits = attention.masked(
            logits, attention.causal_mask(node.builder, queries, keys, keys - queries)
        )
    return attention.merge_heads(attention.weigh(softmax(logits), value))


def attend_to_projection(
    node: Node, projected: Tensor, mask: Tensor | None, past: Tensor | None, bias: Tensor | None
) -> tuple[Item, ...]:
    """`projected` holds the queries, the keys and the values side by side."""
    node.refuse(do_rotary=0, past_present_share_buffer=0)
    sizes = node.get("qkv_hidden_sizes") or [projected.shape[-1] // 3] * 3
    query, key, value = (
        attention.split_heads(x, node.attribute("num_heads"))
        for x in movement.split(projected, -1, sizes)
    )
    if past is not None:
        key, value = (
            movement.concat([movement.select(past, 0, i), x], 2) for i, x in enumerate((key, value))
        )
    present = movement.stack([key, value], 0) if node.wants(1) else None
    return _attend(node, query, key, value, mask, bias), present


@RULES.add("Attention")
def fused_attention(node: Node) -> tuple[Item, ...]:
    projected = biased(matmul(node[0], node[1]), node.optional(2))
    return attend_to_projection(node, projected, *(node.optional(i) for i in (3, 4, 5)))


@RULES.add("MultiHeadAttention")
def multi_head_attention(node: Node) -> tuple[Item, ...]:
    node.refuse(8, 9)
    heads, packed = (
        node.attribute("num_heads"),
        [x for x in node.inputs[:3] if isinstance(x, Tensor)],
    )
    parts = []
    for x in packed:
        if x.rank == 5:
            count = 3 if len(packed) == 1 else 2
            parts += [movement.merge_axes(movement.select(x, 3, i), 2, 4) for i in range(count)]
        else:
            parts.append(x)
    if (bias := node.optional(3)) is not None:
        width = parts[0].shape[-1]
        biases = movement.split(bias, 0, [width, width, bias.size - 2 * width])
        # Keys and values that come split into heads have their biases already.
        parts = [x + b if x.rank == 3 else x for x, b in zip(parts, biases, strict=True)]
    query, key, value = (attention.split_heads(x, heads) if x.rank == 3 else x for x in parts)
    if node.optional(6) is not None:
        key, value = movement.concat([node[6], key], 2), movement.concat([node[7], value], 2)
    return _attend(node, query, key, value, node.optional(4), node.optional(5)), key, value


def _rotated(x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """`x` is split into heads, and `positions` are batch x sequence."""
    rows = movement.unsqueeze(indexing.checked_indices(positions, cos.shape[0]), [1])
    return attention.rotate(
        x, indexing.take(cos, rows, 0), indexing.take(sin, rows, 0), interleaved
    )


@RULES.add("RotaryEmbedding")
def rotary_embedding(node: Node) -> Tensor:
    node.refuse(is_packed_batching=0, scale=1.0)
    x, positions, cos, sin = node.tensors()
    if turned := node.get("rotary_embedding_dim"):
        require_at_most(node.builder, turned // 2, cos.shape[1], "the cache has too few angles")
        cos, sin = (movement.narrow(table, 1, 0, turned // 2) for table in (cos, sin))
    split = x
    if x.rank == 3:
        split = attention.split_heads(x, node.get("num_heads") or x.shape[2] // (2 * cos.shape[1]))
    if positions.rank < 2:
        positions = movement.checked_reshape(positions, ()) + creation.iota(
            node.builder, (1, split.shape[2]), 1
        )
    result = _rotated(split, positions, cos, sin, bool(node.get("interleaved")))
    return attention.merge_heads(result) if x.rank == 3 else result


def _appended(past: Tensor, new: Tensor, starts: Tensor, length: Dim) -> Tensor:
    """A cache of `length` rows: the past up to each sequence's start, the new rows, then zeros."""
    past = conform(past, movement.replaced(new.shape, 2, past.shape[2]), "cache sizes")

    def body(b: Builder, old: Tensor, fresh: Tensor, start: Tensor) -> Tensor:
        row = index(b, LOOPS[2])
        added = fresh.at(*LOOPS[:2], row - start, LOOPS[3], fallback=0)
        return where(row < start, old.at(*LOOPS[:4]), added)

    inputs = [(past, None), (new, None), (starts, LOOPS[:1])]
    return compute(new.builder, movement.replaced(new.shape, 2, length), inputs, body)


def _beside_sink(logits: Tensor, sink: Operand) -> Tensor:
    """A softmax with one more logit, whose share goes to no key."""
    peak = maximum(reduce(logits, "max", [-1], keepdims=True), sink)
    powers = exp(logits - peak)
    return powers / (reduce(powers, "add", [-1], keepdims=True) + exp(sink - peak))


@RULES.add("GroupQueryAttention")
def group_query_attention(node: Node) -> tuple[Item, ...]:
    node.refuse(12, 13, *range(16, len(node.inputs)), sliding_window_cache=0, kv_cache_bit_width=0)
    heads, shared = node.attribute("num_heads"), node.attribute("kv_num_heads")
    if node.optional(1) is None:
        packed = attention.split_heads(node[0], heads + 2 * shared)
        query, key, value = movement.split(packed, 1, [heads, shared, shared])
    else:
        query, key, value = (
            attention.split_heads(node[i], shared if i else heads) for i in range(3)
        )
    if node.optional(14) is not None:
        epsilon = node.get("qk_norm_epsilon", 1e-6)
        query = rms_norm(query, [-1], node[14], node.get("q_norm_epsilon", epsilon))
        key = rms_norm(key, [-1], node[15], node.get("k_norm_epsilon", epsilon))
    batch, _, count, _ = query.shape
    (total,), fresh = node.sizes(6), creation.from_dims(node.builder, [count])
    ends = movement.checked_reshape(node[5].astype(INT64), (batch,)) + 1
    # A first prompt is padded on the right, and starts at 0 whatever its length.
    starts = where(creation.from_dims(node.builder, [total]).equal(fresh), 0, ends - fresh)
    positions = movement.unsqueeze(starts, [1]) + creation.iota(node.builder, (count,))
    if node.get("do_rotary"):
        places = positions if node.optional(9) is None else node[9]
        interleaved = bool(node.get("rotary_interleaved"))
        query, key = (_rotated(x, places, node[7], node[8], interleaved) for x in (query, key))
    if node.optional(3) is not None:
        length = dims.maximum(node[3].shape[2], total)
        valid = (starts >= 0) & (starts <= creation.from_dims(node.builder, [node[3].shape[2]]))
        require_all(
            valid & (ends <= creation.from_dims(node.builder, [length])),
            "seqlens_k is out of range",
        )
        key, value = (_appended(node[i], x, starts, length) for i, x in ((3, key), (4, value)))
    logits = attention.scores(query, key, node.get("scale") or None)
    if cap := node.get("softcap"):
        logits = tanh(logits / cap) * cap
    if (bias := node.optional(10)) is not None:
        logits = attention.masked(
            logits, movement.pad_axis(bias, 3, 0, key.shape[2] - bias.shape[3])
        )
    keys = creation.iota(node.builder, (key.shape[2],))
    behind = positions.reshape((batch, 1, count, 1)) - keys
    visible = keys < movement.along(ends, 0, 4)
    if node.get("causal", 1):
        visible = visible & (behind >= 0)
    if (window := node.get("local_window_size", -1)) >= 0:
        visible = visible & (behind < window)
    logits = attention.masked(logits, visible)
    if (sinks := node.optional(11)) is not None:
        weights = _beside_sink(logits, movement.along(sinks.astype(logits.dtype), 1, 4))
    elif node.get("smooth_softmax", 0) > 0:
        weights = _beside_sink(logits, 0)
    else:
        weights = attention.probabilities(logits)
    return attention.merge_heads(attention.weigh(weights, value)), key, value
