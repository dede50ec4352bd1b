"""The discrete Fourier transform, as matrix products."""

from __future__ import annotations

import math
from typing import NamedTuple

from tilewright.frontends.library import movement
from tilewright.frontends.library.contractions import matmul
from tilewright.frontends.library.dtypes import FLOAT64
from tilewright.frontends.library.tensor import Tensor, compute, index, primitive
from tilewright.ir.builder import Builder
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS

# Up to this length one product is faster than two smaller ones with a transpose between them.
_LONGEST_DIRECT = 256


class Complex(NamedTuple):
    real: Tensor
    imaginary: Tensor


def _roots(like: Tensor, shape: tuple[Dim, Dim], length: Dim, sign: int) -> Complex:
    """exp(sign * 2 pi i * row * column / length), with the angle reduced exactly."""

    def table(function: str) -> Tensor:
        def body(b: Builder) -> Tensor:
            steps = primitive("rem", index(b, LOOPS[0]) * index(b, LOOPS[1]), index(b, length))
            turns = steps.astype(FLOAT64) / index(b, length, FLOAT64)
            return primitive(function, turns * (sign * 2 * math.pi)).astype(like.dtype)

        return compute(like.builder, shape, [], body)

    return Complex(table("cos"), table("sin"))


def transform(real: Tensor, imaginary: Tensor | None, bins: Dim, inverse: bool = False) -> Complex:
    """The first `bins` of the unscaled transform along the last axis."""
    length, sign, last = real.shape[-1], 1 if inverse else -1, real.rank - 1
    factor = 1
    if isinstance(length, int) and length > _LONGEST_DIRECT:
        factor = next(f for f in range(math.isqrt(length), 0, -1) if length % f == 0)
    if factor == 1:
        cos, sin = _roots(real, (length, bins), length, sign)
        if imaginary is None:
            return Complex(matmul(real, cos), matmul(real, sin))
        return Complex(
            matmul(real, cos) - matmul(imaginary, sin), matmul(real, sin) + matmul(imaginary, cos)
        )

    # Cooley and Tukey: transform the columns of a matrix, twiddle, then transform its rows.
    def swap(x: Tensor) -> Tensor:
        return movement.move_axis(x, -1, -2)

    def columns(x: Tensor) -> Tensor:
        return swap(movement.split_axis(x, last, factor))

    a, b = transform(
        columns(real), None if imaginary is None else columns(imaginary), factor, inverse
    )
    cos, sin = _roots(real, (length // factor, factor), length, sign)
    rows = -(-bins // factor)
    parts = transform(swap(a * cos - b * sin), swap(a * sin + b * cos), rows, inverse)
    flat = (movement.merge_axes(swap(x), last, last + 2) for x in parts)
    return Complex(*(movement.narrow(x, last, 0, bins) for x in flat))
