"""Transformed programs compile, and native code agrees with the interpreter on the original."""

from functools import partial

import numpy as np
import pytest

import tilewright
from tests.support.contractions import (
    conv,
    draw_layout,
    einsum,
    elementwise,
    materialized,
    matmul,
)
from tests.support.programs import assert_close, build_module, parameter, random_inputs, tensor
from tests.support.reductions import (
    REGROUPABLE,
    STOPS_AT_NAN,
    draw_reduction,
    draw_shape,
    topk_module,
)
from tilewright.ir.control import If
from tilewright.ir.dims import Symbol
from tilewright.ir.interpreter import interpret
from tilewright.ir.tensor import Pack, Unpack
from tilewright.ir.types import F32, F64, I8, I32
from tilewright.pipeline import Options, lower
from tilewright.targets import TARGETS
from tilewright.transforms.img2col import Patches, img2col
from tilewright.transforms.layout.materialize_encoding import Layouts
from tilewright.transforms.layout.mmt4d import mmt4d_layouts
from tilewright.transforms.layout.propagate import always, propagate_layout
from tilewright.transforms.split_reduction import fixed_ratios, split_reduction
from tilewright.transforms.tile_reduction import fixed_tiles, tile_reduction
from tilewright.transforms.winograd import fixed_tile, winograd

KINDS = REGROUPABLE | STOPS_AT_NAN
TARGET = TARGETS["x86-64-v3"]


def check(module, transformed, inputs):
    found = tilewright.compile(transformed, cache=False).run(inputs)
    assert_close(found, interpret(module, inputs), rtol=1e-4, atol=2e-4)


@pytest.mark.parametrize("seed", range(0, len(KINDS), 2))
def test_split_reductions(seed):
    rng = np.random.default_rng(seed)
    module, inputs = draw_reduction(list(KINDS.values())[seed % len(KINDS)], rng)
    check(module, split_reduction(module, fixed_ratios(ratio=int(rng.integers(2, 6)))), inputs)


@pytest.mark.parametrize("seed", range(1, len(KINDS), 2))
def test_tiled_reductions(seed):
    rng = np.random.default_rng(seed + 1000)
    module, inputs = draw_reduction(list(KINDS.values())[seed % len(KINDS)], rng)
    lanes, rows, *sizes = rng.integers(1, 5, 4).tolist()
    check(module, tile_reduction(module, fixed_tiles(lanes, lanes * rows, sizes)), inputs)


@pytest.mark.parametrize("seed", range(4))
def test_split_topks(seed):
    rng = np.random.default_rng(seed)
    length = int(rng.choice([3, 16, 61]))
    shape = [2, Symbol("n") if seed % 2 else length]
    module = topk_module(shape, 1, int(rng.integers(1, length + 1)), seed % 3 == 0, I8, "sgt")
    control = fixed_ratios(topk=rng.integers(2, 9, 2).tolist())
    check(module, split_reduction(module, control), random_inputs(module, {"n": length}, seed))


@pytest.mark.parametrize("seed", range(8))
def test_chains_of_contractions_in_drawn_layouts(seed):
    rng = np.random.default_rng(seed)
    (m, k, n, p), sizes = draw_shape(rng, 4, (0, 1, 2, 3, 5, 7, 8, 13, 17))
    element = (F32, F32, F64, I32)[seed % 4]

    def main(b, x, y, z):
        hidden = einsum(b, "km,kn->mn", x, y)
        return matmul(b, elementwise(b, "cos" if element.is_float else "ctpop", hidden), z)

    def drawn(op):
        return Layouts(*(draw_layout(rng, 2, (2, 4)) for _ in op.operands))

    module = build_module([tensor(*s, element=element) for s in ((k, m), (k, n), (n, p))], main)
    packed = materialized(module, drawn if seed % 3 else mmt4d_layouts(TARGET))
    inputs = random_inputs(module, {symbol.name: size for symbol, size in sizes.items()}, seed)
    check(module, propagate_layout(packed, always), inputs)


CONVOLUTIONS = [
    *(partial(img2col, control=lambda _, form=form: form) for form in Patches),
    *(partial(winograd, control=fixed_tile(tile)) for tile in (2, 4)),
    partial(materialized, control=mmt4d_layouts(TARGET)),
]


@pytest.mark.parametrize("seed", range(len(CONVOLUTIONS)))
def test_convolutions_with_an_infinite_pixel(seed):
    rng = np.random.default_rng(seed)
    shape, sizes = draw_shape(rng, 4, (1, 2, 5, 9))
    module = build_module([tensor(*shape), tensor(5, shape[1], 3, 3)], partial(conv, pad=1))
    inputs = random_inputs(module, {symbol.name: size for symbol, size in sizes.items()}, seed)
    inputs[0][0, 0, 0, 0] = np.inf if seed % 2 else 0
    check(module, CONVOLUTIONS[seed % len(CONVOLUTIONS)](module), inputs)


def in_main(module, kind):
    ops = lower(module, Options(TARGET), stop="layout")["main"].body.ops
    return [op for op in ops if isinstance(op, kind)]


def test_by_default_no_pack_stands_between_contractions():
    def main(b, x):
        for name in "abc":
            weights = parameter(b, np.ones((128, 128), np.float32), name)
            x = elementwise(b, "tanh", matmul(b, x, weights))
        return x

    assert not in_main(build_module([tensor(Symbol("m"), 128)], main), Pack | Unpack)


@pytest.mark.parametrize(("channels", "expected"), [(64, 1), (3, 0)])
def test_by_default_winograd_is_used_where_it_pays(channels, expected):
    weights = np.random.default_rng(0).standard_normal((64, channels, 3, 3), np.float32) / 24
    module = build_module(
        [tensor(1, channels, 21, 22)], lambda b, x: conv(b, x, parameter(b, weights), pad=1)
    )
    assert len(in_main(module, If)) == expected
    check(module, module, random_inputs(module))
