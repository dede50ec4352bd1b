"""Schedules a reduction whose loads can be reused: its register tile and its cache blocks."""

from collections.abc import Sequence

from tilewright.codegen.stages import Access, Axis, Nests
from tilewright.cost.choice import (
    STREAMS,
    SUM_BLOCK,
    Choice,
    even_share,
    panel_width,
    stream_rows,
    sums_floats,
)
from tilewright.cost.layouts import FAR, STREAMED_ROWS, spare_registers
from tilewright.cost.registers import register_tile
from tilewright.cost.traffic import distance
from tilewright.ir import dims
from tilewright.ir.core import Value
from tilewright.ir.tensor import Generic
from tilewright.targets import CACHE_LINE, Target
from tilewright.transforms.work import estimate, volume


def tile_contraction(choice: Choice, nests: Nests, reads: Sequence[Access], target: Target) -> bool:
    """If loaded vectors can be reused over rows, hold a tile of rows by vectors in registers."""
    columns, op = choice.vector, choice.stage.op
    if columns is None or len(op.results) > 1:
        return False
    varying = [a for a in reads if any(a.uses(k) for k in choice.reductions)]
    vectors = [a for a in varying if a.uses(columns)]
    free = [x for x in choice.parallel if x != columns and any(not a.uses(x) for a in vectors)]
    broadcast = len(vectors) < len(varying)
    period = max((panel_width(access, columns) for access in vectors), default=0)
    if not vectors or not (free or (broadcast and period)):
        return False
    choice.rows = max(reversed(free), key=lambda x: min(estimate(x.extent), 6), default=None)
    if broadcast:
        _tile_product(choice, period, spare_registers(op, target), target)
        panels = max(vectors, key=lambda access: volume(access.value.shape))
        narrow = op.result.element.is_float and panels.value.element.bits < op.result.element.bits
        if narrow and period and panels.value in nests.kernel.body.arguments:
            _widen_once(choice, free, period, target)
        _block_for_cache(choice, nests, panels, free, target)
    else:
        _slide_window(choice, vectors, target)
    return True


