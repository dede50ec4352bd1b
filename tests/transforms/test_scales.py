import math

import numpy as np
import pytest

from tests.support.programs import build_module, check_pass, ops_of, parameter, tensor
from tests.support.structured import apply, matmul
from tilewright.api.weightless import Weightless
from tilewright.ir.dims import Symbol
from tilewright.ir.tensor import Generic
from tilewright.transforms.prepare import hoist_prepare
from tilewright.transforms.scales import fold_scales


def generics_at_run_time(epilogue, largest=1.0):
    def program(b, x):
        weights = np.linspace(-1, largest, 12, dtype=np.float32).reshape(4, 3)
        channels = parameter(b, np.array([0.5, -2, 3], np.float32), "channels")
        return epilogue(b, matmul(b, x, parameter(b, weights)), channels)

    result = check_pass(fold_scales, build_module([tensor(Symbol("n"), 4)], program))
    return len(ops_of(hoist_prepare(result), Generic))


def test_batch_norm_becomes_a_bias():
    def batch_norm(b, y, c):
        y = apply(b, "divf", apply(b, "subf", y, c), apply(b, "exp", c))
        return apply(b, "addf", c, apply(b, "mulf", 1.5, y))

    assert generics_at_run_time(batch_norm) == 2


def test_shifts_merge():
    assert generics_at_run_time(lambda b, y, c: apply(b, "addf", apply(b, "addf", y, c), 2)) == 2


@pytest.mark.parametrize(
    ("scale", "largest", "count"), [(3, 1, 1), (math.inf, 1, 2), (1e-38, 1, 2), (100, 1e37, 2)]
)
def test_a_scale_folds_only_while_the_weights_stay_in_range(scale, largest, count):
    assert generics_at_run_time(lambda b, y, _: apply(b, "mulf", y, scale), largest) == count


def test_rounding_by_a_large_shift_survives():
    def rounded(b, y, _):
        return apply(b, "subf", apply(b, "addf", y, 1.5 * 2**23), 1.5 * 2**23)

    assert generics_at_run_time(rounded) == 3


def test_a_product_that_is_used_twice_is_not_computed_twice():
    assert generics_at_run_time(lambda b, y, c: (y, apply(b, "mulf", y, c))) == 2


def test_nothing_folds_into_weights_that_are_replaced_later():
    ones = np.ones((4, 3), np.float32)

    def program(b, x):
        return apply(b, "mulf", matmul(b, x, parameter(b, ones, "w")), 100)

    model = Weightless(build_module([tensor(2, 4)], program), cache=False).bind({"w": ones * 1e37})
    np.testing.assert_allclose(model(np.full((2, 4), 1e-30, np.float32)), 4e9, rtol=1e-6)
