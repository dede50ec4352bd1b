from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.support.contractions import einsum, matmul, multiply_add, padded, zeros
from tests.support.programs import build_module, check_pass, ops_of, parameter, tensor
from tilewright.ir.dims import Symbol
from tilewright.ir.maps import LOOPS, identity
from tilewright.ir.tensor import Generic
from tilewright.ir.types import I8, I32
from tilewright.pipeline import Options, lower
from tilewright.targets import TARGETS
from tilewright.transforms.contraction import find_contraction
from tilewright.transforms.signs import flip_signs

SIGNS = [(False, False), (False, True), (True, False), (True, True)]


def signs_of(module):
    (found,) = filter(None, map(find_contraction, ops_of(module, Generic)))
    return found.unsigned


def convolution(b, x, w, body):
    n, o, h, v, i, j, c = LOOPS[:7]
    inputs = [(padded(b, x, 1, -7), (n, c, h + i, v + j)), (w, (o, c, i, j))]
    sums = zeros(b, (2, 4, 5, 5), I32), identity(4)
    return b.generic(inputs, [sums], body, (2, 4, 5, 5, 3, 3, 3))[0]


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("unsigned", SIGNS, ids=str)
@pytest.mark.parametrize(
    ("shapes", "main"),
    [
        ([(Symbol("m"), 9), (9, 4)], partial(matmul, element=I32)),
        (
            [(2, 9, 5), (2, 4, 9)],
            lambda b, *xs, body: einsum(b, "bkm,bnk->nbm", *xs, None, body, I32),
        ),
        ([(2, 3, 5, 5), (4, 3, 3, 3)], convolution),
    ],
)
def test_sums_are_kept_exactly(shapes, main, unsigned, side):
    body = partial(multiply_add, unsigned=unsigned)
    types = [tensor(*shape, element=I8) for shape in shapes]
    result = check_pass(
        partial(flip_signs, control=lambda _: side), build_module(types, partial(main, body=body))
    )
    assert signs_of(result) == (unsigned[0] ^ (side == 0), unsigned[1] ^ (side == 1))


@pytest.mark.parametrize(
    ("target", "feature", "given", "wanted"),
    [
        ("x86-64-v4", "avx512vnni", (False, False), (True, False)),
        ("x86-64-v4", "avx512vnni", (True, True), (False, True)),
        ("x86-64-v4", "avx512vnni", (True, False), (True, False)),
        ("x86-64-v3", "avx2", (False, False), (False, False)),
        ("aarch64", "dotprod", (True, False), (False, False)),
        ("aarch64", "dotprod", (True, True), (True, True)),
    ],
)
def test_the_activations_are_flipped_to_suit_the_target(target, feature, given, wanted):
    def main(b, x):
        weights = parameter(b, np.ones((64, 32), np.int8))
        return matmul(b, x, weights, body=partial(multiply_add, unsigned=given), element=I32)

    options = Options(replace(TARGETS[target], features=TARGETS[target].features | {feature}))
    module = build_module([tensor(16, 64, element=I8)], main)
    assert signs_of(lower(module, options, stop="restructure")) == wanted
