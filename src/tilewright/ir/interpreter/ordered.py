"""Top-k, sort, scan and scatter: the ops whose scalar body runs in an order of their own."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from tilewright.ir.tensor import Scatter
from tilewright.ir.types import Array

Body: TypeAlias = Callable[[Sequence[Array]], list[Array]]


def sorted_order(keys: Sequence[Array], axis: int, before: Body) -> Array:
    """The positions along `axis` in stable order, by a merge sort of all rows at once."""
    shape = np.moveaxis(keys[0], axis, -1).shape
    count, length = math.prod(shape[:-1]), shape[-1]
    rows = [np.moveaxis(key, axis, -1).reshape(count, length) for key in keys]
    row = np.arange(count)[:, None]

    def precedes(a: Array, b: Array) -> Array:
        return before([key[row, side] for key in rows for side in (a, b)])[0]

    positions = np.arange(length)
    order = np.tile(positions, (count, 1))
    for level in range(max(length - 1, 0).bit_length()):
        width = 1 << level
        in_right = positions & width != 0
        right = order[:, in_right]
        start = positions[in_right] // (2 * width) * (2 * width)
        # Find by bisection how many of the left run stay ahead of each element of the right run.
        ahead = np.zeros_like(right)
        for step in (width >> shift for shift in range(level + 1)):
            left = order[row, start + np.minimum(ahead + step, width) - 1]
            overtakes = precedes(right, left) & ~precedes(left, right)
            ahead = np.where(overtakes, ahead, np.minimum(ahead + step, width))
        # The running maximum keeps this a permutation even if the body is no total order.
        places = np.maximum.accumulate(start + ahead, axis=1) + positions[in_right] % width
        taken = np.zeros(order.shape, bool)
        taken[row, places] = True
        order[~taken], order[taken] = order[:, ~in_right].ravel(), right.ravel()
    return np.moveaxis(order.reshape(shape), -1, axis)


def scan(operands: Sequence[Array], axis: int, body: Body) -> list[Array]:
    results = [np.moveaxis(operand, axis, 0).copy() for operand in operands]
    for i in range(1, len(results[0])):
        combined = body([result[at, ...] for at in (i - 1, i) for result in results])
        for result, value in zip(results, combined, strict=True):
            result[i] = value
    return [np.moveaxis(result, 0, axis) for result in results]


def scatter(op: Scatter, operands: Sequence[Array], body: Body) -> list[Array]:
    updates = operands[1 : 1 + len(op.types)]
    results = [original.copy() for original in operands[1 + len(op.types) :]]
    sizes = updates[0].shape[1:]
    for i, index in enumerate(operands[0].tolist()):
        starts = dict(zip(op.axes, index, strict=True))
        window = [slice(starts.get(a, 0), starts.get(a, 0) + n) for a, n in enumerate(sizes)]
        if all(s.start >= 0 and s.stop <= n for s, n in zip(window, results[0].shape, strict=True)):
            views = [result[None][:, *window] for result in results]
            combined = body([*(update[i, None] for update in updates), *(v.copy() for v in views)])
            for view, value in zip(views, combined, strict=True):
                view[...] = value
    return results
