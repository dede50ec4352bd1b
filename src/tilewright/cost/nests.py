"""Chooses each stage's loop order, register tile and blocking."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tilewright.codegen.stages import (
    Access,
    Axis,
    Nests,
    Stage,
    epilogue_point,
    index_expressions,
    may_take_epilogue,
)
from tilewright.cost.layouts import spare_registers
from tilewright.cost.registers import register_tile
from tilewright.cost.traffic import (
    all_accesses,
    choose_vector,
    contiguous_axis,
    distance,
    nearby_sources,
)
from tilewright.ir import dims
from tilewright.ir.dims import Apply
from tilewright.ir.kernel import StageSchedule
from tilewright.ir.types import I1
from tilewright.targets import CACHE_LINE, Target
from tilewright.transforms.fuse.kernels import is_regular
from tilewright.transforms.work import (
    body_cost,
    estimate,
    has_control_flow,
    reuses_operands,
    volume,
)

SUM_BLOCK = 16
STREAMS = 8
"""How many rows the hardware's prefetcher follows at once."""
MOST_CASES = 8
EPILOGUE_SIZE = 400
"""The most instructions that an epilogue may have, over a whole register tile."""


@dataclass(eq=False)
class Choice:
    """A stage's schedule while it is being made, with loops named by their axes."""

    stage: Stage
    vector: Axis | None
    lanes: int
    parallel: list[Axis]
    reductions: list[Axis]
    unroll: dict[Axis, int] = field(default_factory=dict)
    rows: Axis | None = None
    """The loop over which a contraction reuses each vector that it loads."""
    parts: int = 1
    block: int = 0
    depth: int = 0
    panel: int = 0
    prefetch: int | None = None
    epilogue: bool = False
    streaming: bool = False

    def step(self, axis: Axis) -> int:
        return self.unroll.get(axis, 1) * (self.lanes if axis == self.vector else 1)

    def steps(self, axis: Axis) -> dims.Dim:
        """The extent, in vectors if the loop runs across the lanes."""
        return dims.ceildiv(axis.extent, self.lanes if axis == self.vector else 1)

    def freeze(self) -> StageSchedule:
        axes = self.stage.axes
        return StageSchedule(
            order=tuple(axes.index(axis) for axis in (*self.parallel, *self.reductions)),
            unroll=tuple(self.unroll.get(axis, 1) for axis in axes),
            vector=None if self.vector is None else axes.index(self.vector),
            lanes=self.lanes,
            parts=self.parts,
            block=self.block,
            depth=self.depth,
            panel=self.panel,
            prefetch=self.prefetch,
            epilogue=self.epilogue,
            streaming=self.streaming,
        )


def choose_nest(nests: Nests, position: int, target: Target, tile_reductions: bool) -> Choice:
    stage = nests.stages[position]
    if not is_regular(stage.op):
        return Choice(stage, None, 1, [], list(stage.axes))
    if has_control_flow(stage.op):
        kinds = ([axis for axis in stage.axes if axis.reduction == r] for r in (False, True))
        return Choice(stage, None, 1, next(kinds), next(kinds))
    accesses = all_accesses(nests, stage.op, stage.point)
    vector = choose_vector(stage, accesses, target, tile_reductions)
    reads = [access for access in accesses if not access.written]
    largest = max(accesses, key=lambda a: (volume(a.value.shape), a.written))
    written = next(access for access in accesses if access.written)

    def outer_first(axes: Sequence[Axis], *by: Access) -> list[Axis]:
        return sorted(axes, key=lambda axis: [-distance(access, axis) for access in by])

    parallel = outer_first([axis for axis in stage.axes if not axis.reduction], written)
    reductions = [axis for axis in stage.axes if axis.reduction]
    if stage.reorderable:
        along = [a for a in reads if vector.axis and a.uses(vector.axis)] or [largest]
        reductions = outer_first(reductions, max(along, key=lambda a: volume(a.value.shape)))
        reductions.sort(key=lambda axis: axis == vector.axis)
    choice = Choice(stage, vector.axis, vector.lanes, parallel, reductions)
    if not reductions:
        _elementwise(choice, reads)
    elif choice.vector is not None and choice.vector.reduction:
        _across_lanes(choice, reads, target)
    elif not _contraction(choice, nests, reads, target):
        _down_lanes(choice, reads, target, tile_reductions)
    _transpose_in_registers(choice, reads)
    choice.epilogue = _takes_epilogue(choice, nests, position)
    choice.streaming = _streams(choice, nests, target)
    return choice


