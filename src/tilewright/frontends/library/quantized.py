"""Quantized tensors, and contractions that stay on their narrow integers.

Zero points never enter a contraction. With sums over the contracted axis, of length k:

    sum((a - za) * (b - zb)) = sum(a * b) - za * (sum(b) - k * zb) - zb * sum(a)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.frontends.library import dtypes, movement
from tilewright.frontends.library.contractions import matmul
from tilewright.frontends.library.creation import from_dims, full
from tilewright.frontends.library.dtypes import FLOAT32, INT32, DType
from tilewright.frontends.library.elementwise import bitcast, minimum, roundeven
from tilewright.frontends.library.reductions import reduce
from tilewright.frontends.library.tensor import Tensor, compute, conform, elementwise, where
from tilewright.frontends.library.windows import Window, convolution
from tilewright.ir import dims
from tilewright.ir.dims import Dim
from tilewright.ir.maps import identity

_ROUNDER = 1.5 * 2**23
"""Adding this rounds an f32 to even, and leaves that integer in its low bits."""


@dataclass(frozen=True)
class Quantized:
    """Stands for `(values - zero) * scale`. The last two have the rank of the first."""

    values: Tensor
    scale: Tensor
    zero: Tensor | None = None

    def map(self, function: Callable[[Tensor], Tensor]) -> Quantized:
        zero = None if self.zero is None else function(self.zero)
        return Quantized(function(self.values), function(self.scale), zero)

    def is_uniform(self, *axes: int) -> bool:
        """Whether one scale and one zero point serve all positions on these axes."""
        parts = (x for x in (self.scale, self.zero) if x is not None)
        return all(x.shape[axis] == 1 for x in parts for axis in axes)

    def dequantize(self, dtype: DType = FLOAT32) -> Tensor:
        def body(value: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
            exact = INT32 if value.dtype.itemsize > 2 else FLOAT32
            number = value.astype(exact)
            number = number if zero is None else number - zero.astype(exact)
            return (number.astype(FLOAT32) * scale.astype(FLOAT32)).astype(dtype)

        return elementwise(body, self.values, self.scale, self.zero)

    def in_blocks(self, axis: int, size: int, function: Callable[[Quantized], Tensor]) -> Tensor:
        """An elementwise function, where each run of `size` along `axis` has its own scale."""
        x = self.values
        count = dims.ceildiv(x.shape[axis], size)
        shape = movement.replaced(x.shape, axis, count)
        given = (part for part in (self.scale, self.zero) if part is not None)
        parts = [conform(part, shape, "the counts of blocks") for part in given]
        if count * size == x.shape[axis]:
            blocks = x.reshape(movement.replaced(x.shape, axis, count, size))
            parts = [movement.unsqueeze(part, [axis + 1]) for part in parts]
            return function(Quantized(blocks, *parts)).reshape(x.shape)
        loops = identity(x.rank)
        block = tuple(movement.replaced(loops, axis, loops[axis] // size))
        inputs = [(x, loops), *((part, block) for part in parts)]
        return compute(x.builder, x.shape, inputs, lambda _, *each: function(Quantized(*each)))


def saturate(x: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    """Round to even, add the zero point, and clamp to the integer type. NaN gives its lowest."""
    low, high = dtypes.limits(dtype)

    def body(x: Tensor, zero: Tensor | None) -> Tensor:
        x = x.widened()
        if x.dtype == FLOAT32 and dtype.itemsize <= 2:
            return by_addition(x, zero)
        x = roundeven(x)
        x = x if zero is None else x + zero.astype(x.dtype)
        return minimum(where(x > low, x, low), high).astype(INT32).astype(dtype)

    def by_addition(x: Tensor, zero: Tensor | None) -> Tensor:
        """Takes fewer than half the instructions, and every layer of a quantized model runs it."""
        shift = 0 if zero is None else zero.astype(FLOAT32)
        x = where(x > low - shift, x, low - shift)
        x = where(x < high - shift, x, high - shift)
        number = bitcast(x + _ROUNDER, INT32)
        return (number if zero is None else number + zero.astype(INT32)).astype(dtype)

    return elementwise(body, x, zero)


def _corrected(
    product: Tensor,
    depth: Dim,
    zeros: tuple[Tensor | None, Tensor | None],
    left_sums: Callable[[], Tensor],
    right_sums: Callable[[], Tensor],
) -> Tensor:
    left, right = (None if zero is None else zero.astype(INT32) for zero in zeros)
    if left is not None:
        sums = right_sums()
        if right is not None:
            sums = sums - right * from_dims(product.builder, [depth]).astype(INT32)
        product = product - left * sums
    return product if right is None else product - right * left_sums()


def integer_matmul(a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None) -> Tensor:
    """The exact product in i32. Zero points broadcast, one to a row of `a` or a column of `b`."""
    vectors = [axis for axis, x in ((-2, a), (-1, b)) if x.rank == 1]
    a = movement.unsqueeze(a, [0]) if a.rank == 1 else a
    b = movement.unsqueeze(b, [1]) if b.rank == 1 else b
    result = _corrected(
        matmul(a, b, INT32),
        a.shape[-1],
        (a_zero, b_zero),
        lambda: reduce(a.astype(INT32), "add", [-1], keepdims=True),
        lambda: reduce(b.astype(INT32), "add", [-2], keepdims=True),
    )
    return movement.squeeze(result, vectors)


def integer_convolution(
    x: Tensor,
    x_zero: Tensor | None,
    weights: Tensor,
    weight_zero: Tensor | None,
    windows: Sequence[Window],
    groups: int,
) -> Tensor:
    """The exact result in i32. `x` has one zero point, and the weights one or one a feature."""
    filler = 0 if x_zero is None else x_zero

    def window_sums() -> Tensor:
        ones = full(x.builder, (groups, *weights.shape[1:]), 1, weights.dtype)
        sums = convolution(x, ones, windows, groups, INT32, filler)
        return sums if groups == 1 else movement.repeat(sums, 1, weights.shape[0] // groups)

    return _corrected(
        convolution(x, weights, windows, groups, INT32, filler),
        dims.product(weights.shape[1:]),
        (
            None if x_zero is None else x_zero.reshape(()),
            None if weight_zero is None else movement.along(weight_zero, 1, x.rank),
        ),
        window_sums,
        lambda: movement.along(reduce(weights.astype(INT32), "add", range(1, x.rank)), 1, x.rank),
    )


def scaled_matmul(a: Quantized, b: Quantized) -> Tensor:
    """The product in f32. Both operands are uniform along the contracted axis."""
    product = integer_matmul(a.values, a.zero, b.values, b.zero)
    scale = a.scale.astype(FLOAT32) * b.scale.astype(FLOAT32)
    vectors = [axis for axis, x in ((-2, a), (-1, b)) if x.values.rank == 1]
    return product.astype(FLOAT32) * movement.squeeze(scale, vectors if scale.rank > 1 else [0])


def scaled_convolution(
    x: Quantized,
    weights: Quantized,
    windows: Sequence[Window],
    groups: int,
    bias: Tensor | None = None,
) -> Tensor:
    """The result in f32. `bias` is in i32, at the scale of the products."""
    sums = integer_convolution(x.values, x.zero, weights.values, weights.zero, windows, groups)
    if bias is not None:
        sums = sums + movement.along(bias, 1, sums.rank)
    scale = x.scale.astype(FLOAT32) * movement.along(weights.scale.astype(FLOAT32), 1, sums.rank)
    return sums.astype(FLOAT32) * scale
