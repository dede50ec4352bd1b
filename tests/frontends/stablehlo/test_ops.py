"""Ops and forms that JAX does not emit on the CPU."""

import itertools

import numpy as np
import pytest

from tests.support.programs import assert_close
from tests.support.stablehlo import check_against_reference, normal, one_op, run
from tilewright.errors import RunError

X = normal(3, 4)
SUBTRACT = """({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.subtract %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32> })"""
ADD = SUBTRACT.replace("subtract", "add")
CONVOLUTION = """{dimension_numbers = #stablehlo.conv<[0, f, b]x[o, 0, i]->[f, b, 0]>,
    feature_group_count = 1 : i64, batch_group_count = 2 : i64,
    window_reversal = array<i1: true>}"""


def integers(*values):
    return np.array(values, np.int64)


REFERENCE = {
    "map": ("map", [X, X * X], "3x4xf32", SUBTRACT + "{dimensions = array<i64: 0, 1>}"),
    "ordered reduce": ("reduce", [X, normal()], "3xf32", SUBTRACT + "{dimensions = array<i64: 1>}"),
    "dilated window": (
        "reduce_window",
        [X, np.zeros((), "f4")],
        "2x5xf32",
        ADD
        + """{window_dimensions = array<i64: 2, 2>, window_strides = array<i64: 2, 1>,
        base_dilations = array<i64: 2, 2>, window_dilations = array<i64: 1, 2>,
        padding = dense<[[-1, 1], [0, 0]]> : tensor<2x2xi64>}""",
    ),
    "integer power": (
        "power",
        [integers(0, 0, 1, -1, 2, 3), integers(-1, 0, -2, -3, -1, 4)],
        "6xi64",
        "",
    ),
    "gather of sizes from data": (
        "dynamic_gather",
        [X, integers([2], [1], [9]), integers(1, 2)],
        "3x2xf32",
        """{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0],
        start_index_map = [0], index_vector_dim = 1>}""",
    ),
    "scatter over the edge": (
        "scatter",
        [X, integers([3, -1], [1, 2], [0, 0]), normal(2, 3, 2)],
        "3x4xf32",
        ADD
        + """{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0, 2],
        scatter_dims_to_operand_dims = [1, 0], index_vector_dim = 1>}""",
    ),
    "batch groups": ("convolution", [normal(6, 3, 4), normal(4, 2, 3)], "4x2x5xf32", CONVOLUTION),
    "clamp by scalars": ("clamp", [normal() * 0, X, abs(normal())], "3x4xf32", ""),
    "permuting broadcast": (
        "broadcast_in_dim",
        [normal(1, 3, 2)],
        "2x4x5x3xf32",
        "{broadcast_dimensions = array<i64: 1, 3, 0>}",
    ),
}


@pytest.mark.parametrize("case", REFERENCE)
def test_agrees_with_the_reference_interpreter(case):
    name, inputs, result, details = REFERENCE[case]
    text = one_op(f"stablehlo.{name}", inputs, [f"tensor<{result}>"], details)
    check_against_reference(text, *inputs)


@pytest.mark.parametrize(
    ("taps", "factor", "low", "high"),
    [(3, 2, 2, 1), (4, 2, 0, 0), (1, 3, 0, 2), (5, 3, -2, 3), (2, 4, 6, -3), (7, 4, 1, 9)],
)
def test_a_dilated_input_is_convolved_phase_by_phase(taps, factor, low, high):
    x, kernel = normal(2, 4, 4, 3), normal(2, 6, taps, 2)
    x[0, 1, 2, 1] = np.inf
    size = 3 * factor + 1 + low + high - taps + 1
    details = f"""{{dimension_numbers = #stablehlo.conv<[b, f, 0, 1]x[1, o, 0, i]->[1, b, f, 0]>,
        feature_group_count = 2 : i64, batch_group_count = 1 : i64,
        lhs_dilation = array<i64: {factor}, 2>,
        padding = dense<[[{low}, {high}], [1, 0]]> : tensor<2x2xi64>}}"""
    text = one_op("stablehlo.convolution", [x, kernel], [f"tensor<5x2x6x{size}xf32>"], details)
    check_against_reference(text, x, kernel)


