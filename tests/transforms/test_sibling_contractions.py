import numpy as np
import pytest

from tests.support.contractions import einsum, elementwise, matmul
from tests.support.programs import build_module, check_pass, ops_of, tensor
from tilewright.ir.dims import Symbol
from tilewright.ir.maps import LOOPS
from tilewright.ir.tensor import Generic, Parameter
from tilewright.ir.types import F16, F32, TensorType
from tilewright.transforms.cse import cse
from tilewright.transforms.sibling_contractions import merge_sibling_contractions


def weight(b, *shape, element=F32):
    array = np.random.default_rng(len(b.ops)).normal(size=shape).astype(element.dtype())
    return b.value(Parameter, (), TensorType(shape, element), f"w{len(b.ops)}", array)


def linear(b, x, width):
    product = matmul(b, x, weight(b, 6, width))
    return elementwise(b, "addf", product, (weight(b, width), LOOPS[1:2]))


def widths(main, rows=5):
    module = cse(build_module([tensor(rows, 6), tensor(6, 4)], main))
    result = check_pass(merge_sibling_contractions, module, sizes={"n": 3}, atol=1e-5)
    return [op.result.shape[-1] for op in ops_of(result, Generic) if op.reductions]


@pytest.mark.parametrize("rows", [1, 5, Symbol("n")])
def test_projections_of_any_width_merge_with_their_biases(rows):
    assert widths(lambda b, x, _: [linear(b, x, n) for n in (8, 3, 3)], rows) == [14]


def test_a_result_may_be_used_before_its_sibling_is_made():
    def main(b, x, w):
        first = matmul(b, einsum(b, "mk,nk->mn", x, weight(b, 6, 6)), w)
        return first, einsum(b, "mk,nk->mn", x, weight(b, 2, 6))

    assert widths(main) == [8, 4]


def test_columns_that_are_split_are_joined_by_their_heads():
    def main(b, x, _):
        return [einsum(b, "mk,khd->mhd", x, weight(b, 6, heads, 3)) for heads in (4, 2)]

    assert widths(main) == [3]


def test_the_projections_of_different_layers_stay_apart():
    def main(b, x, _):
        results = []
        for _ in range(2):
            keys, values = linear(b, x, 6), linear(b, x, 6)
            for _ in range(3):
                keys = matmul(b, keys, weight(b, 6, 6))
            results += [keys, values]
        return results

    assert widths(main) == [12, 6, 6, 6] * 2


def test_an_epilogue_is_never_cut_off():
    def gated(b, x, _):
        return elementwise(b, "mulf", linear(b, x, 4), linear(b, x, 4))

    assert widths(gated) == [4, 4]
    assert widths(lambda b, x, _: [linear(b, x, 4), matmul(b, x, weight(b, 6, 4))]) == [4, 4]


def test_inputs_and_narrow_weights_are_not_copied_together():
    def widened(b, x):
        narrow = (weight(b, 6, 4, element=F16), LOOPS[:2])
        return matmul(b, x, b.compute((6, 4), [narrow], lambda b, w: b.convert(w, F32))[0])

    assert widths(lambda b, x, w: [matmul(b, x, w), matmul(b, x, weight(b, 6, 4))]) == [4, 4]
    assert widths(lambda b, x, _: [widened(b, x), widened(b, x)]) == [4, 4]
