"""Random expressions agree with the same arithmetic on plain integers."""

import operator
import random

import pytest

from tilewright.ir import dims
from tilewright.ir.dims import Symbol

RANGES = {
    Symbol("a"): (0, 20),
    Symbol("b", 1): (1, 9),
    Symbol("c", 0, 3): (0, 3),
    Symbol("d", -float("inf")): (-9, 9),
}
OPERATIONS = [
    *[(f, f) for f in (operator.add, operator.add, operator.sub, operator.mul)],
    (dims.floordiv, lambda a, b: a // b if b else 0),
    (dims.mod, lambda a, b: a % b if b else a),
    (dims.minimum, min),
    (dims.maximum, max),
]


def draw(rng, points, depth):
    """An expression, and the value that it should have at each point."""
    if depth <= 0:
        leaf = rng.choice([*RANGES, *RANGES, -3, -1, 0, 1, 2, 3, 4, 6, 8])
        return leaf, [point.get(leaf, leaf) for point in points]
    symbolic, plain = rng.choice(OPERATIONS)
    (a, xs), (b, ys) = draw(rng, points, depth - 1), draw(rng, points, depth - rng.choice([1, 3]))
    if symbolic is dims.floordiv and dims.divide_exactly(a, b) is not None and 0 in ys:
        return a, xs
    return symbolic(a, b), list(map(plain, xs, ys))


@pytest.mark.parametrize("seed", range(4))
def test_simplification_bounds_and_proofs_are_sound(seed):
    rng = random.Random(seed)
    for _ in range(400):
        points = [{s: rng.randint(*ends) for s, ends in RANGES.items()} for _ in range(8)]
        points.append({s: max(low, 0) for s, (low, _) in RANGES.items()})
        (a, xs), (b, ys) = (draw(rng, points, rng.randint(1, 3)) for _ in "ab")
        assert [dims.evaluate(a, point) for point in points] == xs, a
        low, high = dims.bounds(a)
        assert low <= min(xs) <= max(xs) <= high, a
        assert not dims.at_most(a, b) or all(map(operator.le, xs, ys)), (a, b)
        if (quotient := dims.divide_exactly(a, b)) is not None:
            assert quotient * b == a


def test_ring_laws_give_one_form():
    a, b = Symbol("a"), Symbol("b")
    assert (a + b) * (a - b) == a * a - b * b
    assert dims.divide_exactly(a * a - b * b, a + b) == a - b
    assert (8 * a + 3) // 4 == 2 * a
    assert dims.at_most(a, dims.round_up(a, 8))


def test_proofs_are_not_exponential_in_factors_or_minima():
    sizes = [Symbol("n", 1, 2) for _ in range(50)]
    assert dims.bounds(dims.product(sizes)) == (1, 2**50)
    total = dims.total(dims.minimum(Symbol("n"), 5) for _ in range(50))
    assert not dims.at_most(total, Symbol("m"))
