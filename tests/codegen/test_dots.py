"""Each form of the dot product is exact, at the ends of its types' ranges too."""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.support.contractions import matmul, multiply_add
from tests.support.emulated import run_linked
from tests.support.kernels import native
from tests.support.native import RUNNABLE, lanewise
from tests.support.programs import build_module, parameter, tensor
from tilewright.api.build import Build
from tilewright.codegen.dots import lower_dots
from tilewright.ir.nest import Dot
from tilewright.ir.types import I32, Scalar
from tilewright.pipeline import Options
from tilewright.runtime.model import Model
from tilewright.targets import find_target, host

SIGNS = list(itertools.product([False, True], repeat=2))
TARGETS = {target.name: target for target in (*RUNNABLE, host())}
TARGETS["narrow host"] = replace(host(), vector_bytes=16)
NEON = find_target("aarch64")
NEON_DOT = replace(NEON, name="aarch64+dotprod", features=NEON.features | {"dotprod"})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Shared, so that Zig builds the start-up code of a program once."""
    return tmp_path_factory.mktemp("programs")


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


def every_product(rows):
    """A matmul for each kind of narrow integer, the inputs, and the exact results."""
    rng, kinds = np.random.default_rng(1), [*((8, signs) for signs in SIGNS), (16, SIGNS[0])]
    pairs = [
        (extremes(rng, (rows, 37), bits, left), extremes(rng, (37, 19), bits, right))
        for bits, (left, right) in kinds
    ]

    def signed(array):
        return array.view(f"i{array.itemsize}")

    def body(b, *inputs):
        steps = (partial(multiply_add, unsigned=signs) for _, signs in kinds)
        return [
            matmul(b, x, parameter(b, signed(w), f"w{at}"), body=step, element=I32)
            for at, (x, (_, w), step) in enumerate(zip(inputs, pairs, steps, strict=True))
        ]

    types = [tensor(*x.shape, element=Scalar.of(x.dtype)) for x, _ in pairs]
    exact = [(x.astype(np.int64) @ w).astype(np.int32) for x, w in pairs]
    return build_module(types, body), [signed(x) for x, _ in pairs], exact


@pytest.mark.parametrize("disabled", [(), ["flip-signs"]], ids=str)
@pytest.mark.parametrize("name", TARGETS)
def test_matmuls_with_packed_weights(name, disabled):
    module, inputs, exact = every_product(7)
    np.testing.assert_array_equal(native(module, TARGETS[name], disabled).run(inputs), exact)


@pytest.mark.parametrize("target", [NEON, NEON_DOT], ids=lambda target: target.name)
def test_matmuls_on_neon(target, folder):
    module, inputs, exact = every_product(7)
    build = Build(module, Options(target, disabled=frozenset(["flip-signs"])))
    assert all((f"neon.{dot}" in build.llvm) == (target is NEON_DOT) for dot in ("sdot", "udot"))
    np.testing.assert_array_equal(run_linked(Model(build.artifact()), inputs, folder), exact)
