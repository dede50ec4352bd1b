"""Functions that only move elements: reshapes, broadcasts, slices, pads and joins."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Literal

from tilewright.errors import ParseError
from tilewright.frontends.library.creation import as_scalar, full
from tilewright.frontends.library.sizes import broadcast_shapes, require_at_most, require_equal
from tilewright.frontends.library.tensor import (
    Operand,
    Tensor,
    common_dtype,
    compute,
    conform,
    normalize_axis,
    stretch,
)
from tilewright.ir import dims
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, identity

Border = Literal["edge", "reflect", "wrap"]


def replaced(items: Sequence[Dim], axis: int, *new: Dim) -> tuple[Dim, ...]:
    """A shape or a map, with any number of entries in the place of one."""
    return (*items[:axis], *new, *items[axis + 1 :])


def distinct_axes(axes: Iterable[int], rank: int) -> list[int]:
    found = [normalize_axis(axis, rank) for axis in axes]
    if len(set(found)) != len(found):
        raise ParseError(f"axes {found} name one axis twice")
    return found


def checked_reshape(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    what = f"the element counts of {list(x.shape)} and {list(shape)}"
    require_equal(x.builder, x.size, dims.product(shape), what)
    return x.reshape(shape)


def split_axis(x: Tensor, axis: int, outer: Dim) -> Tensor:
    """View one axis as two, the first of size `outer`."""
    return checked_reshape(x, replaced(x.shape, axis, outer, x.shape[axis] // outer))


def merge_axes(x: Tensor, start: int, stop: int) -> Tensor:
    return x.reshape((*x.shape[:start], dims.product(x.shape[start:stop]), *x.shape[stop:]))


def squeeze(x: Tensor, axes: Iterable[int]) -> Tensor:
    dropped = distinct_axes(axes, x.rank)
    for axis in dropped:
        require_equal(x.builder, x.shape[axis], 1, "a squeezed size and 1")
    return x.reshape(size for axis, size in enumerate(x.shape) if axis not in dropped)


def unsqueeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`axes` are those of the result."""
    rank, sizes = x.rank + len(axes), iter(x.shape)
    added = distinct_axes(axes, rank)
    return x.reshape(1 if axis in added else next(sizes) for axis in range(rank))


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along `axis` of a tensor of that rank."""
    return vector.reshape((vector.size, *[1] * (rank - 1 - normalize_axis(axis, rank))))


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(x.rank) if axis != x.axis(source)]
    order.insert(x.axis(destination), x.axis(source))
    return x.transpose(order)


def remap(x: Tensor, shape: Sequence[Dim], indices: Sequence[Dim]) -> Tensor:
    """`result[loops] = x[indices]`, in bounds: a map if it can be one, else a gather."""
    affine = all(
        len(atoms) < 2 and all(atom in LOOPS for atom in atoms)
        for index in indices
        for atoms, _ in dims.terms_of(index)
    )
    if affine:
        return compute(x.builder, shape, [(x, tuple(indices))], lambda _, element: element)
    return compute(x.builder, shape, [(x, None)], lambda _, table: table.at(*indices))


def expand(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """Broadcast `x` and `shape` against each other."""
    shape = broadcast_shapes(x.builder, (x.shape, shape))
    source, indices = stretch(x, shape)
    return source if source.shape == shape else remap(source, shape, indices)


def broadcast_to(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    return conform(expand(x, shape), shape)


def tile(x: Tensor, repeats: Sequence[Dim]) -> Tensor:
    shape = [n for pair in zip(repeats, x.shape, strict=True) for n in pair]
    copies = remap(x, shape, LOOPS[1 : 2 * x.rank : 2])
    return copies.reshape(n * size for n, size in zip(repeats, x.shape, strict=True))


def repeat(x: Tensor, axis: int, count: Dim) -> Tensor:
    """Each element `count` times in a row."""
    shape = replaced(x.shape, axis, x.shape[axis], count)
    return merge_axes(remap(x, shape, replaced(identity(x.rank + 1), axis + 1)), axis, axis + 2)


def flip(x: Tensor, axes: Iterable[int]) -> Tensor:
    indices = list(identity(x.rank))
    for axis in axes:
        indices[axis] = x.shape[axis] - 1 - indices[axis]
    return remap(x, x.shape, indices)


def strided_slice(
    x: Tensor, offsets: Sequence[Dim], sizes: Sequence[Dim], strides: Sequence[Dim]
) -> Tensor:
    """The slice is in bounds. Strides may be negative."""
    if not all(isinstance(stride, int) and stride > 0 for stride in strides):
        return remap(x, sizes, [offsets[i] + LOOPS[i] * strides[i] for i in range(x.rank)])
    if tuple(sizes) == x.shape:
        return x
    return x.with_value(x.builder.slice(x.value, offsets, sizes, strides))


def narrow(x: Tensor, axis: int, start: Dim, size: Dim, step: Dim = 1) -> Tensor:
    """A slice of one axis."""
    axis = x.axis(axis)
    offsets, strides = replaced([0] * x.rank, axis, start), replaced([1] * x.rank, axis, step)
    return strided_slice(x, offsets, replaced(x.shape, axis, size), strides)


def select(x: Tensor, axis: int, position: Dim) -> Tensor:
    """The slice at one position, without that axis."""
    return squeeze(narrow(x, axis, position, 1), [axis])


def split(x: Tensor, axis: int, sizes: Sequence[Dim]) -> list[Tensor]:
    require_equal(x.builder, dims.total(sizes), x.shape[x.axis(axis)], "the parts and the whole")
    starts = accumulate(sizes, initial=0)
    return [narrow(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    common_dtype(parts)
    # An empty part adds nothing, and exporters do not always give it the others' shape.
    parts = [x for x in parts if x.rank == 0 or x.shape[axis % x.rank] != 0] or parts[:1]
    first, axis = parts[0], parts[0].axis(axis)
    values = [
        conform(x, replaced(first.shape, axis, x.shape[x.axis(axis)]), "joined sizes").value
        for x in parts
    ]
    return first.with_value(first.builder.concat(values, axis)) if parts[1:] else first


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat([unsqueeze(x, [axis]) for x in parts], axis)


def dilate(x: Tensor, factors: Sequence[Dim], value: Operand = 0) -> Tensor:
    """Put `factor - 1` copies of `value` between neighbours."""
    if all(factor == 1 for factor in factors):
        return x
    shape = [dims.maximum(0, (n - 1) * f + 1) for n, f in zip(x.shape, factors, strict=True)]
    spaced = full(x.builder, shape, value, x.dtype)
    return x.with_value(x.builder.insert(x.value, spaced.value, [0] * x.rank, factors))


def _crop(x: Tensor, low: Sequence[Dim], high: Sequence[Dim]) -> Tensor:
    """Apply the negative amounts of a pad."""
    before, after = ([dims.maximum(-amount, 0) for amount in side] for side in (low, high))
    sizes = [size - a - b for size, a, b in zip(x.shape, before, after, strict=True)]
    for size in sizes:
        require_at_most(x.builder, 0, size, "negative padding removes more than there is")
    return strided_slice(x, before, sizes, [1] * x.rank)


def pad(x: Tensor, low: Sequence[Dim], high: Sequence[Dim], value: Operand = 0) -> Tensor:
    """Negative amounts crop."""
    before, after = ([dims.maximum(amount, 0) for amount in side] for side in (low, high))
    filler = as_scalar(x.builder, value, x.dtype).value
    padded = x.with_value(x.builder.pad(x.value, filler, before, after))
    shape = [a + size + b for a, size, b in zip(low, x.shape, high, strict=True)]
    return _crop(padded, low, high).reshape(shape)


def pad_axis(x: Tensor, axis: int, low: Dim, high: Dim, value: Operand = 0) -> Tensor:
    none, axis = [0] * x.rank, x.axis(axis)
    return pad(x, replaced(none, axis, low), replaced(none, axis, high), value)


def pad_border(x: Tensor, low: Sequence[Dim], high: Sequence[Dim], border: Border) -> Tensor:
    """Pad with the tensor's own elements, as `numpy.pad` does. Negative amounts crop first."""
    shape = [a + size + b for a, size, b in zip(low, x.shape, high, strict=True)]
    x = _crop(x, low, high)

    def source(axis: int) -> Dim:
        size, place = x.shape[axis], LOOPS[axis] - dims.maximum(low[axis], 0)
        if size == shape[axis] or border == "edge":
            return place
        if border == "wrap":
            return place % size
        if all(dims.at_most(amount[axis], size - 1) for amount in (low, high)):
            place = dims.maximum(place, -place)
        else:
            place = place % (2 * size - 2)
        return dims.minimum(place, 2 * size - 2 - place)

    return compute(x.builder, shape, [(x, None)], lambda _, t: t.at(*map(source, range(x.rank))))
