"""Tensors made from arrays, numbers, sizes and positions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.frontends.library.dtypes import INT64, DType, element_of
from tilewright.frontends.library.tensor import Tensor, compute, index, scalar
from tilewright.ir.builder import Builder
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS
from tilewright.ir.scalar import Constant
from tilewright.ir.tensor import Parameter
from tilewright.ir.types import Array, Scalar, TensorType

LARGEST_CONSTANT = 1024


def constant(builder: Builder, array: Array, name: str = "") -> Tensor:
    """A splat, a constant or, without a copy, a parameter. Each weight needs its own `name`."""
    type_ = TensorType(array.shape, element_of(array.dtype))
    stored = array.view(type_.element.dtype())
    if array.size == 0:
        value = builder.empty(array.shape, type_.element)
    elif _is_splat(array):
        value = builder.fill(array.shape, builder.constant(stored.flat[0], type_.element))
    elif array.size <= LARGEST_CONSTANT or not name:
        value = builder.value(Constant, (), type_, stored)
    else:
        value = builder.value(Parameter, (), type_, name, stored)
    return Tensor(builder, value, array.dtype)


def _is_splat(array: Array) -> bool:
    # Bits tell -0 from 0. The first few elements settle it for a weight, whose pages stay unread.
    bits = array.view(f"u{array.itemsize}")
    return bool(np.all(bits.flat[:16] == bits.flat[0]) and bits.min() == bits.max())


def as_scalar(builder: Builder, value: Tensor | Any, dtype: DType) -> Tensor:
    """A number, a scalar or a tensor of one element, as a scalar of this dtype."""
    if not isinstance(value, Tensor):
        return scalar(builder, value, dtype)
    is_scalar = isinstance(value.value.type, Scalar)
    return (value if is_scalar else value.at(*[0] * value.rank)).astype(dtype)


def full(builder: Builder, shape: Sequence[Dim], value: Tensor | Any, dtype: DType) -> Tensor:
    return Tensor(builder, builder.fill(shape, as_scalar(builder, value, dtype).value), dtype)


def full_like(x: Tensor, value: Tensor | Any) -> Tensor:
    return full(x.builder, x.shape, value, x.dtype)


def iota(builder: Builder, shape: Sequence[Dim], axis: int = 0, dtype: DType = INT64) -> Tensor:
    return compute(builder, shape, [], lambda inner: index(inner, LOOPS[axis], dtype))


def from_dims(builder: Builder, sizes: Sequence[Dim]) -> Tensor:
    """A vector of i64 that holds the given sizes."""
    if all(isinstance(size, int) for size in sizes):
        return constant(builder, np.array(sizes, INT64))
    parts = [builder.fill((1,), index(builder, size).value) for size in sizes]
    return Tensor(builder, builder.concat(parts, 0), INT64)
