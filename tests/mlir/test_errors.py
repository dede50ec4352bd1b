"""Bad text gets a `tilewright.Error` that says where and why."""

import io
import random
import re

import numpy as np
import pytest
from iree.compiler import ir

import tilewright
from tests.support.mlir import PROGRAMS, evaluate, through_iree
from tilewright.errors import Error, ParseError, UnsupportedError
from tilewright.mlir import parse, print_module
from tilewright.mlir.limits import MAX_SIZE_ATOMS
from tilewright.passes import parse_passes


def function(body):
    return f"func.func @f(%a: tensor<4xf32>, %n: index) {{\n{body}\n  return\n}}"


def test_an_error_gives_the_place_and_shows_the_line():
    with pytest.raises(ParseError) as caught:
        parse(function("  %0 = arith.addf %a, %b : tensor<4xf32>").replace("\n", "\r\n"), "m.mlir")
    assert str(caught.value).split("\n") == [
        "m.mlir:2:23: %b is not defined",
        "    %0 = arith.addf %a, %b : tensor<4xf32>",
        "                        ^",
    ]


def test_a_fault_that_only_the_verifier_finds_shows_its_line_too():
    body = '%0 = "tilewright.dim_value"() {dim = "d3"} : () -> index\nreturn %0 : index'
    with pytest.raises(ParseError, match=r"m.mlir:2:6: .*not in scope\n.*dim_value"):
        parse(f"func.func @f() -> index {{\n{body} }}", "m.mlir")


def test_a_shown_line_is_short_and_holds_no_control_characters():
    with pytest.raises(ParseError) as caught:
        parse(function(f'%0 = arith.constant "{"x" * 9999}\x1b[2J" ? {"y" * 9999}'))
    assert len(str(caught.value)) < 400
    assert "\x1b" not in str(caught.value)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%0 = arith.addf %a, %a : tensor<5xf32>", "%a has the type tensor<4xf32>, not tensor<5"),
        ("%0 = arith.addi %a, %a : tensor<4xf32>", "addi is not defined on f32"),
        ("%a = arith.constant 1 : i32", "%a is already defined"),
        ("%0:2 = arith.constant 1 : i32", "has 1 results, but 2 are named"),
        ("%0 = arith.constant 300 : i8", "300 is not a value of i8"),
        ("%0 = arith.constant dense<[1, 2]> : tensor<3xi8>", "needs 3 values, found 2"),
        ("%0 = arith.constant dense<[[1, 2]]> : tensor<2x1xi8>", "brackets do not have the shape"),
        ('%0 = arith.constant dense<"0x010"> : tensor<2xi8>', "pairs of hex digits"),
        ('%0 = arith.constant dense<"0x010203"> : tensor<2xi8>', "expected 2 bytes"),
        ("%0 = tensor.empty() : tensor<?xf32>", "needs 1 sizes, found 0"),
        ("%0 = tensor.cast %a : tensor<4xf32> to tensor<5xf32>", "sizes 4 and 5 must be equal"),
        (
            "%0 = tensor.extract_slice %a[2] [3] [1] : tensor<4xf32> to tensor<3xf32>",
            "leaves an axis",
        ),
        ("%0 = affine.apply #missing(%n)", "the alias #missing is not defined"),
        ("%0 = affine.apply affine_map<(i) -> (j)>(%n)", "j is not declared"),
        ("%0 = affine.apply affine_map<(i) -> (i mod 0)>(%n)", "needs a positive divisor"),
        ("func.call @g() : () -> ()", "there is no function @g"),
        ('%0 = "tensor.concat"(%a) : (tensor<4xf32>) -> tensor<4xf32>', "needs the attribute dim"),
        ('%0 = "tensor.dim"() : () -> index', "do not fit it"),
        ("%0 = tensor.empty() : tensor<" + "1x" * 33 + "f32>", "at most 32 dimensions"),
        ("%0 = tensor.empty() : tensor<" + "99999x" * 4 + "f32>", r"at most 2\^60 elements"),
        ("%0 = arith.constant sparse<> : tensor<99999x99999xi8>", r"at most 2\^28 elements"),
        ("%0 = arith.constant sparse<[[2]], 1> : tensor<2xi8>", "lies outside"),
        ("%0 = arith.constant " + "[" * 9999, "nested more than 48 deep"),
        ("scf.execute_region {" * 9999, "nested more than 48 deep"),
        ("%0 = affine.apply affine_map<(i) -> " + "(" * 9999, "nested more than 48 deep"),
        ("%0 = affine.apply affine_map<(i, j) -> (" + "(i + j) * " * 999 + "i)>", "too large"),
        ("%0 = affine.apply affine_map<(i, j) -> (i" + " mod j" * 999 + ")>", "too large"),
    ],
    ids=lambda text: text[:40],
)
def test_malformed_text_is_a_parse_error(body, message):
    with pytest.raises(ParseError, match=f"^<text>:2:\\d+: .*{message}"):
        parse(function(body))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "%0 = tosa.abs %a : T\n%1 = tosa.exp %a : T",
            "tosa.abs is not supported; nor are tosa.exp",
        ),
        ('"my.op"() : () -> ()', "the op my.op is not supported"),
        ("%0 = tensor.empty() : tensor<2xcomplex<f32>>", "the type complex<f32> is not supported"),
        ("%0 = tensor.empty() : tensor<2xf8E5M2>", "the type f8E5M2 is not supported"),
        ("%0 = arith.truncf %a upward : tensor<4xf32> to tensor<4xf16>", "rounding mode"),
        (
            "".join(f"scf.forall (%i{n}, %j{n}) in (2, 2) {{" for n in range(40)) + "}" * 40,
            "nest more than 48 deep",
        ),
        ("return\n^bb1:", "several blocks"),
        ("func.call @f(%a, %n) : (tensor<4xf32>, index) -> ()", "calls itself"),
    ],
    ids=lambda text: text[:40],
)
def test_valid_text_that_cannot_be_compiled_is_unsupported(body, message):
    with pytest.raises(UnsupportedError, match=message):
        parse(function(body))


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("[#a{0}, #a{0}]", "aliases stand for"), ("#x.y<#a{0}>", "nested more")],
)
def test_aliases_cannot_blow_up(pattern, message):
    with pytest.raises(ParseError, match=message):
        parse("#a0 = 1\n" + "".join(f"#a{i + 1} = {pattern.format(i)}\n" for i in range(99)))


