from functools import partial

import numpy as np
import pytest

from tests.support import onnx_models
from tests.support.onnx_models import floats, integers, interpreted, oracle, single
from tests.support.programs import assert_close

check_op = partial(onnx_models.check_op, domain="com.microsoft")
X = floats(2, 5, 32)
SCALE = np.float32(0.03)
MASKS = {
    "none": None,
    "ends": np.int32([5, 3]),
    "ends and starts": np.int32([5, 4, 1, 0]),
    "keys": np.int32([[1, 1, 1, 1, 0], [1, 0, 1, 1, 1]]),
    "pairs": integers(0, 2, 2, 5, 5, dtype=np.int32) | np.eye(5, dtype=np.int32),
}


def u8(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


@pytest.mark.parametrize(
    ("op", "operands", "how"),
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, floats(32)], {}),
        ("FastGelu", [X, floats(32)], {}),
        ("QuickGelu", [X], {"alpha": 1.5}),
        ("SkipLayerNormalization", [X, X[::-1], *floats(3, 32)], {}),
        ("SkipSimplifiedLayerNormalization", [X, X[::-1], floats(32)], {"epsilon": 0.1}),
        ("FusedMatMul", [X, floats(2, 7, 32)], {"transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [X, floats(5, 2, 3)], {"transA": 1, "transBatchA": 1, "fed": 2}),
        ("DynamicQuantizeMatMul", [X, u8(32, 3), np.abs(floats(3)) / 99, u8(3), floats(3)], {}),
        ("MatMulIntegerToFloat", [u8(2, 8), u8(8, 3), SCALE, floats(3), np.uint8(9), u8(3)], {}),
        (
            "QGemm",
            [u8(2, 8), SCALE, np.uint8(9), u8(3, 8), floats(3), u8(3), np.int32([1, 2, 3])],
            {"transB": 1},
        ),
        (
            "QLinearAdd",
            [
                u8(2, 8),
                SCALE,
                np.uint8(9),
                u8(8),
                SCALE * 2,
                np.uint8(0),
                np.float32(0.07),
                np.uint8(3),
            ],
            {},
        ),
        ("QLinearSigmoid", [u8(9), SCALE, np.uint8(99), SCALE / 7, np.uint8(0)], {}),
        ("QLinearGlobalAveragePool", [u8(1, 2, 3, 3), SCALE, np.uint8(9), SCALE, np.uint8(0)], {}),
        (
            "QLinearAveragePool",
            [u8(1, 2, 5), SCALE, np.uint8(9), SCALE, np.uint8(0)],
            {"kernel_shape": [3]},
        ),
        ("FusedGemm", [X[0], floats(32, 3), floats(3)], {"activation": "Tanh"}),
        ("FusedGemm", [X[0], floats(32, 3)], {"activation": "LeakyRelu", "activation_alpha": 0.3}),
        ("FusedConv", [X, floats(4, 5, 3), floats(4), floats(2, 4, 30)], {"activation": "Relu"}),
        (
            "FusedConv",
            [X, floats(4, 5, 3)],
            {"activation": "Clip", "activation_params": [-1.0, 2.0]},
        ),
        ("Trilu", [X], {}),
        ("GridSample", [floats(1, 2, 3, 4), floats(1, 5, 6, 2)], {}),
        (
            "MatMulBnb4",
            [X, u8(48), floats(2)],
            {"K": 32, "N": 3, "block_size": 64, "quant_type": 0},
        ),
        (
            "MatMulBnb4",
            [X, u8(48), floats(6)],
            {"K": 32, "N": 3, "block_size": 16, "quant_type": 1},
        ),
        (
            "QLinearWhere",
            [
                X[0, 0] > 0,
                u8(32),
                SCALE,
                np.uint8(9),
                u8(2, 32),
                SCALE * 2,
                np.uint8(0),
                SCALE,
                np.uint8(3),
            ],
            {},
        ),
        ("QLinearConcat", [SCALE, np.uint8(1), *[u8(2), SCALE * 2, np.uint8(9)] * 2], {"axis": 0}),
    ],
)
def test_fused_ops(op, operands, how):
    check_op(op, *operands, **how)


def test_embedding_layer_norm():
    ids = integers(0, 9, 2, 5, dtype=np.int32)
    tables = floats(9, 8), floats(6, 8), floats(2, 8)
    mask = np.int32([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]])
    check_op(
        "EmbedLayerNormalization", ids, ids % 2, *tables, *floats(2, 8, seed=1), mask, outputs=3
    )


def test_quantized_embedding_layer_norm():
    ids = integers(0, 9, 2, 5, dtype=np.int32)
    tables = u8(9, 8), u8(6, 8), u8(2, 8), *u8(2, 8)
    scales, zeros = (SCALE * i for i in range(1, 6)), map(np.uint8, range(100, 105))
    check_op(
        "QEmbedLayerNormalization", ids, ids % 2, *tables, ids * 0 + 1, *scales, *zeros, outputs=2
    )


