"""A kernel's generics as loop nests over flat memory: what a schedule refers to.

Loops that walk through memory as one are merged, so `[batch, length, 384]` has one loop of rows
and an elementwise op has one loop in all. A shared loop is the same `Axis` in every stage.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations

from tilewright.ir import dims
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.kernel import Kernel
from tilewright.ir.maps import Map, compose, identity
from tilewright.ir.scalar import Cast, DimValue, Extract
from tilewright.ir.tensor import Generic, Insert
from tilewright.ir.types import I8, I16, I32
from tilewright.transforms.combiner import Combiner, find_combiner
from tilewright.transforms.contraction import find_contraction
from tilewright.transforms.fuse.kernels import feeds_epilogue, is_regular
from tilewright.transforms.work import has_control_flow

SHORT_ROWS = (2, 4, 8)


@dataclass(frozen=True, slots=True)
class Axis:
    index: Symbol
    extent: Dim
    reduction: bool = False


@dataclass(frozen=True, slots=True)
class Access:
    """Where in a tensor a stage reads or writes, as an offset in elements."""

    value: Value
    offset: Dim
    written: bool = False

    def stride(self, axis: Axis, lanes: int = 1) -> Dim | None:
        """The step between neighbours along `axis`, within aligned runs of `lanes`, if even."""
        step = dims.coefficient(self.offset, axis.index)
        if step is not None or lanes == 1:
            return step
        lane = Symbol("lane", 0, lanes - 1)
        aligned = dims.substitute(self.offset, {axis.index: axis.index * lanes + lane})
        return dims.coefficient(aligned, lane)

    def uses(self, axis: Axis) -> bool:
        return axis.index in dims.symbols_of(self.offset)


@dataclass(frozen=True, slots=True)
class Stage:
    op: Generic
    axes: tuple[Axis, ...]
    point: Map
    """Each of the generic's own loops, in terms of `axes`."""
    combiner: Combiner | None
    word: int = 1
    """How many narrow elements of each input one step of the reduction takes, as one `i32`."""

    @property
    def reorderable(self) -> bool:
        """Whether the reduction gives the same result in any order of its points."""
        return self.combiner is not None and all(self.combiner.names)