def test_locations_and_arithmetic_that_double_at_each_step_stay_small():
    places = "".join(f'#l{i + 1} = loc(fused[#l{i}, #l{i}, "{i}"])\n' for i in range(99))
    squares = "".join(f"%{i + 1} = arith.muli %{i}, %{i} : index loc(#l99)\n" for i in range(99))
    text = f"""#l0 = loc("x") {places} func.func @f(%a: tensor<?xf32>) -> tensor<?xf32> {{
      %c0 = arith.constant 0 : index
      %0 = tensor.dim %a, %c0 : tensor<?xf32>
      {squares}
      %e = tensor.empty(%99) : tensor<?xf32>
      return %e : tensor<?xf32>
    }}"""
    assert len(print_module(parse(text))) < 10 * len(text)


def test_a_size_that_grows_along_a_chain_gets_a_name():
    count, kind = 400, "tensor<?xi32>"
    arguments = ", ".join(f"%a{i}: {kind}" for i in range(count))
    chain = "".join(
        f"%{i + 1} = tensor.concat dim(0) %{i}, %a{i} : ({kind}, {kind}) -> {kind}\n"
        for i in range(count)
    )
    text = f"func.func @f(%0: {kind}, {arguments}) -> {kind} {{ {chain} return %{count} : {kind} }}"
    module = tilewright.run_pass(parse(text), "canonicalize")
    sizes = [size for op in module["f"].body.ops for value in op.results for size in value.shape]
    assert max(len(size.terms) for size in sizes) <= MAX_SIZE_ATOMS + 1
    assert evaluate(module, *np.arange(count + 1, dtype=np.int32)[:, None])[0].tolist() == [
        *range(count + 1)
    ]


