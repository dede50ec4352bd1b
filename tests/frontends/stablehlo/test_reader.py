"""The kinds of source, constants, and refusals."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from jaxlib.mlir.dialects import stablehlo

from tests.support.programs import assert_close, ops_of
from tests.support.stablehlo import imported, normal, one_op, run
from tilewright.errors import InputError, ParseError, UnsupportedError
from tilewright.frontends.stablehlo import bindings, is_stablehlo
from tilewright.ir.tensor import Generic

NEGATE = one_op("stablehlo.negate", [normal(3)], ["tensor<3xf32>"])


def binary_forms():
    with bindings.new_context():
        bytecode = bindings.bytecode(bindings.parse(NEGATE, "test"), {})
    return [bytecode, stablehlo.serialize_portable_artifact_str(NEGATE, "1.0.0")]


def test_text_bytecode_and_portable_artifacts():
    for source in (NEGATE.encode(), *binary_forms()):
        assert is_stablehlo(source)
        assert_close(run(source, normal(3)), [-normal(3)])


def test_a_mention_is_not_stablehlo():
    assert not is_stablehlo(
        b'// from stablehlo.add\nfunc.func @f() { return } loc("a stablehlo.b")'
    )


def test_damaged_sources():
    for source in binary_forms():
        with pytest.raises(ParseError, match="model"):
            imported(source[:-9], filename="model")
    with pytest.raises(ParseError, match=r"model\.mlir:2:\d+: use of undeclared"):
        imported(NEGATE.replace("(%x0)", "(%nothing)"), filename="model.mlir")


def test_ops_keep_their_lines():
    (op,) = ops_of(imported(NEGATE, filename="model.mlir"), Generic)
    assert (op.origin[0].name, op.origin[0].line) == ("model.mlir", 2)


@pytest.mark.parametrize(
    ("value", "type_", "expected"),
    [
        ("dense<[1.5, 0xFF80]>", "2xbf16", np.array([1.5, -np.inf], ml_dtypes.bfloat16)),
        ('dense<"0x803F0040">', "2xbf16", np.array([1, 2], ml_dtypes.bfloat16)),
        ("dense<255>", "2x1xui8", np.full((2, 1), 255, "u1")),
        ("dense<[true, false]>", "2xi1", np.array([True, False])),
        ("dense<>", "0xf32", np.zeros(0, "f4")),
        ("dense_resource<blob>", "2xi16", np.array([1, -1], "i2")),
    ],
)
def test_constants(value, type_, expected):
    text = one_op(
        "stablehlo.constant", [], [f"tensor<{type_}>"], f"{{value = {value} : tensor<{type_}>}}"
    )
    text += '{-# dialect_resources: { builtin: { blob: "0x020000000100FFFF" } } #-}'
    assert_close(run(text), [expected])


def test_the_entry():
    two = NEGATE.replace("@main", "@f") + NEGATE.replace("@main", "@g").replace("negate", "abs")
    assert imported(two, function="g")["main"]
    assert imported(NEGATE.replace("@main", "@only"))["main"]
    with pytest.raises(InputError, match="choose from f, g"):
        imported(two)


def test_all_refusals_come_at_once_by_name():
    text = """func.func @main(%x: tensor<2xf32>, %z: tensor<2xcomplex<f32>>) -> tensor<2xf32> {
      %a = stablehlo.abs %z : (tensor<2xcomplex<f32>>) -> tensor<2xf32>
      %b = stablehlo.custom_call @mystery(%a) : (tensor<2xf32>) -> tensor<2xf32>
      %c = "stablehlo.collective_permute"(%b)
        {source_target_pairs = dense<[[0, 0]]> : tensor<1x2xi64>}
        : (tensor<2xf32>) -> tensor<2xf32>
      return %c : tensor<2xf32>
    }"""
    names = r"abs on complex numbers.*m:2:.*@mystery.*m:3:.*collective_permute.*m:4:"
    with pytest.raises(UnsupportedError, match=names):
        imported(text, filename="m")


def test_recursion_is_refused():
    with pytest.raises(UnsupportedError, match="main recurses"):
        imported(one_op("func.call", [normal(3)], ["tensor<3xf32>"], "{callee = @main}"))


def test_without_jaxlib_the_error_says_how_to_install_it():
    script = """import sys; sys.modules["jaxlib"] = None
from tilewright.frontends.stablehlo import import_stablehlo
import_stablehlo("")"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "UnsupportedError" in result.stderr
    assert "pip install 'tilewright[jax]'" in result.stderr


def chain_of_calls(depth, repeats):
    call = "%y{1} = func.call @f{0}(%x) : (tensor<f32>) -> tensor<f32>\n"
    return "".join(
        f"""func.func @{f"f{i}" if i else "main"}(%x: tensor<f32>) -> tensor<f32> {{
          {"".join(call.format(i + 1, j) for j in range(repeats * (i < depth)))}
          %z = stablehlo.abs %x : tensor<f32>
          return %z : tensor<f32> }}"""
        for i in range(depth + 1)
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (chain_of_calls(2000, 1), "nest more than"),
        (chain_of_calls(40, 2), "inlines to more than"),
        ("func.func @main(%x: " + "tuple<" * 10**5, "nested too deeply"),
        (f"func.func @main(%x: tensor<{'1x' * 33}f32>) {{ return }}", "rank above 32"),
    ],
    ids=["deep calls", "doubling calls", "brackets", "rank"],
)
def test_a_program_past_the_limits_is_refused(text, words):
    with pytest.raises((ParseError, UnsupportedError), match=words):
        imported(text)


def test_a_line_of_open_strings_is_read_once():
    assert not is_stablehlo(b"// hlo.\n" + b'"\\' * 10**6)
