"""Reductions, sorts and scatters as loops that take one element at a time.

These serve a body that holds control flow or tensors, which no op of the IR can carry. Each is a
single loop over flat positions.
"""

from collections.abc import Callable, Sequence
from functools import partial

from tilewright.frontends.library import movement, reductions
from tilewright.frontends.library.control import for_loop, while_loop
from tilewright.frontends.library.creation import iota
from tilewright.frontends.library.dtypes import BOOL
from tilewright.frontends.library.elementwise import minimum
from tilewright.frontends.library.indexing import scatter_nd, take
from tilewright.frontends.library.tensor import Tensor, index, scalar, where
from tilewright.frontends.stablehlo.bodies import Body
from tilewright.frontends.stablehlo.scope import as_tensor
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, Map

Locate = Callable[[Dim], Dim]
"""Turns an expression over `LOOPS` into one that holds at the current point."""


def _flat(x: Tensor) -> Tensor:
    return x.reshape((x.size,))


def _point(position: Dim, extents: Sequence[Dim]) -> list[Dim]:
    return [position // dims.product(extents[i + 1 :]) % n for i, n in enumerate(extents)]


def _position(indices: Sequence[Tensor], shape: Sequence[Dim], builder: Builder) -> Tensor:
    position = index(builder, 0)
    for i, size in zip(indices, shape, strict=True):
        position = position * index(builder, size) + i
    return position


def _put(flat: Tensor, position: Tensor, element: Tensor) -> Tensor:
    """A position that is out of range changes nothing."""
    return scatter_nd(flat, [as_tensor(position)], as_tensor(element))


def accumulate(
    body: Body,
    extents: Sequence[Dim],
    inputs: Sequence[tuple[Tensor, Map]],
    inits: Sequence[Tensor],
    result_map: Map,
    step: Callable[..., Sequence[Tensor]],
) -> list[Tensor]:
    """As the library's, for a `step` that calls `body`. It takes a `Locate` first."""
    if body.is_scalar:
        return reductions.accumulate(extents, inputs, inits, result_map, partial(step, lambda d: d))
    if 0 in extents:
        return list(inits)

    def visit(builder: Builder, number: Dim, *results: Tensor) -> list[Tensor]:
        loops = dict(zip(LOOPS, _point(number, extents), strict=False))

        def locate(dim: Dim) -> Dim:
            return dims.substitute(dim, loops)

        at = _position([index(builder, locate(i)) for i in result_map], inits[0].shape, builder)
        elements = [x.within(builder).at(*map(locate, indices)) for x, indices in inputs]
        updates = step(locate, *elements, *(result.at(at) for result in results))
        return [_put(result, at, x) for result, x in zip(results, updates, strict=True)]

    results = for_loop(dims.product(extents), list(map(_flat, inits)), visit)
    return [x.reshape(inits[0].shape) for x in results]


def scatter(
    combine: Body,
    starts: Tensor,
    axes: Sequence[int],
    windows: Sequence[Tensor],
    originals: Sequence[Tensor],
) -> list[Tensor]:
    """The operands are those of the IR's `Scatter`."""
    extents, shape = windows[0].shape, originals[0].shape
    if 0 in extents:
        return list(originals)

    def visit(builder: Builder, number: Dim, *results: Tensor) -> list[Tensor]:
        item, *point = _point(number, extents)
        inside, places = scalar(builder, True, BOOL), []
        for axis, offset in enumerate(point):
            start = index(builder, 0)
            if axis in axes:
                start = starts.within(builder).at(item, axes.index(axis))
            last = index(builder, shape[axis] - extents[1 + axis])
            inside = inside & (start >= 0) & (start <= last)
            places.append(start + index(builder, offset))
        at = where(inside, _position(places, shape, builder), -1)
        currents = [result.at(at) for result in results]
        updates = [x.within(builder).at(item, *point) for x in windows]
        combined = combine.only_if(inside, [*currents, *updates], currents)
        return [_put(result, at, x) for result, x in zip(results, combined, strict=True)]

    results = for_loop(dims.product(extents), list(map(_flat, originals)), visit)
    return [x.reshape(shape) for x in results]


def sort(precedes: Body, tensors: Sequence[Tensor], axis: int) -> list[Tensor]:
    """A stable merge sort of the positions of all rows, whose runs double in each sweep."""
    rows = [movement.move_axis(x, axis, -1) for x in tensors]
    columns, shape, outer = list(map(_flat, rows)), rows[0].shape, tensors[0].builder
    if 0 in shape:
        return list(tensors)

    def sweep(builder: Builder, run: Tensor, order: Tensor) -> list[Tensor]:
        def pick(b: Builder, number: Dim, merged: Tensor, taken: Tensor) -> list[Tensor]:
            """`taken` items of the left run are placed already."""
            width, here, place = run.within(b), index(b, number), index(b, number % shape[-1])
            done = place - place / (2 * width) * (2 * width)
            taken, stop = where(done.equal(0), 0, taken), here - place + index(b, shape[-1])
            middle = minimum(here - done + width, stop)
            i, j = here - done + taken, middle + done - taken
            left, right = order.within(b).at(i), order.within(b).at(j)
            items = [x.within(b).at(side) for x in columns for side in (right, left)]
            contested = (i < middle) & (j < minimum(middle + width, stop))
            (from_right,) = precedes.only_if(contested, items, [i >= middle])
            merged = _put(merged, here, where(from_right, right, left))
            return [merged, where(from_right, taken, taken + 1)]

        return [2 * run, for_loop(order.size, [order, index(builder, 0)], pick)[0]]

    inits = [index(outer, 1), iota(outer, columns[0].shape)]
    _, order = while_loop(inits, lambda b, run, _: run < index(b, shape[-1]), sweep)
    return [movement.move_axis(take(x, order, 0).reshape(shape), -1, axis) for x in columns]
