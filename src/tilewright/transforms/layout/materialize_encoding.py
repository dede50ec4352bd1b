"""Turns encodings into packs, a contraction on the packed tensors, and an unpack."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from tilewright.errors import InputError
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.clone import clone
from tilewright.ir.core import Block, Module, Op, Value
from tilewright.ir.dims import Dim
from tilewright.ir.interpreter import evaluate_op
from tilewright.ir.maps import Map, loop_of, loops_in
from tilewright.ir.rewrite import Declined, Remark, Rewrite, rewrite
from tilewright.ir.scalar import Constant
from tilewright.ir.tensor import (
    Generic,
    Layout,
    Pack,
    Parameter,
    SetEncoding,
    UnsetEncoding,
)
from tilewright.ir.types import TensorType, Type
from tilewright.transforms.contraction import Contraction, find_contraction
from tilewright.transforms.layout.packed_generic import packed_generic
from tilewright.transforms.layout.packing import divides, pack, padded_axes, tiles_of, unpack


@dataclass(frozen=True, slots=True)
class Layouts:
    """How to store a contraction's operands. A tile is cut down to the encoding's padding."""

    left: Layout
    right: Layout
    result: Layout
    fold_weights: bool = field(default=False, kw_only=True)
    """Whether to pack a parameter now, rather than leave that to the `prepare` entry."""


Control: TypeAlias = Callable[[Generic], Layouts | None]
"""Sees a contraction whose result type still has its encoding, on the operands without theirs."""


def materialize_encoding(
    module: Module, control: Control, remarks: list[Remark] | None = None
) -> Module:
    """No encoding remains. A tensor that gets no layout stays row-major."""

    def rule(b: Builder, op: Op) -> Rewrite:
        if isinstance(op, SetEncoding | UnsetEncoding):
            return op.operands
        if not any(_is_encoded(type_) for type_ in op.types):
            return None
        bare = replace(op, types=tuple(_bare(type_) for type_ in op.types))
        if isinstance(op, Generic) and find_contraction(op) and (layouts := control(op)):
            results = materialize(b, op, layouts)
            if not isinstance(results, Declined):
                return results
            if remarks is not None:
                remarks.append(Remark(op.origin, results.reason))
        return b.append(bare)

    functions = tuple(f.with_body(_bare_arguments(f.body, {})) for f in module.functions)
    return rewrite(replace(module, functions=functions), rule, remarks)


def materialize(b: Builder, op: Generic, wanted: Layouts) -> Sequence[Value] | Declined:
    """Store each operand in its layout. A loop that all of them tile alike is split in two.

    before:  c[m, n] += a[m, k] * b[k, n]
    after:   C[m, n, m0, n0] += A[m, k, m0, k0] * B[n, k, n0, k0]       if all are tiled
             c[m, n] += a[m, k] * B[n // 64, k, n % 64]                 if only b is
    """
    contraction, encoding = find_contraction(op), op.result.tensor.encoding
    assert contraction is not None and encoding is not None
    if "compilation_info" in dict(op.attributes):
        return Declined("the op has a preset schedule (compilation_info)")
    kinds = zip((contraction.m, contraction.n, contraction.k), encoding.padding, strict=True)
    bounds = {loop: bound for loops, bound in kinds for loop in loops}
    maps = [indices or () for indices in op.maps]
    layouts = [
        _bounded(layout, indices, bounds)
        for layout, indices in zip((wanted.left, wanted.right, wanted.result), maps, strict=True)
    ]
    split = _split_loops(op, contraction, layouts)
    operands = []
    for position, (value, layout) in enumerate(zip(op.operands, layouts, strict=True)):
        summed = {loop_of(maps[position][a]) for a in padded_axes(value.shape, layout)}
        zero = b.constant(0, value.element) if summed & op.reductions & split.keys() else None
        operands.append(_fold(b, pack(b, value, layout, zero), wanted.fold_weights))
    order = _reduction_order(op, layouts[1]) if contraction.multiply_add else None
    (packed,) = packed_generic(
        b, op, operands, layouts, split, masked=not contraction.multiply_add, reduction_order=order
    )
    return [unpack(b, packed, layouts[2], op.result.shape)]


def _bounded(layout: Layout, indices: Map, bounds: dict[int, int]) -> Layout:
    axes = set(range(len(indices)))
    if (
        sorted(layout.order) != sorted(axes)
        or not len(axes & set(layout.axes)) == len(layout.axes) == len(layout.tiles)
        or any(dims.bounds(tile)[1] < 1 for tile in layout.tiles)
    ):
        raise InputError(f"{layout} is not a layout for a tensor of rank {len(indices)}")
    tiles = (
        dims.minimum(tile, *(bounds[loop] for loop in loops_in(indices[axis]) if loop in bounds))
        for axis, tile in tiles_of(layout).items()
    )
    return replace(layout, tiles=tuple(tiles))


def _split_loops(
    op: Generic, contraction: Contraction, layouts: Sequence[Layout]
) -> dict[int, Dim]:
    split = {}
    for loop, extent in enumerate(op.extents):
        tiles = [
            tiles_of(layout).get(axis)
            if loop_of(index) == loop and value.shape[axis] == extent
            else None
            for value, indices, layout in zip(op.operands, op.maps, layouts, strict=True)
            for axis, index in enumerate(indices or ())
            if loop in loops_in(index)
        ]
        if len(set(tiles)) == 1 and (tile := tiles[0]) is not None:
            # Zero padding adds nothing to a sum only where it meets zero: 0 * inf is NaN.
            shared = all(loop in loops_in(*indices or ()) for indices in op.input_maps)
            if shared or loop not in contraction.k or divides(tile, extent):
                split[loop] = tile
    return split


def _reduction_order(op: Generic, right: Layout) -> list[int]:
    """The order in which the right operand is stored, so that it streams."""
    indices = op.maps[1] or ()
    stored = [loop for axis in right.order for loop in sorted(loops_in(indices[axis]))]
    return sorted(op.reductions, key=lambda loop: stored.index(loop) if loop in stored else -1)


def _fold(b: Builder, packed: Value, fold_weights: bool) -> Value:
    op = packed.op
    if not isinstance(op, Pack) or dims.symbols_of(*packed.shape):
        return packed
    padding = [v.op.value for v in op.operands[1:] if isinstance(v.op, Constant)]
    if len(padding) < len(op.operands) - 1:
        return packed
    match op.operands[0].op:
        case Constant(value=array):
            return b.value(Constant, (), packed.type, *evaluate_op(op, [array, *padding]))
        case Parameter(name=name, array=weights) if fold_weights and weights is not None:
            parts = (name, "packed", *op.layout.axes, *op.layout.tiles, *op.layout.order)
            (array,) = evaluate_op(op, [weights, *padding])
            return b.value(Parameter, (), packed.type, "_".join(map(str, parts)), array)
    return packed


def _is_encoded(type_: Type) -> bool:
    return isinstance(type_, TensorType) and type_.encoding is not None


def _bare(type_: Type) -> Type:
    return replace(type_, encoding=None) if isinstance(type_, TensorType) else type_


def _bare_arguments(block: Block, values: dict[Value, Value]) -> Block:
    """The block, with no encoding on its arguments or on those of its control flow."""
    values.update((a, Value(_bare(a.type))) for a in block.arguments if _is_encoded(a.type))
    ops = []
    for op in block.ops:
        copy = op
        if op.regions and not op.isolated:
            regions = {name: _bare_arguments(getattr(op, name), values) for name in op.region_names}
            operands = tuple(values.get(value, value) for value in op.operands)
            copy = replace(op, operands=operands, **regions)  # type: ignore[arg-type]
            values.update(zip(op.results, copy.results, strict=True))
        elif not values.keys().isdisjoint(op.operands):
            copy = clone(op, values)
        ops.append(copy)
    arguments, results = (
        tuple(values.get(value, value) for value in part)
        for part in (block.arguments, block.results)
    )
    return Block(arguments, tuple(ops), results)
