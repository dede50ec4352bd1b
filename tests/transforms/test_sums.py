import numpy as np
import pytest

import tilewright
from tests.support.programs import build_module, check_pass, ops_of, tensor
from tilewright.ir.maps import LOOPS
from tilewright.ir.tensor import Fill, Generic
from tilewright.ir.types import BF16, F16, F32, I32
from tilewright.transforms.contraction import find_contraction, multiply_add
from tilewright.transforms.sums import normalize_sums

i, j, k = LOOPS[:3]


@pytest.mark.parametrize("element", [F16, BF16])
def test_a_narrow_matmul_stays_a_matmul_and_does_not_stall(element):
    module = build_module(
        [tensor(*shape, element=element) for shape in ((2, 4096), (4096, 20), (2, 20))],
        lambda b, x, y, z: b.generic([(x, (i, k)), (y, (k, j))], [(z, (i, j))], multiply_add),
    )
    (product,) = (op for op in ops_of(normalize_sums(module), Generic) if op.reductions)
    assert product.result.element is F32
    assert find_contraction(product).multiply_add
    model = tilewright.compile(module, cache=False)
    result = model(
        *(
            np.full(spec.shape, n, spec.dtype)
            for spec, n in zip(model.inputs, (1, 1, 64), strict=True)
        )
    )
    assert (result == 4160).all()


def test_only_the_results_that_are_sums_are_widened():
    def body(b, x, total, peak, other):
        return b.arith("addf", x, total), b.arith("maximumf", peak, x), b.arith("subf", x, other)

    module = build_module(
        [tensor(5, element=F16), tensor(element=F16)],
        lambda b, x, start: b.generic([(x, (i,))], [(start, ())] * 3, body),
    )
    result = check_pass(normalize_sums, module, rtol=1e-2, atol=1e-2)
    (op,) = (op for op in ops_of(result, Generic) if op.reductions)
    assert [value.element for value in op.results] == [F32, F16, F16]


@pytest.mark.parametrize("element", [F32, F16, I32])
def test_a_bias_is_added_after_the_sum(element):
    def main(b, x, y, bias):
        (start,) = b.compute((2, 3), [(bias, (j,))], lambda _, value: value)
        return b.generic([(x, (i, k)), (y, (k, j))], [(start, (i, j))], multiply_add)

    types = [tensor(*shape, element=element) for shape in ((2, 5), (5, 3), (3,))]
    result = check_pass(normalize_sums, build_module(types, main), rtol=1e-2, atol=1e-2)
    (product,) = (op for op in ops_of(result, Generic) if op.reductions)
    assert element is F16 or isinstance(product.inits[0].op, Fill)
