"""Kinds of fault that other tensor compilers have had, each as one input to native code."""

import math

import numpy as np
import pytest

from tests.support.programs import build_module, tensor
from tests.support.structured import apply, matmul, reduce
from tilewright import RunError, pipeline, targets
from tilewright.api.build import Build
from tilewright.frontends.library import (
    attention,
    contractions,
    indexing,
    normalization,
    reductions,
    sorting,
    windows,
)
from tilewright.frontends.library.tensor import Tensor, primitive
from tilewright.frontends.library.windows import Window
from tilewright.ir.dims import Symbol
from tilewright.ir.maps import LOOPS
from tilewright.ir.types import I32, Scalar
from tilewright.runtime.model import Model
from tilewright.transforms.split_reduction import split_reduction
from tilewright.transforms.tile_reduction import fixed_tiles, tile_reduction

INF, NAN = math.inf, math.nan
i = LOOPS[0]


def run(program, *arrays, first=lambda module: module, target="host", shapes=None):
    """The one result of `program(builder, *values)`, after the pass `first`."""
    shapes = shapes or [x.shape for x in arrays]
    types = [tensor(*s, element=Scalar.of(x.dtype)) for s, x in zip(shapes, arrays, strict=True)]
    chosen = targets.find_target(target)
    if not chosen.features <= targets.host().features:
        pytest.skip(f"this CPU cannot run {target}")
    built = Build(first(build_module(types, program)), pipeline.Options(chosen))
    signed = [x.view(type_.element.dtype()) for x, type_ in zip(arrays, types, strict=True)]
    (result,) = Model(built.artifact(), 2).run(signed)
    return result


def run_tensors(function, *arrays, **options):
    def program(b, *values):
        return function(*(Tensor(b, v, x.dtype) for v, x in zip(values, arrays, strict=True))).value

    return run(program, *arrays, **options)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def floats(*values, dtype=np.float32):
    return np.array(values, dtype)


def split_by_four(module):
    return split_reduction(module, lambda _: 4)


def tile_by_four(module):
    return tile_reduction(module, fixed_tiles(2, 4))


regrouped = pytest.mark.parametrize("first", [lambda module: module, split_by_four, tile_by_four])


def test_padding_does_not_leak_through_a_fused_op():
    x, y, z = normal(5, 7), normal(7, 13), normal(13, 3)
    found = run(lambda b, x, y, z: matmul(b, apply(b, "exp", matmul(b, x, y)), z), x, y, z)
    np.testing.assert_allclose(found, np.exp(x.astype(float) @ y) @ z, rtol=1e-4)


def test_an_index_keeps_its_meaning_in_a_tiled_layout():
    x, y = normal(9, 9), normal(9, 9).T
    found = run_tensors(lambda x, y: indexing.triangle(contractions.matmul(x, y), 0, False), x, y)
    np.testing.assert_allclose(found, np.tril(x.astype(float) @ y), atol=1e-5)


@regrouped
def test_an_index_keeps_its_meaning_in_a_split(first):
    def program(b, x):
        def body(b, x, out):
            return b.arith("addi", out, b.arith("addi", x, b.convert(b.dim(i), I32)))

        return b.generic([(x, (i,))], [(b.fill((), b.constant(0, I32)), ())], body)

    assert run(program, np.zeros(16, np.int32), first=first) == 120


@regrouped
def test_the_initial_value_is_applied_once(first):
    ones = np.ones((2, 64), np.float32)
    assert run(lambda b, x: reduce(b, "mulf", x, [1], 2), ones, first=first).tolist() == [2, 2]


@regrouped
def test_a_body_that_does_not_commute_keeps_its_order(first):
    assert run(lambda b, x: reduce(b, "subf", x, [0], 100), floats(50, 30, 10, 5), first=first) == 5


@regrouped
def test_a_tail_is_not_padded_with_zero(first):
    x = -1 - np.abs(normal(3, 1178))
    found = run(lambda b, x: reduce(b, "maximumf", x, [1], -INF), x, first=first)
    np.testing.assert_array_equal(found, x.max(1))


@pytest.mark.parametrize("depth", [0, Symbol("k")])
def test_an_empty_dimension(depth):
    found = run(matmul, normal(4, 0), normal(0, 4), shapes=[(4, depth), (depth, 4)])
    np.testing.assert_array_equal(found, np.zeros((4, 4)))


@pytest.mark.parametrize("shape", [(62_500,), (Symbol("n"),), (62_500, 3), (Symbol("n"), 40)])
def test_a_long_sum_does_not_drift(shape):
    x = np.full((62_500, *shape[1:]), 1.23456, np.float32)
    found = run(lambda b, x: reduce(b, "addf", x, [0]), x, shapes=[shape])
    np.testing.assert_allclose(found, 77160, rtol=1e-6)


