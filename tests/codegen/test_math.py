"""Dense sweeps of each function against an oracle with more digits."""

import math
from functools import partial

import numpy as np
import pytest

from tests.support.native import RUNNABLE, lanewise
from tilewright.codegen.math import FUNCTIONS, expand_math
from tilewright.codegen.narrow import legalize_narrow
from tilewright.ir.interpreter import scalars
from tilewright.ir.scalar import MATH
from tilewright.ir.types import BF16, F16, F32, F64, I8, I32, I64

UNARY = [name for name in FUNCTIONS if MATH[name] == 1]
SPECIAL = [0, 0.5, 1, 2, 3, 2.5, 1e-310, 1e-42, 1e30, 1e308, 2**24 + 2, np.inf, np.nan]
LIMITS = {F32: 3, F64: 4}
targets = pytest.mark.parametrize("target", RUNNABLE, ids=lambda target: target.name)
floats = pytest.mark.parametrize("element", [F32, F64])

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def evaluate(name, arrays, target=RUNNABLE[-1], lanes=16, fast_math=False, constants=()):
    def lower(module):
        return legalize_narrow(expand_math(module, fast_math, target), target)

    return lanewise(lambda b, *x: b.arith(name, *x, *constants), arrays, lanes, target, lower)[0]


def oracle(name, *arrays):
    """In a long double for f64, but for erf and erfc, which the C library gives as doubles."""
    if name.startswith("erf"):
        return np.vectorize(getattr(math, name))(arrays[0].astype(np.float64))
    wide = [x.astype(np.longdouble if x.itemsize == 8 else np.float64) for x in arrays]
    if name == "rsqrt":
        return 1 / np.sqrt(*wide)
    return getattr(np, "power" if name == "powf" else f"arc{name[1:]}" if name[0] == "a" else name)(
        *wide
    )


def ulps(found, wanted):
    """A special value is right or infinitely wrong, and so is the sign of an exact zero."""
    rounded = wanted.astype(found.dtype)
    info = np.finfo(found.dtype)
    place = np.maximum(np.frexp(wanted)[1] - 1, info.minexp) - info.nmant
    place = np.where(wanted == 0, info.minexp - info.nmant, place)
    error = np.abs(np.ldexp(found - wanted, -place))
    is_same = (found == rounded) | (np.isnan(found) & np.isnan(wanted))
    error = np.where(np.isfinite(found) & np.isfinite(rounded), error, np.where(is_same, 0, np.inf))
    return np.where((wanted == 0) & (np.signbit(found) != np.signbit(wanted)), np.inf, error)


def specials(element):
    return np.array([*SPECIAL, *(-x for x in map(float, SPECIAL))]).astype(element.dtype())


