"""Decides which producers share a kernel with their consumers."""

from tilewright.ir.maps import loops_in
from tilewright.ir.tensor import Generic
from tilewright.targets import Target
from tilewright.transforms.fuse.kernels import Group
from tilewright.transforms.work import estimate, reuses_operands, volume, work

SERIAL_WORK = 300_000
"""Below this many scalar instructions, waking other threads costs more than it saves."""
MOST_STAGES = 12
ROWS = 48
"""How many rows of a contraction pay for one pass over its other operand."""


def should_join(target: Target, consumer: Group, producer: Group, joined: Group) -> bool:
    """Join if the kernel stays parallel, its tiles fit the cache, and contractions keep reuse."""
    stages = joined.stages
    if len(stages) > MOST_STAGES:
        return False
    total = sum((work(stage) for stage in stages), start=0)
    if isinstance(total, int) and total <= SERIAL_WORK:
        return True
    extents = [next(stage.extents[at] for stage, at in loop.items()) for loop in joined.shared]
    lost = len(joined.shared) < max(len(consumer.shared), len(producer.shared))
    if lost and (volume(extents) < 2 or not _saves_traffic(consumer, producer)):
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


def _saves_traffic(consumer: Group, producer: Group) -> bool:
    """Whether the producer's result is large, or the consumer reads its largest input again."""
    first = producer.stages[-1]
    largest = max(first.inputs, key=lambda value: volume(value.shape), default=None)
    if largest is None or 8 * volume(producer.stages[0].results[0].shape) > volume(largest.shape):
        return True
    return any(
        largest in stage.inputs and 2 * volume(stage.extents) > volume(first.extents)
        for stage in consumer.stages
    )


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
    return min(estimate(v.tensor.size) * v.element.bytes for v in stage.inputs if v.shape)
