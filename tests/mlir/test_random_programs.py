"""Random programs print as valid MLIR, whose meaning does not rest on our own attributes."""

import pytest

from tests.fuzz.cases import draw_case
from tests.fuzz.ir.program import build
from tests.support.mlir import evaluate, through_iree
from tests.support.programs import assert_close
from tilewright.mlir import print_module


@pytest.mark.parametrize("seed", range(20))
def test_a_random_program_survives_printing(seed):
    module, (inputs, *_), _ = build(draw_case(seed, "ir"))
    text, expected = print_module(module, weights=True), evaluate(module, *inputs)
    upstream = '"tilewright.' not in text
    through_iree(text, unregistered=not upstream)
    assert_close(evaluate(text, *inputs), expected, 0, 0)
    if upstream:
        assert_close(evaluate(text.replace("tilewright.", "other."), *inputs), expected, 0, 0)