def sweep(element, count=15_000):
    """Every exponent, the ranges where functions bend or overflow, and the zeros of sin and cos."""
    rng, dtype = np.random.default_rng(0), element.dtype()
    info = np.finfo(dtype)
    patterns = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    spans = [rng.uniform(-span, span, count) for span in (1, 4, 30, info.maxexp * 1.25)]
    near_one = 1 + rng.normal(size=count) * 2.0 ** -rng.integers(1, info.nmant, count)
    turns = rng.integers(1, 10**6, count // 10) * (np.pi / 2)
    hardest = [6381956970095103 * 2.0**797, 16367173 * 2.0**72, info.max, info.smallest_subnormal]
    parts = [patterns, *spans, near_one, turns, hardest, specials(element)]
    return np.concatenate([np.asarray(part).astype(dtype) for part in parts])


def assert_accurate(name, arrays, found, limit):
    errors = ulps(found, oracle(name, *arrays))
    worst = errors.argmax()
    where = [x[worst] for x in arrays]
    assert errors[worst] <= limit, f"{name}{where} = {found[worst]}, off by {errors[worst]:.3} ULP"


def test_every_function_is_an_instruction_or_expanded():
    instructions = "absf absi ceil floor round roundeven trunc sqrt ctlz cttz ctpop copysign fma"
    assert MATH.keys() - FUNCTIONS.keys() == set(instructions.split())


@targets
@floats
@pytest.mark.parametrize("name", UNARY)
def test_unary(name, element, target):
    x = sweep(element)
    found = evaluate(name, [x], target, target.lanes(element))
    assert_accurate(name, [x], found, 7 if (name, element) == ("erfc", F64) else LIMITS[element])


@targets
@floats
@pytest.mark.parametrize("name", ["powf", "atan2"])
def test_binary(name, element, target):
    rng, x = np.random.default_rng(1), sweep(element, 5000)
    reach = np.finfo(x.dtype).maxexp * 1.1 / np.abs(np.log2(np.abs(x)))
    ys = [rng.permutation(x), rng.uniform(-1, 1, len(x)) * reach, rng.integers(-40, 40, len(x))]
    grids = np.meshgrid(specials(element), specials(element))
    arrays = [np.concatenate([x, x, x, grids[0].ravel()]), np.concatenate([*ys, grids[1].ravel()])]
    # Arithmetic has quieted the signalling NaNs, for which pow has other rules.
    arrays = [np.where(np.isnan(a), np.nan, a).astype(x.dtype) for a in arrays]
    assert_accurate(name, arrays, evaluate(name, arrays, target, 4), LIMITS[element])


@floats
@pytest.mark.parametrize("power", [0, 1, 2, 3, -1, 0.5, -0.5, 7, -2, 1.5])
def test_a_constant_power(power, element):
    x = sweep(element, 2000)
    x = np.where(np.isnan(x), np.nan, x)
    found = evaluate("powf", [x], constants=[power])
    assert_accurate("powf", [x, np.full_like(x, power)], found, LIMITS[element])


@targets
@floats
def test_whole_results_are_exact(element, target):
    n = np.arange(1, 11).astype(element.dtype())
    exactly = partial(evaluate, target=target, lanes=None)
    assert exactly("log10", [10**n]).tolist() == exactly("log2", [2**n]).tolist() == n.tolist()
    assert exactly("cbrt", [n**3]).tolist() == n.tolist()
    assert exactly("exp2", [n]).tolist() == (2**n).tolist()
    assert exactly("exp", [n * 0]).tolist() == exactly("cos", [n * 0]).tolist() == [1] * 10
    base, power = (grid.ravel() for grid in np.meshgrid(n, n[:7]))
    assert exactly("powf", [base, power]).tolist() == (base**power).tolist()


@targets
@pytest.mark.parametrize("fast_math", [False, True])
@pytest.mark.parametrize("name", ["tanh", "erf"])
def test_saturating_functions_reach_one_and_never_pass_it(name, fast_math, target):
    found = evaluate(name, [np.linspace(2, 12, 200_000, dtype="f4")], target, 8, fast_math)
    assert found.max() == found[-1] == 1


@pytest.mark.parametrize("name", ["exp", "erf", "log", "sin"])
def test_the_lane_count_does_not_change_a_result(name):
    x = np.random.default_rng(2).permutation(sweep(F32, 500))
    scalar, *vectors = (evaluate(name, [x], lanes=lanes) for lanes in (None, 3, 8, 16, 40))
    for vector in vectors:
        np.testing.assert_array_equal(vector, scalar)


@pytest.mark.parametrize("element", [I8, I32, I64])
def test_integer_powers(element):
    numbers = np.array([-128, -3, -2, -1, 0, 1, 2, 3, 7, 64, 127], element.dtype())
    x, n = (grid.ravel() for grid in np.meshgrid(numbers, numbers))
    np.testing.assert_array_equal(
        evaluate("ipowi", [x, n]), scalars.arith("ipowi", [x, n], element)
    )
    np.testing.assert_array_equal(evaluate("ipowi", [x], constants=[5]), x**5)
    base = x.astype(np.float32) / 2
    assert_accurate("powf", [base, n.astype(np.float32)], evaluate("fpowi", [base, n]), 1)


@pytest.mark.parametrize("element", [F16, BF16])
@pytest.mark.parametrize("name", ["exp", "tanh", "log"])
def test_narrow_floats_are_rounded_from_f32(name, element):
    x = np.arange(2**16, dtype=np.uint16).view(element.dtype())
    wanted = evaluate(name, [x.astype(np.float32)]).astype(x.dtype)
    np.testing.assert_array_equal(evaluate(name, [x]).astype("f4"), wanted.astype("f4"))


@targets
@pytest.mark.parametrize("name", ["exp", "exp2", "expm1", "tanh", "erf"])
def test_fast_math(name, target):
    x = sweep(F32)
    found, wanted = evaluate(name, [x], target, 8, fast_math=True), oracle(name, x).astype("f4")
    np.testing.assert_allclose(found, wanted, rtol=3e-5, atol=np.finfo("f4").tiny)
    if name == "exp":
        assert (found[x < -110] == 0).all()
