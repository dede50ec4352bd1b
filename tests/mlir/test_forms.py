"""Older and rarer spellings, and the ops that IREE's code generator cannot judge for us."""

import numpy as np
import pytest

import tilewright
from tests.support.mlir import evaluate, read_back, through_iree
from tests.support.programs import assert_close
from tilewright.mlir import parse, print_module

A = np.arange(6, dtype=np.int32).reshape(2, 3)
LOWER = """{ ^bb0(%x: i32, %y: i32): %c = arith.cmpi slt, %x, %y : i32
    iree_linalg_ext.yield %c : i1 }"""
REPLACE = "{ ^bb0(%x: i32, %y: i32): iree_linalg_ext.yield %x : i32 }"


def _random(rows, columns, seed):
    def step(state, index):
        return (state + index) * np.int32(1103515245) + np.int32(12345)

    i, j = np.indices((rows, columns), np.int32)
    return (2147483647.0 + step(step(np.int32(seed), i), j)) * (100 * 2.3283064e-10) + 1


def _fft(real):
    spectrum = np.fft.fft(real)
    return np.round(100 * (spectrum.real + 2 * spectrum.imag))


# The body takes %a, of the type A, and %c1. It defines %r, of the type R.
FORMS = {
    "generate": (
        """%n = tensor.dim %a, %c1 : A
        %r = tensor.generate %n { ^bb0(%i: index):
          %x = tensor.extract %a[%c1, %i] : A  tensor.yield %x : i32 } : R""",
        "?",
        A[1],
    ),
    "pad by position": (
        """%r = tensor.pad %a low[0, 1] high[0, 1] { ^bb0(%i: index, %j: index):
          %x = arith.index_cast %j : index to i32  tensor.yield %x : i32 } : A to R""",
        "2x?",
        [[0, 0, 1, 2, 4], [0, 3, 4, 5, 4]],
    ),
    "init_tensor": (
        """%e = linalg.init_tensor [%c1, 2] : R  %x = arith.constant 5 : i32
        %r = linalg.fill(%x, %e) : i32, R -> R""",
        "?x2",
        [[5, 5]],
    ),
    "bitcast": (
        """%k = arith.constant dense<[1.5, -2.0]> : tensor<2xf32>
        %h = flow.tensor.bitcast %k : tensor<2xf32> -> tensor<16xi4>
        %b = flow.tensor.bitcast %h : tensor<16xi4> -> tensor<8xi8>
        %w = arith.extui %b : tensor<8xi8> to R
        %r = util.optimization_barrier %w : R""",
        "8",
        np.float32([1.5, -2]).view(np.uint8),
    ),
    "loop in a body": (
        """%r = linalg.map ins(%a : A) outs(%a : A) (%x: i32) {
          %j = linalg.index 1 : index
          %s = scf.for %k = %c1 to %j step %c1 iter_args(%t = %x) -> i32 {
            %u = arith.muli %t, %t : i32  scf.yield %u : i32 }
          linalg.yield %s : i32 }""",
        "2x?",
        [[0, 1, 4], [3, 4, 25]],
    ),
    "branch in a body": (
        """%r = linalg.map ins(%a : A) outs(%a : A) (%x: i32) {
          %t = arith.constant dense<[7, 8, 9]> : tensor<3xi32>
          %j = linalg.index 1 : index
          %y = tensor.extract %t[%j] : tensor<3xi32>
          %small = arith.cmpi slt, %j, %c1 : index
          %s = scf.if %small -> i32 { scf.yield %y : i32 } else {
            %w = scf.while (%k = %x) : (i32) -> i32 {
              %go = arith.cmpi slt, %k, %y : i32  scf.condition(%go) %k : i32
            } do { ^bb0(%k: i32): %n = arith.addi %k, %y : i32  scf.yield %n : i32 }
            scf.yield %w : i32 }
          linalg.yield %s : i32 }""",
        "2x?",
        [[7, 9, 11], [7, 12, 14]],
    ),
    "tensor in a body": (
        """%r = linalg.map ins(%a : A) outs(%a : A) (%x: i32) {
          %j = linalg.index 1 : index
          %t = tensor.insert %x into %a[%c1, %j] : A
          %y = tensor.extract %t[%c1, %c1] : A
          linalg.yield %y : i32 }""",
        "2x?",
        [[4, 1, 4], [4, 4, 4]],
    ),
    "expand_shape without sizes": (
        "%r = tensor.expand_shape %a [[0], [1, 2]] : A into R",
        "2x?x3",
        A[:, None],
    ),
    "negative stride": (
        "%r = tensor.extract_slice %a[0, 2] [2, 3] [1, -1] : A to R",
        "2x3",
        A[:, ::-1],
    ),
    "whole tiles of padding": (
        """%e = tensor.empty() : R  %p = arith.constant 9 : i32
        %s = tensor.cast %a : A to tensor<2x3xi32>
        %r = tensor.pack %s padding_value(%p : i32) inner_dims_pos = [1] inner_tiles = [2]
          into %e : tensor<2x3xi32> -> R""",
        "2x3x2",
        np.pad(A, ((0, 0), (0, 3)), constant_values=9).reshape(2, 3, 2),
    ),
    "gather": (
        """%i = arith.constant dense<[[2], [0]]> : tensor<2x1xindex>
        %r = tensor.gather %a[%i] gather_dims([1]) : (A, tensor<2x1xindex>) -> R""",
        "2x2x1",
        A.T[[2, 0], :, None],
    ),
    "scatter": (
        """%i = arith.constant dense<[[1]]> : tensor<1x1xindex>
        %u = arith.constant dense<[[7, 8]]> : tensor<1x2xi32>
        %r = tensor.scatter %u into %a[%i] scatter_dims([1]) unique
          : (tensor<1x2xi32>, A, tensor<1x1xindex>) -> R""",
        "2x?",
        [[0, 7, 2], [3, 8, 5]],
    ),
    "sort in place": (
        """%r = iree_linalg_ext.sort dimension(1) outs(%a : A) { ^bb0(%x: i32, %y: i32):
          %c = arith.cmpi sgt, %x, %y : i32  iree_linalg_ext.yield %c : i1 } -> R""",
        "2x?",
        A[:, ::-1],
    ),
    "k beyond the length": (
        """%v = arith.constant dense<-2147483648> : R
        %r, %i = iree_linalg_ext.topk dimension(1) ins(%a : A) outs(%v, %v : R, R) {
          ^bb0(%x: i32, %y: i32):
          %c = arith.cmpi sgt, %x, %y : i32  iree_linalg_ext.yield %c : i1 } -> R, R""",
        "2x4",
        [[2, 1, 0, -(2**31)], [5, 4, 3, -(2**31)]],
    ),
    "generate from slices": (
        """%r = tensor.generate { ^bb0(%i: index):
          %row = tensor.extract_slice %a[%i, 1] [1, 2] [1, 1] : A to tensor<2xi32>
          %x = tensor.extract %row[%i] : tensor<2xi32>  tensor.yield %x : i32 } : R""",
        "2",
        [1, 5],
    ),
    "sparse constant": (
        "%r = arith.constant sparse<[[0, 1], [1, 2]], [7, 8]> : R",
        "2x3",
        [[0, 7, 0], [0, 0, 8]],
    ),
    "select between sizes": (
        """%n = tensor.dim %a, %c1 : A  %e = tensor.empty(%c1) : A
        %wide = arith.cmpi sgt, %n, %c1 {tag = distinct[0]<unit>} : index
        %r = arith.select %wide, %a, %e : A""",
        "2x?",
        A,
    ),
    "standard dialect": (
        """%two = constant dense<2> : tensor<2x3xi32>  %s = tensor.cast %a : A to R
        %n = dim %a, %c1 : A  %q = divi_signed %s, %two : R
        %less = cmpi "slt", %s, %two : R
        %r = select %less, %two, %q : tensor<2x3xi1>, R""",
        "2x3",
        [[2, 2, 1], [1, 2, 2]],
    ),
    "pad_tensor": (
        """%p = linalg.pad_tensor %a low[0, 1] high[0, 0] { ^bb0(%i: index, %j: index):
          %x = constant 7 : i32  linalg.yield %x : i32 } : A to A
        %r = linalg.tensor_collapse_shape %p [[0, 1]] : A into R""",
        "?",
        [7, 0, 1, 2, 7, 3, 4, 5],
    ),
    "parallel": (
        """%c0 = arith.constant 0 : index  %c2 = arith.constant 2 : index
        %n = tensor.dim %a, %c1 : A  %one = arith.constant 1 : i32
        %s:2 = scf.parallel (%i, %j) = (%c0, %c1) to (%c2, %n) step (%c1, %c1)
            init (%one, %one) -> (i32, i32) {
          %x = tensor.extract %a[%i, %j] : A
          scf.reduce(%x, %x : i32, i32) { ^bb0(%p: i32, %q: i32):
            %t = arith.addi %p, %q : i32  scf.reduce.return %t : i32
          }, { ^bb0(%p: i32, %q: i32): %t = arith.muli %p, %q : i32  scf.reduce.return %t : i32 }
        }
        %r = tensor.from_elements %s#0, %s#1 : R""",
        "2",
        [13, 40],
    ),
    "fill_rng_2d": (
        """%low = arith.constant 1.0 : f64  %high = arith.constant 101.0 : f64
        %seed = arith.constant 42 : i32
        %r = linalg.fill_rng_2d ins(%low, %high, %seed : f64, f64, i32) outs(%a : A) -> R""",
        "2x?",
        _random(2, 3, 42),
    ),
    "flow": (
        """%c0 = arith.constant 0 : index  %c2 = arith.constant 2 : index
        %n = tensor.dim %a, %c1 : A
        %s = flow.tensor.slice %a[%c0, %c1 for %c1, %c2] : A{%n} -> tensor<1x?xi32>{%c2}
        %u = flow.tensor.update %s, %a[%c1, %c0] : tensor<1x?xi32>{%c2} -> %a as A{%n}
        %x = flow.tensor.load %u[%c1, %c2] : A{%n}
        %t = flow.tensor.store %x, %u[%c0, %c1] : A{%n}
        flow.tensor.trace "t" = [%t : A{%n}]
        %b = flow.tensor.barrier %t : A{%n} on #hal.device.promise<@cpu>
        %r = flow.dispatch.region[%n] -> (A{%n}) { flow.return %b : A }
          count(%w: index) -> (index, index, index) { flow.return %w, %w, %w : index, index, index }
        """,
        "2x?",
        [[0, 5, 2], [1, 2, 5]],
    ),
    "other encodings": (
        """%n = tensor.dim %a, %c1 : A
        %e = iree_encoding.set_encoding %a : A -> tensor<2x?xi32, #iree_encoding.identity>
        %r = iree_encoding.unset_encoding %e : tensor<2x?xi32, #iree_encoding.identity> -> R{%n}""",
        "2x?",
        A,
    ),
    "older encoding": (
        """%e = iree_linalg_ext.set_encoding %a : A -> E
        %r = iree_linalg_ext.unset_encoding %e : E -> R""".replace(
            "E",
            "tensor<2x?xi32, #iree_linalg_ext.encoding<role = lhs, element_types = [i8, i8, i8]>>",
        ),
        "2x?",
        A,
    ),
    "older pack": (
        """%e = tensor.empty() : R  %p = arith.constant 9 : i32
        %r = iree_linalg_ext.pack %a padding_value(%p : i32) inner_dims_pos = [1] inner_tiles = [2]
          into %e : (A R) -> R""",
        "2x2x2",
        [[[0, 1], [2, 9]], [[3, 4], [5, 9]]],
    ),
    "reverse": (
        "%r = iree_linalg_ext.reverse dimensions(dense<1> : tensor<1xi64>) ins(%a : A) "
        "outs(%a : A) : R",
        "2x?",
        A[:, ::-1],
    ),
    "fft": (
        """%x = arith.constant dense<[1.0, 3.0, 2.0, 7.0]> : tensor<4xf32>
        %zero = arith.constant dense<0.0> : tensor<4xf32>  %c2 = arith.constant 2 : index
        %cos = arith.constant dense<1.0> : tensor<1xf32>
        %sin = arith.constant dense<0.0> : tensor<1xf32>
        %f:2 = iree_linalg_ext.fft ins(%c1, %cos, %sin : index, tensor<1xf32>, tensor<1xf32>)
          outs(%x, %zero : V, V) : V, V
        %g:2 = iree_linalg_ext.fft ins(%c2 : index) outs(%f#0, %f#1 : V, V) : V, V
        %twice = arith.addf %g#1, %g#1 : V  %sum = arith.addf %g#0, %twice : V
        %k = arith.constant dense<100.0> : V  %big = arith.mulf %sum, %k : V
        %whole = math.round %big : V
        %r = arith.fptosi %whole : V to R""".replace("V", "tensor<4xf32>"),
        "4",
        _fft([1, 2, 3, 7]),
    ),
    "scatter without a map": (
        f"""%i = arith.constant dense<[[1, 2]]> : tensor<1x2xi32>
        %u = arith.constant dense<8> : tensor<1xi32>
        %r = iree_linalg_ext.scatter unique_indices(true)
          ins(%u, %i : tensor<1xi32>, tensor<1x2xi32>) outs(%a : A) {REPLACE} -> R""",
        "2x?",
        [[0, 1, 2], [3, 4, 8]],
    ),
    "masked scatter": (
        f"""%i = arith.constant dense<[[1, 2], [0, 0]]> : tensor<2x2xi32>
        %u = arith.constant dense<[8, 9]> : tensor<2xi32>
        %m = arith.constant dense<[false, true]> : tensor<2xi1>
        %r = iree_linalg_ext.scatter dimension_map = [0, 1] unique_indices(true)
          ins(%u, %i, %m : tensor<2xi32>, tensor<2x2xi32>, tensor<2xi1>) outs(%a : A)
          {REPLACE} -> R""",
        "2x?",
        [[9, 1, 2], [3, 4, 5]],
    ),
    "map_store": (
        """%e = arith.constant dense<9> : R
        %r = iree_linalg_ext.map_store %a into %e { ^bb0(%i: index, %j: index):
          %m = arith.cmpi ne, %j, %c1 : index
          iree_linalg_ext.yield %j, %i, %m : index, index, i1 } : A into R -> R""",
        "3x2",
        [[0, 3], [9, 9], [2, 5]],
    ),
    "map_load": (
        """%e = tensor.empty() : R
        %r = iree_linalg_ext.map_load %a into %e { ^bb0(%i: index, %j: index):
          %p = arith.constant 9 : i32  %k = arith.subi %i, %c1 : index
          iree_linalg_ext.yield %j, %k, %p : index, index, i32 } : A into R -> R""",
        "3x2",
        [[9, 9], [0, 3], [1, 4]],
    ),
    "ties among given indices": (
        f"""%v = arith.constant dense<[[5, 5, 5], [5, 5, 1]]> : tensor<2x3xi32>
        %i = arith.constant dense<[[9, 4, 7], [8, 2, 6]]> : tensor<2x3xi32>
        %e = arith.constant dense<2147483647> : R
        %best, %r = iree_linalg_ext.topk dimension(1) ins(%v, %i : tensor<2x3xi32>, tensor<2x3xi32>)
          outs(%e, %e : R, R) {LOWER} -> R, R""",
        "2x2",
        [[4, 7], [6, 2]],
    ),
}


