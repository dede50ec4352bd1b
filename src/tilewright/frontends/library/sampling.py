"""Reads a tensor at fractional coordinates, as weighted sums of gathered elements."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from tilewright.frontends.library.dtypes import INT64, DType
from tilewright.frontends.library.elementwise import floor
from tilewright.frontends.library.tensor import Tensor, compute, elementwise, stretch, where
from tilewright.ir.builder import Builder
from tilewright.ir.dims import Dim, Expr


class Tap(NamedTuple):
    """Where to read along one axis, and with what weight. Both broadcast to the result."""

    place: Tensor
    weight: Tensor | None = None


def cubic_weight(distance: Tensor, a: float) -> Tensor:
    """Keys's cubic convolution kernel."""

    def body(d: Tensor) -> Tensor:
        near = ((a + 2) * d - (a + 3)) * d * d + 1
        far = ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
        return where(d <= 1, near, where(d < 2, far, 0))

    return elementwise(body, abs(distance))


def linear_taps(coordinate: Tensor) -> list[Tap]:
    base = floor(coordinate)
    place, fraction = base.astype(INT64), coordinate - base
    return [Tap(place, 1 - fraction), Tap(place + 1, fraction)]


def cubic_taps(coordinate: Tensor, a: float = -0.75) -> list[Tap]:
    base = floor(coordinate)
    place, fraction = base.astype(INT64), coordinate - base
    return [Tap(place + i, cubic_weight(fraction - i, a)) for i in range(-1, 3)]


def interpolate(
    x: Tensor,
    shape: Sequence[Dim],
    axes: Sequence[Sequence[Tap] | Dim],
    outside: float | None = None,
    dtype: DType | None = None,
) -> Tensor:
    """Each axis of `x` is read through taps, or at an expression over the result's loops.

    A tap beyond the edge reads `outside`, or else the edge. Weights are applied in `dtype`.
    """
    dtype = x.dtype if dtype is None else dtype
    taps = [tap for axis in axes if not isinstance(axis, int | Expr) for tap in axis]
    tables = [t for tap in taps for t in tap if t is not None]
    weights = {tap.weight for tap in taps}

    def body(_: Builder, source: Tensor, *elements: Tensor) -> Tensor:
        element = dict(zip(tables, elements, strict=True))

        def read(places: list[Tensor | Dim]) -> Tensor:
            if len(places) == x.rank:
                return source.at(*places, fallback=outside).astype(dtype)
            axis = axes[len(places)]
            if isinstance(axis, int | Expr):
                return read([*places, axis])
            terms = []
            for place, weight in axis:
                value = read([*places, element[place]])
                terms.append(value if weight is None else value * element[weight])
            return reduce(Tensor.__add__, terms)

        return read([])

    inputs = (stretch(t.astype(dtype) if t in weights else t, shape) for t in tables)
    return compute(x.builder, shape, [(x, None), *inputs], body)
