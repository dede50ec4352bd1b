"""Steps for ONNX's quantized ops."""

import numpy as np

from tests.fuzz.drafting import need
from tests.fuzz.graph import BLEND, CHOICE
from tests.fuzz.onnx.graph import BYTES, Op
from tests.fuzz.onnx.layers import right_operand
from tests.fuzz.onnx.windows import image, window


def _scaling(d, x, dtype):
    """Scales that are powers of two, so that no quotient rounds; zero points; their settings."""
    shape, settings = (), {}
    if x.rank and d.opset >= 13 and d.chance(0.6):
        axis = settings["axis"] = d.axis(x)
        shape = (x.shape[axis],)
        if d.opset >= 21 and isinstance(x.shape[axis], int) and d.chance(0.4):
            block = settings["block_size"] = d.one_of(2, 3, 4)
            shape = list(x.shape)
            shape[axis] = -(-shape[axis] // block)
    scale = d.drawn(shape, lambda n: np.float32(2.0 ** d.numbers().integers(-6, 2, n)), 0.8)
    return scale, d.maybe(d.operand(shape, dtype)), settings


def quantize(d):
    x = d.tensor(["float32"], accuracy=CHOICE)
    if d.chance(0.15):
        # Its scale rounds, so that only the scale has one right answer.
        need(0 not in x.least)
        return d.op("DynamicQuantizeLinear", x, accuracy=BLEND, outputs=3)[1:2]
    scale, zero, settings = _scaling(d, x, d.one_of("int8", "uint8", "uint8", "int16", "uint16"))
    return d.op("QuantizeLinear", x, scale, y_zero_point=zero, **settings)


def dequantize(d):
    x = d.first("DequantizeLinear", ["int8", "uint8", "int16", "uint16"])
    scale, zero, settings = _scaling(d, x, x.dtype)
    return d.op("DequantizeLinear", x, scale, x_zero_point=zero, **settings)


def integer_matmul(d):
    x = d.tensor(BYTES, [2, 2, 3], empty=False)
    # Without VNNI, ONNX Runtime saturates sums of large products.
    y = right_operand(d, x, d.rng.choice(BYTES), CHOICE)
    zeros = d.operand((), x.dtype), d.operand(d.one_of((), y.shape[-1:]), y.dtype)
    need(y.rank == 2 or not zeros[1].rank)
    if d.chance(0.6):
        first, second = map(d.maybe, zeros)
        return d.op("MatMulInteger", x, y, a_zero_point=first, b_zero_point=second)
    half, scales = d.given(np.float32(0.5)), d.between(1, 3, zeros[1].shape, "float32")
    rest = d.given(np.float32(d.one_of(0.5, 4, 64))), d.operand((), x.dtype)
    return d.op("QLinearMatMul", x, half, zeros[0], y, scales, zeros[1], *rest)


def _bytes(d, shape, dtype, constant):
    return d.drawn(shape, lambda n: d.numbers().integers(0, 256, n).astype(dtype), constant)


def _dequantized(d, shape, constant):
    x = _bytes(d, shape, d.rng.choice(BYTES), constant)
    scale, zero, settings = _scaling(d, x, x.dtype)
    return d.value("DequantizeLinear", x, scale, x_zero_point=zero, **settings)


def dequantized_product(d):
    """Either both operands are quantized, or the weights alone."""
    name, depth, width = d.one_of("MatMul", "Gemm", "Conv"), d.one_of(3, 16, 33, 64), d.size()
    left, right, settings = [d.size(), depth], [depth, width], {}
    if name == "Conv":
        left, right = [1, depth, d.size(), 3], [width, depth, d.one_of(1, 3), 1]
        settings = {"pads": [1, 0, 1, 0]}
        need(np.min(left[2]) and np.min(width))
    elif name == "Gemm" and d.chance(0.5):
        right, settings = right[::-1], {"transB": 1}
    x = _dequantized(d, left, 0) if d.chance(0.5) else d.operand(left, "float32", BLEND, 0)
    return d.op(name, x, _dequantized(d, right, 0.9), accuracy=BLEND, **settings)


def quantized_convolution(d):
    x = image(d, BYTES)
    settings, count = window(d, x), d.one_of(1, 3, 17)
    weights = d.operand([count, x.shape[1], *settings["kernel_shape"]], x.dtype, CHOICE, 0.8)
    left = x, d.given(np.float32(0.5)), d.operand((), x.dtype)
    right = weights, d.between(1, 3, d.one_of((), [count]), "float32"), d.operand((), x.dtype)
    result = d.given(np.float32(d.one_of(1, 4, 64))), d.operand((), x.dtype)
    bias = d.maybe(d.operand([count], "int32", CHOICE))
    return d.op("QLinearConv", *left, *right, *result, B=bias, **settings)


def few_bits(d):
    bits, block = d.one_of(4, 4, 4, 8), d.one_of(16, 32, 64)
    depth, width = d.one_of(16, 32, 40, 64, 96, 128), d.one_of(1, 3, 16, 17, 48, 67)
    blocks = -(-depth // block)
    rows = [d.size() for _ in range(d.one_of(1, 2))]
    operands = [
        d.operand([*rows, depth], "float32", BLEND, 0),
        _bytes(d, [width, blocks, block * bits // 8], "uint8", 1),
        d.given(d.data([width, blocks], "float32", "quarters")),
        d.maybe(_bytes(d, [width, -(-blocks * bits // 8)], "uint8", 1)),
    ]
    attributes = {"K": depth, "N": width, "bits": bits, "block_size": block}
    return d.apply(Op("MatMulNBits", attributes, domain="com.microsoft"), operands, BLEND)
