import math

import numpy as np
import pytest

from tests.support.programs import assert_close, build_module, random_inputs, tensor
from tilewright.errors import InputError, RunError
from tilewright.ir.builder import build_block
from tilewright.ir.control import While
from tilewright.ir.dims import Symbol
from tilewright.ir.interpreter import interpret
from tilewright.ir.maps import LOOPS
from tilewright.ir.tensor import Layout, Scan, Scatter, Sort, TopK
from tilewright.ir.types import BF16, F32, F64, I1, I8, I32, I64, INDEX

i, j, k, r = LOOPS[:4]
INF, NAN, MIN = math.inf, math.nan, -(2**31)


def elementwise(element, body, *columns):
    types = [tensor(len(column), element=element) for column in columns]
    module = build_module(
        types, lambda b, *xs: b.compute(xs[0].shape, [(x, (i,)) for x in xs], body)
    )
    return interpret(module, columns)[0].tolist()


@pytest.mark.parametrize(
    ("name", "element", "columns", "expected"),
    [
        ("divsi", I32, ([7, -7, 5, MIN], [2, 2, 0, -1]), [3, -3, -1, MIN]),
        ("remsi", I32, ([7, -7, 5, MIN], [2, 2, 0, -1]), [1, -1, 5, 0]),
        ("floordivsi", I32, ([-7, 5], [2, 0]), [-4, -1]),
        ("ceildivsi", I32, ([-7, 7], [2, 2]), [-3, 4]),
        ("divui", I8, ([-2, 5], [2, 0]), [127, -1]),
        ("shli", I8, ([1, 1, 1], [7, 8, -1]), [-128, 0, 0]),
        ("shrsi", I8, ([-8, -8, 8], [1, 9, -1]), [-4, -1, 0]),
        ("shrui", I8, ([-8, -8], [1, 8]), [124, 0]),
        ("ctlz", I8, ([0, 1, -1],), [8, 7, 0]),
        ("ipowi", I32, ([3, -1, 2], [4, -3, -1]), [81, -1, 0]),
        ("addi", I1, ([1, 1], [0, 1]), [True, False]),
        ("maxsi", I1, ([1], [0]), [False]),
        ("round", F32, ([2.5, -0.5, 0.49999997],), [3.0, -1.0, 0.0]),
        ("maximumf", F32, ([NAN, -0.0, 0.0], [1, 0.0, -0.0]), [NAN, 0.0, 0.0]),
        ("minnumf", BF16, ([NAN, -0.0], [1, 0.0]), [1.0, -0.0]),
        ("powf", F32, ([-INF, -0.0, 4], [0.5] * 3), [INF, 0.0, 2.0]),
        ("erf", BF16, ([INF, 0.5],), [1.0, 0.51953125]),
    ],
)
def test_scalar_edge_cases(name, element, columns, expected):
    found = elementwise(element, lambda b, *xs: b.arith(name, *xs), *columns)
    assert repr(found) == repr(expected)


def test_floats_saturate_to_integers():
    values = [NAN, INF, -INF, -1.9, 2.0**63]
    assert elementwise(F32, lambda b, x: b.cast("fptosi", x, I8), values) == [0, 127, -128, -1, 127]
    assert elementwise(F32, lambda b, x: b.cast("fptoui", x, I64), values) == [
        0,
        -1,
        0,
        0,
        -(2**63),
    ]


def test_truncation_rounds_once():
    value = 1 + 2**-8 + 2**-40
    assert elementwise(F64, lambda b, x: b.cast("truncf", x, BF16), [value]) == [1 + 2**-7]


def test_strided_convolution():
    def program(b, x, w):
        return b.generic(
            [(x, (k, 2 * j + r)), (w, (i, k, r))],
            [(b.fill((2, 4), b.constant(1, F32)), (i, j))],
            lambda b, x, w, out: b.arith("addf", out, b.arith("mulf", x, w)),
        )

    module = build_module([tensor(Symbol("c"), 9), tensor(2, 5, 3)], program)
    x, w = random_inputs(module)
    windows = np.lib.stride_tricks.sliding_window_view(x, 3, 1)[:, ::2]
    assert_close(interpret(module, [x, w]), [1 + np.einsum("kjr,ikr->ij", windows, w)])


