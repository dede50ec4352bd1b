"""Marks the operands of contractions as free to take a tiled layout."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, TypeAlias

from tilewright.errors import InputError
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Module, Op, Value
from tilewright.ir.maps import loops_in
from tilewright.ir.rewrite import Declined, Remark, Rewrite, rewrite
from tilewright.ir.tensor import Empty, Fill, Generic, SetEncoding, UnsetEncoding
from tilewright.ir.types import Encoding, TensorType
from tilewright.transforms.contraction import Contraction, find_contraction

Control: TypeAlias = Callable[[Generic], int | None]
"""The pad factor for a reduction with two inputs."""

_ROLES: tuple[Literal["lhs", "rhs", "result"], ...] = ("lhs", "rhs", "result")


def fixed_padding(pad_factor: int = 32) -> Control:
    """The control that encodes every contraction."""
    if pad_factor < 1:
        raise InputError(f"set-encoding: pad-factor must be positive, but is {pad_factor}")
    return lambda _: pad_factor


def set_encoding(
    module: Module, control: Control, remarks: list[Remark] | None = None, *, any_body: bool = False
) -> Module:
    """With `any_body`, a contraction need not multiply and add."""

    def rule(b: Builder, op: Op) -> Rewrite:
        if isinstance(op, SetEncoding) and isinstance(op.operands[0].op, Fill):
            return [b.value(Fill, op.operands[0].op.operands, op.types[0])]
        if not isinstance(op, Generic) or not op.reductions:
            return None
        if find_contraction(op) is None:
            return Declined("not a contraction: it does not reduce two tensors to one")
        pad_factor = control(op)
        return None if pad_factor is None else encode(b, op, pad_factor, any_body)

    return rewrite(module, rule, remarks)


def encode(b: Builder, op: Generic, pad_factor: int, any_body: bool = False) -> Rewrite:
    """Wrap a contraction's operands in encodings.

    before:  c = matmul(a, b, init)
    after:   c = unset_encoding(matmul(set_encoding(a), set_encoding(b), set_encoding(init)))
    """
    contraction = find_contraction(op)
    assert contraction is not None
    if "compilation_info" in dict(op.attributes):
        return Declined("the op has a preset schedule (compilation_info)")
    if any(operand.tensor.encoding for operand in op.operands):
        return Declined("an operand already has an encoding")
    if not (contraction.multiply_add or any_body):
        return Declined("the body is not out + cast(a) * cast(b)")
    if not (contraction.m or contraction.n):
        return Declined("the contraction has neither an M nor an N dimension")
    left, right, result = (indices or () for indices in op.maps)
    if not loops_in(*left) & loops_in(*right) & op.reductions:
        return Declined("the contraction has no K dimension that both inputs share")
    elements = (op.operands[0].element, op.operands[1].element, op.operands[2].element)
    padding = _padding(op, contraction, pad_factor)
    operands = tuple(
        _encoded(
            b, value, Encoding(role, elements, contraction.unsigned, (left, right, result), padding)
        )
        for value, role in zip(op.operands, _ROLES, strict=True)
    )
    encoded = b.append(replace(op, operands=operands, types=(operands[2].type,)))
    return b.emit(UnsetEncoding, encoded, op.types)


def _padding(op: Generic, contraction: Contraction, factor: int) -> tuple[int, int, int]:
    sizes = [dims.product(op.extents[i] for i in loops) for loops in (contraction.m, contraction.n)]
    padding = [factor, factor]
    narrow = [(n, at) for at, n in enumerate(sizes) if isinstance(n, int) and n < factor]
    if narrow:
        size, at = min(narrow)
        padding[at] = 1 << max(size - 1, 0).bit_length()
    return padding[0], padding[1], factor


def _encoded(b: Builder, value: Value, encoding: Encoding) -> Value:
    type_ = TensorType(value.shape, value.element, encoding)
    if isinstance(value.op, Fill | Empty):
        return b.value(type(value.op), value.op.operands, type_)
    return b.value(SetEncoding, (value,), type_)
