from functools import cache, partial

import numpy as np
import pytest

import tilewright
from tests.support.contractions import conv, einsum, matmul, reasons
from tests.support.programs import build_module, ops_of, parameter, random_inputs, tensor
from tilewright.ir.dims import Symbol
from tilewright.ir.interpreter import interpret
from tilewright.ir.tensor import Generic
from tilewright.ir.types import F64, I16
from tilewright.ir.verifier import verify
from tilewright.pipeline import Options, lower
from tilewright.targets import TARGETS
from tilewright.transforms.scaled_integers import Fixed, scale_to_integers


def integer_products(module):
    return [op for op in ops_of(module, Generic) if op.reductions and op.inputs[0].element is I16]


def scaled(module, fixed=Fixed.RIGHT):
    result = scale_to_integers(module, lambda _: fixed)
    verify(result)
    assert integer_products(result)
    return result


def error(found, wanted):
    return np.linalg.norm(found.astype(np.float64) - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize("fixed", Fixed)
@pytest.mark.parametrize(
    ("shapes", "main"),
    [
        (
            [(Symbol("m"), 33), (33, 7), (Symbol("m"), 7)],
            lambda b, x, y, c: matmul(b, x, y, init=c),
        ),
        ([(2, 9, 5), (2, 4, 9)], lambda b, x, y: einsum(b, "bkm,bnk->nbm", x, y)),
        ([(3, 4, 6), (6, 4)], lambda b, x, y: einsum(b, "mkl,lk->m", x, y)),
        ([(2, 5, 7, 6), (4, 5, 3, 2)], partial(conv, stride=2, pad=1)),
        ([(2, 5, 7, 6), (5, 3, 3)], conv),
        ([(2, 10007), (10007, 3)], matmul),
    ],
)
def test_results_are_as_accurate_as_tf32(shapes, main, fixed):
    module = build_module([tensor(*shape) for shape in shapes], main)
    inputs = random_inputs(module)
    assert error(interpret(scaled(module, fixed), inputs)[0], interpret(module, inputs)[0]) < 1e-3


@cache
def native(depth):
    module = build_module([tensor(4, depth), tensor(depth, 16)], matmul)
    return tilewright.compile(scaled(module), cache=False)


def product(x, y):
    x, y = x.astype(np.float32), y.astype(np.float32)
    with np.errstate(invalid="ignore"):
        return native(len(y))(x, y), x.astype(np.float64) @ y.astype(np.float64)


@pytest.mark.parametrize("depth", [1, 64, 4608, 100_000])
@pytest.mark.parametrize("sign", [1, -1])
def test_constant_rows_do_not_overflow(depth, sign):
    found, wanted = product(np.full((4, depth), 0.7), np.full((depth, 16), sign * 3.0))
    np.testing.assert_allclose(found, wanted, rtol=2e-3)


@pytest.mark.parametrize(
    ("left", "right"), [(1e37, 1e-37), (1e-42, 1e36), (1e-18, 1e-18), (1e17, 1e18)]
)
def test_each_row_keeps_its_accuracy_at_any_magnitude(left, right):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((4, 64)), rng.standard_normal((64, 16))
    x[1, 5], y[5, 2] = 30, -30
    found, wanted = product(x * left * np.array([[1], [1], [0], [0.1]]), y * right)
    assert not found[2].any()
    assert all(error(found[row], wanted[row]) < 1e-3 for row in (0, 1, 3))


def test_infinities_keep_their_sign_and_nans_stay_in_their_rows():
    rng = np.random.default_rng(1)
    x, y = rng.standard_normal((4, 64)), rng.uniform(1, 2, (64, 16)) * rng.choice([-1, 1], 16)
    x[0, 3], x[1], x[2, 9] = -np.inf, np.inf, np.nan
    y[7, 4] = np.nan
    found, wanted = product(x, y)
    np.testing.assert_allclose(found, wanted, atol=0.01)


@pytest.mark.parametrize(
    ("types", "main", "reason"),
    [
        ([tensor(4, 4, element=F64)] * 2, matmul, "f32"),
        ([tensor(k := Symbol("k"), k)] * 2, matmul, "not known"),
        ([tensor(4, 4)] * 2, lambda b, x, y: einsum(b, "mk,nl->mn", x, y), "share every loop"),
    ],
)
def test_reasons_to_decline(types, main, reason):
    assert reason in reasons(scale_to_integers, build_module(types, main), lambda _: Fixed.RIGHT)


@pytest.mark.parametrize(
    ("precision", "target", "columns", "expected"),
    [
        ("high", "x86-64-v3", 256, 1),
        ("highest", "x86-64-v3", 256, 0),
        ("high", "x86-64-v3", 16, 0),
        ("high", "aarch64", 256, 0),
    ],
)
def test_the_pipeline_scales_only_on_request_and_where_it_pays(
    precision, target, columns, expected
):
    weights = np.ones((256, columns), np.float32)
    module = build_module([tensor(64, 256)], lambda b, x: matmul(b, x, parameter(b, weights)))
    lowered = lower(module, Options(TARGETS[target], precision=precision), stop="layout")
    assert len(integer_products(lowered)) == expected
