"""erf and erfc."""

from tilewright.codegen.math import avx512
from tilewright.codegen.math.coefficients import ERF_PIECES, ERF_SMALL, ERFC, LOG_ERFC
from tilewright.codegen.math.exponential import bounded_expm1, exp
from tilewright.codegen.math.number import Number, exact_product
from tilewright.ir.types import F64


def erf(x: Number) -> Number:
    size = abs(x)
    if x.element is F64:
        small = size.fma((x * x).polynomial(ERF_SMALL), size)
        return (size < 1).choose(small, 1 - _upper_tail(size)).with_sign_of(x)
    if avx512.is_available(x):
        size = size.at_most(31 / 8)
        # The last place of this number is 1/8, so the sum ends in the number of the piece.
        shifted = size + 1.5 * 2**20
        rows = [[float(text) for text in row.split()] for row in ERF_PIECES]
        coefficients = [avx512.look_up(row, shifted.bits()) for row in rows]
        return (size - (shifted - 1.5 * 2**20)).horner(coefficients).with_sign_of(x)
    size = size.at_most(4)
    return bounded_expm1(size.fma(size.polynomial(LOG_ERFC), -size)).with_sign_of(x)


def erfc(x: Number) -> Number:
    """In f64, where the square of an f32 is exact."""
    wide = x.to(F64).needing("f64" if x.element is F64 else "f32")
    tail = _upper_tail(abs(wide))
    return (x < 0).choose(2 - tail, x.equals(0).choose(1, tail)).to(x.element)


def _upper_tail(x: Number) -> Number:
    x = x.at_most(28)
    scaled = ((x - 3) / (x + 3)).polynomial(ERFC) / (x + 0.5)
    if x.context.accuracy != "f64":
        return scaled * exp(-x * x)
    return scaled * exp(*exact_product(-x, x))
