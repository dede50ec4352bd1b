"""What the loops of top-k, sort, scan and scatter share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilewright.codegen.buffers import Steps, in_parallel, repeat, view
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.clone import inline
from tilewright.ir.core import Block, Value
from tilewright.ir.dims import Dim
from tilewright.ir.memory import WORKERS, Alloc, Broadcast
from tilewright.ir.types import I32, BufferType, Scalar, VectorType
from tilewright.targets import CACHE_LINE

TASK_WORK = 4096
"""Short rows are grouped into tasks of about this many steps."""
THREADED_WORK = 16384
"""Fewer steps than this stay on the calling thread."""


@dataclass(frozen=True, slots=True)
class Rows:
    """A tensor seen as outer x length x inner. A row runs along the middle axis."""

    outer: Dim
    length: Dim
    inner: Dim

    @staticmethod
    def along(shape: Sequence[Dim], axis: int) -> "Rows":
        return Rows(dims.product(shape[:axis]), shape[axis], dims.product(shape[axis + 1 :]))

    @property
    def count(self) -> Dim:
        return self.outer * self.inner

    def offset(self, row: Dim, position: Dim) -> Dim:
        return (row // self.inner * self.length + position) * self.inner + row % self.inner


@dataclass(frozen=True, slots=True)
class Workspace:
    """Scratch memory with a separate part for each worker."""

    buffer: Value
    stride: Dim

    @staticmethod
    def of(b: Builder, size: Dim, element: Scalar) -> "Workspace":
        stride = dims.round_up(size, CACHE_LINE // element.bytes)
        return Workspace(b.value(Alloc, (), BufferType(element), stride * WORKERS, "arena"), stride)

    def part(self, b: Builder, worker: Dim) -> Value:
        return view(b, self.buffer, worker * self.stride)


def for_each_row(b: Builder, count: Dim, work: Dim, steps: Steps) -> None:
    """`steps` takes a builder, a row and the worker. Rows that have no `work` are skipped."""
    group = dims.maximum(1, TASK_WORK // dims.maximum(work, 1))

    def task(b: Builder, index: Dim, worker: Dim) -> None:
        end = dims.minimum((index + 1) * group, count)
        repeat(b, index * group, end, lambda b, row: steps(b, row, worker))

    tasks = dims.ceildiv(count, group) * dims.minimum(work, 1)
    in_parallel(b, tasks, count * work - THREADED_WORK, task)


def apply(b: Builder, body: Block, arguments: Sequence[Value]) -> tuple[Value, ...]:
    """Inline a scalar body, lane by lane if the arguments are vectors."""
    type_ = arguments[0].type
    if not isinstance(type_, VectorType):
        return inline(b, body, arguments)
    values = dict(zip(body.arguments, arguments, strict=True))
    for op in body.ops:
        if op.operands:
            operands = tuple(values[operand] for operand in op.operands)
            types = tuple(VectorType(type_.lanes, result.element) for result in op.results)
            results = b.append(replace(op, operands=operands, types=types))
        else:
            results = tuple(splat(b, result, type_.lanes) for result in b.append(replace(op)))
        values.update(zip(op.results, results, strict=True))
    return tuple(values[result] for result in body.results)


def lanes_for(body: Block, vector_bytes: int) -> int:
    """How many points of `body` to run at once."""
    if any(op.regions for op in body.ops):
        return 1
    return vector_bytes // max(argument.element.bytes for argument in body.arguments)


def splat(b: Builder, scalar: Value, lanes: int) -> Value:
    if lanes == 1:
        return scalar
    return b.value(Broadcast, (scalar,), VectorType(lanes, scalar.element))


def first_lanes(b: Builder, count: Dim, lanes: int) -> Value:
    """A mask that is on in the lanes below `count`."""
    limit = b.convert(b.dim(dims.maximum(dims.minimum(count, lanes), 0)), I32)
    numbers = b.constant(np.arange(lanes), VectorType(lanes, I32))
    return b.compare("slt", numbers, splat(b, limit, lanes))


def tail_mask(b: Builder, size: Dim, start: Dim, lanes: int) -> Value | None:
    """The mask for the vector at `start` of `size` elements, unless all vectors are whole."""
    return None if size % lanes == 0 else first_lanes(b, size - start, lanes)