@pytest.mark.parametrize("scales", [(2,), (2, 16)])
def test_dynamically_quantized_lstm_is_within_the_rounding_of_its_activations(scales):
    weights = (u8(2, n, 16).view(np.int8) // 2 for n in (32, 4))
    parameters = np.abs(floats(*scales)) / 300, np.zeros(scales, np.int8)
    operands = X, *weights, floats(2, 32), *[None] * 4, *parameters, *parameters
    how = {"hidden_size": 4, "direction": "bidirectional", "domain": "com.microsoft"}
    model, feed = single("DynamicQuantizeLSTM", *operands, outputs=3, **how)
    assert_close(interpreted(model, feed), oracle(model, feed), rtol=0, atol=0.02)


def test_ops_with_their_channels_last():
    x, skip, (gamma, beta, bias), w = (
        floats(2, 3, 5, 6),
        floats(2, 6),
        floats(3, 6),
        floats(4, 2, 2, 6),
    )
    how = {"groups": 2, "activation": 1, "domain": "com.microsoft"}
    found = interpreted(*single("SkipGroupNorm", x, gamma, beta, skip, bias, outputs=2, **how))
    total = x + skip[:, None, None] + bias
    first = total.transpose(0, 3, 1, 2)
    (y,) = oracle(*single("GroupNormalization", first, gamma, beta, num_groups=2, opset=21))
    found += interpreted(*single("NhwcConv", total, w, domain="com.microsoft"))
    (z,) = oracle(*single("Conv", first, w.transpose(0, 3, 1, 2)))
    y, z = (np.moveaxis(a, 1, 3) for a in (y / (1 + np.exp(-y)), z))
    assert_close(found, [y, total, z], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", ["none", "ends", "keys", "pairs"])
def test_attention(mask, causal):
    operands = X, floats(32, 48) / 5, floats(48), MASKS[mask], None, floats(1, 2, 5, 5)
    check_op("Attention", *operands, num_heads=2, unidirectional=causal)


def test_attention_with_starts():
    check_op("Attention", X, floats(32, 48) / 5, floats(48), MASKS["ends and starts"], num_heads=2)


def test_attention_with_a_past():
    operands = X, floats(32, 48) / 5, floats(48), None, floats(2, 2, 2, 3, 8)
    check_op("Attention", *operands, num_heads=2, unidirectional=1, outputs=2)


@pytest.mark.parametrize("mask", ["none", "ends", "keys"])
def test_multi_head_attention(mask):
    operands = X, floats(2, 5, 32, seed=1), floats(2, 5, 16), floats(80), MASKS[mask]
    check_op("MultiHeadAttention", *operands, num_heads=4, fed=3)


def test_multi_head_attention_with_a_past():
    operands = *floats(3, 2, 5, 32), None, None, None, *floats(2, 2, 4, 3, 8)
    check_op("MultiHeadAttention", *operands, num_heads=4, unidirectional=1, outputs=3)


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1},
        {"local_window_size": 2},
        {"softcap": 2.0},
        {"smooth_softmax": 1},
        {"causal": 0},
    ],
)
@pytest.mark.parametrize(("batch", "count", "past"), [(2, 5, 0), (2, 1, 6), (1, 3, 4)])
def test_group_query_attention(batch, count, past, how):
    total = past + count
    lengths = np.int32([total - 1, total - 1 - 2 * (count == 1)][:batch])
    new = floats(batch, count, 64), *floats(2, batch, count, 32)
    tables = floats(2, 12, 8) if how.get("do_rotary") else ()
    operands = *new, *floats(2, batch, 2, past, 16), lengths, np.int32(total), *tables
    check_op("GroupQueryAttention", *operands, num_heads=4, kv_num_heads=2, outputs=3, fed=7, **how)


def test_group_query_attention_with_sinks_and_norms():
    new, past = [floats(1, 3, 64), *floats(2, 1, 3, 32)], floats(2, 1, 2, 4, 16)
    rest = *past, np.int32([6]), np.int32(7), *[None] * 4, floats(4)
    how = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, "domain": "com.microsoft"}
    found = interpreted(
        *single("GroupQueryAttention", *new, *rest, None, None, *floats(2, 16), **how)
    )
    for i, weight in enumerate(floats(2, 16)):
        heads = new[i].reshape(1, 3, -1, 16)
        new[i] = (heads / np.sqrt((heads**2).mean(-1, keepdims=True)) * weight).reshape(1, 3, -1)
    assert_close(
        found, oracle(*single("GroupQueryAttention", *new, *rest, **how)), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [np.array([2]), integers(0, 9, 2, 5)])
def test_rotary_embedding(positions, interleaved):
    check_op("RotaryEmbedding", X, positions, *floats(2, 9, 4), interleaved=interleaved)
    partly = {"num_heads": 2, "rotary_embedding_dim": 8, "interleaved": interleaved}
    check_op("RotaryEmbedding", X, positions, *floats(2, 9, 4), **partly)


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(("bits", "depth"), [(4, 96), (4, 70), (8, 96), (2, 96)])
def test_matmul_n_bits(bits, depth, zeros):
    weights = u8(7, 3, 4 * bits), floats(7, 3) / 50, u8(7, -(-3 * bits // 8)) if zeros else None
    how = {"K": depth, "N": 7, "bits": bits, "block_size": 32}
    check_op("MatMulNBits", floats(2, 3, depth), *weights, dynamic=[1], native=depth == 70, **how)


@pytest.mark.parametrize("bits", [4, 8])
def test_gather_block_quantized(bits):
    operands = u8(6, 4 * bits), integers(0, 6, 2, 3), floats(6, 2)
    check_op("GatherBlockQuantized", *operands, bits=bits, block_size=16, fed=2)
