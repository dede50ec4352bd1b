"""Rewrites one block of a driver from tensors to buffers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from tilewright.codegen.buffers import buffer_type, load, store
from tilewright.codegen.driver.copies import Placement
from tilewright.codegen.driver.outline import OUTLINED, Outliner
from tilewright.codegen.driver.records import (
    context_table,
    draw_seed,
    follow,
    reserve,
    scratch_record,
)
from tilewright.codegen.driver.storage import Storage
from tilewright.codegen.driver.unrolled import Elements, is_few, unroll
from tilewright.codegen.rows.scatter import scatter_in_order
from tilewright.codegen.tables import lower_extract
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.clone import clone
from tilewright.ir.control import For, If, Seed, While
from tilewright.ir.core import Block, Op, Value
from tilewright.ir.dims import Symbol
from tilewright.ir.fingerprint import fingerprint
from tilewright.ir.kernel import Kernel
from tilewright.ir.memory import Alloc, Load
from tilewright.ir.scalar import Bind, Constant, Extract
from tilewright.ir.tensor import Empty, Parameter, Reshape, Scatter
from tilewright.ir.types import TensorType
from tilewright.runtime import abi


@dataclass(frozen=True)
class Driver:
    """What all the blocks of one entry share."""

    outliner: Outliner
    scratch: Iterator[int]
    """The positions of the scratch records that are still free."""
    weights: Mapping[Hashable, int]
    timers: Mapping[Op, int]
    tiny: Set[Op]
    """The ops that run in the driver itself."""
    placements: Mapping[Op, Placement]
    values: dict[Value, Value]
    """The buffer or the scalar that stands for each value."""
    control: Callable[[Region, If | For | While], None]


class Region:
    """A tensor lives in the arena, unless it has a *home*: a record that outlasts the block."""

    def __init__(
        self, driver: Driver, block: Block, scope: Iterable[Symbol], b: Builder | None = None
    ) -> None:
        self.driver, self.block, self.values = driver, block, driver.values
        self.b = b or Builder()
        self.scope = set(scope)
        # An entry is handed its builder, and its arguments are the user's arrays.
        self.storage = Storage(block, writable=block.arguments if b is None else ())
        self.homes: dict[Value, Value] = {}
        self.starts: dict[Op, dict[int, Value]] = {}
        """The record in which a loop expects each tensor that it does not update in place."""
        self.known: dict[Value, Elements] = {}

    def new_record(self) -> Value:
        return scratch_record(self.b, next(self.driver.scratch))

    def aim(self, value: Value, record: Value) -> None:
        """Have `value` computed straight into `record`, if that is possible."""
        if self.storage.can_place(value):
            self.homes.setdefault(self.storage.root(value), record)

    def deliver(self, value: Value, record: Value) -> Value:
        """Make `record` hold `value`, and return its data."""
        source = self.values[value]
        if self.homes.get(self.storage.root(value)) is record:
            return source
        if not isinstance(value.type, TensorType):
            data = reserve(self.b, record, 1, value.element)
            store(self.b, source, data, 0)
            return data
        data = reserve(self.b, record, value.tensor.size, value.element)
        self.driver.outliner.copy(self.b, source, data, value.tensor)
        return data

    def translate(self) -> None:
        for op in self.block.ops:
            if isinstance(op, For | While):
                self._aim_at_loop(op)
        for op in self.block.ops:
            self.b.origin = op.origin
            self._translate(op)

    def _aim_at_loop(self, op: For | While) -> None:
        consumed = self.storage.consumed(op)
        records = self.starts[op] = {}
        for position, init in enumerate(op.operands):
            if isinstance(init.type, TensorType) and position not in self.storage.updates.get(
                op, ()
            ):
                records[position] = self.new_record()
                if init in consumed:
                    self.aim(init, records[position])

    def _translate(self, op: Op) -> None:
        b, values = self.b, self.values
        match op:
            case If():
                self.driver.control(self, op)
            case For() | While():
                self.driver.control(self, op)
                self._charge_tiny_ops(op)
            case Reshape():
                values[op.result] = values[op.operands[0]]
                self.known[op.result] = self.known.setdefault(op.operands[0], {})
            case Empty():
                values[op.result] = self._allocate(op.result)
            case Constant(types=(TensorType() as type_,)):
                values[op.result] = b.value(Constant, (), buffer_type(type_), op.value.ravel())
            case Parameter():
                table = context_table(b, abi.Context.WEIGHTS)
                position = self.driver.weights[fingerprint(op)]
                values[op.result] = follow(b, table, position, buffer_type(op.result.type))
            case Seed():
                values[op.result] = draw_seed(b)
            case Extract():
                values[op.result] = self._extract(op)
            case _ if isinstance(op, OUTLINED):
                self._call(op)
            case _:
                types = [value.type for value in (*op.operands, *op.results)]
                assert not any(isinstance(t, TensorType) for t in types), f"{op} is in no kernel"
                b.append(clone(op, values))
                if isinstance(op, Bind):
                    self.scope.add(op.symbol)

    def _allocate(self, value: Value) -> Value:
        if value in self.homes:
            return reserve(self.b, self.homes[value], value.tensor.size, value.element)
        space = "stack" if value.op in self.driver.tiny and is_few(value.shape) else "arena"
        return self.b.value(Alloc, (), buffer_type(value.type), value.tensor.size, space)

    def prepare(self, op: Op, position: int) -> Value:
        """Give a result its buffer, which holds the operand that the result updates, if any."""
        result, updated = op.results[position], self.storage.updates.get(op, {}).get(position)
        source = None if updated is None else self.values[op.operands[updated]]
        if source and self.storage.root(result) is not result:
            self.values[result] = source
            return source
        buffer = self.values[result] = self._allocate(result)
        if source:
            self.driver.outliner.copy(self.b, source, buffer, result.tensor)
        return buffer

    def _call(self, op: Op) -> None:
        outliner, is_tiny = self.driver.outliner, op in self.driver.tiny
        operands = [self.values[operand] for operand in op.operands]
        results = [self.prepare(op, position) for position in range(len(op.results))]
        match op:
            case Kernel() if is_tiny:
                unroll(self.b, op, [*operands, *results], self.known)
            case Scatter() if is_tiny:
                scatter_in_order(self.b, op, operands, results)
            case Kernel() if placement := self.driver.placements.get(op):
                outliner.place(self.b, placement, operands[placement.operand], results[0])
            case _:
                outliner.call(self.b, op, [*operands, *results], self.scope)
        if not is_tiny:
            outliner.tick(self.b, self.driver.timers[op])

    def _charge_tiny_ops(self, loop: For | While) -> None:
        """A tick would cost more than a tiny op, so the first of a loop is charged for them all."""
        ops = (op for region in loop.regions for op in region.walk())
        if first := next((op for op in ops if op in self.driver.tiny), None):
            self.driver.outliner.tick(self.b, self.driver.timers[first])

    def _extract(self, op: Extract) -> Value:
        shape, known = op.source.shape, self.known.get(op.source, {})
        copy = replace(op, operands=tuple(self.values[operand] for operand in op.operands))
        found = lower_extract(self.b, copy, copy.operands[0], shape, {})
        match found.op:
            case Load(operands=(_,), offset=offset) if offset in known:
                return known[offset]
        return found

    def receive(
        self, targets: Sequence[Value], axes: Sequence[Sequence[int]], given: Iterator[Value]
    ) -> None:
        """Define `targets` from what `send` made, binding the symbols that their shapes bring."""
        for target, dynamic in zip(targets, axes, strict=True):
            self.values[target] = next(given)
            self.known[target] = {at: next(given) for at in self._in_registers(target, dynamic)}
            for axis in dynamic:
                size, value = target.shape[axis], next(given)
                if isinstance(size, Symbol) and size not in self.scope:
                    self.scope.add(self.b.bind(value, size))

    def send(
        self,
        sources: Sequence[Value],
        axes: Sequence[Sequence[int]],
        records: Mapping[int, Value],
    ) -> list[Value]:
        """Each source, moved to its record if it has one, maybe its elements, and its sizes."""
        sent = []
        for position, (source, dynamic) in enumerate(zip(sources, axes, strict=True)):
            record = records.get(position)
            sent.append(self.deliver(source, record) if record else self.values[source])
            buffer, known = sent[-1], self.known.get(source, {})
            for at in self._in_registers(source, dynamic):
                sent.append(known.get(at) or load(self.b, buffer, at))
            sent.extend(self.b.dim(source.shape[axis]) for axis in dynamic)
        return sent

    def _in_registers(self, value: Value, dynamic: Sequence[int]) -> range:
        """The offsets of the elements that also travel as scalars, for tiny kernels to read."""
        small = isinstance(value.type, TensorType) and not dynamic and is_few(value.shape)
        return range(dims.evaluate(value.tensor.size, {}) if small and self.driver.tiny else 0)
