"""How a stage touches memory, and from that, which of its loops should run across the lanes."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.codegen.stages import Access, Axis, Nests, Stage, linearize
from tilewright.codegen.vectorize.strided import find_sources
from tilewright.ir import dims
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.maps import Map, compose
from tilewright.ir.scalar import DimValue, Extract
from tilewright.ir.tensor import Generic
from tilewright.ir.types import I1, INDEX
from tilewright.targets import Target
from tilewright.transforms.work import body_cost, estimate, reuses_operands, volume

_HORIZONTAL = 8
"""Instructions to reduce one vector to a scalar."""


@dataclass(frozen=True, slots=True)
class Vector:
    axis: Axis | None
    lanes: int
    cost: float
    """Instructions for each element of the result."""


def all_accesses(nests: Nests, op: Generic, point: Map) -> list[Access]:
    """With the reads of tables. An index that is computed from data steps unevenly."""
    found = nests.accesses(op, point)
    sources = dict(zip(op.body.arguments, op.operands, strict=True))
    depends: dict[Value, frozenset[Symbol]] = {
        argument: dims.symbols_of(*compose(indices or (), point))
        for argument, indices in zip(op.body.arguments, op.maps, strict=True)
    }

    def index(value: Value) -> Dim:
        if isinstance(value.op, DimValue):
            return compose((value.op.dim,), point)[0]
        return dims.total(symbol * symbol for symbol in depends[value])

    for inner in op.body.ops:
        used = frozenset[Symbol]().union(*(depends.get(v, ()) for v in inner.operands))
        if isinstance(inner, DimValue):
            used = dims.symbols_of(index(inner.result))
        depends.update(dict.fromkeys(inner.results, used))
        if isinstance(inner, Extract):
            table = sources[inner.source]
            found.append(Access(table, linearize([index(i) for i in inner.indices], table.shape)))
    return found


def natural_lanes(op: Generic, target: Target) -> int:
    """As many lanes as fill a register with the widest numbers that the body works on."""
    values = [*op.body.arguments, *(r for inner in op.body.ops for r in inner.results)]
    elements = {value.element for value in values} - {I1, INDEX}
    if floats := [element.bytes for element in elements if element.is_float]:
        # Narrow floats are computed as f32. Wide integers beside floats are mostly indices.
        return target.vector_bytes // max(*floats, 4 if body_cost(op.body) else 1)
    return target.vector_bytes // max((element.bytes for element in elements), default=4)


def choose_vector(
    stage: Stage, accesses: Sequence[Access], target: Target, reductions: bool = True
) -> Vector:
    """The cheapest of: no vectors, each parallel loop, and the reduction loops if allowed."""
    inner = [axis for axis in stage.axes if axis.reduction]
    steps = volume(axis.extent for axis in inner)
    body = body_cost(stage.op.body)

    # A contraction's registers are full of accumulators, with no room to transpose in.
    turnable = () if reuses_operands(stage.op) else stage.axes

    def cost(axis: Axis | None, lanes: int) -> Vector:
        once, each = 0.0, float(body)
        for access in accesses:
            price = 1 if axis is None else access_cost(access, axis, lanes, turnable)
            if any(access.uses(reduction) for reduction in inner):
                each += price
            else:
                once += price
        if axis is None:
            return Vector(None, 1, once + steps * each)
        extent = estimate(axis.extent)
        used = extent / -(-extent // lanes) if extent else 1
        if axis.reduction:
            return Vector(axis, lanes, steps * each / used + _HORIZONTAL + once)
        return Vector(axis, lanes, (steps * each + once) / used)

    candidates = [axis for axis in stage.axes if not axis.reduction]
    if reductions and stage.combiner is not None:
        candidates += inner if stage.reorderable else inner[-1:]
    options = [cost(None, 1)]
    for axis in reversed(candidates):
        lanes = natural_lanes(stage.op, target)
        while lanes > 2 and dims.at_most(axis.extent, lanes // 2):
            lanes //= 2
        options.append(cost(axis, lanes))
    return min(options, key=lambda option: option.cost)


def access_cost(access: Access, axis: Axis, lanes: int, axes: Sequence[Axis]) -> float:
    """Instructions to load or store one vector along `axis`."""
    stride = access.stride(axis, lanes)
    if stride == 0:
        return 0.5
    if stride == 1:
        return 1
    if access.written:
        return 3 * lanes
    if sources := nearby_sources(access, axis, lanes):
        return 2 * sources
    if contiguous_axis(access, axes) is not None:
        # A length that is not known may well be one, as a batch often is.
        return (1 + lanes.bit_length()) * (1 if isinstance(axis.extent, int) else 2)
    return 2 * lanes


def nearby_sources(access: Access, axis: Axis, lanes: int) -> int:
    """From how many vectors in memory one along `axis` can be shuffled together, or 0."""
    lane = Symbol("lane", 0, lanes - 1)
    offset = dims.substitute(access.offset, {axis.index: axis.index * lanes + lane})
    return len(find_sources(offset, lane, lanes, lanes) or ())


def contiguous_axis(access: Access, axes: Sequence[Axis]) -> Axis | None:
    found = [axis for axis in axes if access.stride(axis) == 1]
    return max(found, key=lambda axis: estimate(axis.extent), default=None)


def distance(access: Access, axis: Axis) -> int:
    """About how many elements apart neighbours along `axis` lie."""
    origin = dict.fromkeys(dims.symbols_of(access.offset) & {axis.index}, 0)
    step = dims.substitute(access.offset, {axis.index: 1}) - dims.substitute(access.offset, origin)
    return abs(step) if isinstance(step, int) else max(estimate(step), estimate(-step))
