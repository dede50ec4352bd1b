"""Top-k, sort, scan and scatter as native code."""

import numpy as np
import pytest

import tilewright
from tests.support.models import check_native
from tests.support.programs import build_module, random_array, tensor
from tilewright.ir.builder import build_block
from tilewright.ir.dims import Symbol
from tilewright.ir.tensor import Scan, Scatter, Sort, TopK
from tilewright.ir.types import BF16, F16, F32, F64, I1, I8, I32, I64

N, M = Symbol("n"), Symbol("m")


def greater(element, count=2):
    predicate = "ogt" if element.is_float else "ugt" if element is I1 else "sgt"
    return build_block([element] * count, lambda b, x, y, *_: b.compare(predicate, x, y))


def top_k(b, operands, k, axis):
    shape, element = list(operands[0].shape), operands[0].element
    shape[axis] = k
    types = tensor(*shape, element=element), tensor(*shape, element=I32)
    return b.emit(TopK, operands, types, axis, greater(element))


def check_top_k(found, x, k, axis=-1):
    order = np.argsort(-x.astype(np.float64), axis, kind="stable").take(range(k), axis)
    np.testing.assert_array_equal(found[1], order)
    np.testing.assert_array_equal(found[0], np.take_along_axis(x, order, axis))


@pytest.mark.parametrize("k", [1, 8, 13, 50, 300])
def test_top_k_of_rows_of_any_length_and_order(k):
    x = tensor(M, Symbol("n", low=k))
    model = tilewright.compile(build_module([x], lambda b, x: top_k(b, [x], k, 1)), threads=2)
    rng = np.random.default_rng(k)
    for n in (k, k + 1, k + 63, 640, 20_011):
        noise = rng.standard_normal(n)
        rows = [noise, noise.round(), np.sort(noise), -np.sort(noise), np.full(n, -np.inf)]
        # Here the elements that are sampled for a guess are far better than the rest.
        rows += [noise + 9 * (np.arange(n) % max(n // max(k // 2, 1) - 1, 1) == 0)]
        for x in (np.array(rows * 3, np.float32), noise[None].astype(np.float32)):
            check_top_k(model(x), x, k)


@pytest.mark.parametrize("element", [I1, I8, I64, F16, BF16, F64])
@pytest.mark.parametrize(("k", "shape"), [(20, (2, 333, 3)), (3, (7, 33, 3)), (3, (2, 33, 64))])
def test_top_k_of_each_type_along_a_middle_axis(element, k, shape):
    module = build_module([tensor(*shape, element=element)], lambda b, x: top_k(b, [x], k, 1))
    x = random_array(np.random.default_rng(0), shape, element)
    check_top_k(tilewright.compile(module)(x), x, k, axis=1)


def test_k_may_be_known_only_at_run_time():
    def body(b, x, k):
        return top_k(b, [x], b.bind(b.extract(k, []), Symbol("k")), 0)

    model = tilewright.compile(build_module([tensor(N), tensor(element=I64)], body))
    x = np.random.default_rng(0).integers(0, 500, 3000).astype(np.float32)
    for k in (0, 1, 31, 32, 128, 750, 1499, 1500, 3000):
        check_top_k(model(x, k), x, k)


def test_top_k_reports_the_indices_that_it_is_given():
    types = [tensor(200, 3), tensor(200, 3, element=I32)]
    check_native(build_module(types, lambda b, *operands: top_k(b, operands, 4, 0)))


@pytest.mark.parametrize("axis", [0, 1])
def test_sort_is_stable(axis):
    def body(b, keys, payload):
        order = build_block([I32, I32, F64, F64], lambda b, x, y, *_: b.compare("slt", x, y))
        return b.emit(Sort, [keys, payload], [keys.type, payload.type], axis, order)

    module = build_module([tensor(M, N, element=I32), tensor(M, N, element=F64)], body)
    model, rng = tilewright.compile(module, threads=2), np.random.default_rng(0)
    for shape in ((0, 3), (1, 1), (2, 3), (17, 64), (5, 10_001)):
        keys, payload = rng.integers(0, 9, shape, np.int32), rng.random(shape)
        order = np.argsort(keys, axis, kind="stable")
        for found, given in zip(model(keys, payload), (keys, payload), strict=True):
            np.testing.assert_array_equal(found, np.take_along_axis(given, order, axis))


def test_an_order_that_is_not_consistent_still_gives_a_permutation():
    module = build_module([tensor(N)], lambda b, x: b.emit(Sort, [x], [x.type], 0, greater(F32)))
    x = np.random.default_rng(0).standard_normal(1001).astype(np.float32)
    x[::3] = np.nan
    np.testing.assert_array_equal(np.sort(tilewright.compile(module)(x)), np.sort(x))


@pytest.mark.parametrize("width", [1, 3])
def test_a_running_sum_does_not_drift(width):
    def body(b, x):
        add = build_block([F32] * 2, lambda b, *xs: b.arith("addf", *xs))
        return b.emit(Scan, [x], [x.type], 0, add)

    x = np.full((62_500, width), 1.23456, np.float32)
    found = tilewright.compile(build_module([tensor(*x.shape)], body))(x)
    np.testing.assert_allclose(found, x.cumsum(0, float), rtol=1e-7)


def test_scan_of_wide_strips():
    def body(b, x):
        return b.emit(
            Scan, [x], [x.type], 0, build_block([I32] * 2, lambda b, *xs: b.arith("addi", *xs))
        )

    check_native(build_module([tensor(5, 211, element=I32)], body))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_scan_combines_in_order(axis):
    body = build_block([I32] * 2, lambda b, total, x: b.arith("subi", b.arith("muli", total, 3), x))
    x = tensor(3, N, M, element=I32)
    module = build_module([x], lambda b, x: b.emit(Scan, [x], [x.type], axis, body))
    check_native(module, *({"n": n, "m": m} for n, m in ((0, 4), (4, 0), (1, 1), (70, 101))))


@pytest.mark.parametrize(
    ("axes", "window"),
    [((0,), (1, 5, 19)), ((2, 1), (6, 2, 3)), ((0, 1, 2), (1, 1, 1)), ((1,), (4, 1, 16))],
)
def test_scatter_applies_windows_in_order_and_skips_those_outside(axes, window):
    def body(b, indices, updates, original):
        combine = build_block([F32] * 2, lambda b, new, old: b.arith("subf", new, old))
        return b.emit(Scatter, [indices, updates, original], [original.type], axes, combine)

    types = [tensor(N, len(axes), element=I32), tensor(N, *window), tensor(6, 5, 19)]
    check_native(build_module(types, body), {"n": 0}, {"n": 900})
