import numpy as np
import pytest

import tilewright
from tests.support.mlir import PROGRAMS, evaluate, inputs_for, read_back, through_iree
from tests.support.programs import assert_close, ops_of
from tilewright.errors import InputError
from tilewright.ir.tensor import Generic, Unpack
from tilewright.mlir import parse, print_module
from tilewright.passes import Step, parse_passes, run_pass, run_passes

CHAIN = """func.func @main(%a: tensor<4x8xf32>, %b: tensor<8x16xf32>, %c: tensor<16x4xf32>) -> C {
  %z = arith.constant dense<0.0> : B
  %0 = linalg.matmul ins(%a, %b : tensor<4x8xf32>, tensor<8x16xf32>) outs(%z : B) -> B
  %1 = math.tanh %0 : B
  %y = arith.constant dense<0.0> : C
  %2 = linalg.matmul ins(%1, %c : B, tensor<16x4xf32>) outs(%y : C) -> C
  return %2 : C
}""".replace("B", "tensor<4x16xf32>").replace("C", "tensor<4x4xf32>")


@pytest.mark.parametrize(
    ("passes", "text", "trace"),
    [
        ("split-reduction{matmul=4}", CHAIN, "tensor<4x4x16xf32>"),
        ("split-reduction{topk=2,2}", PROGRAMS["topk"], "tensor<2x2x"),
        ("split-reduction{ratio=2}", PROGRAMS["two_reductions"], "tensor<2x3xf32>"),
        ("set-encoding{pad-factor=16}", PROGRAMS["aliases"], "tilewright.padding = [[16, 16, 16]]"),
        ("set-encoding", PROGRAMS["contractions"], "element_types = [ui8, ui8, i32]"),
        ("set-encoding,materialize-encoding{target=aarch64}", PROGRAMS["aliases"], "linalg.pack"),
        ("set-encoding,materialize-encoding,propagate-layout", CHAIN, "linalg.unpack"),
        ("tile-reduction{tile-2d=2,4}", PROGRAMS["two_reductions"], "scf.for"),
        ("conv-img2col", PROGRAMS["dynamic_convolution"], "linalg.generic"),
        ("fuse", PROGRAMS["elementwise"], "math.tanh"),
        ("inline,canonicalize,cse", PROGRAMS["calls"], "arith.addf"),
    ],
    ids=lambda text: text[:24],
)
def test_a_passes_output_is_valid_mlir_that_computes_the_same(passes, text, trace):
    module = parse(text)
    inputs = inputs_for(module)
    result = run_passes(module, passes)
    printed = print_module(result, weights=True)
    assert trace in printed
    assert printed != print_module(module, weights=True)
    for again in (read_back(result), through_iree(printed)):
        assert_close(evaluate(again, *inputs), evaluate(module, *inputs), 1e-4, 1e-4)


def test_encodings_survive_the_text_between_two_passes():
    encoded = run_passes(parse(CHAIN), "set-encoding{pad-factor=2}")
    direct, resumed = (run_passes(m, "materialize-encoding") for m in (encoded, read_back(encoded)))
    assert print_module(direct) == print_module(resumed)


def test_a_control_function_decides_op_by_op():
    module = parse(CHAIN)

    def loops(result):
        return [op.extents for op in ops_of(result, Generic) if len(op.extents) == 4]

    deep = run_pass(module, "split-reduction", lambda op: op.extents[2] == 16, matmul=4)
    assert loops(deep) == [(4, 4, 4, 4)]
    halved = run_pass(module, "split-reduction", lambda op: op.extents[2] // 2)
    assert loops(halved) == [(4, 4, 16, 2), (8, 4, 4, 2)]
    inputs = inputs_for(module)
    assert_close(tilewright.compile(halved, cache=False).run(inputs), evaluate(module, *inputs))


def test_remarks_say_why_an_op_stayed():
    remarks = []
    run_pass(parse(CHAIN, "chain.mlir"), "split-reduction", remarks=remarks)
    assert [remark.origin[0].line for remark in remarks] == [3, 6]


def test_pass_lists_are_parsed():
    assert parse_passes(" split-reduction{ matmul=4  topk=8,4 } , cse,") == [
        Step("split-reduction", {"matmul": 4, "topk": (8, 4)}),
        Step("cse", {}),
    ]
    assert parse_passes("linalg-to-llvm{fast-math}") == [
        Step("linalg-to-llvm", {"fast-math": True})
    ]
    assert parse_passes(" ") == []


@pytest.mark.parametrize(
    ("passes", "message"),
    [
        ("spilt", "unknown pass 'spilt': expected one of split-reduction, set-encoding"),
        ("split-reduction{k=4}", "no option 'k': expected one of matmul, topk, ratio"),
        ("cse{x=1}", "it takes none"),
        ("split-reduction{matmul=4,ratio=2}", "spaces separate options"),
        ("split-reduction{matmul}", "takes an integer"),
        ("split-reduction{matmul=0}", "must be positive"),
        ("materialize-encoding{target=z80}", "unknown target 'z80'"),
        ("cse{", "expected passes as"),
        ("linalg-to-llvm,cse", "must be the last"),
    ],
)
def test_a_wrong_pass_list_says_what_exists(passes, message):
    with pytest.raises(InputError, match=message):
        run_passes(parse(CHAIN), passes)


def test_a_control_function_needs_a_pass_that_takes_one():
    with pytest.raises(InputError, match="takes no control function"):
        run_pass(parse(CHAIN), "cse", lambda op: True)


def test_a_control_function_may_answer_in_numpy_types_but_not_with_anything():
    module = parse(CHAIN)
    wanted = print_module(run_pass(module, "split-reduction", matmul=2))
    for answer in (np.True_, np.int64(2), np.array([2])):
        split = run_pass(module, "split-reduction", lambda _, x=answer: x, matmul=2)
        assert print_module(split) == wanted
    with pytest.raises(InputError, match="must return None, a bool or one of Tiles"):
        run_pass(module, "tile-reduction", lambda _: 8)


@pytest.mark.parametrize("size", ["13", "?"])
@pytest.mark.parametrize("operands", ["%2, %b", "%b, %2", "%1, %b", "%b, %1"])
def test_tiles_pass_from_one_contraction_to_either_side_of_the_next(operands, size):
    text = f"""func.func @main(%a: T, %b: T, %c: T) -> T {{
      %0 = linalg.matmul ins(%a, %b : T, T) outs(%c : T) -> T
      %1 = math.exp %0 : T
      %2 = linalg.transpose ins(%1 : T) outs(%c : T) permutation = [1, 0]
      %3 = linalg.matmul ins({operands} : T, T) outs(%a : T) -> T
      return %3 : T }}"""
    module = parse(text.replace("T", f"tensor<{size}x{size}xf64>"))
    result = run_passes(module, "set-encoding,materialize-encoding,propagate-layout")
    assert len(ops_of(result, Unpack)) == 1
    inputs = inputs_for(module, 13)
    assert_close(evaluate(result, *inputs), evaluate(module, *inputs))
