"""The ops that move elements and compute nothing."""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.ir import tensor
from tilewright.ir.core import Op
from tilewright.ir.dims import Dim
from tilewright.ir.interpreter.frame import Symbols, integers
from tilewright.ir.interpreter.scalars import narrow
from tilewright.ir.maps import invert
from tilewright.ir.types import Array, Scalar


def undefined(element: Scalar) -> Array:
    """What an undefined element holds: a value that shows if it leaks into a result."""
    return narrow(math.nan if element.is_float else 0x5555555555555555, element)


def move(op: Op, operands: Sequence[Array], symbols: Symbols) -> Array:
    shape = integers(op.result.shape, symbols)
    match op:
        case tensor.Empty():
            return np.broadcast_to(undefined(op.result.element), shape)
        case tensor.Fill():
            return np.broadcast_to(operands[0], shape)
        case tensor.Reshape() | tensor.SetEncoding() | tensor.UnsetEncoding():
            return operands[0].reshape(shape)
        case tensor.Slice():
            window = _window(op.offsets, shape, op.strides, operands[0], symbols)
            return np.asarray(operands[0][window])
        case tensor.Insert():
            source, result = operands[0], operands[1].copy()
            result[_window(op.offsets, source.shape, op.strides, result, symbols)] = source
            return result
        case tensor.Pad():
            return _place(operands[0], operands[1], shape, integers(op.low, symbols))
        case tensor.Concat():
            return np.concatenate(operands, op.axis)
        case tensor.Pack():
            padding = operands[1] if len(operands) > 1 else undefined(op.result.element)
            padded, split, order = _tiling(op.layout, shape)
            return _place(operands[0], padding, padded).reshape(split).transpose(order)
        case tensor.Unpack():
            padded, _, order = _tiling(op.layout, operands[0].shape)
            whole = operands[0].transpose(invert(order)).reshape(padded)
            return np.asarray(whole[tuple(map(slice, shape))])
    raise NotImplementedError(f"{type(op).__name__} is not a tensor-level op")


def _window(
    offsets: Sequence[Dim], sizes: Sequence[int], steps: Sequence[Dim], of: Array, symbols: Symbols
) -> tuple[Array, ...]:
    starts, strides = integers(offsets, symbols), integers(steps, symbols)
    axes = [a + np.arange(n) * step for a, n, step in zip(starts, sizes, strides, strict=True)]
    if 0 in sizes:
        return np.ix_(*(np.zeros_like(axis) for axis in axes))
    for axis, size in zip(axes, of.shape, strict=True):
        assert axis.min() >= 0 and axis.max() < size, f"a slice leaves its tensor of {of.shape}"
    return np.ix_(*axes)


def _place(source: Array, around: Array, shape: Sequence[int], low: Sequence[int] = ()) -> Array:
    result = np.full(shape, around, source.dtype)
    starts = low or (0,) * source.ndim
    result[tuple(slice(a, a + n) for a, n in zip(starts, source.shape, strict=True))] = source
    return result


def _tiling(layout: tensor.Layout, packed: Sequence[int]) -> tuple[list[int], list[int], list[int]]:
    """The padded shape, that shape with its tiled axes split, and the order that packs those."""
    rank = len(layout.order)
    padded, order = [], [0] * len(packed)
    split: list[int] = []
    for axis, outer in enumerate(invert(layout.order)):
        parts = [outer, *(rank + i for i, tiled in enumerate(layout.axes) if tiled == axis)]
        padded.append(math.prod(packed[part] for part in parts))
        for part in parts:
            order[part] = len(split)
            split.append(packed[part])
    return padded, split, order
