"""Where each tensor of a kernel lives while one workgroup runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilewright.codegen.stages import Axis, Nests, Stage, linearize
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.clone import clone
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.maps import compose
from tilewright.ir.memory import Alloc, Load, Prefetch, Store
from tilewright.ir.scalar import Constant
from tilewright.ir.tensor import Empty, Fill, Insert
from tilewright.ir.types import BufferType, TensorType
from tilewright.targets import CACHE_LINE

_SHORT_ROW = 16


@dataclass(frozen=True, slots=True)
class Window:
    """One workgroup's part of a shared loop."""

    start: Dim
    size: Dim
    limit: Dim


class Storage:
    """Offsets are in terms of the stages' axes, which count from the start of the whole loop."""

    def __init__(self, nests: Nests) -> None:
        self._nests = nests
        body, operands = nests.kernel.body, nests.kernel.operands
        self._buffers = dict(zip((*body.arguments, *body.results), operands, strict=True))
        for op in reversed(body.ops):
            if isinstance(op, Insert):
                source, into = op.operands
                self._buffers[source] = self._buffers[op.result]
                if isinstance(into.op, Insert):
                    self._buffers[into] = self._buffers[op.result]
        self._tiles: dict[Value, list[tuple[Axis, Window] | None]] = {}
        self._aligned: set[Value] = set()
        """The scratch tiles whose rows are padded, so that each starts a cache line."""
        self._allocated: list[tuple[Value, Builder]] = []

    def allocate(self, b: Builder, value: Value, windows: Mapping[Axis, Window]) -> None:
        """Make room for one tile of a value that passes between stages."""
        stage = next(stage for stage in self._nests.stages if stage.op is value.op)
        self._tiles[value] = [
            next(
                (pair for pair in windows.items() if pair[0].index in dims.symbols_of(index)), None
            )
            for index in compose(stage.op.result_maps[value.position], stage.point)
        ]
        if self._has_long_rows(value):
            self._aligned.add(value)
        spent = next(
            (old for old, at in self._allocated if at is b and self._replaces(stage, value, old)),
            None,
        )
        if spent is None:
            size = dims.product(size for _, size in self._tile_of(value, value.shape))
            self._buffers[value] = b.value(Alloc, (), BufferType(value.element), size, "arena")
        else:
            self._allocated.remove((spent, b))
            self._buffers[value] = self._buffers[spent]
        self._allocated.append((value, b))

    def _replaces(self, stage: Stage, new: Value, old: Value) -> bool:
        """Whether `stage` is the last to read `old`, each element just before it writes `new`'s."""
        op, stages = stage.op, self._nests.stages
        reads = {
            indices for value, indices in zip(op.operands, op.maps, strict=True) if value is old
        }
        later = list(stages[stages.index(stage) + 1 :])
        # With strips, a stage that lacks a shared loop runs ahead of those that have it.
        lacking = set(self._nests.shared).difference(stage.axes)
        later += [s for s in stages if not lacking.isdisjoint(s.axes)]
        # An epilogue runs while its reduction is still reading.
        later += [
            s
            for s in stages
            if any(r in op.inputs and r not in self._buffers for r in s.op.results)
        ]
        return (
            reads == {op.result_maps[new.position]}
            and (new.type, self._tiles[new]) == (old.type, self._tiles[old])
            and (new in self._aligned) == (old in self._aligned)
            and not op.reductions
            and not any(old in other.op.operands for other in later)
        )

    def read(
        self, b: Builder, value: Value, indices: Sequence[Dim], at: Mapping[Symbol, Dim]
    ) -> Value:
        """One element. `at` gives each axis in terms of the nest's own loops."""
        match value.op:
            case Constant() as constant:
                return b.append(clone(constant, {}))[0]
            case Fill(operands=(scalar,)):
                return self.read(b, scalar, (), at)
            case Empty():
                return b.constant(0, value.element)
        if not isinstance(value.type, TensorType):
            return self._buffers[value]
        return b.value(Load, [self._buffers[value]], value.element, self.offset(value, indices, at))

    def write(
        self,
        b: Builder,
        element: Value,
        value: Value,
        indices: Sequence[Dim],
        at: Mapping[Symbol, Dim],
        streaming: bool = False,
    ) -> None:
        offset = self.offset(value, indices, at)
        b.emit(Store, [element, self._buffers[value]], (), offset, streaming)

    def warm(
        self, b: Builder, like: Value, indices: Sequence[Dim], at: Mapping[Symbol, Dim]
    ) -> None:
        """Fetch the element of the kernel's first result that matches this one of `like`."""
        result = self._nests.kernel.body.results[0]
        if result.shape == like.shape:
            offset = dims.substitute(linearize(indices, like.shape), at)
            b.emit(Prefetch, [self._buffers[result]], (), offset, 2)

    def buffer(self, value: Value) -> Value:
        return self._buffers[value]

    def offset(self, value: Value, indices: Sequence[Dim], at: Mapping[Symbol, Dim]) -> Dim:
        if value not in self._tiles:
            return dims.substitute(self._nests.offset(value, indices), at)
        tile = self._tile_of(value, indices)
        return dims.substitute(linearize([i for i, _ in tile], [n for _, n in tile]), at)

    def _tile_of(self, value: Value, indices: Sequence[Dim]) -> list[tuple[Dim, Dim]]:
        """Index and size of each axis of a scratch tile. Axes of merged loops become one."""
        tile: dict[object, tuple[Dim, Dim]] = {}
        for position, tiled in enumerate(self._tiles[value]):
            if tiled is None:
                tile[position] = indices[position], value.shape[position]
            else:
                axis, window = tiled
                tile[axis] = axis.index - window.start, window.limit
        *outer, last = tile.values() or [(0, 1)]
        if outer and value in self._aligned:
            last = last[0], dims.round_up(last[1], CACHE_LINE // value.element.bytes)
        return [*outer, last]

    def _has_long_rows(self, value: Value) -> bool:
        """Whether each stage runs along the whole last axis with a loop that is no other's."""
        if not value.shape or self._tiles[value][-1] or dims.at_most(value.shape[-1], _SHORT_ROW):
            return False
        for stage in self._nests.stages:
            op = stage.op
            uses = zip((*op.operands, *op.results), (*op.maps, *op.result_maps), strict=True)
            maps = (indices for used, indices in uses if used is value and indices)
            if not all(isinstance(compose(m, stage.point)[-1], Symbol) for m in maps):
                return False
        return True
