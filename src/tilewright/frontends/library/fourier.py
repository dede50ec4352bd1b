"""The discrete Fourier transform, as matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tilewright.frontends.library import movement
from tilewright.frontends.library.contractions import matmul
from tilewright.frontends.library.dtypes import FLOAT64, INT64
from tilewright.frontends.library.elementwise import sqrt
from tilewright.frontends.library.tensor import Tensor, compute, index, primitive
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.maps import LOOPS

# Up to this length one product is faster than two smaller ones with a transpose between them.
_LONGEST_DIRECT = 256
# A prime length would take two transforms of twice its size instead.
_LONGEST_DIRECT_PRIME = 1024
_SIDE_MULTIPLE = 16


class Complex(NamedTuple):
    real: Tensor
    imaginary: Tensor


_Method = Callable[[Tensor, Tensor | None, Dim, int], Complex]


def transform(real: Tensor, imaginary: Tensor | None, bins: Dim, inverse: bool = False) -> Complex:
    """The first `bins` of the unscaled transform along the last axis."""
    return _transform(real, imaginary, bins, 1 if inverse else -1)


def _transform(real: Tensor, imaginary: Tensor | None, bins: Dim, sign: int) -> Complex:
    length = real.shape[-1]
    if isinstance(length, int) and length > _LONGEST_DIRECT:
        factor = next(f for f in range(math.isqrt(length), 0, -1) if length % f == 0)
        if factor > 1:
            return _factored(real, imaginary, bins, sign, factor, _transform)
    if isinstance(length, int):
        method = _direct if length <= _LONGEST_DIRECT_PRIME else _convolved
        return method(real, imaginary, bins, sign)

    def by(method: _Method, inner: Builder) -> list[Value]:
        other = None if imaginary is None else imaginary.within(inner)
        return [x.value for x in method(real.within(inner), other, bins, sign)]

    is_short = index(real.builder, length) <= _LONGEST_DIRECT
    parts = real.builder.branch(is_short.value, partial(by, _direct), partial(by, _convolved))
    return Complex(*map(real.with_value, parts))


def _roots(like: Tensor, shape: tuple[Dim, ...], steps: Dim, length: Dim, sign: int) -> Complex:
    """exp(sign * 2 pi i * steps / length) at each position, with the angle reduced exactly."""

    def table(function: str) -> Tensor:
        def body(b: Builder) -> Tensor:
            rest = primitive("rem", index(b, steps), index(b, length))
            turns = rest.astype(FLOAT64) / index(b, length, FLOAT64)
            return primitive(function, turns * (sign * 2 * math.pi)).astype(like.dtype)

        return compute(like.builder, shape, [], body)

    return Complex(table("cos"), table("sin"))


def _times(
    real: Tensor,
    imaginary: Tensor | None,
    other: Complex,
    product: Callable[[Tensor, Tensor], Tensor] = Tensor.__mul__,
) -> Complex:
    a, b = (product(real, part) for part in other)
    if imaginary is None:
        return Complex(a, b)
    return Complex(a - product(imaginary, other.imaginary), b + product(imaginary, other.real))


def _direct(real: Tensor, imaginary: Tensor | None, bins: Dim, sign: int) -> Complex:
    length = real.shape[-1]
    roots = _roots(real, (length, bins), LOOPS[0] * LOOPS[1], length, sign)
    return _times(real, imaginary, roots, matmul)


def _factored(
    real: Tensor,
    imaginary: Tensor | None,
    bins: Dim,
    sign: int,
    factor: Dim,
    shorter: _Method,
) -> Complex:
    """Cooley and Tukey: transform the columns of a matrix, twiddle, then transform its rows."""
    length, last = real.shape[-1], real.rank - 1

    def swap(x: Tensor) -> Tensor:
        return movement.move_axis(x, -1, -2)

    def columns(x: Tensor) -> Tensor:
        return swap(movement.split_axis(x, last, factor))

    first = shorter(columns(real), None if imaginary is None else columns(imaginary), factor, sign)
    twiddles = _roots(real, (length // factor, factor), LOOPS[0] * LOOPS[1], length, sign)
    a, b = _times(*first, twiddles)
    second = shorter(swap(a), swap(b), dims.ceildiv(bins, factor), sign)
    flat = (movement.merge_axes(swap(x), last, last + 2) for x in second)
    return Complex(*(movement.narrow(x, last, 0, bins) for x in flat))


def _convolved(real: Tensor, imaginary: Tensor | None, bins: Dim, sign: int) -> Complex:
    """Bluestein: a transform of any length is a circular convolution of any longer, square one.

    With c[n] = exp(sign * pi i * n * n / length), bin k is c[k] * sum(x[n] * c[n] / c[k - n]).
    """
    length = real.shape[-1]
    side = _side(real.builder, 2 * length)
    size = side * side

    def chirp(count: Dim, place: Dim, sign: int) -> Complex:
        return _roots(real, (count,), place * place, 2 * length, sign)

    def square(parts: Complex, bins: Dim, sign: int) -> Complex:
        a, b = (movement.pad_axis(x, -1, 0, size - x.shape[-1]) for x in parts)
        return _factored(a, b, bins, sign, side, _direct)

    signal = square(_times(real, imaginary, chirp(length, LOOPS[0], sign)), size, -1)
    kernel = square(chirp(size, dims.minimum(LOOPS[0], size - LOOPS[0]), -sign), size, -1)
    sums = _times(*square(_times(*signal, kernel), bins, 1), chirp(bins, LOOPS[0], sign))
    return Complex(*(x / index(x.builder, size, x.dtype) for x in sums))


def _side(builder: Builder, area: Dim) -> Dim:
    """The side of a square that is larger than `area`, in whole vectors."""
    if isinstance(area, int):
        return dims.round_up(math.isqrt(area) + 1, _SIDE_MULTIPLE)
    vectors = sqrt(index(builder, area, FLOAT64)).astype(INT64) / _SIDE_MULTIPLE + 1
    return builder.bind(vectors.value, Symbol("side", 1)) * _SIDE_MULTIPLE