NUMPY = {
    "stablehlo.dot": ([X, normal(4)], "3xf32", "", X @ normal(4)),
    "stablehlo.einsum": ([X, X], "4xf32", '{einsum_config = "ab,ab->b"}', (X * X).sum(0)),
    "stablehlo.unary_einsum": ([X], "4x3xf32", '{einsum_config = "ab->ba"}', X.T),
    "stablehlo.broadcast": (
        [X],
        "2x3x4xf32",
        "{broadcast_sizes = array<i64: 2>}",
        np.stack([X, X]),
    ),
    "stablehlo.torch_index_select": (
        [X, integers([3, 0], [1, 1], [2, 0])],
        "3x2xf32",
        "{dim = 1 : i64, batch_dims = 1 : i64}",
        np.take_along_axis(X, integers([3, 0], [1, 1], [2, 0]), 1),
    ),
    "stablehlo.dynamic_reshape": ([X, integers(2, 6)], "?x?xf32", "", X.reshape(2, 6)),
    "stablehlo.dynamic_iota": ([integers(3)], "?xi64", "{iota_dimension = 0 : i64}", np.arange(3)),
    "stablehlo.real_dynamic_slice": (
        [X, integers(1, 0), integers(3, 4), integers(1, 3)],
        "?x?xf32",
        "",
        X[1:3, ::3],
    ),
    "stablehlo.dynamic_pad": (
        [normal(3), np.zeros((), "f4"), integers(-1), integers(1), integers(1)],
        "?xf32",
        "",
        np.array([0, normal(3)[1], 0, normal(3)[2], 0], "f4"),
    ),
    "stablehlo.set_dimension_size": (
        [X, np.array(2, "i4")],
        "?x4xf32",
        "{dimension = 0 : i64}",
        X[:2],
    ),
    "chlo.broadcast_subtract": (
        [X, normal(3)],
        "3x4xf32",
        "{broadcast_dimensions = array<i64: 0>}",
        X - normal(3)[:, None],
    ),
    "chlo.ragged_dot": (
        [X, normal(2, 4, 5), integers(1, 2)],
        "3x5xf32",
        """{ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1],
        rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0],
        rhs_group_dimensions = [0]>}""",
        np.concatenate([X[:1] @ normal(2, 4, 5)[0], X[1:] @ normal(2, 4, 5)[1]]),
    ),
}


@pytest.mark.parametrize("name", NUMPY)
def test_agrees_with_numpy(name):
    inputs, result, details, expected = NUMPY[name]
    assert_close(run(one_op(name, inputs, [f"tensor<{result}>"], details), *inputs), [expected])


@pytest.mark.parametrize(
    ("left", "lower", "unit", "swap"), list(itertools.product([True, False], repeat=4))
)
def test_triangular_solve(left, lower, unit, swap):
    a, b = normal(2, 4, 4) + 4 * np.eye(4, dtype="f4"), normal(2, 4, 3) if left else normal(2, 3, 4)
    flags = f"left_side = {left}, lower = {lower}, unit_diagonal = {unit}".lower()
    details = f"{{{flags}, transpose_a = #stablehlo<transpose {'NO_' * (not swap)}TRANSPOSE>}}"
    result = f"tensor<2x{b.shape[1]}x{b.shape[2]}xf32>"
    (x,) = run(one_op("stablehlo.triangular_solve", [a, b], [result], details), a, b)
    used = np.tril(a) if lower else np.triu(a)
    used = np.where(np.eye(4, dtype=bool), 1, used) if unit else used
    used = used.mT if swap else used
    assert_close([used @ x if left else x @ used], [b])


@pytest.mark.parametrize("lower", [True, False])
def test_cholesky_reads_one_triangle(lower):
    a = normal(2, 4, 6) @ normal(2, 4, 6).mT
    text = one_op("stablehlo.cholesky", [a], ["tensor<2x4x4xf32>"], f"{{lower = {lower}}}".lower())
    found = run(text, np.tril(a) if lower else np.triu(a))
    assert_close(found, [np.linalg.cholesky(a, upper=not lower)])


