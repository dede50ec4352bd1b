"""Random tensors: hashes of a fresh seed and of each position, so any tile can be drawn alone."""

import math
from collections.abc import Callable, Sequence

import ml_dtypes

from tilewright.frontends.library.dtypes import FLOAT32, FLOAT64, UINT64, DType
from tilewright.frontends.library.elementwise import cos, log, sqrt
from tilewright.frontends.library.tensor import Tensor, compute, index
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.control import Seed
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS
from tilewright.ir.types import I64

_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def _mix(x: Tensor) -> Tensor:
    """The output function of SplitMix64."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def _draw(
    builder: Builder, shape: Sequence[Dim], shaped: Callable[[Tensor], Tensor], seed: Tensor | None
) -> Tensor:
    """`shaped` turns 64 random bits into an element. Without a seed, each run draws its own."""
    seed = _mix(Tensor(builder, builder.value(Seed, (), I64), UINT64) if seed is None else seed)
    position = dims.total(LOOPS[i] * dims.product(shape[i + 1 :]) for i in range(len(shape)))

    def body(inner: Builder, start: Tensor) -> Tensor:
        return shaped(_mix(start + index(inner, position, UINT64) * _GOLDEN_RATIO))

    return compute(builder, shape, [(seed, ())], body)


def _unit(bits: Tensor, dtype: DType) -> Tensor:
    """Takes only as many bits as the type holds, so that nothing rounds up to 1."""
    digits = ml_dtypes.finfo(dtype).nmant + 1  # type: ignore[no-untyped-call]
    whole = (bits >> (64 - digits)).astype(FLOAT64 if dtype == FLOAT64 else FLOAT32)
    return (whole * 2.0**-digits).astype(dtype)


def uniform(
    builder: Builder, shape: Sequence[Dim], dtype: DType, seed: Tensor | None = None
) -> Tensor:
    """From 0 up to, but not including, 1."""
    return _draw(builder, shape, lambda bits: _unit(bits, dtype), seed)


def normal(
    builder: Builder, shape: Sequence[Dim], dtype: DType, seed: Tensor | None = None
) -> Tensor:
    """Mean 0 and variance 1, by the Box-Muller transform."""
    wide = FLOAT64 if dtype == FLOAT64 else FLOAT32

    def gaussian(bits: Tensor) -> Tensor:
        radius = sqrt(-2 * log(1 - _unit(bits, wide)))
        return (radius * cos(2 * math.pi * _unit(_mix(bits), wide))).astype(dtype)

    return _draw(builder, shape, gaussian, seed)