@regrouped
@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (floats(0, 1, 2, 2), [2]),
        (np.array([0, 255, 1], np.uint8), [1, 2]),
        (floats(*[-INF] * 5), [0, 1, 2]),
    ],
)
def test_top_k_with_ties_unsigned_integers_and_sentinels(x, expected, first):
    found = run_tensors(lambda x: sorting.top_k(x, len(expected))[1], x, first=first)
    assert found.tolist() == expected


def test_nan_is_not_lost():
    assert run_tensors(lambda x: reductions.arg_extreme(x, 0)[1], floats(NAN, 4.6)) == 0
    assert np.isnan(run(lambda b, x: reduce(b, "maximumf", x, [0], -INF), floats(1, NAN)))
    assert np.isnan(run(lambda b, x: apply(b, "exp", x), floats(NAN)))


def test_an_index_is_not_held_in_a_narrow_type():
    x = np.zeros(151_936, np.float16)
    x[-1] = 1
    assert run_tensors(lambda x: reductions.arg_extreme(x, 0)[1], x) == 151_935


def test_approximations_hold_in_their_tails():
    sigmoid = run_tensors(lambda x: 1 / (1 + primitive("exp", -x)), floats(-18))
    np.testing.assert_allclose(sigmoid, 1 / (1 + math.exp(18)), rtol=1e-6)
    assert 0.999999 < run(lambda b, x: apply(b, "tanh", x), floats(8.51089)) <= 1


def test_a_mask_makes_no_nan():
    assert run_tensors(normalization.softmax, floats(0, -INF)).tolist() == [1, 0]
    query, key, value = normal(1, 2, 5, 8), normal(1, 2, 300, 8), normal(1, 2, 300, 4)
    mask = floats(*[-INF] * 299, 0)
    found = run_tensors(attention.attention, query, key, value, mask)
    np.testing.assert_allclose(found, np.broadcast_to(value[:, :, -1:], found.shape), rtol=1e-6)


def test_f16_intermediates_do_not_overflow():
    base, exponent = floats(10000, dtype=np.float16), floats(0.9, dtype=np.float16)
    assert run(lambda b, x, y: apply(b, "powf", x, y), base, exponent) == 3978


def convolved(x, weights, stride, dilation, padding, groups):
    x = np.pad(x.astype(float), [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2])
    spans = [(n - 1) * dilation + 1 for n in weights.shape[2:]]
    views = np.lib.stride_tricks.sliding_window_view(x, spans, (2, 3))
    views = views[:, :, ::stride, ::stride, ::dilation, ::dilation]
    pairs = zip(np.split(views, groups, 1), np.split(weights, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,fcij->nfhw", v, w) for v, w in pairs], 1)


@pytest.mark.parametrize(
    ("size", "taps", "stride", "dilation", "padding", "groups"),
    [
        (6, (3, 3), 1, 1, 1, 1),
        (6, (3, 1), 1, 1, 0, 1),
        (6, (3, 3), 2, 1, 1, 2),
        (16, (3, 3), 1, 2, 2, 1),
    ],
)
def test_equal_sizes_hide_no_swapped_axes(size, taps, stride, dilation, padding, groups):
    x, weights = normal(1, size, size, size), normal(size, size // groups, *taps)
    slides = [Window(n, stride, dilation, padding, padding) for n in taps]
    found = run_tensors(lambda x, w: windows.convolution(x, w, slides, groups), x, weights)
    expected = convolved(x, weights, stride, dilation, padding, groups)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_no_dynamic_buffer_is_on_the_stack():
    x, weights = np.ones((1, 1, 10**7), np.float32), np.ones((1, 1, 3), np.float32)
    found = run_tensors(
        lambda x, w: windows.convolution(x, w, [Window(3, low=1, high=1)]),
        *(x, weights),
        shapes=[(1, 1, Symbol("n")), weights.shape],
    )
    assert found[0, 0, [0, -1]].tolist() == [2, 2]
    assert (found[..., 1:-1] == 3).all()


def test_integer_division_does_not_trap():
    x, y = np.array([[7, -(2**31)], [0, -1]], np.int32)
    assert run(lambda b, x, y: apply(b, "divsi", x, y), x, y).tolist() == [-1, -(2**31)]


def test_an_index_out_of_range_is_clamped_or_refused():
    x, at = floats(1, 2, 3, 4), np.array([10])
    assert run_tensors(lambda x, at: indexing.take(x, at, 0), x, at) == [4]
    with pytest.raises(RunError):
        run_tensors(lambda x, at: indexing.take(x, indexing.checked_indices(at, 4), 0), x, at)


@pytest.mark.parametrize("target", ["host", "x86-64-v2", "x86-64-v3"])
@pytest.mark.parametrize("zero", [0, 3])
def test_int8_products_do_not_saturate(target, zero):
    def product(x, y):
        x, y = ((v.astype(I32.dtype()) - zero) if zero else v for v in (x, y))
        return contractions.matmul(x, y, I32.dtype())

    x, y = np.full((8, 64), 255, np.uint8), np.full((64, 32), 127, np.int8)
    assert (run_tensors(product, x, y, target=target) == 64 * (255 - zero) * (127 - zero)).all()
