"""The table of named ops agrees with MLIR's own definition of each."""

import numpy as np
import pytest
from iree.compiler import ir, passmanager

from tests.support.mlir import evaluate, inputs_for
from tests.support.programs import assert_close
from tilewright.ir import dims
from tilewright.ir.maps import LOOPS
from tilewright.mlir import parse
from tilewright.mlir.reading.named_ops import NAMED_OPS


def generalized(text):
    with ir.Context():
        module = ir.Module.parse(text)
        pipeline = "builtin.module(linalg-generalize-named-ops)"
        passmanager.PassManager.parse(pipeline).run(module.operation)
        return str(module)


def program(name, source, result):
    op = NAMED_OPS[name]
    strides, dilations = [2, 1, 3][: len(op.window)], [1, 3, 2][: len(op.window)]
    attributes = f"{{strides = dense<{strides}> : T, dilations = dense<{dilations}> : T}}"
    if not op.window or name.endswith("d"):
        attributes, strides, dilations = "", [1] * len(strides), [1] * len(strides)
    last = {loop: (1, 2, 1, 3)[i % 4] for i, loop in enumerate(LOOPS)}
    shapes = [[dims.evaluate(i, last) + 1 for i in m] for m in op.maps(strides, dilations)]
    a, b, c = (
        f"tensor<{''.join(f'{n}x' for n in shape)}{element}>"
        for shape, element in zip(shapes, (source, source, result), strict=True)
    )
    zeros = (", %p, %q", ", i32, i32") if "_q" in name or "quantized" in name else ("", "")
    return f"""func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %p = arith.constant 3 : i32
      %q = arith.constant -2 : i32
      %0 = {name} {attributes.replace("T", f"tensor<{len(strides)}xi64>")}
        ins(%a, %b{zeros[0]} : {a}, {b}{zeros[1]}) outs(%c : {c}) -> {c}
      return %0 : {c}
    }}"""


@pytest.mark.parametrize(
    "name", [name for name in NAMED_OPS if ir.Context().is_registered_operation(name)]
)
def test_a_named_op_computes_what_its_generic_does(name):
    for types in (("i8", "i32"), ("f16", "f32"), ("i1", "i1"))[: 1 if "unsigned" in name else 3]:
        text = program(name, *types)
        inputs = inputs_for(parse(text))
        assert_close(evaluate(text, *inputs), evaluate(generalized(text), *inputs))
        if "_q" in name or "quantized" in name:
            break


@pytest.mark.parametrize(
    ("name", "shapes", "formula"),
    [
        ("matmul_transpose_a", ((4, 2), (4, 3), (2, 3)), "km,kn->mn"),
        ("matmul_transpose_b", ((2, 4), (3, 4), (2, 3)), "mk,nk->mn"),
        ("batch_matmul_transpose_a", ((5, 4, 2), (5, 4, 3), (5, 2, 3)), "bkm,bkn->bmn"),
        ("batch_matmul_transpose_b", ((5, 2, 4), (5, 3, 4), (5, 2, 3)), "bmk,bnk->bmn"),
    ],
)
def test_contractions_that_mlir_has_since_dropped(name, shapes, formula):
    a, b, c = (f"tensor<{'x'.join(map(str, shape))}xi32>" for shape in shapes)
    text = f"""func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %0 = linalg.{name} ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
      return %0 : {c}
    }}"""
    x, y, z = inputs_for(parse(text))
    assert_close(evaluate(text, x, y, z), [z + np.einsum(formula, x, y)])


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("linalg.add ins(%a, %b : T, T)", np.add),
        ("linalg.max ins(%a, %b : T, T)", np.maximum),
        ("linalg.div ins(%a, %b : T, T)", np.divide),
        ("linalg.square ins(%a : T)", lambda a, b: a * a),
        ("linalg.reciprocal ins(%a : T)", lambda a, b: 1 / a),
        ("linalg.abs ins(%a : T)", lambda a, b: abs(a)),
        ("linalg.elemwise_unary ins(%a : T)", lambda a, b: np.exp(a)),
        ("linalg.elemwise_binary {fun = #linalg.binary_fn<sub>} ins(%a, %b : T, T)", np.subtract),
        ("linalg.elementwise kind=#linalg.elementwise_kind<mul> ins(%a, %b : T, T)", np.multiply),
    ],
)
def test_older_elementwise_ops(op, function):
    text = f"func.func @main(%a: T, %b: T) -> T {{ %0 = {op} outs(%b : T) -> T  return %0 : T }}"
    a, b = np.float32([1, -2, 3]), np.float32([4, 5, -6])
    assert_close(evaluate(text.replace("T", "tensor<3xf32>"), a, b), [function(a, b)])
