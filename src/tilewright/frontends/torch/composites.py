"""Decompositions that PyTorch lacks: the fused inference ops of `torch.nn`, and a few others."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

aten = torch.ops.aten
_PADDING_MASK = 1


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Any element of `mask` that is not zero hides a key."""
    parts = zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    projected = (torch.unflatten(functional.linear(*part), 2, (heads, -1)) for part in parts)
    q, k, v = (x.transpose(1, 2) for x in projected)
    scores = q @ k.transpose(2, 3) * (width // heads) ** -0.5
    if mask is not None:
        is_padding = mask.ndim == 2 and mask_type == _PADDING_MASK
        scores = scores.masked_fill((mask[:, None, None] if is_padding else mask) != 0, -torch.inf)
    weights = scores.softmax(3)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, query.new_empty(0)
    return result, weights.mean(1) if average_attn_weights else weights


def _encoder_layer(x: Tensor, *given: Any, mask: Any = None, mask_type: Any = None) -> Tensor:
    projections, (gelu, norm_first, epsilon), weights = given[:6], given[6:9], given[9:17]
    mask, mask_type = (*given[17:], *(mask, mask_type)[len(given[17:]) :])

    def attend(y: Tensor) -> Tensor:
        return _multi_head_attention(y, y, y, *projections, mask, False, False, mask_type)[0]  # type: ignore[call-arg]

    def feed_forward(y: Tensor) -> Tensor:
        y = functional.linear(y, *weights[4:6])
        return functional.linear(functional.gelu(y) if gelu else y.relu(), *weights[6:])

    for block, (scale, shift) in ((attend, weights[:2]), (feed_forward, weights[2:4])):
        y = x if norm_first else x + block(x)
        y = functional.layer_norm(y, x.shape[-1:], scale, shift, epsilon)
        x = x + block(y) if norm_first else y
    return x


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)  # type: ignore[no-untyped-call]
    if source.numel() == 0:
        return NotImplemented
    places = (mask.flatten().cumsum(0) - 1).clamp_min(0)
    return torch.where(mask, source.flatten()[places].view(x.shape), x).contiguous()


def _histogram(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Any:
    """Equal bounds stand for those of the data."""
    if min >= max or x.dtype not in (torch.float32, torch.float64):
        return NotImplemented
    x = x.flatten()
    inside = (x >= min) & (x <= max)
    places = torch.where(inside, (x - min) * bins / (max - min), 0).long().clamp_max(bins - 1)
    return places.new_zeros(bins).scatter_add(0, places, inside.long()).to(x.dtype)


def _distances(x: Tensor, y: Tensor, p: float, _: int | None) -> Any:
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)


def _weight_norm_backward(
    gradient: Tensor, direction: Tensor, length: Tensor, norms: Tensor, axis: int
) -> tuple[Tensor, Tensor]:
    others = [i for i in range(direction.ndim) if i != axis % direction.ndim]
    along = gradient * direction
    along = along.sum(others, keepdim=True) if others else along
    norms = norms.view(along.shape)
    of_direction = length.view(along.shape) / norms * (gradient - direction * along / norms**2)
    return of_direction.to(direction.dtype), (along / norms).view(length.shape).to(length.dtype)


COMPOSITES = {
    aten._weight_norm_interface_backward.default: _weight_norm_backward,
    aten._native_multi_head_attention.default: _multi_head_attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    aten.masked_scatter.default: _masked_scatter,
    aten.histc.default: _histogram,
    aten._cdist_forward.default: _distances,
}
