"""Keeps weights narrow in memory, by widening them inside the contraction that reads them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from tilewright.ir import dims
from tilewright.ir.builder import Builder, build_block
from tilewright.ir.clone import inline, inline_body
from tilewright.ir.core import Module, Op, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.maps import (
    LOOPS,
    Map,
    as_projection,
    compose,
    invert,
    loop_of,
    loops_in,
    projection,
)
from tilewright.ir.rewrite import Rewrite, prune, rewrite
from tilewright.ir.scalar import Constant
from tilewright.ir.tensor import Empty, Fill, Generic, Parameter, Reshape, Slice
from tilewright.ir.types import I4
from tilewright.transforms.contraction import find_contraction, multiply_add
from tilewright.transforms.indexing import has_fixed_loops, reads_position, written_once
from tilewright.transforms.layout.materialize_encoding import Layouts
from tilewright.transforms.layout.moves import follow
from tilewright.transforms.layout.packed_generic import packed_generic
from tilewright.transforms.layout.packing import pack, tiles_of, unpack
from tilewright.transforms.loop_splitting import add_splits, common_factors, split_loops
from tilewright.transforms.nibbles import pack_nibbles
from tilewright.transforms.work import estimate, volume

LONGEST_CHAIN = 8


@dataclass(frozen=True, slots=True)
class Storage:
    layouts: Layouts
    lanes: int
    """How many columns one vector holds."""


Control: TypeAlias = Callable[[Generic], Storage | None]
"""Sees the contraction as if it read the narrow weights directly. None leaves them unpacked."""


def absorb_narrow_weights(module: Module, control: Control) -> Module:
    """before:  v[b, i, n] = float(w[b, i, n]) * s[b, n];  y[m, n] += x[m, k] * v[k, n]
    after:   y[m, n] += x[m, b, i] * (float(w[b, i, n]) * s[b, n]),  with w and s in panels
    """
    fixed: set[Value] = set()
    widened: dict[Value, int] = {}
    """What is computed from narrower weights, element by element, and in how many steps."""

    def rule(b: Builder, op: Op) -> Rewrite:
        kinds = (Parameter, Constant, Fill, Empty, Reshape, Slice, Generic)
        if isinstance(op, kinds) and fixed.issuperset(op.operands):
            fixed.update(op.results)
            steps = max((widened[v] for v in op.operands if v in widened), default=0)
            if (steps or _widens(op)) and steps < LONGEST_CHAIN and _can_inline(op):
                widened[op.result] = steps + 1
            return None
        found = find_contraction(op) if isinstance(op, Generic) else None
        if not isinstance(op, Generic) or not found or not found.multiply_add:
            return None
        sides = [side for side, value in enumerate(op.inputs) if value in widened]
        if len(sides) != 1 or has_fixed_loops(op):
            return None
        absorbed = _absorb(b, op, lambda value: value in widened)
        return [b.reshape(_store(b, absorbed, sides[0], control), op.result.shape)]

    return rewrite(module, rule)


def _widens(op: Op) -> bool:
    """Whether the inputs that are as large as the result take fewer bits, all together."""
    if not isinstance(op, Generic):
        return False
    large = (v for v in op.inputs if v.shape and v.tensor.size == volume(op.extents))
    return 0 < sum(value.element.bits for value in large) < op.results[0].element.bits


def _can_inline(op: Op) -> bool:
    return isinstance(op, Reshape) or (
        isinstance(op, Generic)
        and len(op.types) == 1
        and isinstance(op.inits[0].op, Empty)
        and None not in op.maps
        and written_once(op, 0) is not None
        and not reads_position(op.body)
    )


def _absorb(b: Builder, op: Generic, is_widened: Callable[[Value], bool]) -> Generic:
    """`op`, with the whole chain in its body. The weights' inputs take the place of the weights."""
    while positions := [at for at, value in enumerate(op.inputs) if is_widened(value)]:
        source = op.inputs[positions[0]].op
        if isinstance(source, Generic):
            op = _inline(op, positions[0], source)
        else:
            op = _through_reshape(b, op, positions[0])
    return op


def _inline(op: Generic, position: int, producer: Generic) -> Generic:
    indices = op.maps[position] or ()
    point = [indices[axis] for axis in invert(written_once(producer, 0) or ())]
    end = position + producer.input_count

    def body(b: Builder, *arguments: Value) -> Sequence[Value]:
        unread = b.constant(0, producer.result.element)
        wide = inline_body(b, producer, [*arguments[position:end], unread], point)
        return inline(b, op.body, [*arguments[:position], *wide, *arguments[end:]])

    operands = (*op.operands[:position], *producer.inputs, *op.operands[position + 1 :])
    maps = (compose(indices or (), point) for indices in producer.input_maps)
    return replace(
        op,
        operands=operands,
        maps=(*op.maps[:position], *maps, *op.maps[position + 1 :]),
        body=prune(build_block((value.element for value in operands), body, op.origin)),
        origin=tuple(dict.fromkeys((*op.origin, *producer.origin))),
    )


