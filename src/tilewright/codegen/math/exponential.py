"""exp and its relatives. Each writes x as n ln 2 + r, and takes a polynomial of the small r."""

import math

from tilewright.codegen.math import avx512
from tilewright.codegen.math.coefficients import EXP, EXP2, EXPM1
from tilewright.codegen.math.number import Number
from tilewright.ir.types import F32, F64

LN2 = math.log(2)
LOG2_E = math.log2(math.e)
LN2_PARTS = {
    F32: (float.fromhex("0x1.62e4p-1"), float.fromhex("0x1.7f7d1cp-20")),
    F64: (float.fromhex("0x1.62e42feep-1"), float.fromhex("0x1.a39ef35793c76p-33")),
}
"""The first part is short enough for its product with any exponent to be exact."""


def exp(x: Number, tail: Number | None = None, halved: bool = False) -> Number:
    """`tail` holds more digits of x. With `halved` it is exp(x) / 2, which overflows later."""
    if x.context.accuracy == "fast" and not halved:
        return _fast_exp2(x * LOG2_E)
    x = _limit(x, LN2)
    n, word = x.rounded_product(LOG2_E, 2 * x.bias - halved)
    r = _remainder(x, n)
    r = r if tail is None else r + tail
    return _scale(r.polynomial(EXP), n - 1 if halved else n, word)


def exp2(x: Number) -> Number:
    if x.context.accuracy == "fast":
        return _fast_exp2(x)
    x = _limit(x, 1)
    n, word = x.rounded_product(1, 2 * x.bias)
    return _scale(((x - n) * LN2).polynomial(EXP), n, word)


def _limit(x: Number, unit: float) -> Number:
    """Just past where the result is zero or infinite.

    AVX-512 needs no upper limit in f32: a polynomial of even degree stays positive whatever r is.
    """
    x = x.at_least(-(x.bias + x.mantissa + 2) * unit)
    is_safe = avx512.is_available(x) and x.context.accuracy != "f64"
    return x if is_safe else x.at_most((x.bias + 3) * unit)


def _remainder(x: Number, n: Number) -> Number:
    high, low = LN2_PARTS[x.element]
    return n.fma(-low, n.fma(-high, x))


def _scale(x: Number, n: Number, word: Number) -> Number:
    """`x * 2**n`, where `word` ends in n plus twice the bias. Two steps reach the denormals."""
    if avx512.is_available(x):
        return avx512.scale(x, n)
    half = word.apply("shrui", 1)
    return x * _power_of_two(half, x) * _power_of_two(word - half, x)


def _power_of_two(biased: Number, like: Number) -> Number:
    return (biased << like.mantissa).as_float()


def _fast_exp2(x: Number) -> Number:
    """The remainder lies in 0..1, which is 0..ln 2 of exp's argument."""
    if avx512.is_available(x):
        return avx512.scale(avx512.fraction(x).polynomial(EXP2), x)
    # The exponents at the two ends spell zero and infinity.
    x = x.clamp(-x.bias, x.bias + 1)
    n = x.apply("floor")
    return (x - n).polynomial(EXP2) * _power_of_two(n.rounded_product(1, x.bias)[1], x)


def bounded_expm1(x: Number) -> Number:
    """For a caller that has limited x, and whose result flattens as x grows.

    That damps the error of taking ln 2 as one number.
    """
    n, word = x.rounded_product(LOG2_E, x.bias)
    power = _power_of_two(word, x)
    return power.fma(_small_expm1(n.fma(-LN2, x)), power - 1)


def _small_expm1(r: Number) -> Number:
    return (r * r).fma(r.polynomial(EXPM1), r)


def expm1(x: Number) -> Number:
    limited = x.clamp(-(x.mantissa + 3) * LN2, (x.bias + 1.25) * LN2)
    n, word = limited.rounded_product(LOG2_E, x.bias - 1)
    # Half of the power stays finite up to the largest result.
    half = _power_of_two(word, x)
    result = half.fma(_small_expm1(_remainder(limited, n)), half - 0.5) * 2
    return (abs(x) < 2.0 ** -(x.mantissa + 2)).choose(x, result)


def tanh(x: Number) -> Number:
    size = abs(x).at_most(_saturation(x))
    grown = bounded_expm1(size + size)
    return (grown / (grown + 2)).with_sign_of(x)


def sinh(x: Number) -> Number:
    size = abs(x)
    grown = expm1(size)
    moderate = (grown + grown / (grown + 1)) * 0.5
    return (size > _saturation(x)).choose(exp(size, halved=True), moderate).with_sign_of(x)


def cosh(x: Number) -> Number:
    half = exp(abs(x), halved=True)
    return half + 0.25 / half


def _saturation(x: Number) -> float:
    """Beyond this, exp(-x) is lost beside exp(x)."""
    return (x.mantissa + 5) * LN2 / 2
