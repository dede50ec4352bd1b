"""Spreads each kernel over a grid of workgroups, and writes its stages as nests over scalars.

before:  launch { c[m, n] += a[m, k] * b[k, n];  y[m, n] = relu(c[m, n]) }
after:   forall workgroup { parallel m, n in its tile { store relu(reduce k { ... }) } }
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilewright.codegen.prefetch import prefetch
from tilewright.codegen.stages import Axis, Nests, Stage, epilogue_point, find_nests, new_axis
from tilewright.codegen.storage import Storage, Window
from tilewright.codegen.tables import lower_extract
from tilewright.ir import dims
from tilewright.ir.builder import Builder, build_block
from tilewright.ir.clone import clone, count_uses
from tilewright.ir.control import For
from tilewright.ir.core import Block, Module, Op, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.kernel import Launch, Schedule, StageSchedule
from tilewright.ir.maps import LOOPS, Map, compose
from tilewright.ir.memory import Forall, Load, View
from tilewright.ir.nest import Dot, Loop, Parallel, Reduce
from tilewright.ir.rewrite import Rewrite, Rewriter, prune, rewrite
from tilewright.ir.scalar import Arith, DimValue, Extract
from tilewright.ir.tensor import Generic
from tilewright.ir.types import I32, BufferType
from tilewright.transforms.contraction import find_contraction
from tilewright.transforms.fuse.kernels import is_regular

_NOTHING = Block((), (), ())


def distribute(module: Module) -> Module:
    def rule(b: Rewriter, op: Op) -> Rewrite:
        if not isinstance(op, Launch):
            return None
        assert op.schedule is not None
        _distribute(b, find_nests(op), op.schedule)
        return ()

    return rewrite(module, rule)


def _distribute(b: Builder, nests: Nests, schedule: Schedule) -> None:
    index, worker = Symbol("workgroup"), Symbol("worker")
    body = Builder(b.origin)
    windows: dict[Axis, Window] = {}
    count: Dim = 1
    for position in reversed(schedule.grid):
        axis, tile = nests.shared[position], schedule.workgroup[position]
        if dims.at_most(axis.extent, tile):
            windows[axis] = Window(0, axis.extent, axis.extent)
            continue
        tiles = dims.ceildiv(axis.extent, tile)
        coordinate = Symbol("g", 0, max(dims.bounds(tiles)[1] - 1, 0))
        body.bind(body.dim(index // count % tiles), coordinate)
        windows[axis] = _window(body, Window(0, axis.extent, axis.extent), coordinate, tile)
        count *= tiles
    storage = Storage(nests)
    runs = [
        (stage, plan, nests.stages[n + 1].op if plan.epilogue else None)
        for n, (stage, plan) in enumerate(zip(nests.stages, schedule.stages, strict=True))
        if n == 0 or not schedule.stages[n - 1].epilogue
    ]
    if schedule.strip == 0:
        _emit_stages(body, nests, storage, runs, windows)
    else:
        axis = nests.shared[schedule.grid[-1]]

        def strip(inner: Builder, number: Dim) -> Sequence[Value]:
            part = {**windows, axis: _window(inner, windows[axis], number, schedule.strip)}
            _emit_stages(inner, nests, storage, [r for r in runs if axis in r[0].axes], part)
            return ()

        _emit_stages(body, nests, storage, [r for r in runs if axis not in r[0].axes], windows)
        body.loop(0, dims.ceildiv(windows[axis].size, schedule.strip), (), strip)
    b.emit(Forall, (), (), index, worker, count, schedule.threaded, body.finish((), ()))


def _window(b: Builder, whole: Window, number: Dim, tile: Dim) -> Window:
    """Part `number` of a window that is cut into tiles."""
    size = tile
    if dims.divide_exactly(whole.size, tile) is None:
        rest = dims.minimum(tile, whole.size - number * tile)
        size = b.bind(b.dim(rest), Symbol("size", 1, dims.bounds(tile)[1]))
    return Window(whole.start + number * tile, size, dims.minimum(tile, whole.limit))


def _emit_stages(
    b: Builder,
    nests: Nests,
    storage: Storage,
    runs: Sequence[tuple[Stage, StageSchedule, Generic | None]],
    windows: Mapping[Axis, Window],
) -> None:
    for stage, plan, epilogue in runs:
        b.origin = stage.op.origin
        for result in (epilogue or stage.op).results:
            if nests.is_scratch(result):
                storage.allocate(b, result, windows)
        if is_regular(stage.op):
            _Nest(storage, stage, plan, windows).emit(b, epilogue)
        else:
            _update_in_place(b, storage, stage)


class _Nest:
    """One stage over one workgroup's windows."""

    def __init__(
        self, storage: Storage, stage: Stage, plan: StageSchedule, windows: Mapping[Axis, Window]
    ) -> None:
        self.storage, self.stage, self.plan = storage, stage, plan
        self.loops: dict[Axis, Loop] = {}
        self.at: dict[Symbol, Dim] = {}
        self.words: list[Value] = []
        for position in plan.order:
            axis = stage.axes[position]
            window = windows.get(axis, Window(0, axis.extent, axis.extent))
            index = new_axis(window.limit, axis.reduction).index
            lanes = plan.lanes if position == plan.vector else 1
            loop = Loop(index, window.size, window.limit, plan.unroll[position], lanes)
            if isinstance(axis.extent, int) and window.start % loop.step == 0:
                loop = replace(loop, tail=axis.extent % loop.step)
            self.loops[axis] = loop
            self.at[axis.index] = window.start + index
        self.body = _Body(storage, self.at, {axis.index: axis.extent for axis in stage.axes})

    def emit(self, b: Builder, epilogue: Generic | None) -> None:
        op, point = self.stage.op, self.stage.point
        if self.stage.word > 1:
            buffers = map(self.storage.buffer, op.inputs)
            self.words = [b.value(View, [buffer], BufferType(I32), 0) for buffer in buffers]
        inner = Builder(b.origin)
        values = self.body.read_inits(inner, op, point)
        if any(axis.reduction for axis in self.loops):
            values = self._reduce(inner, values)
        else:
            values = self._step(inner, values)
            if self.plan.warms:
                self.storage.warm(inner, op.results[0], compose(op.result_maps[0], point), self.at)
        if epilogue is not None:
            held = dict(zip(op.results, values, strict=True))
            op, point = epilogue, epilogue_point(self.stage, epilogue)
            # It runs even if the reduction's loops are empty, so they prove nothing about it.
            extents = {axis.index: axis.extent for axis in self.loops if not axis.reduction}
            after = replace(self.body, extents=extents)
            values = after.compute(inner, op, point, after.read_inits(inner, op, point), held)
        for value, result, indices in zip(values, op.results, op.result_maps, strict=True):
            indices = compose(indices, point)
            self.storage.write(inner, value, result, indices, self.at, self.plan.streaming)
        body = prune(inner.finish((), ()))
        plan = self.plan
        b.emit(Parallel, (), (), self._loops(False), plan.depth, plan.panel, body, plan.staged)

    def _loops(self, reduction: bool) -> tuple[Loop, ...]:
        return tuple(loop for axis, loop in self.loops.items() if axis.reduction == reduction)

    def _offset(self, position: int) -> Dim:
        """Where the stage reads an input, in the units that it reads."""
        op = self.stage.op
        indices = compose(op.maps[position] or (), self.stage.point)
        return self.storage.offset(op.inputs[position], indices, self.at) // self.stage.word

    def _step(self, b: Builder, accumulators: Sequence[Value]) -> Sequence[Value]:
        op = self.stage.op
        if not self.words:
            return self.body.compute(b, op, self.stage.point, accumulators)
        contraction = find_contraction(op)
        assert contraction is not None
        words = [b.value(Load, [view], I32, self._offset(n)) for n, view in enumerate(self.words)]
        return b.emit(
            Dot, [*accumulators, *words], [I32], op.inputs[0].element.bits, contraction.unsigned
        )

    def _reduce(self, b: Builder, inits: Sequence[Value]) -> Sequence[Value]:
        def step(inner: Builder, *accumulators: Value) -> Sequence[Value]:
            if self.plan.prefetch is not None:
                self._prefetch(inner, self.plan.prefetch)
            return self._step(inner, accumulators)

        types = [init.type for init in inits]
        body = prune(build_block(types, step, b.origin))
        attributes = self._loops(True), self.plan.parts, self.plan.block
        if (combiner := self.stage.combiner) is None:
            return b.emit(Reduce, inits, types, *attributes, (), body, _NOTHING, _NOTHING)
        regions = body, combiner.merge, combiner.apply
        return b.emit(Reduce, inits, types, *attributes, combiner.identities, *regions)

    def _prefetch(self, b: Builder, position: int) -> None:
        plan, inputs = self.plan, self.stage.op.inputs
        assert plan.vector is not None
        buffer = self.words[position] if self.words else self.storage.buffer(inputs[position])
        loops = self.loops[self.stage.axes[plan.vector]], self._loops(False)[plan.panel :]
        prefetch(b, buffer, self._offset(position), *loops, self._loops(True), plan.depth)