def test_a_long_chain_of_ops_and_calls_needs_no_deep_stack():
    text = "".join(
        f"func.func @f{i}(%a: f32) -> f32 {{"
        f"%r = call @f{i + 1}(%a) : (f32) -> f32 return %r : f32 }}"
        for i in range(1200)
    )
    chain = "".join(f"%{i + 1} = arith.negf %{i} : f32\n" for i in range(3000))
    module = parse(f"{text} func.func @f1200(%0: f32) -> f32 {{ {chain} return %3000 : f32 }}")
    assert print_module(module).count("arith.negf") == 3000
    with pytest.raises(UnsupportedError, match="nest more than 256 deep"):
        tilewright.run_pass(module, "inline")


def test_a_long_index_computation_in_a_body_needs_no_deep_stack():
    chain = "".join(f"%{i + 1} = arith.addi %{i}, %c1 : index\n" for i in range(1500))
    module = parse(
        f"""func.func @f(%a: tensor<8xf32>, %v: tensor<f32>, %j: tensor<index>) -> tensor<index> {{
          %r:2 = linalg.reduce ins(%a, %a : tensor<8xf32>, tensor<8xf32>)
            outs(%v, %j : tensor<f32>, tensor<index>) dimensions = [0]
            (%x: f32, %y: f32, %best: f32, %at: index) {{
              %0 = linalg.index 0 : index  %c1 = arith.constant 1 : index  {chain}
              %wins = arith.cmpf ogt, %x, %best : f32
              %value = arith.select %wins, %x, %best : f32
              %index = arith.select %wins, %1500, %at : index
              linalg.yield %value, %index : f32, index }}
          return %r#1 : tensor<index> }}"""
    )
    tiled = tilewright.run_pass(module, "tile-reduction")
    assert evaluate(tiled, np.arange(8, dtype=np.float32), np.float32(0), 0) == [1507]


def test_bytecode_of_linalg_is_named_with_how_to_convert_it(tmp_path):
    content = io.BytesIO()
    with ir.Context():
        ir.Module.parse(PROGRAMS["aliases"]).operation.write_bytecode(content)
    (tmp_path / "m.mlirbc").write_bytes(content.getvalue())
    with pytest.raises(UnsupportedError, match=r"m\.mlirbc is MLIR bytecode.*iree-opt"):
        tilewright.compile(tmp_path / "m.mlirbc", cache=False)


def mutate(rng, tokens):
    tokens = list(tokens)
    for _ in range(rng.choice((1, 1, 2, 4))):
        at = rng.randrange(len(tokens))
        alike = [token for token in tokens if token[0] == tokens[at][0]]
        number = rng.choice(("0", "1", "-1", "7", "9223372036854775807", "?", "1.5"))
        choices = ("", rng.choice(tokens), rng.choice(alike), rng.choice(alike), tokens[at] * 2)
        tokens[at] = (number if tokens[at].isdigit() else rng.choice(choices)) or " "
    return "".join(tokens)


def spellings(text):
    generic = through_iree(text, print_generic_op_form=True)
    return [
        re.findall(r"\d+|[%#]?[\w.]+|\W\s*", t) for t in (text, generic, print_module(parse(text)))
    ]


@pytest.mark.parametrize("name", PROGRAMS)
def test_damaged_programs_raise_only_our_errors(name):
    rng, refused = random.Random(name), 0
    for tokens in spellings(PROGRAMS[name]):
        for _ in range(20):
            try:
                print_module(parse(mutate(rng, tokens)))
            except Error:
                refused += 1
    assert refused > 0


def test_damaged_pass_lists_raise_only_our_errors():
    rng, refused = random.Random(0), 0
    tokens = re.findall(r"\d+|[a-z-]+|.", "split-reduction{matmul=4 topk=8,4},cse,linalg-to-llvm{}")
    for _ in range(2000):
        try:
            parse_passes(mutate(rng, tokens))
        except Error:
            refused += 1
    assert 0 < refused < 2000
