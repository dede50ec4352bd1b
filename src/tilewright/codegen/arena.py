"""Places every `Alloc(arena)` in scratch memory that buffers with separate lifetimes share.

before:  a = alloc(n);  b = alloc(n);  use(a, b);  c = alloc(8);  use(b, c)
after:   arena = reserve(max(n, 8) + n);  a = c = arena[0:];  b = arena[max(n, 8):]

A *stage* is one such reservation. A block has a further one wherever a size first depends on data.
Kernels never run at once, so all private functions share their records, which stay warm in cache.
"""

import itertools
import math
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tilewright.codegen.buffers import view
from tilewright.codegen.driver.records import SCRATCH_COUNT, checked, reserve, scratch_record
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.clone import used_values
from tilewright.ir.core import Block, Module, Op, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.memory import Alloc, Forall
from tilewright.ir.rewrite import Rewrite, Rewriter, rewrite_block
from tilewright.ir.scalar import Bind
from tilewright.ir.types import I8, BufferType
from tilewright.runtime.abi import ALIGNMENT

TYPICAL_SIZE = 64
"""Stands for a symbol when sizes are ranked. Any value gives a correct plan."""
SLOTS_TRIED = 64
"""Keeps planning linear when thousands of buffers are alive at once."""


@dataclass
class Slot:
    """A stretch of the arena that holds one buffer at a time."""

    sizes: dict[Dim, None] = field(default_factory=dict)
    lifetimes: list[tuple[int, int]] = field(default_factory=list)

    def idle_before(self, lifetime: tuple[int, int]) -> float | None:
        """How long the slot has been unused when `lifetime` starts, or None if it is taken."""
        position = bisect(self.lifetimes, lifetime)
        if position < len(self.lifetimes) and self.lifetimes[position][0] <= lifetime[1]:
            return None
        idle = lifetime[0] - self.lifetimes[position - 1][1] if position else math.inf
        return idle if idle > 0 else None


@dataclass
class Stage:
    record: int
    slots: list[Slot]
    base: Value | None = None
    offsets: Sequence[Dim] = ()


def plan_arena(module: Module) -> Module:
    first = free = int(module.metadata.get(SCRATCH_COUNT, 0))
    planned = {}
    for function in sorted(module.functions, key=lambda function: function.public):
        records = itertools.count(free if function.public else first)
        planned[function] = function.with_body(_plan_function(function.body, records))
        free = max(free, next(records))
    return replace(
        module,
        functions=tuple(planned[function] for function in module.functions),
        metadata={**module.metadata, SCRATCH_COUNT: str(free)},
    )


def _plan_function(body: Block, records: Iterator[int]) -> Block:
    places: dict[Op, tuple[Stage, int]] = {}
    blocks = [body]
    while blocks:
        block = blocks.pop()
        blocks += [r for op in block.ops if not isinstance(op, Forall) for r in op.regions]
        if stages := _split_stages(block):
            lifetimes = _lifetimes(block)
            for allocs in stages:
                stage = Stage(next(records), [])
                places |= {op: (stage, slot) for op, slot in _fill(stage, allocs, lifetimes)}

    def place(b: Rewriter, op: Op) -> Rewrite:
        if op not in places:
            return None
        stage, slot = places[op]
        if stage.base is None:
            stage.base, stage.offsets = _open(b, stage)
        return [view(b, view(b, stage.base, stage.offsets[slot]), 0, op.result.element)]

    return rewrite_block(body, place) if places else body


def _split_stages(block: Block) -> list[list[Alloc]]:
    """Each buffer joins the earliest stage at whose start its size is known."""
    bound_at: dict[Symbol, int] = {}
    starts: list[int] = []
    stages: list[list[Alloc]] = []
    for position, op in enumerate(block.ops):
        if isinstance(op, Bind):
            bound_at[op.symbol] = position
        elif isinstance(op, Alloc) and op.space == "arena":
            known = max((bound_at.get(s, -1) for s in dims.symbols_of(op.size)), default=-1)
            stage = bisect(starts, known)
            if stage == len(stages):
                starts.append(position)
                stages.append([])
            stages[stage].append(op)
    return stages


def _lifetimes(block: Block) -> dict[Op, tuple[int, int]]:
    """The positions of each allocation and of the last op that can reach its memory."""
    lifetimes: dict[Op, tuple[int, int]] = {}
    reaches: dict[Value, set[Op]] = {}
    for position, op in enumerate(block.ops):
        reached = {op} if isinstance(op, Alloc) else set[Op]()
        reached = reached.union(*(reaches.get(value, ()) for value in used_values(op)))
        for alloc in reached:
            lifetimes[alloc] = lifetimes.get(alloc, (position,))[0], position
        # Tensors leave control flow in records, so only its own operands can come out of it.
        if op.regions:
            reached = set[Op]().union(*(reaches.get(value, ()) for value in op.operands))
        if reached:
            reaches.update((result, reached) for result in op.results if _is_buffer(result))
    return lifetimes


def _fill(
    stage: Stage, allocs: Sequence[Alloc], lifetimes: Mapping[Op, tuple[int, int]]
) -> Iterator[tuple[Op, int]]:
    """The largest buffers choose first, each taking the free slot that was used last."""
    sizes = {op: op.size * op.result.element.bytes for op in allocs}
    ranks = {size: _typical(size) for size in set(sizes.values())}
    for op in sorted(allocs, key=lambda op: -ranks[sizes[op]]):
        lifetime, slots = lifetimes[op], stage.slots
        tried = range(max(0, len(slots) - SLOTS_TRIED), len(slots))
        free = [(idle, at) for at in tried if (idle := slots[at].idle_before(lifetime))]
        chosen = min(free)[1] if free else len(slots)
        if not free:
            slots.append(Slot())
        slots[chosen].sizes[sizes[op]] = None
        slots[chosen].lifetimes.insert(bisect(slots[chosen].lifetimes, lifetime), lifetime)
        yield op, chosen


def _open(b: Builder, stage: Stage) -> tuple[Value, list[Dim]]:
    """Reserve the stage's memory, and compute where each slot starts."""
    distinct = dict.fromkeys(size for slot in stage.slots for size in slot.sizes)
    known = {size: checked(b, size) for size in distinct}
    sizes = [_largest(b, [known[size] for size in slot.sizes]) for slot in stage.slots]
    offsets: list[Dim] = [0]
    for size in sizes:
        end = offsets[-1] + dims.round_up(size, ALIGNMENT)
        offsets.append(_named(b, end))
    total = offsets[-2] + sizes[-1]
    return reserve(b, scratch_record(b, stage.record), total, I8), offsets


def _largest(b: Builder, sizes: Sequence[Dim]) -> Dim:
    largest: Dim = max((size for size in sizes if isinstance(size, int)), default=0)
    for size in sizes:
        if not isinstance(size, int):
            largest = _named(b, dims.maximum(largest, size))
    return largest


def _named(b: Builder, dim: Dim) -> Dim:
    """A symbol for `dim`, so that expressions do not grow with the number of buffers."""
    if isinstance(dim, int | Symbol):
        return dim
    return b.bind(b.dim(dim), Symbol("bytes", high=dims.bounds(dim)[1]))


def _typical(size: Dim) -> int:
    values = {s: int(min(max(s.low, TYPICAL_SIZE), s.high)) for s in dims.symbols_of(size)}
    return dims.evaluate(size, values)


def _is_buffer(value: Value) -> bool:
    return isinstance(value.type, BufferType)
