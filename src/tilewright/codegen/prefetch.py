"""Fetches the next block of a contraction's operand while the present one is in use."""

from collections.abc import Sequence

from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.memory import Prefetch
from tilewright.ir.nest import Loop
from tilewright.targets import CACHE_LINE

_LEVEL = 2


def prefetch(
    b: Builder,
    buffer: Value,
    offset: Dim,
    columns: Loop,
    rows: Sequence[Loop],
    reductions: Sequence[Loop],
    depth: int,
) -> None:
    """One step of the reduction reads `offset`. A block is `depth` steps of its first loop, or all.

    A packed panel is contiguous, and each tile of `rows` fetches its own share of the next.
    """
    first, *others = reductions
    pitch = dims.coefficient(offset, reductions[-1].index)
    if depth and pitch is not None and not dims.at_most(pitch, columns.step):
        b.emit(
            Prefetch,
            [buffer],
            (),
            dims.substitute(offset, {first.index: first.index + depth}),
            _LEVEL,
        )
        return
    corner: dict[Symbol, Dim] = {loop.index: 0 for loop in reductions}
    corner[columns.index] = columns.index // columns.step * columns.step
    step: Dim = first.index
    steps = depth or first.extent
    if depth:
        corner[first.index], step = first.index // depth * depth, first.index % depth
    for loop in others:
        steps, step = steps * loop.extent, step * loop.extent + loop.index
    step = step // reductions[-1].unroll * reductions[-1].unroll
    tiles: Dim = 1
    tile: Dim = 0
    for loop in rows:
        count = dims.ceildiv(loop.limit, loop.step)
        tiles, tile = tiles * count, tile * count + loop.index // loop.step
    # An element of a panel may hold several columns.
    width = pitch if isinstance(pitch, int) and 0 < pitch < columns.step else columns.step
    share = dims.minimum(dims.ceildiv(width, tiles), CACHE_LINE // buffer.element.bytes)
    ahead = dims.substitute(offset, corner) + steps * width + (tile * steps + step) * share
    b.emit(Prefetch, [buffer], (), ahead, _LEVEL)