@dataclass(frozen=True)
class _Body:
    """Writes a generic's body as loads and scalar ops."""

    storage: Storage
    at: Mapping[Symbol, Dim]
    extents: Mapping[Symbol, Dim]

    def read_inits(self, b: Builder, op: Generic, point: Map) -> Sequence[Value]:
        pairs = zip(op.inits, op.result_maps, strict=True)
        return [self.storage.read(b, init, compose(m, point), self.at) for init, m in pairs]

    def compute(
        self,
        b: Builder,
        op: Generic,
        point: Map,
        accumulators: Sequence[Value],
        held: Mapping[Value, Value] | None = None,
    ) -> Sequence[Value]:
        values = dict(zip(op.body.arguments[op.input_count :], accumulators, strict=True))
        tables = {}
        for argument, value, indices in zip(op.body.arguments, op.inputs, op.maps, strict=False):
            if indices is None:
                tables[argument] = value
            elif held and value in held:
                values[argument] = held[value]
            else:
                values[argument] = self.storage.read(b, value, compose(indices, point), self.at)
        loops = dict(zip(LOOPS, point, strict=False))
        uses = count_uses(op.body)

        def lower(block: Block) -> Block:
            """Written over the axes, whose ranges let `lower_extract` drop checks."""
            into = Builder(b.origin)
            for inner in block.ops:
                copy = clone(inner, values, loops if isinstance(inner, DimValue | For) else None)
                if isinstance(copy, Extract):
                    table = tables[inner.operands[0]]
                    buffer = self.storage.buffer(table)
                    values[inner.result] = lower_extract(
                        into, copy, buffer, table.shape, self.extents
                    )
                elif factors := _fused_factors(inner, uses):
                    values[inner.result] = into.arith("fma", *(values[x] for x in factors))
                elif inner.region_names:
                    regions: dict[str, Any] = {
                        name: lower(getattr(inner, name)) for name in inner.region_names
                    }
                    values.update(
                        zip(inner.results, into.append(replace(copy, **regions)), strict=True)
                    )
                else:
                    into.append(copy)
            return into.finish(
                (values.get(argument, argument) for argument in block.arguments),
                (values[result] for result in block.results),
            )

        over_axes = lower(op.body)
        moved: dict[Value, Value] = {}
        for inner in over_axes.ops:
            b.append(clone(inner, moved, self.at))
        return [moved.get(result, result) for result in over_axes.results]


