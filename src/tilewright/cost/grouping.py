"""Decides which producers share a kernel with their consumers."""

from tilewright.ir import dims
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, loops_in
from tilewright.ir.tensor import Generic
from tilewright.targets import Target
from tilewright.transforms.fuse.kernels import Group, SharedLoop, interleaves
from tilewright.transforms.work import estimate, reuses_operands, volume, work

SERIAL_WORK = 300_000
"""Below this many scalar instructions, waking other threads costs more than it saves."""
ENOUGH_PARTS = 8
"""With this many independent parts, no cache reuse is given up for more."""
ROW_RUN = 1024
"""How many neighbouring elements of a row one workgroup should take, at least."""
MOST_STAGES = 12
ROWS = 48
"""How many rows of a contraction pay for one pass over its other operand."""


def should_join(target: Target, consumer: Group, producer: Group, joined: Group) -> bool:
    """Join if the kernel stays parallel, its tiles fit the cache, and contractions keep reuse."""
    stages = joined.stages
    if len(stages) > MOST_STAGES:
        return False
    if dims.at_most(_work(joined), SERIAL_WORK):
        return True
    if interleaves(consumer.stages[-1]):
        return False  # Its vectors span loops that the producer's workgroups would cut apart.
    extents = [_extent(loop) for loop in joined.shared]
    lost = len(joined.shared) < max(len(consumer.shared), len(producer.shared))
    if lost and not any(value.shape for stage in producer.stages for value in stage.inputs):
        return False  # It reads nothing, so there is no traffic to save.
    heavy = [group for group in (consumer, producer) if not dims.at_most(_work(group), SERIAL_WORK)]
    if lost and any(_parts(joined) < min(ENOUGH_PARTS, _parts(group)) for group in heavy):
        return False
    row = sum(_private_bytes(joined, stage) for stage in stages[1:] if _spans(joined, stage))
    narrowed = [s for s in stages if reuses_operands(s) and _private_loops(joined, s)]
    if not narrowed:
        return not lost or row <= target.l2 // 2
    if all(_shares_a_batch(joined, stage) for stage in narrowed):
        return row * ROWS <= 4 * target.l2
    weights = sum(_resident_bytes(joined, stage) for stage in narrowed)
    many_rows = all(isinstance(extent, int) for extent in extents) and volume(extents) >= 16 * ROWS
    return many_rows and weights + row * ROWS <= target.l2 * 5 // 8


def _work(group: Group) -> Dim:
    return dims.total(work(stage) for stage in group.stages)


def _extent(loop: SharedLoop) -> Dim:
    return next(stage.extents[position] for stage, position in loop.items())


def _parts(group: Group) -> int:
    """How many workgroups the shared loops allow, if rows of memory are not cut short."""
    largest = max(
        (
            (volume(value.shape), number, stage, indices)
            for number, stage in enumerate(group.stages)
            for value, indices in zip(stage.operands, stage.maps, strict=True)
            if indices and not reuses_operands(stage)
        ),
        key=lambda entry: entry[:2],
        default=None,
    )
    parts = 1
    for loop in group.shared:
        along_rows = False
        if largest is not None and largest[2] in loop:
            along_rows = dims.coefficient(largest[3][-1], LOOPS[loop[largest[2]]]) == 1
        parts *= -(-estimate(_extent(loop)) // (ROW_RUN if along_rows else 1))
    return parts


def _shared_loops(group: Group, stage: Generic) -> set[int]:
    return {loop[stage] for loop in group.shared if stage in loop}


def _spans(group: Group, stage: Generic) -> bool:
    return len(_shared_loops(group, stage)) == len(group.shared)


def _private_loops(group: Group, stage: Generic) -> set[int]:
    return set(stage.parallel) - _shared_loops(group, stage)


def _private_bytes(group: Group, stage: Generic) -> int:
    """The size of what a stage makes at one point of the shared loops."""
    points = volume(stage.extents[loop] for loop in _private_loops(group, stage))
    return points * sum(result.element.bytes for result in stage.results)


def _shares_a_batch(group: Group, stage: Generic) -> bool:
    """Whether the workgroups split both operands of a contraction, and the rows of each matrix."""
    used = [loops_in(*indices) for indices in stage.input_maps if indices]
    shared = _shared_loops(group, stage)
    batch = shared.intersection(*used)
    return bool(batch) and (shared > batch or volume(stage.extents[loop] for loop in batch) >= 8)


def _resident_bytes(group: Group, stage: Generic) -> int:
    """The size of a contraction's smaller operand, which every workgroup reads again."""
    sizes = sorted(estimate(v.tensor.size) * v.element.bytes for v in stage.inputs if v.shape)
    return sizes[-2:][0]  # Any others are scales.
