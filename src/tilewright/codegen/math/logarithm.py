"""log and its relatives. Each writes x as m * 2**e, and log(m) as 2 atanh((m - 1) / (m + 1))."""

import math
from fractions import Fraction

from tilewright.codegen.math import avx512
from tilewright.codegen.math.coefficients import LOG, LOG_TAIL
from tilewright.codegen.math.exponential import LN2, LN2_PARTS, LOG2_E
from tilewright.codegen.math.number import Number, exact_product, exact_sum
from tilewright.ir.types import F64, I32


def _decompose(x: Number) -> tuple[Number, Number]:
    """m - 1 and e, with m in 3/4 .. 3/2. Where log(x) is not finite, their sum is log(x)."""
    if avx512.is_available(x):
        m = avx512.mantissa(x)
        return m - 1, avx512.exponent(x) - avx512.exponent(m)
    is_denormal = x < 2.0 ** (1 - x.bias)
    bits = is_denormal.choose(x * 2.0**x.mantissa, x).bits()
    count = (bits - ((2 * x.bias - 1) << (x.mantissa - 1))) >> x.mantissa
    m = (bits - (count << x.mantissa)).as_float()
    e = count.to(I32).to(x.element) - is_denormal.choose(x.like(x.mantissa), 0)
    e = (x > 0).choose(e, x.equals(0).choose(x.like(-math.inf), math.nan))
    return m - 1, x.equals(math.inf).choose(x, e)


def _near_one(f: Number) -> Number:
    """log(1 + f). Since 2s = f - sf, the rounding of s touches only a small part of it."""
    s = f / (f + 2)
    z = s * s
    return s.fma(z.fma(z.polynomial(LOG), -f), f)


def log(x: Number) -> Number:
    f, e = _decompose(x)
    return e.fma(LN2, _near_one(f))


def log2(x: Number) -> Number:
    f, e = _decompose(x)
    return _near_one(f).fma(LOG2_E, e)


def log10(x: Number) -> Number:
    """Twice the digits keep the powers of ten exact."""
    factor = Fraction("0.434294481903251827651128918916605082294")
    if x.element is not F64:
        return (log(x.to(F64).needing("f64")) * float(factor)).to(x.element)
    high, low = long_log(x)
    product, error = exact_product(high, x.like(float(factor)))
    rest = high.fma(float(factor - Fraction(float(factor))), low.fma(float(factor), error))
    return (abs(high) < math.inf).choose(product + rest, high)


def log1p(x: Number) -> Number:
    grown = x + 1
    lost = (x - (grown - 1)) / grown
    result = log(grown) + lost.compare("ord", lost).choose(lost, 0)
    return x.equals(0).choose(x, result)


def long_log(x: Number) -> tuple[Number, Number]:
    """log(x) in f64 as the sum of two numbers, to about 64 bits. The first may be not finite."""
    f, e = _decompose(x)
    divisor, divisor_low = exact_sum(x.like(2), f)
    s = f / divisor
    product, error = exact_product(s, divisor)
    s_low = (((f - product) - error) - s * divisor_low) / divisor
    z, z_low = exact_product(s, s)
    cube, cube_low = exact_product(s, z)
    third, third_low = exact_product(cube, x.like(1 / 3))
    third_low = third_low + s.fma(z_low, cube_low).fma(1 / 3, cube * (2.0**-54 / 3))
    atanh, low = exact_sum(s, third)
    # The slope of atanh is 1 / (1 - z).
    low = low + (cube * z).fma(z.polynomial(LOG_TAIL), third_low + s_low / (1 - z))
    ln2_high, ln2_low = LN2_PARTS[F64]
    high, error = exact_sum(e * ln2_high, atanh * 2)
    total, error = exact_sum(high, low.fma(2, e.fma(ln2_low, error)))
    return (abs(high) < math.inf).choose(total, high), error


def asinh(x: Number) -> Number:
    size = abs(x)
    square = size * size
    return _log_of_nearly_twice(size, size + square / ((square + 1).sqrt() + 1)).with_sign_of(x)


def acosh(x: Number) -> Number:
    t = x - 1
    return (x < 1).choose(math.nan, _log_of_nearly_twice(x, t + t.fma(t, t + t).sqrt()))


def _log_of_nearly_twice(x: Number, excess: Number) -> Number:
    """log(1 + excess), where `excess` tends to 2x but overflows on the way."""
    is_large = x > 2.0**x.mantissa
    return log1p(is_large.choose(x, excess)) + is_large.choose(x.like(LN2), 0)


def atanh(x: Number) -> Number:
    size = abs(x)
    return (log1p((size + size) / (1 - size)) * 0.5).with_sign_of(x)
