import pytest

from tests.support.contractions import elementwise, matmul
from tests.support.kernels import scheduled_kernels, stages_of
from tests.support.programs import build_module, tensor
from tilewright.ir.dims import Symbol
from tilewright.transforms.fuse.generalize import PACKS


@pytest.mark.parametrize("rows", [300, Symbol("m")])
def test_a_right_operand_that_a_contraction_makes_is_not_packed(rows):
    def main(b, x, w, left):
        return matmul(b, left, elementwise(b, "tanh", matmul(b, x, w)))

    module = build_module([tensor(rows, 200), tensor(200, 520), tensor(130, rows)], main)
    stages = [stage for kernel in scheduled_kernels(module) for stage in stages_of(kernel)]
    assert sum(PACKS in stage.attributes for stage in stages) == 1
