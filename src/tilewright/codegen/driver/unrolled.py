"""Runs the tiny kernels of a loop in the driver itself, point by point, on scalars.

before:  for { t = kernel(x[i:i + 2] * c);  c = kernel(t + 1) }
after:   for { t0 = x[i] * c[0];  t1 = x[i + 1] * c[1];  c'[0] = t0 + 1;  c'[1] = t1 + 1 }

A launch takes longer than such work, and so does loading a vector that was just stored in part.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tilewright.codegen.buffers import load, store
from tilewright.codegen.driver.outline import OUTLINED
from tilewright.codegen.stages import linearize
from tilewright.codegen.tables import lower_extract
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.clone import clone
from tilewright.ir.control import For, While
from tilewright.ir.core import Block, Op, Value
from tilewright.ir.dims import Dim
from tilewright.ir.kernel import Kernel
from tilewright.ir.maps import LOOPS, Map
from tilewright.ir.scalar import Constant, Extract
from tilewright.ir.tensor import Empty, Fill, Generic, Insert, Scatter
from tilewright.ir.types import TensorType
from tilewright.transforms.work import body_cost, has_control_flow

MOST_POINTS = 8
MOST_WORK = 48
"""The instructions of a stage with several points. Beyond that, a vector's lanes pay."""
MOST_KERNELS = 48
"""A loop with more is left alone, since LLVM is slow on long functions."""

Elements: TypeAlias = dict[Dim, Value]
"""Those of a tensor's elements that are at hand as scalars, by offset."""


def tiny_ops(body: Block) -> set[Op]:
    """The kernels and scatters in loops that are not worth a call."""
    found: set[Op] = set()
    for loop in (op for op in body.walk() if isinstance(op, For | While)):
        ops = [op for region in loop.regions for op in region.walk() if isinstance(op, OUTLINED)]
        if len(ops) <= MOST_KERNELS:
            found.update(filter(_is_tiny, ops))
    return found


def is_few(sizes: Sequence[Dim]) -> bool:
    return all(isinstance(n, int) and n for n in sizes) and _count(sizes) <= MOST_POINTS


def _is_tiny(op: Op) -> bool:
    if isinstance(op, Scatter):
        return is_few(op.operands[1].shape)
    return isinstance(op, Kernel) and all(
        _is_tiny_stage(stage) for stage in op.body.ops if isinstance(stage, Generic)
    )


def _is_tiny_stage(op: Generic) -> bool:
    if has_control_flow(op) or not all(map(is_few, (op.extents, *(r.shape for r in op.results)))):
        return False
    # What a stage makes exists only as scalars, so each index into it must be a number.
    maps = [m for value, m in zip(op.inputs, op.maps, strict=False) if value.op]
    fixed = all(m is not None and dims.symbols_of(*m) <= {*LOOPS} for m in (*maps, *op.result_maps))
    points = _count(op.extents)
    return fixed and (points == 1 or points * body_cost(op.body) <= MOST_WORK)


def _count(sizes: Sequence[Dim]) -> int:
    return math.prod(dims.evaluate(size, {}) for size in sizes)


def _points(sizes: Sequence[Dim]) -> Iterator[tuple[int, ...]]:
    return itertools.product(*(range(dims.evaluate(size, {})) for size in sizes))


def unroll(
    b: Builder, kernel: Kernel, arguments: Sequence[Value], known: dict[Value, Elements]
) -> None:
    """`arguments` are those of a `Launch`. `known` belongs to the block, and gains the results."""
    body = kernel.body
    run = _Run(b, dict(zip(body.arguments, arguments, strict=False)))
    for argument, operand in zip(body.arguments, kernel.operands, strict=True):
        run.elements[argument] = known.setdefault(operand, {})
    for op in body.ops:
        if isinstance(op, Generic):
            run.stage(op)
    buffers = arguments[len(kernel.operands) :]
    for result, value, buffer in zip(kernel.results, body.results, buffers, strict=True):
        known[result] = run.write(value, buffer)


@dataclass
class _Run:
    b: Builder
    arguments: Mapping[Value, Value]
    """The buffer or the scalar for each argument of the kernel's body."""
    elements: dict[Value, Elements] = field(default_factory=dict)

    def read(self, value: Value, offset: Dim) -> Value:
        known = self.elements.setdefault(value, {})
        if offset not in known:
            known[offset] = self._fetch(value, offset)
        return known[offset]

    def _fetch(self, value: Value, offset: Dim) -> Value:
        match value.op:
            case Constant() as constant:
                return self.b.append(clone(constant, {}))[0]
            case Fill(operands=(scalar,)):
                return self.read(scalar, 0)
            case Empty():
                return self.b.constant(0, value.element)
            case Generic(inits=inits):
                return self.read(inits[value.position], offset)
        given = self.arguments[value]
        return load(self.b, given, offset) if isinstance(value.type, TensorType) else given

    def stage(self, op: Generic) -> None:
        for point in _points(op.extents):
            loops = dict(zip(LOOPS, point, strict=False))
            values, tables = {}, {}
            operands = zip(op.body.arguments, (*op.inputs, *op.results), op.maps, strict=True)
            for argument, value, indices in operands:
                if indices is None:
                    tables[argument] = value
                else:
                    values[argument] = self.read(value, _offset(value, indices, loops))
            for inner in op.body.ops:
                copy = clone(inner, values, loops)
                if isinstance(copy, Extract):
                    table = tables[inner.operands[0]]
                    buffer = self.arguments[table]
                    values[inner.result] = lower_extract(self.b, copy, buffer, table.shape, {})
                else:
                    self.b.append(copy)
            outcomes = zip(op.results, op.result_maps, op.body.results, strict=True)
            for result, indices, value in outcomes:
                self.elements[result][_offset(result, indices, loops)] = values[value]

    def write(self, value: Value, buffer: Value) -> Elements:
        """Store what the kernel adds to a result, and return what is then known of it."""
        inserts = []
        while isinstance(value.op, Insert):
            inserts.append(value.op)
            value = value.op.operands[1]
        whole = range(0 if inserts else _count(value.shape))
        placed: list[tuple[Dim, Value]] = [(at, self.read(value, at)) for at in whole]
        for op in reversed(inserts):
            for at, point in enumerate(_points(op.operands[0].shape)):
                place = (o + i * s for o, i, s in zip(op.offsets, point, op.strides, strict=True))
                placed.append((linearize(place, value.shape), self.read(op.operands[0], at)))
        for offset, element in placed:
            store(self.b, element, buffer, offset)
        # Two offsets that are spelled differently may be equal, unless both are numbers.
        if not all(isinstance(offset, int) for offset, _ in placed):
            return {}
        before = self.elements.get(value, {})
        return {at: x for at, x in before.items() if isinstance(at, int)} | dict(placed)


def _offset(value: Value, indices: Map, loops: Mapping[dims.Symbol, Dim]) -> Dim:
    return dims.substitute(linearize(indices, value.shape), loops)