def form(name):
    body, shape, _ = FORMS[name]
    text = (
        f"func.func @main(%a: A) -> R {{ %c1 = arith.constant 1 : index\n{body}\nreturn %r : R }}"
    )
    return text.replace("A", "tensor<2x?xi32>").replace("R", f"tensor<{shape}xi32>")


@pytest.mark.parametrize("name", FORMS)
def test_a_form_computes_what_its_documentation_says(name):
    module, expected = parse(form(name)), [np.int32(FORMS[name][2])]
    assert_close(evaluate(module, A), expected)
    assert_close(evaluate(through_iree(print_module(module, weights=True)), A), expected)
    assert_close(tilewright.compile(module, cache=False).run([A]), expected)


def test_attention_without_maps_scale_or_body():
    text = """func.func @main(%q: T, %k: T, %v: T) -> T {
      %r = iree_linalg_ext.attention ins(%q, %k, %v : T, T, T) outs(%q : T) -> T
      return %r : T }""".replace("T", "tensor<2x3x4xf32>")
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 3, 4), np.float32)
    powers = np.exp(q @ k.mT)
    assert_close(evaluate(text, q, k, v), [powers / powers.sum(2, keepdims=True) @ v])


def test_a_softmax_of_f16_sums_in_f32():
    text = """func.func @main(%x: T) -> T {
      %r = linalg.softmax dimension(0) ins(%x : T) outs(%x : T) -> T
      return %r : T }""".replace("T", "tensor<4096xf16>")
    assert_close(evaluate(text, np.zeros(4096, np.float16)), [np.full(4096, 2**-12, np.float16)])