def _through_reshape(b: Builder, op: Generic, position: int) -> Generic:
    """`op`, reading the source of a reshape. If it can, it splits its loops to avoid divisions."""
    reshape = op.inputs[position].op
    assert isinstance(reshape, Reshape)
    source = reshape.operands[0]
    if factors := common_factors(source.shape, reshape.result.shape):
        splits: dict[int, Sequence[Dim]] = {}
        add_splits(splits, op, position, factors[1])
        (result,) = split_loops(b, op, splits)
        split = result.op.operands[0].op if isinstance(result.op, Reshape) else result.op
        assert isinstance(split, Generic)
        op = split
    # With their ranges known, loops that are split to match leave no division.
    ranged = [Symbol("i", 0, max(dims.bounds(extent)[1] - 1, 0)) for extent in op.extents]
    (offset,), indices = compose((_offset(op, position),), ranged), []
    for axis in range(len(source.shape)):
        stride = dims.product(source.shape[axis + 1 :])
        indices.append(offset // stride)
        offset -= indices[-1] * stride
    loops = dict(zip(ranged, LOOPS, strict=False))
    return _reading(op, position, source, tuple(dims.substitute(i, loops) for i in indices))


def _by_whole_loops(b: Builder, op: Generic, position: int) -> Generic:
    """`op`, with an input reshaped to have an axis for each loop that reads it, if it can be."""
    value, offset = op.inputs[position], _offset(op, position)
    strides = {loop: dims.coefficient(offset, LOOPS[loop]) or 0 for loop in loops_in(offset)}
    loops = sorted(strides, key=lambda loop: -estimate(strides[loop]))
    shape = [op.extents[loop] for loop in loops]
    if as_projection(op.maps[position] or ()) or dims.product(shape) != value.tensor.size:
        return op
    plain = _reading(op, position, b.reshape(value, shape), projection(loops))
    return plain if _offset(plain, position) == offset else op


def _offset(op: Generic, position: int) -> Dim:
    shape = op.inputs[position].shape
    indices = enumerate(op.maps[position] or (), 1)
    return dims.total(index * dims.product(shape[axis:]) for axis, index in indices)


def _reading(op: Generic, position: int, value: Value, indices: Map) -> Generic:
    return replace(
        op,
        operands=(*op.operands[:position], value, *op.operands[position + 1 :]),
        maps=(*op.maps[:position], indices, *op.maps[position + 1 :]),
    )


def _store(b: Builder, op: Generic, side: int, control: Control) -> Value:
    """Emit `op`, with its weights in the layout that `control` gives the largest of them."""
    other = 0 if side else op.input_count - 1
    weights = [at for at in range(op.input_count) if at != other]
    for at in weights:
        op = _by_whole_loops(b, op, at)
    main = max(weights, key=lambda at: volume(op.inputs[at].shape))
    main_map = op.maps[main] or ()
    found = find_contraction(op)
    if found and found.multiply_add and op.inputs[main].element is not I4:
        return b.append(op)[0]  # It gets an encoding like any other contraction.
    if not as_projection(main_map):
        return b.append(op)[0]
    kept = (*sorted((other, main)), op.input_count)
    operands = tuple(op.operands[at] for at in kept)
    body = build_block((value.element for value in operands), multiply_add)
    proxy = replace(op, operands=operands, maps=tuple(op.maps[at] for at in kept), body=body)
    storage = control(proxy)
    if storage is None:
        return b.append(op)[0]
    wanted = storage.layouts
    chosen = dict(zip(kept, (wanted.left, wanted.right, wanted.result), strict=True))
    tiles = {loop_of(main_map[axis]) or 0: tile for axis, tile in tiles_of(chosen[main]).items()}
    layouts = [
        chosen.get(at) or follow(chosen[main], main_map, op.maps[at] or (), value.shape, tiles)
        for at, value in enumerate(op.operands)
    ]
    packed = [pack(b, value, layout) for value, layout in zip(op.operands, layouts, strict=True)]
    (result,) = packed_generic(b, op, packed, layouts, {})
    if len(tiles) == 1 and op.inputs[main].element is I4:
        assert isinstance(result.op, Generic)
        result = pack_nibbles(b, result.op, main, storage.lanes) or result
    return unpack(b, result, wanted.result, op.result.shape)