def _even_share(extent: dims.Dim, most: int) -> int:
    """An unroll factor of up to `most` that leaves a small tail, or none."""
    most = max(most, 1)
    if not isinstance(extent, int):
        return 1 << most.bit_length() - 1
    if extent <= most:
        return max(extent, 1)
    exact = [size for size in range(most, most // 2, -1) if extent % size == 0]
    return exact[0] if exact else 1 << most.bit_length() - 1


def _elementwise(choice: Choice, reads: Sequence[Access]) -> None:
    axis = choice.vector or next(reversed(choice.parallel), None)
    if len(reads) == 1 and axis is not None and reads[0].stride(axis) == 1:
        # A copy that reorders rows follows its source if that leaves few streams of stores.
        by_source = sorted(choice.parallel, key=lambda loop: -distance(reads[0], loop))
        if by_source[-1] == axis and volume(x.extent for x in by_source[-2:-1]) <= 4 * STREAMS:
            choice.parallel = by_source
    if axis is not None:
        # A long body has latency to hide, but takes long to compile. A short one has loop overhead.
        cost = body_cost(choice.stage.op.body)
        choice.unroll[axis] = _even_share(
            choice.steps(axis), 4 if cost <= 24 else 2 if cost <= 80 else 1
        )
        if any(_period(access, axis) % choice.step(axis) for access in reads):
            choice.unroll[axis] = 1
    _unroll_cases(choice, reads)


def _unroll_cases(choice: Choice, reads: Sequence[Access]) -> None:
    """A short loop that only the body reads picks among cases. Unrolled, they share their loads."""
    op = choice.stage.op
    read = dims.symbols_of(*index_expressions(op, choice.stage.point))
    for axis in choice.parallel:
        short = isinstance(axis.extent, int) and 0 < axis.extent <= MOST_CASES
        if not short or axis == choice.vector or axis.index not in read:
            continue
        if reads and not any(access.uses(axis) for access in reads):
            choice.unroll = {axis: estimate(axis.extent)}
            return


def _accumulators(choice: Choice, target: Target) -> int:
    """How many independent chains keep the vector units busy, within the registers."""
    op = choice.stage.op
    wanted = target.fma_units * target.fma_latency if body_cost(op.body) <= 4 else 4
    if body_cost(op.body) > 40:
        wanted = 2
    return max(1, min(wanted, target.registers // 2 // len(op.results)))


def _sums_floats(choice: Choice) -> bool:
    combiner = choice.stage.combiner
    return combiner is not None and "addf" in combiner.names


def _across_lanes(choice: Choice, reads: Sequence[Access], target: Target) -> None:
    """The lanes run along the reduction. Rows, or parts of a long row, give independent chains."""
    axis = choice.reductions[-1]
    chains = _accumulators(choice, target)
    length = estimate(choice.steps(axis))
    reused = [
        loop
        for loop in reversed(choice.parallel)
        if any(access.uses(axis) and not access.uses(loop) for access in reads)
    ]
    square = len(reused) >= 2 and reuses_operands(choice.stage.op)
    if square:
        side = 4 if target.registers >= 32 else 3
        choice.rows = reused[1]
        choice.unroll = {loop: _even_share(loop.extent, side) for loop in reused[:2]}
    elif choice.parallel and (choice.parallel[-1] in reused or length < 4 * chains):
        rows = choice.parallel[-1]
        choice.unroll[rows] = _even_share(rows.extent, 2 * chains if length <= 2 else 4)
    tile = volume(choice.unroll.values())
    choice.parts = max(1, min(chains // tile, length // 2))
    choice.unroll[axis] = (
        length if isinstance(axis.extent, int) and length * tile <= 16 else choice.parts
    )
    choice.block = SUM_BLOCK * (8 if square else 1) * _sums_floats(choice)


def _down_lanes(choice: Choice, reads: Sequence[Access], target: Target, regroup: bool) -> None:
    """Each lane has a result of its own, as in column sums and pooling."""
    chains = _accumulators(choice, target)
    for axis in sorted(choice.parallel, key=lambda axis: axis == choice.vector)[:-3:-1]:
        choice.unroll[axis] = _even_share(
            choice.steps(axis), chains // volume(choice.unroll.values())
        )
    last = choice.reductions[-1]
    tile = volume(choice.unroll.values())
    if (
        isinstance(last.extent, int)
        and 0 < last.extent * tile * body_cost(choice.stage.op.body) <= 96
    ):
        choice.unroll[last] = last.extent
    elif regroup and choice.stage.combiner is not None and tile * 2 <= chains:
        choice.parts = choice.unroll[last] = _even_share(last.extent, chains // tile)
    choice.block = SUM_BLOCK * _sums_floats(choice)
    _stream_rows(choice, reads)


def _stream_rows(choice: Choice, reads: Sequence[Access]) -> None:
    """Rows that are wider than the tile are read a few at a time, each from end to end."""
    vector, first = choice.vector, choice.reductions[0]
    if vector is None or choice.stage.combiner is None or len(choice.reductions) > 1:
        return
    wide = not dims.at_most(vector.extent, choice.step(vector))
    apart = any(a.uses(vector) and distance(a, first) > choice.step(vector) for a in reads)
    if wide and apart and not dims.at_most(first.extent, 2 * STREAMS):
        choice.parallel.sort(key=lambda axis: axis == vector)
        choice.depth, choice.panel = STREAMS, len(choice.parallel) - 1
        choice.unroll[first] = choice.parts = 1
        choice.block = 0


def _period(access: Access, axis: Axis) -> int:
    """The width of the panels in which `access` stores `axis`, or 0."""
    widths = {"mod": 0, "floordiv": 0}
    for atoms, _ in dims.terms_of(access.offset):
        match atoms:
            case (Apply("mod" | "floordiv" as part, left, int(width)),) if left == axis.index:
                widths[part] = width
    # Where one word holds several columns, the remainder runs over only part of a panel.
    return widths["mod"] and max(widths.values())


def _contraction(choice: Choice, nests: Nests, reads: Sequence[Access], target: Target) -> bool:
    """If loaded vectors can be reused over rows, hold a tile of rows by vectors in registers."""
    columns, op = choice.vector, choice.stage.op
    if columns is None or len(op.results) > 1:
        return False
    varying = [a for a in reads if any(a.uses(k) for k in choice.reductions)]
    vectors = [a for a in varying if a.uses(columns)]
    free = [x for x in choice.parallel if x != columns and any(not a.uses(x) for a in vectors)]
    broadcast = len(vectors) < len(varying)
    period = max((_period(access, columns) for access in vectors), default=0)
    if not vectors or not (free or (broadcast and period)):
        return False
    choice.rows = max(reversed(free), key=lambda x: min(estimate(x.extent), 6), default=None)
    height = 1 if choice.rows is None else choice.rows.extent
    last = choice.reductions[-1]
    if not broadcast:
        # A window slides over the rows: with its taps unrolled, neighbours share their loads.
        assert choice.rows is not None
        choice.unroll[choice.rows] = _even_share(height, target.registers // 4)
        if choice.stage.reorderable:
            steps = [(distance(a, choice.rows), a) for a in vectors if a.uses(choice.rows)]
            choice.reductions.sort(
                key=lambda k: any(0 < step <= 2 * distance(a, k) <= 2 * step for step, a in steps)
            )
        last = choice.reductions[-1]
        if isinstance(last.extent, int) and 0 < last.extent <= 11:
            choice.unroll[last] = last.extent
        if choice.unroll[choice.rows] < 5:
            choice.unroll[columns] = _even_share(choice.steps(columns), 2)
        choice.rows = None
        return True
    width = period // choice.lanes if period % choice.lanes == 0 else 0
    height, width = register_tile(
        height, choice.steps(columns), target, spare_registers(op, target), width
    )
    choice.unroll[columns] = width
    if choice.rows is not None:
        choice.unroll[choice.rows] = height
    chains = target.fma_units * target.fma_latency
    choice.unroll[last] = _even_share(
        last.extent, 3 if last.extent == 3 else max(1, 24 // (height * width))
    )
    if spare_registers(op, target) > 2 and 2 * height * width > chains:
        # LLVM interleaves unrolled steps, whose temporaries would then spill.
        choice.unroll[last] = 1
    if choice.stage.combiner is not None and 2 * height * width <= chains:
        choice.parts = min(chains // (height * width), choice.unroll[last])
    _block_for_cache(choice, nests, vectors[0], free, target)
    return True


def _block_for_cache(
    choice: Choice, nests: Nests, panels: Access, rows: Sequence[Axis], target: Target
) -> None:
    """Keep a block of the vectors' operand in the second-level cache while the rows pass by."""
    columns, (first, *others) = choice.vector, choice.reductions
    assert columns is not None
    element = panels.value.element.bytes * choice.stage.word
    step_bytes = volume(axis.extent for axis in others) * choice.step(columns) * element
    whole = (
        step_bytes * estimate(first.extent) * -(-estimate(columns.extent) // choice.step(columns))
    )
    height = volume(axis.extent for axis in rows)
    packed = distance(panels, choice.reductions[-1]) <= choice.step(columns)
    if (
        not packed
        and height <= 2 * choice.unroll.get(choice.rows or columns, 1)
        and whole > target.l2 // 2
    ):
        _stream_rows(choice, [panels])
        if choice.depth:
            choice.panel -= len(rows)
            return
    if whole <= target.l2 // 4 and height * 4 >= estimate(columns.extent):
        choice.parallel.sort(key=lambda axis: (axis == columns, axis in rows))
    else:
        choice.parallel.sort(key=lambda axis: (axis in rows, axis == columns))
    choice.panel = choice.parallel.index(columns) + 1
    # Rows that lie far apart compete for few of the cache's sets.
    room = target.l2 // (4 if packed else 16)
    deep = not isinstance(first.extent, int) or step_bytes * first.extent > room * 3 // 2
    if (
        deep
        and choice.stage.combiner is not None
        and height > choice.unroll.get(choice.rows or columns, 1)
    ):
        most = max(1, min(room // step_bytes, 1024))
        passes = -(-first.extent // most) if isinstance(first.extent, int) else 1
        even = -(-first.extent // passes) if isinstance(first.extent, int) else most
        choice.depth = -(-even // choice.unroll.get(first, 1)) * choice.unroll.get(first, 1)
    elif volume(axis.extent for axis in choice.reductions) > 4096:
        choice.block = 16 * SUM_BLOCK * _sums_floats(choice)
    streamed = choice.parallel[-1] != columns and choice.step(columns) * element >= CACHE_LINE
    if packed and streamed and panels.value in nests.kernel.body.arguments:
        inputs = choice.stage.op.inputs
        choice.prefetch = inputs.index(panels.value) if inputs.count(panels.value) == 1 else None


def _transpose_in_registers(choice: Choice, reads: Sequence[Access]) -> None:
    """Unroll the loop along which a strided operand is contiguous, so that its rows load whole."""
    vector = choice.vector
    if vector is None or choice.rows is not None:
        return
    for access in reads:
        stride = access.stride(vector, choice.lanes)
        if stride is None and nearby_sources(access, vector, choice.lanes):
            continue
        axis = contiguous_axis(access, choice.stage.axes)
        if stride in (0, 1) or axis is None or (axis.reduction and axis != choice.reductions[-1]):
            continue
        short = isinstance(axis.extent, int) and 0 < axis.extent <= choice.lanes
        size = estimate(axis.extent) if short else min(choice.lanes, 16)
        if size * body_cost(choice.stage.op.body) <= EPILOGUE_SIZE:
            choice.unroll = {axis: size}
            choice.parts = min(choice.parts, size) if axis.reduction else 1
            if not axis.reduction:
                choice.parallel.sort(key=lambda loop: (loop == vector, loop == axis))
            return


def _streams(choice: Choice, nests: Nests, target: Target) -> bool:
    """A result that overflows the caches is written past them, which saves reading it first."""
    results = choice.stage.op.results
    read_again = any(r in stage.op.operands for stage in nests.stages for r in results)
    return (
        not (choice.reductions or read_again)
        and choice.parallel[-1:] == [choice.vector]
        and all(r in nests.kernel.body.results for r in results)
        and all(dims.at_most(target.l3, r.tensor.size * r.element.bytes) for r in results)
        and all(choice.lanes * r.element.bytes >= 16 and r.element is not I1 for r in results)
    )


def _takes_epilogue(choice: Choice, nests: Nests, position: int) -> bool:
    """Whether the next stage may run as one, is small, and runs along the same lanes."""
    if not may_take_epilogue(nests, position):
        return False
    stage, consumer = choice.stage, nests.stages[position + 1].op
    tile = volume(choice.unroll.get(axis, 1) for axis in choice.parallel)
    if tile > 1 and tile * body_cost(consumer.body) > EPILOGUE_SIZE:
        return False
    if choice.vector is None or choice.vector.reduction:
        # Scalar code is no loss if each result took a long reduction.
        return body_cost(consumer.body) <= volume(choice.steps(axis) for axis in choice.reductions)
    accesses = all_accesses(nests, consumer, epilogue_point(stage, consumer))
    return all(access.stride(choice.vector, choice.lanes) in (0, 1) for access in accesses)
