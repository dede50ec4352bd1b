"""The tensor dialect, packs and encodings."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tilewright.ir import dims
from tilewright.ir.builder import packed_shape
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import identity
from tilewright.ir.scalar import Constant
from tilewright.ir.signatures import Violation, expect
from tilewright.ir.tensor import (
    Empty,
    Fill,
    Insert,
    Layout,
    Pad,
    Reshape,
    SetEncoding,
    Slice,
    UnsetEncoding,
)
from tilewright.ir.types import TensorType
from tilewright.mlir.reading.generics import elementwise, loop_indices
from tilewright.mlir.reading.literals import static_shape
from tilewright.mlir.reading.reader import Reader, Rule
from tilewright.mlir.reading.types import get, make_type, result_type
from tilewright.mlir.syntax.tree import DYNAMIC, Operation


def _dim(r: Reader, op: Operation, source: Value, axis: Value) -> Value:
    if isinstance(known := r.known(axis), int):
        expect(0 <= known < source.tensor.rank, f"the tensor has no dimension {known}")
        return r.b.dim(source.shape[known])
    size = r.b.dim(0)
    for position, dim in enumerate(source.shape):
        size = r.b.select(r.b.compare("eq", axis, position), r.b.dim(dim), size)
    return size


def _cast(r: Reader, op: Operation, source: Value) -> Value:
    if r.body is not None and "tilewright.input" in op.attributes:
        r.body.inputs.append((get(op, "tilewright.input"), source, None, Value(source.type)))
        return r.body.inputs[-1][-1]
    return source


def _extract(r: Reader, op: Operation, source: Value, *indices: Value) -> Value:
    expect(len(indices) == source.tensor.rank, f"needs {source.tensor.rank} indices")
    if r.body is not None and "tilewright.input" in op.attributes:
        position, map_ = get(op, "tilewright.input"), tuple(map(r.dim, indices))
        r.body.inputs.append((position, source, map_, Value(source.element)))
        return r.body.inputs[-1][-1]
    result = r.b.extract(source, indices)
    known = [r.known(index) for index in indices]
    match source.op, known:
        case Fill(operands=(scalar,)), _ if not r.checked:
            return scalar
        case _, [int(index)] if 0 <= index < len(r.elements.get(source, ())):
            return r.elements[source][index]
        case Constant(value=array), [int(i)] if 0 <= i < len(array) and array.dtype.kind == "i":
            r.learn(result, int(array[i]))
    return result


def _insert(r: Reader, op: Operation, scalar: Value, into: Value, *indices: Value) -> Value:
    return place(r, r.b.fill((1,) * len(into.shape), scalar), into, indices)


def place(r: Reader, part: Value, into: Value, corner: Sequence[Value]) -> Value:
    offsets = [r.dim(index, 0) for index in corner]
    check_window(r, offsets, part.shape, (1,) * len(offsets), into.shape)
    return r.b.insert(part, into, offsets)


def _from_elements(r: Reader, op: Operation, *scalars: Value) -> Value:
    type_ = result_type(r, op)
    assert isinstance(type_, TensorType)
    expect(type_.size == len(scalars), f"needs {type_.size} elements, found {len(scalars)}")
    expect(all(scalar.type is type_.element for scalar in scalars), f"takes {type_.element}")
    numbers = [scalar.op.value for scalar in scalars if isinstance(scalar.op, Constant)]
    if len(numbers) == len(scalars):
        array = np.array(numbers, type_.element.dtype()).reshape(static_shape(op.results[0].type))
        result = r.b.value(Constant, (), type_, array)
    elif len(scalars) == 1:
        result = r.b.value(Fill, scalars, type_)
    else:
        result = r.b.reshape(r.b.concat([r.b.fill((1,), x) for x in scalars], 0), type_.shape)
    r.elements[result] = scalars
    return result


def _concat(r: Reader, op: Operation, *sources: Value) -> Value:
    axis, first = get(op, "dim"), sources[0].shape
    expect(0 <= axis < len(first), f"has no dimension {axis}")
    fitted = [r.resize(v, (*first[:axis], v.shape[axis], *first[axis + 1 :])) for v in sources]
    return r.b.concat(fitted, axis)


def reshape(r: Reader, source: Value, shape: Sequence[Dim]) -> Value:
    r.equate(source.tensor.size, dims.product(shape))
    return r.b.reshape(source, shape)


def _reshape(r: Reader, op: Operation, source: Value, shape: Value) -> Value:
    written = op.results[0].type.shape
    expect(shape.shape == (len(written),), f"needs a shape of {len(written)} sizes")
    sizes = (_extract(r, op, shape, r.b.dim(i)) for i, size in enumerate(written) if size is None)
    return reshape(r, source, r.mixed(written, sizes))


def _groups(op: Operation, fine: int, coarse: int) -> Sequence[Sequence[int]]:
    groups: Sequence[Sequence[int]] = get(op, "reassociation")
    covered = [axis for group in groups for axis in group] == list(range(fine)) and all(groups)
    expect(len(groups) == coarse and (covered or not coarse), "its groups do not match its types")
    return groups


def _collapse(r: Reader, op: Operation, source: Value) -> Value:
    groups = _groups(op, len(source.shape), len(op.results[0].type.shape))
    return reshape(r, source, [dims.product(source.shape[a] for a in group) for group in groups])


def _expand(r: Reader, op: Operation, source: Value, *sizes: Value) -> Value:
    written = op.results[0].type.shape
    groups = _groups(op, len(written), len(source.shape))
    if "static_output_shape" in op.attributes:
        given = r.mixed(get(op, "static_output_shape"), iter(sizes))
        shape = [n if m is None else m for m, n in zip(written, given, strict=True)]
    else:
        shape = [1 if size is None else size for size in written]
        for size, group in zip(source.shape, groups, strict=True):
            for axis in [axis for axis in group if written[axis] is None][:1]:
                shape[axis] = size // dims.product(shape[a] for a in group)
    for size, group in zip(source.shape, groups, strict=True):
        r.equate(size, dims.product(shape[axis] for axis in group))
    return r.b.reshape(source, shape) if groups else reshape(r, source, shape)


def _window(
    r: Reader, op: Operation, operands: Sequence[Value], shape: Sequence[Dim]
) -> tuple[tuple[Dim, ...], ...]:
    rest = iter(operands)
    offsets = r.mixed(get(op, "static_offsets"), rest, -math.inf)
    sizes = r.mixed(get(op, "static_sizes"), rest)
    strides = r.mixed(get(op, "static_strides"), rest, -math.inf)
    check_window(r, offsets, sizes, strides, shape)
    return offsets, sizes, strides


def check_window(r: Reader, *lists: Sequence[Dim]) -> None:
    expect(len(set(map(len, lists))) == 1, "needs an offset, a size and a stride for each axis")
    for offset, size, stride, limit in zip(*lists, strict=True):
        message = f"a slice of {size} at offset {offset} leaves an axis of size {limit}"
        last, forward = offset + (size - 1) * stride, dims.at_most(1, stride)
        r.require(0, offset, message, [size])
        r.require(last + 1, limit, message, [size])
        if not forward:
            r.require(offset + 1, limit, message, [size])
            r.require(0, last, message, [size])


def _kept(sizes: Sequence[int], reduced: Sequence[int | None]) -> Iterator[int]:
    """The axes of a slice that remain once it drops some of size 1."""
    rest = list(reduced)
    for axis, size in enumerate(sizes):
        if rest and rest[0] == (None if size == DYNAMIC else size):
            rest.pop(0)
            yield axis
        elif size != 1:
            raise Violation("the type of the slice does not match its sizes")
    expect(not rest, "the type of the slice does not match its sizes")


def _extract_slice(r: Reader, op: Operation, source: Value, *operands: Value) -> Value:
    offsets, sizes, strides = _window(r, op, operands, source.shape)
    part = r.b.value(Slice, (source,), replace(source.tensor, shape=sizes), offsets, strides)
    kept = _kept(get(op, "static_sizes"), op.results[0].type.shape)
    shape = tuple(sizes[axis] for axis in kept)
    return part if shape == sizes else r.b.value(Reshape, (part,), TensorType(shape, part.element))


def insert_slice(r: Reader, op: Operation, part: Value, into: Value, *operands: Value) -> Value:
    offsets, sizes, strides = _window(r, op, operands, into.shape)
    kept = _kept(get(op, "static_sizes"), op.operands[0].type.shape)
    part = r.resize(part, [sizes[axis] for axis in kept])
    part = part if len(part.shape) == len(sizes) else r.b.reshape(part, sizes)
    return r.b.value(Insert, (part, into), into.type, offsets, strides)


def _pad(r: Reader, op: Operation, source: Value, *operands: Value) -> Value:
    rest, region, rank = iter(operands), op.regions[0], len(source.shape)
    low, high = (r.mixed(get(op, f"static_{side}"), rest) for side in ("low", "high"))
    expect(len(low) == len(high) == rank, f"needs {rank} amounts for each side")
    shape = tuple(map(dims.total, zip(low, source.shape, high, strict=True)))
    if not any(name in region.arguments for inner in region.walk() for name in inner.operands):
        (scalar,) = r.run(region, [r.b.dim(0)] * rank)
        return r.b.value(Pad, (source, scalar), TensorType(shape, source.element), low, high)

    def element() -> Value:
        (scalar,) = r.run(region, loop_indices(r, rank))
        return r.b.extract(
            source, [i - n for i, n in zip(identity(rank), low, strict=True)], scalar
        )

    return elementwise(r, shape, [], element)[0]


def _layout(r: Reader, op: Operation, operands: Sequence[Value], rank: int) -> Layout:
    static = get(op, "static_inner_tiles")
    tiles = r.mixed(static, iter(operands[len(operands) - static.count(DYNAMIC) :]), 1)
    order = op.attributes.get("outer_dims_perm") and get(op, "outer_dims_perm")
    layout = Layout(get(op, "inner_dims_pos"), tiles, order or tuple(range(rank)))
    axes = set(range(rank))
    expect(
        len(set(layout.axes) & axes) == len(layout.axes) == len(tiles),
        "needs an axis for each tile",
    )
    expect(sorted(layout.order) == sorted(axes), "outer_dims_perm is not a permutation of its axes")
    return layout


def _pack(r: Reader, op: Operation, source: Value, into: Value, *rest: Value) -> Value:
    layout = _layout(r, op, rest, len(source.shape))
    padded = len(rest) > get(op, "static_inner_tiles").count(DYNAMIC) and rest[0] not in r.poison
    packed = r.b.pack(source, layout, rest[0] if padded else None)
    expect(len(packed.shape) == len(into.shape), f"needs a result of rank {len(packed.shape)}")
    gaps = [have - need for have, need in zip(into.shape, packed.shape, strict=True)]
    # Older files may ask for whole tiles of padding.
    extra = [gap if padded and isinstance(gap, int) and gap > 0 else 0 for gap in gaps]
    if any(gap != 0 for gap in extra):
        packed = r.b.pad(packed, rest[0], (0,) * len(gaps), extra)
    for need, have in zip(packed.shape, into.shape, strict=True):
        r.equate(need, have)
    return packed


def _unpack(r: Reader, op: Operation, source: Value, into: Value, *rest: Value) -> Value:
    rank = len(into.shape)
    layout = _layout(r, op, rest, rank)
    source = r.resize(source, (*source.shape[:rank], *layout.tiles))
    needed = packed_shape(into.shape, layout)
    for position, axis in enumerate(layout.order):
        need, have = needed[position], source.shape[position]
        if axis in layout.axes:
            r.require(need, have, f"{have} tiles cannot fill an axis of size {into.shape[axis]}")
        else:
            r.equate(need, have)
    return r.b.unpack(source if r.checked else r.corner(source, needed), layout, into.shape)


def _set_encoding(r: Reader, op: Operation, source: Value, *_: Value) -> Value:
    padding = op.attributes.get("tilewright.padding", [None])[0]
    type_ = make_type(r, op.results[0].type, source.shape, padding)
    return source if type_ == source.type else r.b.value(SetEncoding, (source,), type_)


def _unset_encoding(r: Reader, op: Operation, source: Value, *sizes: Value) -> Value:
    written = op.results[0].type.shape
    plain = source
    if source.tensor.encoding:
        plain = r.b.value(UnsetEncoding, (source,), TensorType(source.shape, source.element))
    if len(sizes) < max(written.count(None), 1):
        return plain
    return r.resize(plain, r.mixed(written, iter(sizes[len(sizes) - written.count(None) :])))


def _empty(r: Reader, op: Operation, *sizes: Value) -> Value:
    if sizes and isinstance(sizes[-1].type, TensorType):
        return sizes[-1]
    expected = op.results[0].type.shape.count(None)
    expect(len(sizes) == expected, f"needs {expected} sizes, found {len(sizes)}")
    return r.b.value(Empty, (), result_type(r, op, sizes))


def _splat(r: Reader, op: Operation, scalar: Value, *sizes: Value) -> Value:
    return r.b.value(Fill, (scalar,), result_type(r, op, sizes))


RULES: dict[str, Rule] = {
    **dict.fromkeys(
        """tensor.empty linalg.init_tensor flow.tensor.empty flow.tensor.alloca
        bufferization.alloc_tensor""".split(),
        _empty,
    ),
    **dict.fromkeys(("tensor.splat", "flow.tensor.splat"), _splat),
    **dict.fromkeys(("linalg.pack", "iree_linalg_ext.pack"), _pack),
    **dict.fromkeys(("linalg.unpack", "iree_linalg_ext.unpack"), _unpack),
    "tensor.dim": _dim,
    "tensor.rank": lambda r, _, source: r.b.dim(source.tensor.rank),
    "tensor.cast": _cast,
    "tensor.extract": _extract,
    "tensor.insert": _insert,
    "tensor.from_elements": _from_elements,
    "tensor.concat": _concat,
    "tensor.reshape": _reshape,
    "tensor.collapse_shape": _collapse,
    "tensor.expand_shape": _expand,
    "tensor.extract_slice": _extract_slice,
    "tensor.insert_slice": insert_slice,
    "tensor.pad": _pad,
    "iree_encoding.set_encoding": _set_encoding,
    "iree_encoding.unset_encoding": _unset_encoding,
}
