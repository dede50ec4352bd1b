"""Works out what small tensors hold, so that shape arithmetic becomes `Dim` expressions.

It evaluates the IR that an importer has already emitted, on demand, so no rule needs a second
version for shapes. What is left unused afterwards is dead code.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.frontends.library import symbolic
from tilewright.ir import dims, scalar, tensor
from tilewright.ir.clone import used_symbols
from tilewright.ir.core import Op, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.interpreter import evaluate_op
from tilewright.ir.maps import LOOPS
from tilewright.ir.types import Array, Scalar

_MOST_ELEMENTS = 4096
_MOST_SYMBOLIC_POINTS = 64
_MOVES = (tensor.Reshape, tensor.Slice, tensor.Concat, tensor.Pad, tensor.Insert, tensor.Fill)
_SCALARS = (scalar.Arith, scalar.Cast, scalar.Compare, scalar.DimValue, scalar.Extract)


@dataclass(frozen=True, slots=True)
class Unknown:
    """An element that depends on data, by the place where it first appears."""

    value: Value
    position: tuple[int, ...]


def _count(sizes: Sequence[Dim]) -> float:
    """The product of static sizes; infinite if one is dynamic."""
    static = [size for size in sizes if isinstance(size, int)]
    return math.prod(static) if len(static) == len(sizes) else math.inf


def _is_evaluable(op: Op) -> bool:
    if isinstance(op, scalar.Constant | tensor.Parameter):
        return True
    if isinstance(op, tensor.Generic) and _count(op.extents) > _MOST_ELEMENTS:
        return False
    kinds = (*_MOVES, *_SCALARS, tensor.Generic, tensor.Empty, tensor.Scan, tensor.Scatter)
    small = all(_count(result.shape) <= _MOST_ELEMENTS for result in op.results)
    return isinstance(op, kinds) and small


class Folder:
    def __init__(self) -> None:
        self._contents: dict[Value, Array | None] = {}

    def contents(self, root: Value) -> Array | None:
        """The elements of a small tensor; None for a large or dynamic one.

        The array has the signed dtype if all are known. Otherwise it holds objects: Python
        numbers, `Expr`, `Ratio` and `Unknown`.
        """
        known, pending = self._contents, [root]
        while pending:
            value = pending[-1]
            if value in known:
                pending.pop()
            elif value.op is None or not _is_evaluable(value.op):
                known[value] = _settled(value, None)
            elif missing := [operand for operand in value.op.operands if operand not in known]:
                pending += missing
            else:
                results = _evaluate(value.op, [known[operand] for operand in value.op.operands])
                for i, result in enumerate(value.op.results):
                    known[result] = _settled(result, results[i] if results else None)
        return known[root]


def _settled(value: Value, array: Array | None) -> Array | None:
    """Name the elements that are None, and use a plain dtype if all are numbers."""
    if array is None:
        if _count(value.shape) > _MOST_SYMBOLIC_POINTS:
            return None
        array = np.full(_static(value.shape), None, object)
    if array.dtype != object:
        return array
    if all(isinstance(x, int | float) for x in array.flat):
        return _numbers(array, value.element)
    array = array.copy()
    for position in np.ndindex(array.shape):
        if array[position] is None:
            array[position] = Unknown(value, position)
    return array


def _static(sizes: Sequence[Dim]) -> list[int]:
    return [dims.evaluate(size, {}) for size in sizes]


def _numbers(objects: Any, element: Scalar) -> Array:
    wide = np.asarray(objects, object)
    if not element.is_float:
        wide = np.asarray(wide % 2**64, object).astype(np.uint64)
    return wide.astype(element.dtype())


def _objects(array: Array) -> Array:
    return array.astype(object)


def _evaluate(op: Op, operands: Sequence[Array | None]) -> Sequence[Array] | None:
    if isinstance(op, tensor.Parameter):
        return None if op.array is None else [op.array]
    arrays = [array for array in operands if array is not None]
    if len(arrays) < len(operands):
        return None
    has_symbols = bool(used_symbols(op).difference(LOOPS))
    if not has_symbols and all(array.dtype != object for array in arrays):
        return evaluate_op(op, arrays)
    if isinstance(op, _MOVES):
        return None if has_symbols else [_move(op, [_objects(array) for array in arrays])]
    if isinstance(op, _SCALARS):
        items = [
            x if x.ndim or v.type is not v.element else x.item()
            for x, v in zip(arrays, op.operands, strict=True)
        ]
        return [np.full((), _step(op, items, {}), object)]
    if isinstance(op, tensor.Generic) and _count(op.extents) <= _MOST_SYMBOLIC_POINTS:
        return _run(op, arrays)
    return None


def _move(op: Op, operands: Sequence[Array]) -> Array:
    source, shape = operands[0], _static(op.result.shape)

    def region(offsets: Sequence[Dim], sizes: Sequence[int], strides: Sequence[Dim]) -> Any:
        parts = zip(_static(offsets), sizes, _static(strides), strict=True)
        return (*(slice(start, start + size * step, step) for start, size, step in parts), ...)

    match op:
        case tensor.Slice():
            return np.asarray(source[region(op.offsets, shape, op.strides)])
        case tensor.Concat():
            return np.concatenate(operands, op.axis)
        case tensor.Pad():
            result = np.full(shape, operands[1].item(), object)
            result[region(op.low, source.shape, [1] * source.ndim)] = source
            return result
        case tensor.Insert():
            result = operands[1].copy()
            result[region(op.offsets, source.shape, op.strides)] = source
            return result
        case tensor.Fill():
            return np.full(shape, source.item(), object)
    return source.reshape(shape)


def _run(op: tensor.Generic, operands: Sequence[Array]) -> list[Array]:
    results = [_objects(array) for array in operands[op.input_count :]]
    arrays = [*operands[: op.input_count], *results]
    for point in itertools.product(*map(range, _static(op.extents))):
        loops = dict(zip(LOOPS, point, strict=False))
        places = [None if m is None else tuple(dims.evaluate(i, loops) for i in m) for m in op.maps]
        known = {
            argument: array if place is None else array.item(place)
            for argument, array, place in zip(op.body.arguments, arrays, places, strict=True)
        }
        for inner in op.body.ops:
            known[inner.result] = _step(inner, [known[v] for v in inner.operands], loops)
        for array, place, value in zip(
            results, places[op.input_count :], op.body.results, strict=True
        ):
            array[place] = known[value]
    return results


def _step(op: Op, operands: list[Any], loops: dict[Symbol, int]) -> Any:
    """One scalar op on Python numbers, expressions and unknowns."""
    match op:
        case scalar.DimValue():
            return dims.substitute(op.dim, loops)
        case scalar.Extract():
            table, place = operands[0], operands[1 : 1 + operands[0].ndim]
            inside = all(
                isinstance(i, int) and 0 <= i < n for i, n in zip(place, table.shape, strict=True)
            )
            return table.item(tuple(place)) if inside else None
    if all(isinstance(x, int | float) for x in operands):
        arrays = [_numbers(x, v.element) for x, v in zip(operands, op.operands, strict=True)]
        return evaluate_op(op, arrays)[0].item()
    match op:
        case scalar.Arith():
            return symbolic.arith(op.name, operands)
        case scalar.Cast():
            return symbolic.cast(op.name, operands[0], op.result.element.bits)
        case scalar.Compare():
            return symbolic.compare(op.predicate, *operands)
    return None
