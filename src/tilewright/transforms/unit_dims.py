"""Removes the loops and axes of size 1, which hide the structure that later passes look for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from tilewright.ir.core import Module, Op, Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, compose, loop_of
from tilewright.ir.rewrite import Rewrite, Rewriter, rewrite
from tilewright.ir.tensor import Concat, Generic, Insert, Pad, Reshape, Scan, Slice, Sort, TopK
from tilewright.ir.types import TensorType
from tilewright.transforms.indexing import has_fixed_loops, moved_body, reshaped

T = TypeVar("T")


def fold_unit_dims(module: Module) -> Module:
    """Each op works on squeezed tensors, between reshapes that cancel with its neighbours'.

    before:  y[b, i] = f(x[b, i], m[b, 0])    where b < 1
    after:   y[i] = f(x[i], m[])
    """
    return rewrite(module, _squeeze)


def _squeeze(b: Rewriter, op: Op) -> Rewrite:
    results: Sequence[Value] | None = None
    match op:
        case Reshape(operands=(Value(Reshape()) as source,)):
            results = [source]
        case Generic() if not has_fixed_loops(op):
            results = _squeeze_generic(b, op)
        case Slice() if _picks_index(op):
            results = _slice_as_generic(b, op)
        case Slice() | Insert():
            results = _squeeze_axes(b, op, ("offsets", "strides"))
        case Pad():
            results = _squeeze_axes(b, op, ("low", "high"))
        case Concat() | TopK() | Sort() | Scan():
            results = _squeeze_axes(b, op, (), op.axis)
    if results is None:
        return None
    return [reshaped(b, new, old.shape) for new, old in zip(results, op.results, strict=True)]


def _beside(items: Sequence[T], sizes: Sequence[Dim]) -> tuple[T, ...]:
    """The items that stand beside a size other than 1."""
    return tuple([item for item, size in zip(items, sizes, strict=True) if size != 1])


def _renumbered(sizes: Sequence[Dim]) -> list[Dim]:
    """Each loop in terms of those that are left."""
    remaining = iter(LOOPS)
    return [0 if size == 1 else next(remaining) for size in sizes]


def _squeeze_generic(b: Rewriter, op: Generic) -> Sequence[Value] | None:
    pairs = list(zip(op.operands, op.maps, strict=True))
    if 1 not in op.extents and not any(1 in value.shape for value, m in pairs if m is not None):
        return None
    loops = _renumbered(op.extents)
    # An index such as `i + j` may cover part of a result, but `i` alone must cover all of it.
    written = (index for indices in op.result_maps for index in indices if loop_of(index) is None)
    if any(loop_of(index) is not None for index in compose(tuple(written), loops)):
        return None
    operands = [x if m is None else reshaped(b, x, _beside(x.shape, x.shape)) for x, m in pairs]
    kept = _beside(range(len(loops)), op.extents)
    squeezed = replace(
        op,
        operands=tuple(operands),
        types=tuple(init.type for init in operands[op.input_count :]),
        extents=_beside(op.extents, op.extents),
        reductions=frozenset(new for new, old in enumerate(kept) if old in op.reductions),
        maps=tuple(m and compose(_beside(m, x.shape), loops) for x, m in pairs),
        body=moved_body(op, loops),
    )
    return b.append(squeezed)


def _picks_index(op: Slice) -> bool:
    """Whether a static slice cuts an axis down to size 1. Only a map can then drop that axis."""
    sizes = zip(op.operands[0].shape, op.result.shape, strict=True)
    static = all(isinstance(n, int) for n in op.offsets + op.strides)
    return static and any(new == 1 and old != 1 for old, new in sizes)


def _slice_as_generic(b: Rewriter, op: Slice) -> Sequence[Value]:
    source, shape = op.operands[0], op.result.shape
    axes = zip(op.offsets, _renumbered(shape), op.strides, strict=True)
    indices = _beside([offset + loop * stride for offset, loop, stride in axes], source.shape)
    squeezed = reshaped(b, source, _beside(source.shape, source.shape))
    return b.compute(_beside(shape, shape), [(squeezed, indices)], lambda _, x: x)


def _squeeze_axes(
    b: Rewriter, op: Op, per_axis: Sequence[str], axis: int | None = None
) -> Sequence[Value] | None:
    """Drop the axes that have size 1 in every tensor of the op, but for the one it works along."""
    tensors = [v for v in (*op.operands, *op.results) if isinstance(v.type, TensorType)]
    columns = enumerate(zip(*(value.shape for value in tensors), strict=True))
    sizes = [int(a != axis and set(column) == {1}) for a, column in columns]
    if 1 not in sizes:
        return None
    changes: dict[str, Any] = {name: _beside(getattr(op, name), sizes) for name in per_axis}
    if axis is not None:
        changes["axis"] = axis - sum(sizes[:axis])
    operands = [reshaped(b, x, _beside(x.shape, sizes)) if x.shape else x for x in op.operands]
    types = [replace(value.tensor, shape=_beside(value.shape, sizes)) for value in op.results]
    return b.append(replace(op, operands=tuple(operands), types=tuple(types), **changes))
