import numpy as np
import pytest

from tests.support.native import RUNNABLE, lanewise
from tilewright.codegen.narrow import legalize_narrow
from tilewright.ir.interpreter import scalars
from tilewright.ir.types import BF16, F16, F32, F64, I8, I32, I64

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("element", [F16, BF16]),
    pytest.mark.parametrize(
        ("lanes", "target"), [(None, RUNNABLE[-1]), (8, RUNNABLE[0]), (16, RUNNABLE[-1])]
    ),
]


def every(element):
    return np.arange(2**16, dtype=np.uint16).view(element.dtype())


def check(body, arrays, wanted, lanes, target):
    found = lanewise(body, arrays, lanes, target, lambda module: legalize_narrow(module, target))
    for a, b in zip(found, wanted, strict=True):
        is_number = b == b
        assert (a != a)[~is_number].all()
        assert a[is_number].tobytes() == b[is_number].tobytes()


def check_casts(cases, x, source, lanes, target):
    wanted = [scalars.cast(name, x, source, to) for name, to in cases]
    check(lambda b, x: [b.cast(name, x, to) for name, to in cases], [x], wanted, lanes, target)


def test_every_number_widens(element, lanes, target):
    cases = [("extf", F32), ("extf", F64), ("fptosi", I32), ("fptoui", I8)]
    check_casts(cases, every(element), element, lanes, target)


@pytest.mark.parametrize("source", [F32, F64])
def test_floats_round_once_around_every_tie(source, element, lanes, target):
    exact = every(element).astype(np.float64)
    ties = ((exact[1:] + exact[:-1]) / 2).astype(source.dtype())
    extremes = np.array([65519.99, 65520, 1e5, 3.4e38, 1e300, 1e-300, -1e-300], source.dtype())
    near = [np.nextafter(ties, side) for side in (np.inf, -np.inf)]
    x = np.concatenate([exact.astype(source.dtype()), ties, *near, extremes])
    check_casts([("truncf", element)], x, source, lanes, target)


@pytest.mark.parametrize("source", [I8, I32, I64])
def test_integers_round_once(source, element, lanes, target):
    ties = [
        (tie << shift) + d for tie in (257, 259, 2049) for shift in range(56) for d in (-1, 0, 1)
    ]
    x = np.array([n % 2**64 for tie in ties for n in (tie, -tie)], np.uint64).astype(source.dtype())
    check_casts([("sitofp", element), ("uitofp", element)], x, source, lanes, target)


def test_arithmetic(element, lanes, target):
    arrays = [every(element), np.random.default_rng(0).permutation(every(element))]
    names = "addf mulf divf maximumf".split()
    wanted = [scalars.arith(name, arrays, element) for name in names]
    wanted.append(scalars.compare("olt", *arrays, element))

    def body(b, x, y):
        return [*(b.arith(name, x, y) for name in names), b.compare("olt", x, y)]

    check(body, arrays, wanted, lanes, target)
