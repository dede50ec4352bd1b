import numpy as np
import pytest
from onnx import numpy_helper

from tests.support.kernels import scheduled_kernels, stages_of
from tests.support.onnx_models import (
    check,
    check_op,
    compiled,
    floats,
    integers,
    interpreted,
    parse,
    single,
)
from tests.support.programs import ops_of
from tilewright.errors import ParseError
from tilewright.frontends.onnx import import_onnx
from tilewright.ir.tensor import Generic
from tilewright.ir.types import I4, I8


@pytest.mark.parametrize(("a_zero", "b_zero"), [(0, 0), (3, 0), (0, -5), (255, -128)])
def test_integer_products_do_not_saturate(a_zero, b_zero):
    a, b = np.full((3, 64), 255, np.uint8), np.full((64, 5), 127, np.int8)
    (y,) = compiled(*single("MatMulInteger", a, b, np.uint8(a_zero), np.int8(b_zero), fed=2))
    np.testing.assert_array_equal(y, np.full((3, 5), 64 * (255 - a_zero) * (127 - b_zero)))


def test_zero_points_for_each_row_and_column():
    a, b = integers(0, 256, 4, 7, dtype=np.uint8), integers(-128, 128, 7, 4, dtype=np.int8)
    (y,) = interpreted(*single("MatMulInteger", a, b, a[:, 0], b[0], fed=4))
    np.testing.assert_array_equal(y, (a - a[:, :1].astype(int)) @ (b - b[:1].astype(int)))


@pytest.mark.parametrize("groups", [1, 2])
def test_padding_holds_the_zero_point(groups):
    x, w = (
        integers(0, 256, 2, 4, 5, 6, dtype=np.uint8),
        integers(0, 256, 6, 4 // groups, 3, 2, dtype=np.uint8),
    )
    check_op("ConvInteger", x, w, np.uint8(100), np.uint8(7), group=groups, pads=[1, 2, 0, 1])


def test_dynamic_quantization_of_zeros():
    check_op("DynamicQuantizeLinear", np.zeros(5, np.float32), outputs=3)


@pytest.mark.parametrize(
    ("op", "x", "w", "axis"),
    [
        ("MatMul", (2, 3, 8), (8, 5), 1),
        ("MatMul", (3, 8), (5, 8), 0),
        ("Gemm<transB = 1>", (3, 8), (5, 8), 0),
        ("Conv<pads = [1, 1]>", (1, 4, 6), (5, 4, 3), 0),
    ],
)
def test_dequantized_operands_make_an_integer_contraction(op, x, w, axis):
    model = parse(f"""g (float{list(x)} x) => (y) <float s = {{0.02}}, uint8 z = {{120}}> {{
        q = QuantizeLinear(x, s, z)
        a = DequantizeLinear(q, s, z)
        b = DequantizeLinear<axis = {axis}>(w, scales, zeros)
        turned = Transpose(b)
        y = {op}(a, {"turned" if (op, axis) == ("MatMul", 0) else "b"})
    }}""")
    weights = {
        "w": integers(-128, 128, *w, dtype=np.int8),
        "scales": np.abs(floats(5)) / 100,
        "zeros": integers(-3, 3, 5, dtype=np.int8),
    }
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    check(model, {"x": floats(*x)})
    products = [
        op for op in ops_of(import_onnx(model), Generic) if op.reductions and len(op.inputs) == 2
    ]
    assert {value.element for op in products for value in op.inputs} == {I8}


@pytest.mark.parametrize(("axis", "block"), [(0, 32), (0, 50), (1, 16), (1, 24)])
def test_blocked_weights_stay_narrow_even_if_the_last_block_is_partial(axis, block):
    model = parse(
        f"""g (float[m, 100] x) => (y) {{
            wide = DequantizeLinear<axis = {axis}, block_size = {block}>(w, scales, zeros)
            y = MatMul(x, wide)
        }}""",
        opset=21,
    )
    counts = [-(-size // block) if at == axis else size for at, size in enumerate((100, 128))]
    weights = {
        "w": integers(-8, 8, 100, 128, dtype=I4.dtype()),
        "scales": floats(*counts) / 8,
        "zeros": integers(-3, 3, *counts, dtype=I4.dtype()),
    }
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    check(model, {"x": floats(1, 100)}, {"x": floats(9, 100)}, native=True)
    (kernel,) = scheduled_kernels(import_onnx(model))
    assert len(stages_of(kernel)) == 1


@pytest.mark.parametrize("size", [8, 10])
def test_quantizing_in_blocks(size):
    scales, zeros = (
        np.abs(floats(3, -(-size // 4))) / 50,
        integers(-9, 9, 3, -(-size // 4), dtype=np.int8),
    )
    check_op("QuantizeLinear", floats(3, size), scales, zeros, block_size=4, opset=21, native=True)


def test_a_negative_block_size_is_refused():
    with pytest.raises(ParseError, match="block_size"):
        interpreted(*single("QuantizeLinear", floats(3, 4), floats(3, 2), block_size=-2, opset=21))
