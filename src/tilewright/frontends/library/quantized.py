"""Quantized tensors, and contractions that stay on their narrow integers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from tilewright.frontends.library import dtypes
from tilewright.frontends.library.dtypes import FLOAT32, INT32, DType
from tilewright.frontends.library.elementwise import minimum, roundeven
from tilewright.frontends.library.tensor import Tensor, elementwise, where
from tilewright.ir.builder import Builder


@dataclass(frozen=True)
class Quantized:
    """Stands for `(values - zero) * scale`. The last two broadcast to the first."""

    values: Tensor
    scale: Tensor
    zero: Tensor | None

    def map(self, function: Callable[[Tensor], Tensor]) -> Quantized:
        zero = None if self.zero is None else function(self.zero)
        return replace(self, values=function(self.values), scale=function(self.scale), zero=zero)

    def within(self, builder: Builder) -> Quantized:
        return self.map(lambda x: x.within(builder))

    def dequantize(self, dtype: DType) -> Tensor:
        def body(value: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
            number = (
                value.astype(INT32) if zero is None else value.astype(INT32) - zero.astype(INT32)
            )
            return (number.astype(FLOAT32) * scale.astype(FLOAT32)).astype(dtype)

        return elementwise(body, self.values, self.scale, *_given(self.zero))


def _given(zero: Tensor | None) -> list[Tensor]:
    return [] if zero is None else [zero]


def saturate(x: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    """Round to even, add the zero point, and clamp to the integer type. NaN gives its lowest."""
    low, high = dtypes.limits(dtype)

    def body(x: Tensor, zero: Tensor | None = None) -> Tensor:
        x = roundeven(x.widened())
        x = x if zero is None else x + zero.astype(x.dtype)
        return minimum(where(x > low, x, low), high).astype(INT32).astype(dtype)

    return elementwise(body, x, *_given(zero))
