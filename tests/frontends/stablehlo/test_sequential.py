"""Bodies that hold loops, branches, tensors or outside values, in native code."""

import numpy as np
import pytest

import tilewright
from tests.support.programs import assert_close
from tests.support.stablehlo import imported, one_op, reference

RNG = np.random.default_rng(0)
X = RNG.integers(1, 60, (3, 7)).astype("i4")
I32, I1 = "tensor<i32>", "tensor<i1>"


def body(lines, result, type_=I32, extra=""):
    return f"{{ ^bb0(%a: {I32}, %b: {I32}{extra}): {lines} stablehlo.return {result} : {type_} }}"


def gcd(result):
    """Subtracts until the two are equal, so it never ends on the zeros of a padding."""
    return f"""%w:2 = stablehlo.while(%p = %a, %q = %b) : {I32}, {I32}
      cond {{
        %go = stablehlo.compare NE, %p, %q : ({I32}, {I32}) -> {I1}
        stablehlo.return %go : {I1}
      }} do {{
        %low = stablehlo.minimum %p, %q : {I32}
        %gap = stablehlo.subtract %p, %q : {I32}
        %far = stablehlo.abs %gap : {I32}
        stablehlo.return %low, %far : {I32}, {I32}
      }}
      {result} = stablehlo.add %w#0, %b : {I32}
    """


LOOPING = body(gcd("%c"), "%c")
BRANCHING = body(
    f"""%less = stablehlo.compare LT, %a, %b : ({I32}, {I32}) -> {I1}
    %c = "stablehlo.if"(%less) ({{ stablehlo.return %b : {I32} }}, {{
      %d = stablehlo.subtract %a, %b : {I32}
      stablehlo.return %d : {I32} }}) : ({I1}) -> {I32}""",
    "%c",
)
LARGER = BRANCHING.replace("subtract", "maximum")
WITH_TENSORS = body(
    f"""%v = stablehlo.broadcast_in_dim %b, dims = [] : ({I32}) -> tensor<3x7xi32>
    %m = stablehlo.remainder %v, %x0 : tensor<3x7xi32>
    %c = stablehlo.reduce(%m init: %a) applies stablehlo.add across dimensions = [0, 1]
      : (tensor<3x7xi32>, {I32}) -> {I32}""",
    "%c",
)
WITH_OUTSIDE = body(
    f"%m = stablehlo.multiply %b, %x1 : {I32}  %c = stablehlo.subtract %m, %a : {I32}", "%c"
)
PREFERRING = body(
    gcd("%g") + f"%c = stablehlo.compare GT, %a, %g : ({I32}, {I32}) -> {I1}", "%c", I1
)
BY_REMAINDER = body(
    f"""%k = stablehlo.constant dense<5> : {I32}
    %c = "stablehlo.case"(%a) ({{
      %p = stablehlo.remainder %a, %k : {I32}
      %q = stablehlo.remainder %b, %k : {I32}
      %r = stablehlo.compare LT, %p, %q : ({I32}, {I32}) -> {I1}
      stablehlo.return %r : {I1} }}) : ({I32}) -> {I1}""",
    "%c",
    I1,
    ", %e: tensor<f32>, %f: tensor<f32>",
)
THREE = np.array(3, "i4")
WINDOW = """{window_dimensions = array<i64: 2, 3>, window_strides = array<i64: 1, 2>,
    padding = dense<[[1, 0], [1, 1]]> : tensor<2x2xi64>}"""
SCATTER = """{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1],
    inserted_window_dims = [0], scatter_dims_to_operand_dims = [0, 1], index_vector_dim = 1>}"""
STARTS = np.array([[0, 1], [2, 3], [0, 2], [3, 0], [-1, 0], [1, 9], [1, 5], [2, -1]], "i4")
CASES = {
    **{
        f"reduce {name}": (
            "reduce",
            [X, THREE],
            "3xi32",
            f"({text}) {{dimensions = array<i64: 1>}}",
        )
        for name, text in {
            "looping": LOOPING,
            "branching": BRANCHING,
            "with tensors": WITH_TENSORS,
            "with an outside value": WITH_OUTSIDE,
        }.items()
    },
    "map": ("map", [X, X[::-1]], "3x7xi32", f"({LOOPING}) {{dimensions = array<i64: 0, 1>}}"),
    "reduce_window": ("reduce_window", [X, THREE], "3x4xi32", f"({LOOPING}) {WINDOW}"),
    "select_and_scatter": (
        "select_and_scatter",
        [X, X[:, :4] + 1, np.array(0, "i4")],
        "3x7xi32",
        f"({PREFERRING}, {LARGER}) {WINDOW}",
    ),
    "scatter": (
        "scatter",
        [X, STARTS, np.resize(X, (8, 3)) + 2],
        "3x7xi32",
        f"({LOOPING}) {SCATTER}",
    ),
}


def natively(text, *inputs):
    return tilewright.compile(imported(text), cache=False).run(inputs)


@pytest.mark.parametrize("case", CASES)
def test_agrees_with_the_reference_interpreter(case):
    name, inputs, result, details = CASES[case]
    text = one_op(f"stablehlo.{name}", inputs, [f"tensor<{result}>"], details)
    assert_close(natively(text, *inputs), reference(text, *inputs))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_sort_is_stable_at_any_size(axis):
    types = ["tensor<?x?xi32>", "tensor<?x?xf32>"]
    text = one_op("stablehlo.sort", types, types, f"({BY_REMAINDER}) {{dimension = {axis}}}")
    model = tilewright.compile(imported(text), cache=False)
    for shape in [(0, 3), (1, 1), (3, 13), (8, 100)]:
        keys, items = RNG.integers(0, 99, shape, "i4"), RNG.random(shape, "f4")
        order = np.argsort(keys % 5, axis, stable=True)
        assert_close(
            model.run([keys, items]), [np.take_along_axis(x, order, axis) for x in (keys, items)]
        )
