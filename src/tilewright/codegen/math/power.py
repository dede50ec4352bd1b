"""Powers and roots."""

import math
from dataclasses import replace

from tilewright.codegen.math.exponential import exp, exp2
from tilewright.codegen.math.logarithm import log2, long_log
from tilewright.codegen.math.number import Number, exact_product
from tilewright.ir.builder import Builder
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim
from tilewright.ir.types import F32, F64, I64

_LONGEST_CHAIN = 64


def rsqrt(x: Number) -> Number:
    return 1 / x.sqrt()


def cbrt(x: Number) -> Number:
    size = abs(x)
    guess = exp2(log2(size) * (1 / 3))
    refined = (size / (guess * guess) - guess).fma(1 / 3, guess)
    return ((size > 0) & (size < math.inf)).choose(refined.with_sign_of(x), x)


def powf(x: Number, y: Number) -> Number:
    if (result := _constant_power(x, y)) is not None:
        return result
    is_whole, half = y.apply("floor").equals(y), y * 0.5
    result = _signed_power(x, y, is_whole & (half.apply("floor") < half))
    return is_whole.choose(result, ((x < 0) & (x > -math.inf)).choose(math.nan, result))


def fpowi(x: Number, n: Number) -> Number:
    result = _constant_power(x, n)
    return _signed_power(x, n.to(I64), (n & 1).to(I64) > 0) if result is None else result


def ipowi(x: Number, n: Number) -> Number:
    """A negative power is a division, so only bases of 1, -1 and 0 leave anything."""
    known = _uniform(n)
    if known is not None and known >= 0:
        return _chain(x, int(known))

    def step(b: Builder, bit: Dim, *values: Value) -> list[Value]:
        result, base, rest = (Number(replace(x.context, builder=b), v) for v in values)
        result = (rest & 1).equals(0).choose(result, result * base)
        return [result.value, (base * base).value, (rest >> 1).value]

    inits = [x.like(1).value, x.value, n.value]
    result = x.wrap(x.context.builder.loop(0, x.element.bits, inits, step)[0])
    inverse = x.apply("absi").equals(1).choose(result, x.equals(0).choose(x.like(-1), 0))
    return (n < 0).choose(inverse, result)


def _uniform(x: Number) -> float | None:
    """The constant in every lane, if there is one."""
    numbers = set() if x.known is None else set(x.known.reshape(-1).tolist())
    return numbers.pop() if len(numbers) == 1 else None


def _constant_power(x: Number, y: Number) -> Number | None:
    power = _uniform(y)
    if power is None:
        return None
    if abs(power) == 0.5:
        root = x.equals(-math.inf).choose(math.inf, abs(x.sqrt()))
        return root if power > 0 else 1 / root
    if power == -1:
        return 1 / x
    if power in (0, 1, 2, 3):
        return _chain(x, int(power))
    if x.element is F32 and abs(power) <= _LONGEST_CHAIN and power % 1 == 0:
        wide = _chain(x.to(F64), abs(int(power)))
        return (wide if power > 0 else 1 / wide).to(F32)
    return None


def _chain(x: Number, count: int) -> Number:
    """Square and multiply."""
    result = x if count else x.like(1)
    for digit in f"{count:b}"[1:]:
        result = result * result * x if digit == "1" else result * result
    return result


def _signed_power(x: Number, y: Number, is_odd: Number) -> Number:
    """The logarithm needs more digits than the result, as many more as an exponent has."""
    size, y = abs(x).to(F64).needing("f64"), y.to(F64).needing("f64")
    if x.element is F32:
        result = exp2(log2(size) * y)
    else:
        high, low = long_log(size)
        product, error = exact_product(high, y)
        result = exp(product, (abs(product) < 1000).choose(low.fma(y, error), 0))
    result = (size.equals(1) | y.equals(0)).choose(1, result).to(x.element)
    return is_odd.choose(result.with_sign_of(x), result)