def _slide_window(choice: Choice, vectors: Sequence[Access], target: Target) -> None:
    """A window slides over the rows: with its taps unrolled, neighbours share their loads."""
    rows, columns = choice.rows, choice.vector
    assert rows is not None and columns is not None
    choice.unroll[rows] = even_share(rows.extent, target.registers // 4)
    if choice.stage.reorderable:
        steps = [(distance(a, rows), a) for a in vectors if a.uses(rows)]
        choice.reductions.sort(
            key=lambda k: any(0 < step <= 2 * distance(a, k) <= 2 * step for step, a in steps)
        )
    last = choice.reductions[-1]
    if isinstance(last.extent, int) and 0 < last.extent <= 11:
        choice.unroll[last] = last.extent
    if choice.unroll[rows] < 5:
        choice.unroll[columns] = even_share(choice.steps(columns), 2)
    choice.rows = None


def _tile_product(choice: Choice, period: int, spare: int, target: Target) -> None:
    """Each row broadcasts an element to all vectors. `period` is the width of their panels."""
    columns, last = choice.vector, choice.reductions[-1]
    assert columns is not None
    height = 1 if choice.rows is None else choice.rows.extent
    width = period // choice.lanes if period % choice.lanes == 0 else 0
    height, width = register_tile(height, choice.steps(columns), target, spare, width)
    choice.unroll[columns] = width
    if choice.rows is not None:
        choice.unroll[choice.rows] = height
    chains = target.fma_units * target.fma_latency
    # A small tile's step is over in a few cycles, of which the loop's own would be too many.
    count = (48 if height * width == 12 and isinstance(last.extent, int) else 24) // (
        height * width
    )
    choice.unroll[last] = even_share(last.extent, 3 if last.extent == 3 else count)
    if spare > 2 and 2 * height * width > chains:
        # LLVM interleaves unrolled steps, whose temporaries would then spill.
        choice.unroll[last] = 1
    regroups = choice.stage.combiner is not None and 2 * height * width <= chains
    choice.parts = min(chains // (height * width), choice.unroll[last]) if regroups else 1


def _widen_once(choice: Choice, rows: Sequence[Axis], period: int, target: Target) -> None:
    """Narrow panels are widened in registers for one tile of rows, and into scratch for more."""
    columns, last = choice.vector, choice.reductions[-1]
    assert columns is not None
    height, vectors = dims.product(axis.extent for axis in rows), choice.steps(columns)
    if period == choice.lanes and isinstance(vectors, int) and 1 < vectors <= 4:
        # The offsets in a lone panel of 4-bit fields show only the width of its words.
        period *= vectors
        _tile_product(choice, period, spare_registers(choice.stage.op, target), target)
    if choice.rows is not None and not dims.at_most(height, choice.unroll[choice.rows]):
        _tile_product(choice, period, 1, target)
        choice.staged = 1 if isinstance(height, int) else choice.unroll[choice.rows]
    if choice.stage.combiner is not None and (choice.rows is None or choice.staged > 1):
        # One row takes two cycles or more a vector, and its scales need the other registers.
        chains = target.fma_latency // choice.unroll[columns]
        choice.parts = max(min(chains, choice.unroll[last]), 1)


def _fetchable(op: Generic, value: Value, nests: Nests) -> int | None:
    """The input's position, if it comes from outside the kernel and is read through one map."""
    positions = [position for position, operand in enumerate(op.inputs) if operand is value]
    if len(positions) != 1 or op.maps[positions[0]] is None:
        return None
    return positions[0] if value in nests.kernel.body.arguments else None


def _block_for_cache(
    choice: Choice, nests: Nests, panels: Access, rows: Sequence[Axis], target: Target
) -> None:
    """Keep a block of the vectors' operand in the second-level cache while the rows pass by."""
    columns, (first, *others) = choice.vector, choice.reductions
    assert columns is not None
    element = panels.value.element.bytes * choice.stage.word
    if choice.staged:
        element = choice.stage.op.result.element.bytes
    step_bytes = volume(axis.extent for axis in others) * choice.step(columns) * element
    whole = (
        step_bytes * estimate(first.extent) * -(-estimate(columns.extent) // choice.step(columns))
    )
    height = volume(axis.extent for axis in rows)
    packed = distance(panels, choice.reductions[-1]) <= choice.step(columns)
    fetched = _fetchable(choice.stage.op, panels.value, nests)
    tile = choice.unroll.get(choice.rows or columns, 1)
    far = whole > FAR * target.l2
    if not packed and whole > target.l2 // 2 and height <= (STREAMED_ROWS if far else 2 * tile):
        stream_rows(choice, [panels])
        if choice.depth:
            choice.panel -= len(rows)
            if far and height > 1:
                # Longer passes reload the accumulators less, but outrun the hardware's prefetcher.
                choice.depth, choice.prefetch = 4 * STREAMS, fetched
            return
    if whole <= target.l2 // 4 and height * 4 >= estimate(columns.extent) and not choice.staged:
        choice.parallel.sort(key=lambda axis: (axis == columns, axis in rows))
    else:
        choice.parallel.sort(key=lambda axis: (axis in rows, axis == columns))
    choice.panel = choice.parallel.index(columns) + 1
    # Rows that lie far apart compete for few of the cache's sets.
    room = target.l2 // (4 if packed else 16)
    deep = not isinstance(first.extent, int) or step_bytes * first.extent > room * 3 // 2
    if deep and choice.stage.combiner is not None and height > tile:
        most = max(1, min(room // step_bytes, 1024))
        passes = -(-first.extent // most) if isinstance(first.extent, int) else 1
        even = -(-first.extent // passes) if isinstance(first.extent, int) else most
        choice.depth = -(-even // choice.unroll.get(first, 1)) * choice.unroll.get(first, 1)
    elif volume(axis.extent for axis in choice.reductions) > 4096:
        choice.block = 16 * SUM_BLOCK * sums_floats(choice)
    streamed = choice.parallel[-1] != columns and choice.step(columns) * element >= CACHE_LINE
    if packed and streamed:
        choice.prefetch = fetched