def test_batch_norms():
    x, scale, offset, gradient = normal(6, 3), normal(3), normal(3, seed=1), normal(6, 3, seed=1)
    types, details = (
        ["tensor<6x3xf32>", *["tensor<3xf32>"] * 2],
        "{epsilon = 0.5 : f32, feature_index = 1 : i64}",
    )

    def apply(name, count, *inputs):
        return run(one_op(f"stablehlo.batch_norm_{name}", inputs, types[:count], details), *inputs)

    def normalized(x):
        return (x - x.mean(0)) / np.sqrt(x.var(0) + 0.5)

    expected = [normalized(x) * scale + offset, x.mean(0), x.var(0)]
    assert_close(apply("training", 3, x, scale, offset), expected)
    assert_close(apply("inference", 1, x, scale, offset, *expected[1:]), expected[:1])
    found = apply("grad", 3, x, scale, *expected[1:], gradient)
    assert_close(found[1:], [(gradient * normalized(x)).sum(0), gradient.sum(0)])
    step = 1e-6 * normal(6, 3, seed=2, dtype="f8")
    change = ((normalized(x + step) - normalized(x - step)) * scale * gradient).sum()
    assert change == pytest.approx(2 * (found[0] * step).sum(), rel=1e-4)


@pytest.mark.parametrize(
    ("kind", "element"), [("UNIFORM", "f32"), ("UNIFORM", "i32"), ("NORMAL", "f32")]
)
def test_rng(kind, element):
    inputs = [np.array(n, f"{element[0]}4") for n in (-2, 3)] + [integers(4000)]
    details = f"{{rng_distribution = #stablehlo<rng_distribution {kind}>}}"
    (drawn,) = run(one_op("stablehlo.rng", inputs, [f"tensor<?x{element}>"], details), *inputs)
    if kind == "NORMAL":
        assert (drawn.mean(), drawn.std()) == pytest.approx((-2, 3), abs=0.4)
    else:
        assert set(np.floor(drawn)) == {-2, -1, 0, 1, 2}


def test_a_loop_may_grow_its_tensor_and_carry_tuples():
    text = """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %limit = stablehlo.constant dense<9> : tensor<i32>
      %token = stablehlo.after_all : !stablehlo.token
      %pair = stablehlo.tuple %x, %token : tuple<tensor<?xf32>, !stablehlo.token>
      %v = stablehlo.get_tuple_element %pair[0]
        : (tuple<tensor<?xf32>, !stablehlo.token>) -> tensor<?xf32>
      %y:2 = stablehlo.while(%a = %v, %t = %token) : tensor<?xf32>, !stablehlo.token
      cond {
        %n = stablehlo.get_dimension_size %a, dim = 0 : (tensor<?xf32>) -> tensor<i32>
        %go = stablehlo.compare LT, %n, %limit : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %go : tensor<i1>
      } do {
        %b = stablehlo.concatenate %a, %a, dim = 0 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
        stablehlo.return %b, %t : tensor<?xf32>, !stablehlo.token
      }
      return %y#0 : tensor<?xf32>
    }"""
    assert_close(run(text, normal(3)), [np.tile(normal(3), 4)])


def test_a_slice_from_data_is_checked():
    inputs = [X, integers(1, 0), integers(5, 4), integers(1, 1)]
    with pytest.raises(RunError, match="out of bounds"):
        run(one_op("stablehlo.real_dynamic_slice", inputs, ["tensor<?x?xf32>"]), *inputs)


@pytest.mark.parametrize(("check", "slack"), [("eq", 0), ("close", 1e-7), ("almost_eq", 5e-4)])
def test_checks(check, slack):
    text = f"""func.func @main(%a: tensor<2xf32>, %b: tensor<2xf32>) {{
      stablehlo.custom_call @check.expect_{check}(%a, %b) : (tensor<2xf32>, tensor<2xf32>) -> ()
      return
    }}"""
    x = np.array([1, np.nan], "f4")
    assert run(text, x, x + np.float32(slack)) == []
    with pytest.raises(RunError, match="does not hold"):
        run(text, x, x + np.float32(10 * slack + 1e-7))
