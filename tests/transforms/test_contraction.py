from functools import partial

import pytest

from tests.support.contractions import conv, einsum, multiply_add, reduce
from tests.support.programs import tensor
from tilewright.ir.builder import Builder
from tilewright.ir.core import Value
from tilewright.ir.types import I8, I32
from tilewright.transforms.contraction import find_contraction


def value(*shape, **options):
    return Value(tensor(*shape, **options))


def kinds(result):
    found = find_contraction(result.op)
    return found.batch, found.m, found.n, found.k, found.windowed


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("mk,kn->mn", ((), (0,), (1,), (2,))),
        ("k,nk->n", ((), (), (0,), (1,))),
        ("bhqd,bhkd->bhqk", ((0, 1), (2,), (3,), (4,))),
        ("abkl,lkn->abn", ((), (0, 1), (2,), (3, 4))),
    ],
)
def test_loops_are_classified_by_their_operands(spec, expected):
    x, y = (value(*[2] * len(term)) for term in spec.split("->")[0].split(","))
    assert kinds(einsum(Builder(), spec, x, y)) == (*expected, False)


def test_convolutions_count():
    x = value(1, 3, 8, 8)
    assert kinds(conv(Builder(), x, value(4, 3, 3, 3))) == ((), (0, 2, 3), (1,), (4, 5, 6), True)
    assert kinds(conv(Builder(), x, value(3, 3, 3))) == ((1,), (0, 2, 3), (), (4, 5), True)


def test_the_body_gives_the_signs():
    x, body = value(2, 2, element=I8), partial(multiply_add, unsigned=(True, False))
    found = find_contraction(einsum(Builder(), "mk,kn->mn", x, x, body=body, element=I32).op)
    assert (found.multiply_add, found.unsigned) == (True, (True, False))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda b, x, y, out: b.arith("addf", b.arith("mulf", y, x), out), True),
        (lambda b, x, y, out: b.arith("fma", x, y, out), True),
        (lambda b, x, y, out: b.arith("addf", out, b.arith("mulf", x, x)), False),
        (lambda b, x, y, out: b.arith("maximumf", out, b.arith("addf", x, y)), False),
    ],
)
def test_any_body_is_classified(body, expected):
    result = einsum(Builder(), "mk,kn->mn", value(2, 2), value(2, 2), body=body)
    assert find_contraction(result.op).multiply_add is expected


def test_a_reduction_of_one_input_is_none():
    assert find_contraction(reduce(Builder(), "addf", value(4, 4), [1], 0).op) is None
