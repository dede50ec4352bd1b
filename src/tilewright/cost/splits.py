"""Chooses which reductions to split, and by how much: those too few to share among the cores."""

from tilewright.cost.grouping import ENOUGH_PARTS, ROW_RUN, ROWS, SERIAL_WORK
from tilewright.cost.layouts import is_weight
from tilewright.ir import dims
from tilewright.ir.maps import loops_in
from tilewright.ir.tensor import Generic, TopK
from tilewright.ir.types import I1
from tilewright.transforms.contraction import find_contraction
from tilewright.transforms.split_reduction import Outer
from tilewright.transforms.work import reuses_operands, volume, work

WANTED_PARTS = 32
LONGEST_COLUMN = 4096
SHORTEST_ROW = 64
MOST_ROWS = 1024
TOPK_CHUNK = 1 << 17


def split_ratio(op: Generic | TopK) -> int | Outer | None:
    if isinstance(op, TopK):
        return _topk_ratio(op)
    ratio = _reduction_ratio(op)
    return None if ratio is None else _outer_loops(op, ratio) or ratio


def _outer_loops(op: Generic, ratio: int) -> Outer | None:
    """Whole rows make parts that are contiguous, and that can join the kernel that makes them."""
    if reuses_operands(op):
        return None
    extents = [op.extents[loop] for loop in sorted(op.reductions)]
    counts = [n for n in range(1, len(extents)) if volume(extents[n:]) >= SHORTEST_ROW]
    for count in counts:
        parts = dims.product(extents[:count])
        if isinstance(parts, int) and parts >= ratio:
            return Outer(count) if parts <= MOST_ROWS else None
    # A size that is not known may well be 1, so every such loop is needed.
    return Outer(counts[-1]) if counts and dims.symbols_of(*extents[: counts[-1]]) else None


def _reduction_ratio(op: Generic) -> int | None:
    depth = dims.product(op.extents[loop] for loop in op.reductions)
    results = dims.product(op.extents[loop] for loop in op.parallel)
    if not isinstance(results, int) or not op.inputs:
        return None
    parts, shortest = _independent_parts(op)
    if not isinstance(depth, int):
        # Tests of all or any are mostly checks of indices, which are short.
        few = parts < ENOUGH_PARTS // 2 and op.results[0].element is not I1
        return WANTED_PARTS // parts if few else None
    ratio = min(WANTED_PARTS // parts, depth // shortest) if parts < ENOUGH_PARTS else 1
    if shortest < LONGEST_COLUMN and not reuses_operands(op):
        # Each lane adds up a whole column, so a long one needs parts to keep its error small.
        ratio = max(ratio, depth // LONGEST_COLUMN if parts < results else 1)
    ratio = min(ratio, volume([work(op)]) * 2 // SERIAL_WORK)
    if ratio < 2:
        return None
    longest = max(volume([op.extents[loop]]) for loop in op.reductions)
    ratio = min(ratio, longest)
    exact = [r for r in range(ratio, ratio // 2, -1) if longest % r == 0 and r % 2 == 0]
    return exact[0] if exact else ratio + ratio % 2


def _independent_parts(op: Generic) -> tuple[int, int]:
    """How many workgroups the parallel loops give, and the least depth that is worth one."""
    contraction = find_contraction(op)
    size = [volume([extent]) for extent in op.extents]
    results = max(volume(size[loop] for loop in op.parallel), 1)
    if contraction and (reuses_operands(op) or any(map(is_weight, op.inputs))):
        rows, columns = sorted(
            volume(size[x] for x in side) for side in (contraction.m, contraction.n)
        )
        batch = volume(size[loop] for loop in contraction.batch)
        return max(2 * batch * -(-rows // ROWS) * -(-columns // ROWS), 1), 256
    if len(op.inputs) > 2 and is_weight(max(op.inputs, key=lambda v: volume(v.shape))):
        return 2 * -(-results // ROWS), 256  # A product with narrow weights and their scales.
    reads = [(volume(v.shape), m) for v, m in zip(op.inputs, op.input_maps, strict=True) if m]
    innermost = loops_in(max(reads, key=lambda read: read[0])[1][-1]) if reads else op.reductions
    if innermost & op.reductions:
        return results, LONGEST_COLUMN
    along = volume(size[loop] for loop in innermost)
    return max(results // max(along, 1) * -(-along // ROW_RUN), 1), 32


def _topk_ratio(op: TopK) -> int | None:
    shape = op.operands[0].shape
    length, k = shape[op.axis], op.results[0].shape[op.axis]
    rows = dims.product(size for axis, size in enumerate(shape) if axis != op.axis)
    if not (isinstance(length, int) and isinstance(k, int) and isinstance(rows, int)):
        return None
    # Each chunk finds its own k best, which is wasted on all but long ones.
    ratio = min(ENOUGH_PARTS // max(rows, 1), length // max(TOPK_CHUNK, 1024 * k))
    return ratio - ratio % 2 if ratio >= 2 else None
