"""Computes small ops on constants at compile time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.ir import scalar, tensor
from tilewright.ir.builder import Builder
from tilewright.ir.clone import used_symbols
from tilewright.ir.core import Op, Value
from tilewright.ir.interpreter import evaluate_op
from tilewright.ir.maps import loop_of
from tilewright.ir.scalar import Constant
from tilewright.ir.tensor import Empty, Fill, Generic
from tilewright.ir.types import Array, TensorType
from tilewright.transforms.indexing import is_static_within

MAX_ELEMENTS = 1024
_MAX_PACKED = 4 * MAX_ELEMENTS
_MAX_POINTS = 16 * MAX_ELEMENTS
_FOLDED = (
    *(scalar.Arith, scalar.Cast, scalar.Compare, scalar.Extract),
    *(Generic, tensor.Reshape, tensor.Slice, tensor.Insert, tensor.Pad, tensor.Concat),
    *(tensor.Pack, tensor.Unpack, tensor.TopK, tensor.Sort, tensor.Scan, tensor.Scatter),
)


def number(value: Value) -> Any:
    """The Python number that a scalar holds, or None if it is not a constant."""
    return value.op.value.item() if isinstance(value.op, Constant) else None


def is_iota(op: Op | None) -> bool:
    """Whether a generic only counts. That is cheaper to repeat than to read from memory."""
    return (
        isinstance(op, Generic)
        and not op.inputs
        and not op.reductions
        and all(isinstance(init.op, Empty) for init in op.inits)
        and all(isinstance(inner, scalar.DimValue | scalar.Cast) for inner in op.body.ops)
    )


def fold_constants(b: Builder, op: Op) -> Sequence[Value] | None:
    if isinstance(op, Constant):
        return _splat(b, op)
    if not isinstance(op, _FOLDED) or not all(map(_is_known, op.operands)):
        return None
    if not _is_small(op) or is_iota(op) or _broadcasts(op):
        return None
    if isinstance(op, tensor.Pack) and len(op.operands) == 1:
        op = replace(op, operands=(*op.operands, b.constant(0, op.result.element)))
    arrays = evaluate_op(op, [_array(operand) for operand in op.operands])
    return [b.constant(np.array(x), type_) for x, type_ in zip(arrays, op.types, strict=True)]


def _splat(b: Builder, op: Constant) -> Sequence[Value] | None:
    if not isinstance(op.types[0], TensorType) or not op.value.size:
        return None
    first = op.value.reshape(-1)[:1]
    if op.value.tobytes() != first.tobytes() * op.value.size:
        return None
    return b.emit(Fill, [b.constant(first[0], op.result.element)], op.types)


def _is_known(value: Value) -> bool:
    match value.op:
        case Constant():
            return True
        case Empty() | Fill(operands=(Value(Constant()),)):
            return is_static_within(value.shape, _MAX_POINTS)
    return value.op is not None and is_iota(value.op) and _is_small(value.op)


def _is_small(op: Op) -> bool:
    """Whether `op` is quick to evaluate, and needs nothing but its operands."""
    limit = _MAX_PACKED if isinstance(op, tensor.Pack) else MAX_ELEMENTS
    for type_ in op.types:
        if type_ is not type_.element and not (
            isinstance(type_, TensorType)
            and not type_.encoding
            and is_static_within(type_.shape, limit)
        ):
            return False
    if isinstance(op, Generic) and not is_static_within(op.extents, _MAX_POINTS):
        return False
    if any(inner.regions or inner.has_effects for region in op.regions for inner in region.ops):
        return False
    return all(isinstance(op, Generic) and loop_of(s) is not None for s in used_symbols(op))


def _broadcasts(op: Op) -> bool:
    """A broadcast is better folded into the maps of its consumers."""
    if not isinstance(op, Generic) or op.body.ops or len(op.inputs) != 1:
        return False
    return len(op.inputs[0].shape) < len(op.results[0].shape)


def _array(value: Value) -> Array:
    assert value.op is not None
    return evaluate_op(value.op, [_array(operand) for operand in value.op.operands])[value.position]
