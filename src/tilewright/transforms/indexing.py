"""What the simplifying passes need to know about a generic's loops and maps."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.clone import clone_block
from tilewright.ir.core import Block, Op, Value
from tilewright.ir.dims import Apply, Dim, Expr
from tilewright.ir.maps import LOOPS, as_projection, loop_of, loops_in
from tilewright.ir.scalar import Arith, Cast, Compare, Constant
from tilewright.ir.tensor import Empty, Fill, Generic, Reshape


def index_range(index: Dim, extents: Sequence[Dim]) -> tuple[Dim, Dim] | None:
    """Bounds on `index` over all points of the loops, if they can be found."""
    low: Dim = 0
    high: Dim = 0
    for atoms, factor in dims.terms_of(index):
        moving = [atom for atom in atoms if loops_in(atom)]
        scale = dims.from_terms([(tuple(atom for atom in atoms if not loops_in(atom)), factor)])
        ends = _atom_range(moving[0], extents) if len(moving) == 1 else None if moving else (1, 1)
        if ends is None:
            return None
        if moving and dims.bounds(scale)[0] < 0:
            if dims.bounds(scale)[1] > 0:
                return None
            ends = ends[1], ends[0]
        low, high = low + ends[0] * scale, high + ends[1] * scale
    return low, high


def _atom_range(atom: Expr, extents: Sequence[Dim]) -> tuple[Dim, Dim] | None:
    if (loop := loop_of(atom)) is not None:
        return (0, extents[loop] - 1) if loop < len(extents) else None
    match atom:
        case Apply("mod", _, int(divisor)):
            return 0, divisor - 1
        case Apply("floordiv", inner, int(divisor)) if ends := index_range(inner, extents):
            return ends[0] // divisor, ends[1] // divisor
    return None


def always_at_most(left: Dim, right: Dim, extents: Sequence[Dim]) -> bool:
    """Whether `left <= right` is proved for every point of the loops."""
    if dims.at_most(left, right):
        return True
    ends = index_range(right - left, extents) if extents else None
    return ends is not None and dims.at_most(0, ends[0])


def is_static_within(sizes: Sequence[Dim], limit: int) -> bool:
    return all(isinstance(n, int) for n in sizes) and dims.at_most(dims.product(sizes), limit)


def written_once(op: Generic, result: int) -> tuple[int, ...] | None:
    """The loop of each axis of a result, if every element is written by exactly one point."""
    loops = as_projection(op.result_maps[result])
    if loops is None or len(loops) < len(op.extents):
        return None
    return loops if op.results[result].shape == tuple([op.extents[d] for d in loops]) else None


def is_view(op: Op | None) -> bool:
    """Whether a generic only transposes or broadcasts its input, or picks one index of an axis."""
    if not isinstance(op, Generic) or len(op.operands) != 2 or op.reductions:
        return False
    if op.body.results != op.body.arguments[:1] or op.maps[0] is None:
        return False
    return all(isinstance(index, int) or loop_of(index) is not None for index in op.maps[0])


def reads_position(body: Block) -> bool:
    """Whether a body may depend on the loops, and not only on its arguments."""
    return not all(isinstance(op, Arith | Cast | Compare | Constant) for op in body.ops)


def moved_body(op: Generic, loops: Sequence[Dim]) -> Block:
    """The body, for new loops in terms of which old loop `i` is `loops[i]`."""
    if not reads_position(op.body):
        return op.body
    return clone_block(op.body, {}, dict(zip(LOOPS, loops, strict=False)))


def reshaped(b: Builder, value: Value, shape: Sequence[Dim]) -> Value:
    """`value` in another shape, without a `Reshape` if it can be had directly."""
    if value.shape == tuple(shape):
        return value
    if isinstance(value.op, Reshape):
        value = value.op.operands[0]
    if isinstance(value.op, Fill | Empty):
        return b.append(replace(value.op, types=(replace(value.tensor, shape=tuple(shape)),)))[0]
    return b.reshape(value, shape)


def has_fixed_loops(op: Generic) -> bool:
    """Whether an encoding or a preset schedule refers to the op's loops as they are."""
    if any(name == "compilation_info" for name, _ in op.attributes):
        return True
    return any(value.tensor.encoding for value in op.operands if value.shape)
