"""Gathers and scatters. A gather clamps an index that is out of range, and a scatter skips it."""

from collections.abc import Callable, Sequence

from tilewright.errors import ParseError
from tilewright.frontends.library import movement
from tilewright.frontends.library.control import for_loop
from tilewright.frontends.library.creation import full, iota
from tilewright.frontends.library.dtypes import BOOL, INT64
from tilewright.frontends.library.reductions import reduce, require_all
from tilewright.frontends.library.sorting import scan, sort
from tilewright.frontends.library.tensor import (
    Tensor,
    common_dtype,
    compute,
    conform,
    elementwise,
    index,
    typed_block,
    where,
)
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.maps import LOOPS, identity
from tilewright.ir.tensor import Scatter


def checked_indices(indices: Tensor, size: Dim) -> Tensor:
    """Indices that may count from the end, as ones from the start. Others stop the run."""
    if indices.is_float:
        raise ParseError(f"indices must be integers, but are {indices.dtype}")
    indices = indices.astype(INT64)
    valid = elementwise(
        lambda i: (i >= index(i.builder, -size)) & (i < index(i.builder, size)), indices
    )
    require_all(valid, f"an index is out of range for an axis of size {size}")
    return elementwise(lambda i: where(i < 0, i + index(i.builder, size), i), indices)


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As `numpy.take`: the axes of `indices` take the place of `axis`."""
    axis = x.axis(axis)
    shape, stop = movement.replaced(x.shape, axis, *indices.shape), axis + indices.rank
    return compute(
        x.builder,
        shape,
        [(x, None), (indices, LOOPS[axis:stop])],
        lambda _, table, i: table.at(*LOOPS[:axis], i, *LOOPS[stop : len(shape)]),
    )


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The result has the shape of `indices`, which has the rank of `x`."""
    axis = x.axis(axis)
    if indices.rank != x.rank:
        raise ParseError(f"indices of rank {indices.rank} do not fit data of rank {x.rank}")
    return compute(
        x.builder,
        indices.shape,
        [(x, None), (indices, identity(x.rank))],
        lambda _, table, i: table.at(*LOOPS[:axis], i, *LOOPS[axis + 1 : x.rank]),
    )


def gather_nd(x: Tensor, coordinates: Sequence[Tensor], batch: int = 0) -> Tensor:
    """`x[:, ..., i, j]` after `batch` axes, which the coordinates, all of one shape, share."""
    rank = coordinates[0].rank
    shape = (*coordinates[0].shape, *x.shape[batch + len(coordinates) :])
    return compute(
        x.builder,
        shape,
        [(x, None), *((c, identity(rank)) for c in coordinates)],
        lambda _, table, *places: table.at(*LOOPS[:batch], *places, *LOOPS[rank : len(shape)]),
    )


Update = Callable[[Tensor, Tensor], Tensor]
"""Takes the current element and the update, and gives the new element."""


def scatter_nd(
    x: Tensor, coordinates: Sequence[Tensor], updates: Tensor, update: Update | None = None
) -> Tensor:
    """`x[i, j] = updates`, in order. The coordinates have one shape."""
    depth, count = len(coordinates), coordinates[0].size
    updates = conform(updates, (*coordinates[0].shape, *x.shape[depth:]), "update sizes")
    starts = movement.concat([c.astype(INT64).reshape((count, 1)) for c in coordinates], 1)
    windows = updates.reshape((count, *[1] * depth, *x.shape[depth:]))
    body = typed_block(
        x.builder,
        [common_dtype((x, updates))] * 2,
        lambda new, current: update(current, new) if update else new,
    )
    operands = (starts.value, windows.value, x.value)
    return x.with_value(x.builder.value(Scatter, operands, x.value.type, tuple(range(depth)), body))


def scatter_along_axis(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int, update: Update | None = None
) -> Tensor:
    """The counterpart of `take_along_axis`."""
    if indices.rank != x.rank:
        raise ParseError(f"indices of rank {indices.rank} do not fit data of rank {x.rank}")
    coordinates = [
        indices if i == x.axis(axis) else iota(x.builder, indices.shape, i) for i in range(x.rank)
    ]
    return scatter_nd(x, coordinates, updates, update)


def true_positions(mask: Tensor) -> Tensor:
    """The flat positions at which `mask` is not zero. Their number is a new symbol."""
    builder, size = mask.builder, mask.size
    flags = mask.astype(BOOL).astype(INT64).reshape((size,))
    count = builder.bind(reduce(flags, "add").at().value, Symbol("count", 0, dims.bounds(size)[1]))
    slots = where(flags.equal(1), scan(flags, "add", 0) - 1, -1)
    return scatter_nd(full(builder, (count,), 0, INT64), [slots], iota(builder, (size,)))


def unravel(positions: Tensor, shape: Sequence[Dim]) -> list[Tensor]:
    """The coordinate on each axis of flat positions in `shape`."""

    def coordinate(axis: int) -> Tensor:
        def body(builder: Builder, position: Tensor) -> Tensor:
            rows, size = (index(builder, n) for n in (dims.product(shape[axis + 1 :]), shape[axis]))
            return position / rows - position / rows / size * size

        inputs = [(positions, identity(positions.rank))]
        return compute(positions.builder, positions.shape, inputs, body)

    return [coordinate(axis) for axis in range(len(shape))]


def triangle(x: Tensor, diagonal: Dim, upper: bool) -> Tensor:
    """Zero what lies below, or above, a diagonal of the last two axes."""

    def body(builder: Builder, element: Tensor) -> Tensor:
        offset = index(builder, LOOPS[x.axis(-1)] - LOOPS[x.axis(-2)])
        edge = index(builder, diagonal)
        return where(offset >= edge if upper else offset <= edge, element, 0)

    return compute(x.builder, x.shape, [(x, identity(x.rank))], body)


def lexicographic_order(rows: Tensor) -> Tensor:
    """The order that sorts the rows of a matrix, by one stable sort for each column."""
    count, width = rows.shape

    def refine(order: Tensor, column: Dim) -> Tensor:
        keys = movement.select(rows.within(order.builder), 1, column)
        return take(order, sort(take(keys, order, 0))[1], 0)

    order = iota(rows.builder, (count,))
    if width == 1:
        return refine(order, 0)
    return for_loop(width, [order], lambda _, i, order: [refine(order, width - 1 - i)])[0]