@pytest.mark.parametrize(("name", "expected"), [("subi", 5), ("addi", 195), ("minsi", 5)])
def test_reduction(name, expected):
    def program(b, x):
        start = b.fill((), b.constant(100, I32))
        return b.generic([(x, (i,))], [(start, ())], lambda b, x, out: b.arith(name, out, x))

    module = build_module([tensor(4, element=I32)], program)
    assert interpret(module, [[50, 30, 10, 5]]) == [expected]


def test_overlapping_writes_accumulate():
    def program(b, x):
        start = b.fill((4,), b.constant(0, F32))
        return b.generic([(x, (i, j))], [(start, (i + j,))], lambda b, *xs: b.arith("addf", *xs))

    (found,) = interpret(build_module([tensor(2, 3)], program), [np.ones((2, 3))])
    assert found.tolist() == [1, 2, 2, 1]


def test_control_flow_differs_between_points():
    def triangle(b, x):
        count = b.bind(x, Symbol("n"))
        return b.loop(0, count, [x], lambda b, at, total: b.arith("addi", total, b.dim(at)))

    def halve(b, x):
        before = build_block([INDEX], lambda b, x: (b.compare("sgt", x, 3), x))
        after = build_block([INDEX], lambda b, x: b.arith("divsi", x, 2))
        return b.emit(While, [x], [INDEX], before, after)

    assert elementwise(INDEX, triangle, [0, 4, 2]) == [0, 10, 3]
    assert elementwise(INDEX, halve, [1, 100, 5]) == [1, 3, 2]


def test_a_loop_does_not_run_where_its_branch_is_not_taken():
    def body(b, x):
        before = build_block([I32], lambda b, x: (b.compare("slt", x, 8), x))
        after = build_block([I32], lambda b, x: b.arith("addi", x, x))
        grows = b.compare("ne", x, 0)
        return b.branch(grows, lambda b: b.emit(While, [x], [I32], before, after), lambda _: x)

    assert elementwise(I32, body, [3, 0, 1]) == [12, 0, 8]


def test_extract_clamps_or_falls_back():
    def program(b, x):
        return b.extract(x, [-2]), b.extract(x, [9]), b.extract(x, [9], b.constant(7, F32))

    module = build_module([tensor(Symbol("n"))], program)
    assert interpret(module, [[1, 2]]) == [1, 2, 7]
    assert interpret(module, [[]]) == [0, 0, 7]


def test_pack_and_unpack():
    def program(b, x):
        layout = Layout((1, 0), (2, 3), (1, 0))
        packed = b.pack(x, layout, b.constant(0, F32))
        return packed, b.unpack(packed, layout, x.shape)

    module = build_module([tensor(4, 5)], program)
    (x,) = random_inputs(module)
    expected = np.pad(x, [(0, 2), (0, 1)]).reshape(2, 3, 3, 2).transpose(2, 0, 3, 1)
    assert_close(interpret(module, [x]), [expected, x])


@pytest.mark.parametrize("predicate", ["sgt", "sge"])
@pytest.mark.parametrize("length", [2, 13, 64])
def test_sort_and_top_k_are_stable(predicate, length):
    def program(b, x):
        before = build_block([I32, I32], lambda b, x, y: b.compare(predicate, x, y))
        top = b.emit(TopK, [x], [tensor(2, 3, element=I32)] * 2, 0, before)
        return *top, *b.emit(Sort, [x], [x.type], 0, before)

    module = build_module([tensor(length, 3, element=I32)], program)
    (x,) = random_inputs(module)
    order = np.argsort(-x, 0, kind="stable").astype(np.int32)
    ordered = np.take_along_axis(x, order, 0)
    assert_close(interpret(module, [x]), [ordered[:2], order[:2], ordered])


def test_scan_and_scatter():
    def program(b, x, at, updates):
        add = build_block([F32, F32], lambda b, x, y: b.arith("addf", x, y))
        sums = b.value(Scan, [x], x.type, 0, add)
        return b.value(Scatter, [at, updates, sums], x.type, (0,), add)

    module = build_module([tensor(3), tensor(3, 1, element=I32), tensor(3, 2)], program)
    (found,) = interpret(module, [[1, 2, 3], [[0], [1], [2]], np.full((3, 2), 10)])
    assert found.tolist() == [11, 23, 16]


def test_refusals():
    def program(b, x):
        b.require("sle", x.shape[0], 2, "too long")
        return x

    module = build_module([tensor(Symbol("n"))], program)
    with pytest.raises(RunError, match="too long"):
        interpret(module, [np.zeros(3)])
    with pytest.raises(InputError, match="shape"):
        interpret(module, [np.zeros((1, 1))])