def _fused_factors(op: Op, uses: Mapping[Value, int]) -> tuple[Value, ...]:
    """The operands of the fused multiply-add that can stand for `op`, if there is one."""
    if isinstance(op, Arith) and op.name == "addf":
        for product, addend in (op.operands, op.operands[::-1]):
            if isinstance(product.op, Arith) and product.op.name == "mulf" and uses[product] == 1:
                return *product.op.operands, addend
    return ()


def _update_in_place(b: Builder, storage: Storage, stage: Stage) -> None:
    """A generic whose results are indexed irregularly: copy the inits, then run it in order."""
    op = stage.op
    for init, result in zip(op.inits, op.results, strict=True):
        axes = [new_axis(size) for size in result.shape]
        indices = [axis.index for axis in axes]
        inner = Builder(b.origin)
        storage.write(inner, storage.read(inner, init, indices, {}), result, indices, {})
        b.emit(Parallel, (), (), _plain(axes), 0, 0, inner.finish((), ()))
    inner = Builder(b.origin)
    places = [(r, compose(m, stage.point)) for r, m in zip(op.results, op.result_maps, strict=True)]
    currents = [storage.read(inner, result, indices, {}) for result, indices in places]
    values = _Body(storage, {}, {}).compute(inner, op, stage.point, currents)
    for value, (result, place) in zip(values, places, strict=True):
        storage.write(inner, value, result, place, {})
    b.emit(Parallel, (), (), _plain(stage.axes), 0, 0, inner.finish((), ()))


def _plain(axes: Sequence[Axis]) -> tuple[Loop, ...]:
    return tuple(Loop(axis.index, axis.extent, axis.extent) for axis in axes)
