"""The circular functions and their inverses."""

import math

from tilewright.codegen.math.coefficients import ASIN, ATAN, COS, SIN
from tilewright.codegen.math.number import Number
from tilewright.codegen.math.quadrant import reduce_angle, reduce_narrowly
from tilewright.ir.types import F32, F64, I32

# What rounding takes from pi.
_PI_REST = {F32: -8.742278e-08, F64: 1.2246467991473532e-16}


def _odd_series(x: Number, square: Number, table: dict[str, str]) -> Number:
    return (x * square).fma(square.polynomial(table), x)


def _sine_and_cosine(r: Number) -> tuple[Number, Number]:
    square = r * r
    return _odd_series(r, square, SIN), square.polynomial(COS)


def _sine_at(r: Number, quadrant: Number) -> Number:
    result = (quadrant & 1).equals(0).choose(*_sine_and_cosine(r))
    return (quadrant & 2).equals(0).choose(result, -result)


def _odd(result: Number, x: Number) -> Number:
    """An odd function at x, from its value at |x|."""
    return (result.bits() ^ (x.bits() ^ abs(x).bits())).as_float()


def sin(x: Number) -> Number:
    r, quadrant = reduce_narrowly(abs(x))
    return _odd(_sine_at(r, quadrant.to(I32)), x)


def cos(x: Number) -> Number:
    r, quadrant = reduce_narrowly(abs(x))
    return _sine_at(r, quadrant.to(I32) + 1)


def tan(x: Number) -> Number:
    r, quadrant = reduce_angle(abs(x))
    sine, cosine = _sine_and_cosine(r)
    is_even = (quadrant & 1).equals(0)
    return _odd((is_even.choose(sine, -cosine) / is_even.choose(cosine, sine)).to(x.element), x)


def _turn_minus(half_turns: float, angle: Number) -> Number:
    """`half_turns * pi - angle`."""
    return half_turns * math.pi - (angle - half_turns * _PI_REST[angle.element])


def _folded_asin(size: Number) -> tuple[Number, Number]:
    """Whether `size` is above 1/2; and half its acos if so, or else its asin."""
    is_large = size > 0.5
    square = is_large.choose((1 - size) * 0.5, size * size)
    return is_large, _odd_series(is_large.choose(square.sqrt(), size), square, ASIN)


def asin(x: Number) -> Number:
    is_large, angle = _folded_asin(abs(x))
    return is_large.choose(_turn_minus(0.5, angle + angle), angle).with_sign_of(x)


def acos(x: Number) -> Number:
    is_large, angle = _folded_asin(abs(x))
    outer = (x < 0).choose(_turn_minus(1, angle + angle), angle + angle)
    return is_large.choose(outer, _turn_minus(0.5, angle.with_sign_of(x)))


def atan(x: Number) -> Number:
    return _first_quadrant(abs(x), x.like(1)).with_sign_of(x)


def atan2(y: Number, x: Number) -> Number:
    height, width = abs(y), abs(x)
    # Two zeros or two infinities have no ratio.
    diagonal = height.equals(0).choose(height, math.pi / 4)
    angle = height.equals(width).choose(diagonal, _first_quadrant(height, width))
    return (x.bits() < 0).choose(_turn_minus(1, angle), angle).with_sign_of(y)


def _first_quadrant(height: Number, width: Number) -> Number:
    is_steep = height > width
    ratio = is_steep.choose(width, height) / is_steep.choose(height, width)
    angle = _odd_series(ratio, ratio * ratio, ATAN)
    return is_steep.choose(_turn_minus(0.5, angle), angle)
