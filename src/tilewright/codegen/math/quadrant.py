"""Takes the multiples of pi / 2 out of an angle, however large it is."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache

import numpy as np

from tilewright.codegen.math.number import Number
from tilewright.ir.builder import Builder
from tilewright.ir.core import Value
from tilewright.ir.memory import Intrinsic, LoadAt
from tilewright.ir.scalar import Constant
from tilewright.ir.types import F32, F64, I1, I32, I64, Array, BufferType, with_element

_MODERATE = 20
"""An angle below 2**20 has a multiple that fits beside 33 bits of pi in one f64."""
_MODERATE_IN_F32 = 17
"""Below 2**17, three f32s hold enough of pi."""
_LIMB, _LIMBS = 30, 6


def reduce_angle(angle: Number) -> tuple[Number, Number]:
    """For a positive angle: r within pi / 4 as an f64, and an i64 that ends in the quadrant."""
    parts = _half_pi_parts(2 if angle.element is F32 else 4)
    return _reduce(angle, angle.to(F64), parts, _MODERATE)


def reduce_narrowly(angle: Number) -> tuple[Number, Number]:
    """The same, with r in the angle's own type. A true fused multiply-add spares f32 the f64."""
    if angle.element is F32 and angle.context.has_fma:
        return _reduce(angle, angle, _half_pi_in_f32(), _MODERATE_IN_F32)
    r, quadrant = reduce_angle(angle)
    return r.to(angle.element), quadrant


def _reduce(
    angle: Number, x: Number, parts: Sequence[float], moderate: int
) -> tuple[Number, Number]:
    """`x` is the angle in the type to work in, and `parts` add up to pi / 2."""
    b = angle.context.builder
    n, quadrant = x.rounded_product(2 / math.pi)
    r = x
    for part in parts:
        r = n.fma(-part, r)
    is_huge = (angle > 2.0**moderate) & (angle < math.inf)

    def mend(inner: Builder) -> list[Value]:
        context = replace(x.context, builder=inner)
        chosen = Number(context, is_huge.value)
        pairs = zip(_reduce_huge(Number(context, x.value).to(F64)), (r, quadrant), strict=True)
        return [chosen.choose(new.to(old.element), old).value for new, old in pairs]

    # Huge angles are rare, and cost several times as much.
    is_any = is_huge.value
    if is_any.type is not I1:
        is_any = b.value(Intrinsic, [is_any], I1, "llvm.vector.reduce.or")
    remainder, word = b.branch(is_any, mend, lambda _: [r.value, quadrant.value])
    return x.wrap(remainder), x.wrap(word)


def _reduce_huge(x: Number) -> tuple[Number, Number]:
    """Payne and Hanek: multiply the mantissa by just those bits of 2 / pi that matter modulo 4."""
    b, bits, mask = x.context.builder, x.bits(), 2**_LIMB - 1
    exponent = ((bits >> 52 & 0x7FF) - 1023).at_least(0)
    mantissa = (bits & 2**52 - 1 | 2**52) << (exponent & 7)
    low, high = mantissa & mask, mantissa >> _LIMB
    table = b.value(Constant, (), BufferType(I32), _windows())
    row, type_ = (exponent >> 3) * _LIMBS, with_element(x.value.type, I32)
    digits, carry = [], bits.like(0)
    for position in range(_LIMBS):
        limb = x.wrap(b.value(LoadAt, [table, (row + position).value], type_)).to(I64, True)
        column = carry + low * limb
        digits.append(column & mask)
        carry = (column >> _LIMB) + high * limb
    # The top digit holds two whole bits. Adding a half rounds to the nearest quadrant.
    unit = 2 ** (_LIMB - 2)
    top = digits[-1] + unit // 2
    turns = ((top & unit - 1) - unit // 2).to(I32).to(F64)
    for digit in digits[-2:1:-1]:
        turns = turns.fma(2.0**_LIMB, digit.to(I32).to(F64))
    return turns * (math.pi / 2 / unit / 2 ** (3 * _LIMB)), top >> _LIMB - 2


@cache
def _windows() -> Array:
    """Row k holds 2**(8k - 52) * 2 / pi modulo 4 in fixed point, lowest limb first."""
    rows = (int(2 ** (8 * k - 52 + _LIMB * _LIMBS - 2) * 2 / _pi()) for k in range(129))
    limbs = [row >> _LIMB * i & 2**_LIMB - 1 for row in rows for i in range(_LIMBS)]
    return np.array(limbs, np.int32)


@cache
def _half_pi_parts(count: int) -> tuple[float, ...]:
    rest, parts = _pi() / 2, []
    for i in range(1, count):
        unit = Fraction(2) ** (1 - (53 - _MODERATE) * i)
        parts.append(rest // unit * unit)
        rest -= parts[-1]
    return (*map(float, parts), float(rest))


@cache
def _half_pi_in_f32() -> tuple[float, ...]:
    parts: list[Fraction] = []
    for _ in range(3):
        parts.append(Fraction(float(np.float32(_pi() / 2 - sum(parts)))))
    return tuple(map(float, parts))


@cache
def _pi() -> Fraction:
    """To 1,200 bits, by Machin's formula."""
    one = 2**1220

    def arccot(x: int) -> int:
        return sum(one // (k * x**k) * (1 if k % 4 == 1 else -1) for k in range(1, 540, 2))

    return Fraction(16 * arccot(5) - 4 * arccot(239), one)
