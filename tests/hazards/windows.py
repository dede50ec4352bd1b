"""Hazards of convolutions and pooling."""

from dataclasses import replace

import numpy as np
from jax import lax
from torch.nn import functional

from tests.hazards.front_ends import Hazard, normal


def _convolved(x, weights, stride, dilation, pads, groups):
    x = np.pad(x, [(0, 0), (0, 0), *pads])
    spans = [(n - 1) * dilation + 1 for n in weights.shape[2:]]
    views = np.lib.stride_tricks.sliding_window_view(x, spans, (2, 3))
    views = views[:, :, ::stride, ::stride, ::dilation, ::dilation]
    pairs = zip(np.split(views, groups, 1), np.split(weights, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,fcij->nfhw", v, w) for v, w in pairs], 1)


def _tensor(*shape):
    return f"tensor<{'x'.join(map(str, shape))}xf32>"


def convolution(size, taps, stride=1, dilation=1, groups=1):
    """The channels, the rows and the columns are all as many."""
    steps, gaps, each = [stride] * 2, [dilation] * 2, size // groups
    counts = [(size - (n - 1) * dilation - 1) // stride + 1 for n in taps]
    image, result = (_tensor(1, groups, each, *n) for n in ([size] * 2, counts))
    kernel = _tensor(groups, each, each, *taps)
    return Hazard(
        (normal(1, size, size, size), normal(size, each, *taps)),
        lambda x, y: _convolved(x, y, stride, dilation, [(0, 0)] * 2, groups),
        onnx=f"r = Conv<strides={steps}, dilations={gaps}, group={groups}>(x, y)",
        jax=lambda x, y: lax.conv_general_dilated(x, y, steps, "VALID", None, gaps, None, groups),
        torch=lambda x, y: functional.conv2d(x, y, None, stride, 0, dilation, groups),
        mlir=f"""%0 = arith.constant dense<0.0> : {result}
            %a = tensor.expand_shape %x [[0], [1, 2], [3], [4]]
                output_shape {[1, groups, each, size, size]} : $x into {image}
            %b = tensor.expand_shape %y [[0, 1], [2], [3], [4]]
                output_shape {[groups, each, each, *taps]} : $y into {kernel}
            %c = linalg.conv_2d_ngchw_gfchw {{strides = dense<{stride}> : tensor<2xi64>,
                dilations = dense<{dilation}> : tensor<2xi64>}}
                ins(%a, %b : {image}, {kernel}) outs(%0 : {result}) -> {result}
            %r = tensor.collapse_shape %c [[0], [1, 2], [3], [4]] : {result} into $r""",
        atol=2e-4,
    )


def same_padding(size=16, taps=3, dilation=2, stride=1, mode="UPPER"):
    """Linalg has no automatic padding, and PyTorch has it only with a stride of 1."""
    total = max((-(-size // stride) - 1) * stride + (taps - 1) * dilation + 1 - size, 0)
    pads = sorted([total // 2, total - total // 2], reverse=mode == "LOWER")
    steps, gaps, same = [stride] * 2, [dilation] * 2, "SAME" if mode == "UPPER" else "SAME_LOWER"
    hazard = Hazard(
        (normal(1, 2, size, size), normal(3, 2, taps, taps)),
        lambda x, y: _convolved(x, y, stride, dilation, [pads] * 2, 1),
        onnx=f'r = Conv<auto_pad="SAME_{mode}", strides={steps}, dilations={gaps}>(x, y)',
        jax=lambda x, y: lax.conv_general_dilated(x, y, steps, same, None, gaps),
        torch=lambda x, y: functional.conv2d(x, y, padding="same", dilation=dilation),
        atol=1e-4,
    )
    return hazard if (stride, mode) == (1, "UPPER") else replace(hazard, torch=None)


def ceil_mode(kind, length=7, taps=2, stride=2, pad=1):
    """A window that would start in the padding at the end is left out."""
    count = -(-(length + 2 * pad - taps) // stride) + 1
    starts = [n for n in range(-pad, count * stride - pad, stride) if n < length]
    window = f"kernel_shape=[{taps}], strides=[{stride}], pads={[pad, pad]}, ceil_mode=1"
    combine, pool = {
        "Max": (np.max, lambda x: functional.max_pool1d(x, taps, stride, pad, ceil_mode=True)),
        "Average": (np.mean, lambda x: functional.avg_pool1d(x, taps, stride, pad, True, False)),
    }[kind]
    return Hazard(
        (normal(1, 2, length) - 3,),
        lambda x: np.stack([combine(x[..., max(n, 0) : n + taps], -1) for n in starts], -1),
        onnx=f"r = {kind}Pool<{window}>(x)",
        torch=pool,
        rtol=1e-6,
    )


def long_signal(length=10**7):
    """The padded copy has a dynamic size."""
    return Hazard(
        (np.ones((1, 1, length), np.float32), np.ones((1, 1, 3), np.float32)),
        lambda x, y: np.convolve(x[0, 0], y[0, 0], "same")[None, None],
        onnx="r = Conv<pads=[1, 1]>(x, y)",
        jax=lambda x, y: lax.conv(x, y, [1], "SAME"),
        torch=lambda x, y: functional.conv1d(x, y, padding=1),
        mlir="""%zero = arith.constant 0.0 : f32
            %p = tensor.pad %x low[0, 0, 1] high[0, 0, 1] {
            ^bb0(%i: index, %j: index, %k: index): tensor.yield %zero : f32 } : $x to $x
            %r = linalg.conv_1d_ncw_fcw ins(%p, %y : $x, $y) outs(%out : $r) -> $r""",
        dynamic=((2,), (), (2,)),
    )
