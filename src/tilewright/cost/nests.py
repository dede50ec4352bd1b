"""Chooses each stage's loop order, register tile and blocking."""

from collections.abc import Sequence

from tilewright.codegen.stages import (
    Access,
    Axis,
    Nests,
    epilogue_point,
    index_expressions,
    may_take_epilogue,
)
from tilewright.cost.choice import (
    STREAMS,
    SUM_BLOCK,
    Choice,
    even_share,
    panel_width,
    stream_rows,
    sums_floats,
)
from tilewright.cost.contractions import tile_contraction
from tilewright.cost.traffic import (
    all_accesses,
    choose_vector,
    contiguous_axis,
    distance,
    nearby_sources,
)
from tilewright.ir import dims
from tilewright.ir.types import I1
from tilewright.targets import Target
from tilewright.transforms.fuse.kernels import is_regular
from tilewright.transforms.work import (
    body_cost,
    estimate,
    has_control_flow,
    reuses_operands,
    volume,
)

MOST_CASES = 8
EPILOGUE_SIZE = 400
"""The most instructions that an epilogue may have, over a whole register tile."""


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
        _interleave_chains(choice, nests, accesses, target)
    elif choice.vector is not None and choice.vector.reduction:
        _across_lanes(choice, reads, target)
    elif not tile_contraction(choice, nests, reads, target):
        _down_lanes(choice, reads, target, tile_reductions)
    _transpose_in_registers(choice, reads)
    choice.epilogue = _takes_epilogue(choice, nests, position)
    choice.streaming = _streams(choice, nests, target)
    return choice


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
        choice.unroll[axis] = even_share(
            choice.steps(axis), 4 if cost <= 24 else 2 if cost <= 80 else 1
        )
        if any(panel_width(access, axis) % choice.step(axis) for access in reads):
            choice.unroll[axis] = 1
    _unroll_cases(choice, reads)


def _interleave_chains(
    choice: Choice, nests: Nests, accesses: Sequence[Access], target: Target
) -> None:
    """With narrow registers a polynomial waits on itself. LLVM splits a wide vector op by op."""
    axis = choice.vector
    if axis is None or target.vector_bytes > 32 or not 16 <= body_cost(choice.stage.op.body) <= 80:
        return
    alone = axis not in nests.shared or len(nests.stages) == 1
    contiguous = all(access.stride(axis) in (0, 1) for access in accesses)
    if alone and contiguous and dims.at_most(32 * choice.lanes, axis.extent):
        choice.lanes, choice.unroll[axis] = 4 * choice.lanes, 1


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
        choice.unroll = {loop: even_share(loop.extent, side) for loop in reused[:2]}
    elif choice.parallel and (choice.parallel[-1] in reused or length < 4 * chains):
        rows = choice.parallel[-1]
        choice.unroll[rows] = even_share(rows.extent, 2 * chains if length <= 2 else 4)
    tile = volume(choice.unroll.values())
    choice.parts = max(1, min(chains // tile, length // 2))
    choice.unroll[axis] = (
        length if isinstance(axis.extent, int) and length * tile <= 16 else choice.parts
    )
    choice.block = SUM_BLOCK * (8 if square else 1) * sums_floats(choice)


def _down_lanes(choice: Choice, reads: Sequence[Access], target: Target, regroup: bool) -> None:
    """Each lane has a result of its own, as in column sums and pooling."""
    chains = _accumulators(choice, target)
    for axis in sorted(choice.parallel, key=lambda axis: axis == choice.vector)[:-3:-1]:
        choice.unroll[axis] = even_share(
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
        choice.parts = choice.unroll[last] = even_share(last.extent, chains // tile)
    choice.block = SUM_BLOCK * sums_floats(choice)
    stream_rows(choice, reads)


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
        if choice.unroll.get(axis) == axis.extent and nearby_sources(access, vector, choice.lanes):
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
