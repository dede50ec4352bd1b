"""Moves the work of a model into private functions, one for each distinct kernel."""

from collections.abc import Hashable, Sequence, Set
from functools import partial

from tilewright.codegen.buffers import (
    WORDS,
    Steps,
    buffer_type,
    load,
    store,
    view,
    when,
)
from tilewright.codegen.driver.copies import CHUNK, Placement, copy_bytes, copy_rows
from tilewright.codegen.rows.scan import emit_scan
from tilewright.codegen.rows.scatter import emit_scatter
from tilewright.codegen.rows.sort import emit_sort
from tilewright.codegen.rows.topk import emit_topk
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.clone import used_symbols
from tilewright.ir.control import Call
from tilewright.ir.core import Function, Op, Origin, Value
from tilewright.ir.dims import Symbol
from tilewright.ir.driver import CallContext, Clock, Copy, Pointer
from tilewright.ir.fingerprint import fingerprint
from tilewright.ir.kernel import Kernel, Launch
from tilewright.ir.tensor import Scan, Scatter, Sort, TopK
from tilewright.ir.types import I8, INDEX, BufferType, TensorType
from tilewright.runtime import abi
from tilewright.targets import Target

OUTLINED = (Kernel, TopK, Sort, Scan, Scatter)


def kernels_of(function: Function) -> list[Op]:
    """The ops that become calls, in the order of their timers."""
    return [op for op in function.body.walk() if isinstance(op, OUTLINED)]


class Outliner:
    """Emits calls, and collects the functions that they need."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.functions: dict[Hashable, Function] = {}

    def call(self, b: Builder, op: Op, arguments: Sequence[Value], scope: Set[Symbol]) -> None:
        """Run `op`. The arguments are its operands, and then a buffer for each result."""
        symbols = used_symbols(op).union(*(dims.symbols_of(*v.shape) for v in op.operands))
        free = dims.in_order(symbols & scope)
        count = len(arguments)

        def define(b: Builder, *values: Value) -> None:
            for symbol, value in zip(free, values[count:], strict=True):
                b.bind(value, symbol)
            self._emit(b, op, values[:count])

        key = fingerprint(op), tuple(operand.type for operand in op.operands), tuple(free)
        name = f"{type(op).__name__.lower()}{len(self.functions)}"
        self._call(b, key, name, [*arguments, *map(b.dim, free)], define, op.origin)

    def copy(self, b: Builder, source: Value, destination: Value, type_: TensorType) -> None:
        count = type_.size * type_.element.bytes
        if dims.at_most(count, CHUNK):
            b.emit(Copy, (source, destination), (), type_.size)
        else:
            arguments = [view(b, source, 0, I8), view(b, destination, 0, I8), b.dim(count)]
            self._call(b, "copy", "copy", arguments, copy_bytes)

    def place(self, b: Builder, placement: Placement, source: Value, destination: Value) -> None:
        element, destination = source.element, view(b, destination, placement.offset)
        if placement.rows == 1:
            self.copy(b, source, destination, TensorType((placement.length,), element))
        else:
            sizes = map(b.dim, (placement.rows, placement.length, placement.stride))
            define = partial(copy_rows, self.target.vector_bytes // element.bytes)
            name = f"copy_rows_{element}"
            self._call(b, name, name, [source, destination, *sizes], define)

    def tick(self, b: Builder, timer: int) -> None:
        """If the caller asks for timings, charge the time since the last tick to `timer`."""
        self._call(b, "tick", "tick", [b.dim(timer)], _tick)

    def _call(
        self,
        b: Builder,
        key: Hashable,
        name: str,
        arguments: Sequence[Value],
        define: Steps,
        origin: Origin = (),
    ) -> None:
        function = self.functions.get(key)
        if function is None:
            inner, values = Builder(origin), [Value(argument.type) for argument in arguments]
            define(inner, *values)
            function = self.functions[key] = Function(name, inner.finish(values, ()), public=False)
        b.emit(Call, arguments, (), function.name)

    def _emit(self, b: Builder, op: Op, arguments: Sequence[Value]) -> None:
        operands, results = arguments[: len(op.operands)], arguments[len(op.operands) :]
        assert [r.type for r in results] == [buffer_type(type_) for type_ in op.types]
        match op:
            case Kernel():
                b.emit(Launch, arguments, (), op.body, op.shared, op.schedule)
            case TopK():
                emit_topk(b, op, operands, results, self.target)
            case Sort():
                emit_sort(b, op, operands, results)
            case Scan():
                emit_scan(b, op, operands, results, self.target)
            case Scatter():
                emit_scatter(b, op, operands, results, self.target)


def _tick(b: Builder, timer: Value) -> None:
    address = load(b, b.value(CallContext, (), WORDS), abi.Context.TIMERS.value)

    def charge(b: Builder) -> None:
        words = b.value(Pointer, (address,), BufferType(INDEX))
        now = b.value(Clock, (), INDEX)
        total = 1 + 2 * b.bind(timer, Symbol("timer"))
        elapsed = b.arith("subi", now, load(b, words, 0))
        store(b, now, words, 0)
        store(b, b.arith("addi", load(b, words, total), elapsed), words, total)
        store(b, b.arith("addi", load(b, words, total + 1), 1), words, total + 1)

    when(b, b.compare("ne", address, 0), charge)
