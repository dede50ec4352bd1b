import numpy as np
import pytest

from tests.support.programs import build_module, check_pass, ops_of, tensor
from tests.support.structured import apply, matmul, reduce
from tilewright.ir.scalar import Arith
from tilewright.ir.tensor import Generic
from tilewright.transforms.reciprocals import use_reciprocals


def divides_last(module):
    last = ops_of(module, Generic)[-1]
    return any(isinstance(op, Arith) and op.name == "divf" for op in last.body.ops)


@pytest.mark.parametrize("root", [False, True])
def test_divisors_at_the_ends_of_the_range(root):
    def body(b, x, terms):
        total = reduce(b, "addf", terms, [0], start=-0.0)
        summed = reduce(b, "addf", x, [0], start=-0.0)
        return apply(b, "divf", summed, apply(b, "sqrt", total) if root else total)

    values = np.float32([0, -0.0, 1e-45, 1e-39, 1e-20, 3, 1e20, 3e38, np.inf, np.nan])
    inputs = [np.repeat(values[:, None], len(values), axis=1)[None], values[None]]
    module = build_module([tensor(*x.shape) for x in inputs], body)
    assert not divides_last(check_pass(use_reciprocals, module, inputs, rtol=3e-7, atol=3e-45))


def test_a_contraction_is_scaled_by_a_multiplication():
    module = build_module([tensor(9, 9)], lambda b, x: apply(b, "divf", matmul(b, x, x), 3))
    assert not divides_last(check_pass(use_reciprocals, module))


@pytest.mark.parametrize(
    "body",
    [
        lambda b, x, row: apply(b, "divf", x, row),
        lambda b, x, _: apply(b, "divf", x, 3),
        lambda b, x, _: apply(b, "divf", x, reduce(b, "maximumf", x, [0])),
        lambda b, x, row: apply(b, "divf", row, reduce(b, "addf", x, [0])),
        lambda b, x, _: apply(b, "divf", x, reduce(b, "addf", x, [0])),
    ],
    ids=["an input", "a constant", "a maximum", "used once", "an exact dividend"],
)
def test_a_division_with_an_exact_value_or_no_reuse_stays(body):
    assert divides_last(use_reciprocals(build_module([tensor(9, 9), tensor(9)], body)))
