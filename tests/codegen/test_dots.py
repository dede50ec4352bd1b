"""Each form of the dot product is exact, at the ends of its types' ranges too."""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.support.contractions import matmul, multiply_add
from tests.support.kernels import native
from tests.support.native import RUNNABLE, lanewise
from tests.support.programs import build_module, parameter, tensor
from tilewright.codegen.dots import lower_dots
from tilewright.ir.nest import Dot
from tilewright.ir.types import I32, Scalar
from tilewright.targets import host

SIGNS = list(itertools.product([False, True], repeat=2))
TARGETS = {target.name: target for target in (*RUNNABLE, host())}
TARGETS["narrow host"] = replace(host(), vector_bytes=16)


def extremes(rng, shape, bits, unsigned):
    limits = np.iinfo(f"{'u' * unsigned}int{bits}")
    values = rng.choice([limits.min, limits.max, limits.max - 1, 1], shape).astype(limits.dtype)
    values[:2] = limits.min
    values[2:4] = limits.max
    return values


@pytest.mark.parametrize("unsigned", SIGNS, ids=str)
@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("name", TARGETS)
def test_words_at_every_width(name, bits, unsigned):
    rng, target = np.random.default_rng(0), TARGETS[name]
    x, y = (extremes(rng, (200, 32 // bits), bits, sign) for sign in unsigned)
    total = extremes(rng, 200, 32, False)[::-1].copy()
    expected = (total + (x.astype(np.int64) * y).sum(axis=1)).astype(np.int32)
    for lanes in (None, 2, 4, 8, 16):
        (found,) = lanewise(
            lambda b, *words: b.emit(Dot, words, [words[0].type], bits, unsigned),
            [total, x.view(np.int32).ravel(), y.view(np.int32).ravel()],
            lanes,
            target,
            partial(lower_dots, target=target),
        )
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("bits", "unsigned", "depth"),
    [(8, (True, False), 64), (8, (False, False), 37), (16, (False, False), 21)],
    ids=str,
)
@pytest.mark.parametrize("target", [RUNNABLE[0], host()], ids=lambda target: target.name)
def test_matmuls_with_packed_weights(target, bits, unsigned, depth):
    rng, signed = np.random.default_rng(1), np.dtype(f"int{bits}")
    x, w = extremes(rng, (7, depth), bits, unsigned[0]), extremes(rng, (depth, 35), bits, False)

    def body(b, x):
        step = partial(multiply_add, unsigned=unsigned)
        return matmul(b, x, parameter(b, w), body=step, element=I32)

    model = native(build_module([tensor(7, depth, element=Scalar.of(signed))], body), target)
    np.testing.assert_array_equal(model(x.view(signed)), (x.astype(np.int64) @ w).astype(np.int32))