@dataclass(frozen=True)
class Nests:
    kernel: Kernel
    shared: tuple[Axis, ...]
    stages: tuple[Stage, ...]
    known: dict[tuple[Generic, Map], list[Access]] = field(default_factory=dict)
    """The answers of `accesses` so far."""

    def inserts(self) -> dict[Value, Insert]:
        return {op.operands[0]: op for op in self.kernel.body.ops if isinstance(op, Insert)}

    def offset(self, value: Value, indices: Sequence[Dim]) -> Dim:
        """Where an element lies, in its own tensor or in the one that it is inserted into."""
        if insert := self.inserts().get(value):
            steps = zip(insert.offsets, insert.strides, indices, strict=True)
            return linearize([start + step * i for start, step, i in steps], insert.result.shape)
        return linearize(indices, value.shape)

    def accesses(self, op: Generic, point: Map) -> list[Access]:
        """The tensors that `op` reads through a map, then those that it writes."""
        if (op, point) not in self.known:
            word = next(stage.word for stage in self.stages if stage.op is op)
            reads = [(v, m) for v, m in zip(op.inputs, op.input_maps, strict=True) if m]
            writes = zip(op.results, op.result_maps, strict=True)
            self.known[op, point] = [
                *(Access(v, self.offset(v, compose(m, point)) // word) for v, m in reads),
                *(Access(v, self.offset(v, compose(m, point)), True) for v, m in writes),
            ]
        return list(self.known[op, point])

    def is_scratch(self, value: Value) -> bool:
        """Whether `value` only passes from one stage to others."""
        made = isinstance(value.op, Generic)
        return made and value not in self.kernel.body.results and value not in self.inserts()


def linearize(indices: Iterable[Dim], shape: Sequence[Dim]) -> Dim:
    offset: Dim = 0
    for index, size in zip(indices, shape, strict=True):
        offset = offset * size + index
    return offset


def index_expressions(op: Generic, point: Map) -> Map:
    """What the body computes from its loops."""
    return compose(tuple(x.dim for x in op.body.walk() if isinstance(x, DimValue)), point)


def find_nests(kernel: Kernel) -> Nests:
    generics = [op for op in kernel.body.ops if isinstance(op, Generic)]
    shared: dict[int, Axis] = {}
    stages = []
    for op, loops in zip(generics, kernel.shared, strict=True):
        regular = is_regular(op)
        axes = [
            new_axis(extent, loop in op.reductions or not regular)
            for loop, extent in enumerate(op.extents)
        ]
        for position, loop in enumerate(loops):
            if loop is not None:
                axes[loop] = shared.setdefault(position, axes[loop])
        point = tuple(0 if axis.extent == 1 else axis.index for axis in axes)
        combiner = find_combiner(op) if regular and op.reductions else None
        stages.append(_in_words(Stage(op, _not_unit(axes), point, combiner)))
    nests = Nests(kernel, _not_unit(shared[g] for g in sorted(shared)), tuple(stages))
    while pair := _mergeable(nests):
        nests = _merge(nests, *pair)
    return nests


def _in_words(stage: Stage) -> Stage:
    """Step a word at a time along a reduction that is contiguous in both narrow inputs."""
    op, word = stage.op, dot_width(stage.op)
    if word == 1 or not is_regular(op):
        return stage
    offsets = [
        linearize(compose(m or (), stage.point), v.shape)
        for v, m in zip(op.inputs, op.maps, strict=False)
    ]
    for axis in stage.axes:
        if not axis.reduction or (steps := dims.divide_exactly(axis.extent, word)) is None:
            continue
        words, part = new_axis(steps, True), Symbol("part", 0, word - 1)
        first: Dim = 0 if steps == 1 else words.index * word
        starts = [dims.substitute(offset, {axis.index: first + part}) - part for offset in offsets]
        if all(part not in dims.symbols_of(s) and s % word == 0 for s in starts):
            point = tuple(dims.substitute(index, {axis.index: first}) for index in stage.point)
            axes = _not_unit(words if other == axis else other for other in stage.axes)
            return Stage(op, axes, point, stage.combiner, word)
    return stage


def dot_width(op: Generic) -> int:
    """How many products one lane of a dot instruction would add, or 1 if none applies."""
    contraction = find_contraction(op)
    if contraction is None or not contraction.multiply_add or op.result.element is not I32:
        return 1
    left, right = (value.element for value in op.inputs)
    # Each input is extended once, straight to the result's type.
    direct = sum(isinstance(inner, Cast) for inner in op.body.ops) == 2
    return I32.bits // left.bits if direct and left is right and left in (I8, I16) else 1


def new_axis(extent: Dim, reduction: bool = False) -> Axis:
    index = Symbol("k" if reduction else "i", 0, max(dims.bounds(extent)[1] - 1, 0))
    return Axis(index, extent, reduction)


def _not_unit(axes: Iterable[Axis]) -> tuple[Axis, ...]:
    return tuple(axis for axis in axes if axis.extent != 1)


def _mergeable(nests: Nests) -> tuple[Axis, Axis] | None:
    accesses = {stage.op: nests.accesses(stage.op, stage.point) for stage in nests.stages}
    indices = [i for stage in nests.stages for i in index_expressions(stage.op, stage.point)]

    def as_one(offset: Dim, outer: Axis, inner: Axis) -> bool:
        step = dims.coefficient(offset, inner.index)
        return step is not None and dims.coefficient(offset, outer.index) == step * inner.extent

    for stage in nests.stages:
        for outer, inner in permutations(stage.axes, 2):
            if _kind(nests, outer) != _kind(nests, inner) or not is_regular(stage.op):
                continue
            adjacent = stage.axes.index(outer) + 1 == stage.axes.index(inner)
            if outer.reduction and not (adjacent or stage.reorderable):
                continue
            if not all(as_one(index, outer, inner) for index in indices):
                continue
            having = [accesses[s.op] for s in nests.stages if outer in s.axes]
            broken = [a for each in having for a in each if not as_one(a.offset, outer, inner)]
            if not broken:
                return outer, inner
            if adjacent and not any(nests.is_scratch(access.value) for access in broken):
                rows = [_are_rows(nests, s, outer, inner) for s in nests.stages if outer in s.axes]
                if True in rows and False not in rows:
                    return outer, inner
    for stage in nests.stages:
        for outer, inner in permutations(stage.axes, 2):
            users = [s for s in nests.stages if outer in s.axes]
            if (
                inner.extent in SHORT_ROWS
                and _kind(nests, outer) == _kind(nests, inner)
                and not outer.reduction
                and all(_fills_lanes(nests, s, accesses[s.op], outer, inner) for s in users)
            ):
                return outer, inner
    return None


def _fills_lanes(
    nests: Nests, stage: Stage, accesses: Sequence[Access], outer: Axis, inner: Axis
) -> bool:
    """Whether a vector can span several short rows of the result, its inputs being a shuffle away.

    That serves a convolution's small groups, tiny matrices, and repeated or interleaved elements.
    """
    assert isinstance(inner.extent, int)
    if any(isinstance(op, Extract) for op in stage.op.body.ops):
        return False
    for access in accesses:
        along, across = access.stride(inner), access.stride(outer)
        if along is not None and across == along * inner.extent and along in (0, 1):
            continue
        near = isinstance(across, int) and 0 <= across <= (inner.extent if along == 0 else 1)
        tiled = nests.is_scratch(access.value) and outer in nests.shared
        if access.written or tiled or not near or (inner.extent > 4 and along not in (0, 1)):
            return False
    return True


def _kind(nests: Nests, axis: Axis) -> tuple[bool, ...]:
    return axis.reduction, axis in nests.shared, *(axis in s.axes for s in nests.stages)


def _are_rows(nests: Nests, stage: Stage, outer: Axis, inner: Axis) -> bool | None:
    """Whether a stage gains from merging two loops at the price of a division; None if neutral.

    A contraction does, for the rows of its register tile: it finds each row once and then runs
    the whole reduction, and a convolution's short rows would leave most tiles partial.
    """
    accesses = nests.accesses(stage.op, stage.point)
    if outer.reduction or any(a.written and a.stride(inner) == 1 for a in accesses):
        return False
    if not stage.op.reductions:
        return None
    others = [a for a in accesses if not a.uses(outer) and not a.uses(inner)]
    rows = [a for a in accesses if a.uses(outer) and a.uses(inner) and not a.written]
    return len(others) == len(rows) == 1 and any(
        others[0].uses(axis) and not rows[0].uses(axis) for axis in stage.axes
    )


def _merge(nests: Nests, outer: Axis, inner: Axis) -> Nests:
    merged = new_axis(outer.extent * inner.extent, outer.reduction)
    quotient = merged.index // inner.extent
    # The remainder is spelt with the quotient, so that both cancel in a contiguous offset.
    values = {outer.index: quotient, inner.index: merged.index - quotient * inner.extent}

    def update(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        return tuple(merged if axis == inner else axis for axis in axes if axis != outer)

    stages = tuple(
        replace(s, axes=update(s.axes), point=tuple(dims.substitute(p, values) for p in s.point))
        for s in nests.stages
    )
    return replace(nests, shared=update(nests.shared), stages=stages)


def may_take_epilogue(nests: Nests, position: int) -> bool:
    """Whether the next stage alone uses this one's results, point by point, in the same tiles."""
    stage, *later = nests.stages[position:]
    return (
        bool(later)
        and feeds_epilogue(stage.op, later[0].op)
        and not has_control_flow(later[0].op)
        and not any(value.op is stage.op for other in later[1:] for value in other.op.operands)
        and all(nests.is_scratch(result) for result in stage.op.results)
        and all((axis in stage.axes) == (axis in later[0].axes) for axis in nests.shared)
    )


def epilogue_point(stage: Stage, consumer: Generic) -> Map:
    """The consumer's loops, at the point where it reads what `stage` has just computed."""
    indices = next(
        m for v, m in zip(consumer.inputs, consumer.input_maps, strict=True) if v.op is stage.op
    )
    assert indices is not None
    at = dict(zip(indices, compose(stage.op.result_maps[0], stage.point), strict=True))
    return tuple(at[loop] for loop in identity(len(indices)))
