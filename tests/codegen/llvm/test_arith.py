"""Every instruction agrees with the interpreter, also where LLVM's own is poison or traps."""

import itertools

import numpy as np
import pytest

from tests.support.native import RUNNABLE, lanewise
from tilewright.ir.interpreter import scalars
from tilewright.ir.scalar import ARITH, FLOAT_PREDICATES, INTEGER_PREDICATES
from tilewright.ir.types import F32, F64, I1, I4, I8, I16, I32, I64

INTEGERS = [I1, I4, I8, I16, I32, I64]
SHAPES = [(None, RUNNABLE[0]), (8, RUNNABLE[0]), (5, RUNNABLE[-1])]
shapes = pytest.mark.parametrize(("lanes", "target"), SHAPES, ids=["scalar", "narrow", "wide"])


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def edges(element):
    if element.is_float:
        powers = [2.0**n + d for n in (3, 7, 8, 15, 16, 31, 32, 63, 64) for d in (-1, 0)]
        numbers = np.array([0, 0.49999997, 0.5, 1, 1.5, 2.5, 1e-40, 3e38, np.inf, np.nan, *powers])
        return np.concatenate([numbers, -numbers]).astype(element.dtype())
    top = 2 ** (element.bits - 1)
    numbers = [0, 1, 2, 3, 7, element.bits - 1, element.bits, top // 3, top - 1, -top]
    return scalars.narrow(np.array(numbers + [-n for n in numbers[1:-1]]), element)


def pairs(element):
    return [grid.ravel() for grid in np.meshgrid(edges(element), edges(element))]


def assert_same(found, wanted, names):
    for name, a, b in zip(names, found, wanted, strict=True):
        wide = np.float64 if a.dtype.kind == "f" else np.int64
        np.testing.assert_array_equal(a.astype(wide), b.astype(wide), err_msg=str(name))


@shapes
@pytest.mark.parametrize("element", [*INTEGERS, F32, F64])
def test_arithmetic(element, lanes, target):
    if element.is_float:
        binary = [name for name in ARITH if name.endswith("f") and name != "negf"] + ["copysign"]
        unary = "negf absf ceil floor round roundeven trunc sqrt".split()
    else:
        binary, unary = [n for n in ARITH if n.endswith("i")], "absi ctlz cttz ctpop".split()
    cases = [(name, 2) for name in binary] + [(name, 1) for name in unary]
    arrays = pairs(element)
    found = lanewise(lambda b, *x: [b.arith(f, *x[:n]) for f, n in cases], arrays, lanes, target)
    assert_same(found, [scalars.arith(f, arrays[:n], element) for f, n in cases], cases)


@pytest.mark.parametrize("element", [I8, I64, F32])
def test_a_constant_operand_keeps_the_meaning(element):
    names, numbers = "divsi remui floordivsi ceildivsi shli shrsi", [0, -1, 3, -5, 64]
    if element.is_float:
        names, numbers = "maximumf minimumf maxnumf minnumf", [1, -np.inf, np.nan]
    cases, x = list(itertools.product(names.split(), numbers)), edges(element)
    found = lanewise(lambda b, x: [b.arith(name, x, n) for name, n in cases], [x], 4)
    wanted = [scalars.arith(name, [x, np.full_like(x, n)], element) for name, n in cases]
    assert_same(found, wanted, cases)


@pytest.mark.parametrize("element", [I1, I8, F32])
def test_comparisons(element):
    names, arrays = FLOAT_PREDICATES if element.is_float else INTEGER_PREDICATES, pairs(element)
    found = lanewise(lambda b, x, y: [b.compare(name, x, y) for name in names], arrays, 8)
    assert_same(found, [scalars.compare(name, *arrays, element) for name in names], names)


@shapes
@pytest.mark.parametrize("source", [*INTEGERS, F32, F64])
def test_casts(source, lanes, target):
    if source.is_float:
        cases = list(itertools.product(["fptosi", "fptoui"], INTEGERS))
        cases.append(("extf", F64) if source is F32 else ("truncf", F32))
    else:
        cases = list(itertools.product(["sitofp", "uitofp"], [F32, F64]))
        cases += [("trunci", other) for other in INTEGERS if other.bits < source.bits]
        cases += itertools.product(["extsi", "extui"], INTEGERS[INTEGERS.index(source) + 1 :])
    x = edges(source)
    found = lanewise(lambda b, x: [b.cast(name, x, to) for name, to in cases], [x], lanes, target)
    assert_same(found, [scalars.cast(name, x, source, to) for name, to in cases], cases)