@pytest.mark.parametrize(
    "script",
    [
        "transform.sequence failures(propagate) {\n^bb0(%root: !pdl.operation):\n}",
        "transform.with_pdl_patterns {\n^bb0(%root: !pdl.operation): pdl.pattern { } }",
        "transform.named_sequence private @f(%x: !transform.any_op {transform.readonly})",
        "transform.named_sequence @f(%x: !a.b {c})\n  -> !a.b attributes {d} { transform.yield }",
    ],
)
def test_a_transform_script_is_skipped(script):
    module = parse(f"{script}\nfunc.func @main(%a: f32) -> f32 {{ return %a : f32 }}\n{script}")
    assert [function.name for function in module.functions] == ["main"]


@pytest.mark.parametrize(
    ("comparison", "expected"),
    [
        ("ogt, %x, %y", [6, 1, 4, 2, 0]),
        ("ole, %y, %x", [6, 1, 4, 2, 0]),
        ("olt, %x, %y", [2, 4, 1, 6, 0]),
        ("ugt, %x, %y", [0, 3, 5, 6, 1]),
    ],
)
def test_nans_have_one_place_in_a_topk_however_it_is_split(comparison, expected):
    module = parse(
        f"""func.func @main(%a: tensor<7xf32>) -> tensor<5xi32> {{
          %v = tensor.empty() : tensor<5xf32>  %i = tensor.empty() : tensor<5xi32>
          %r:2 = iree_linalg_ext.topk dimension(0) ins(%a : tensor<7xf32>)
            outs(%v, %i : tensor<5xf32>, tensor<5xi32>) {{ ^bb0(%x: f32, %y: f32):
            %c = arith.cmpf {comparison} : f32  iree_linalg_ext.yield %c : i1
          }} -> tensor<5xf32>, tensor<5xi32>
          return %r#1 : tensor<5xi32> }}"""
    )
    x = np.float32([np.nan, 3, -np.inf, np.nan, 2, np.nan, 4])
    for ratios in ([1], [2], [3, 2]):
        split = tilewright.run_pass(module, "split-reduction", topk=ratios)
        assert_close(evaluate(read_back(split), x), [np.int32(expected)])
    assert_close(tilewright.compile(split, cache=False).run([x]), [np.int32(expected)])
