"""Moves a long driver's runs of calls into functions of their own.

LLVM's time grows with the square of a function's length, and a graph may have thousands of kernels.
"""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.clone import clone, used_symbols
from tilewright.ir.control import Call
from tilewright.ir.core import Function, Module, Op, Value
from tilewright.ir.driver import CallContext, Pointer
from tilewright.ir.memory import WORKERS, Load, View
from tilewright.ir.rewrite import prune
from tilewright.ir.scalar import DimValue
from tilewright.ir.types import INDEX

MAX_CALLS = 128
MIN_CALLS = 8

_ADDRESSING = (CallContext, DimValue, Load, Pointer, View)
"""These are repeated wherever they are used. Outside a region, a driver loads only constants."""


def split_drivers(module: Module) -> Module:
    parts: list[Function] = []
    functions = [_split(f, parts) if f.public else f for f in module.functions]
    return replace(module, functions=(*parts, *functions))


def _split(function: Function, parts: list[Function]) -> Function:
    body = function.body
    if sum(isinstance(op, Call) for op in body.ops) <= MAX_CALLS:
        return function
    b, run = Builder(), list[Op]()

    def flush() -> None:
        if len(run) < MIN_CALLS:
            b.ops += run
        else:
            parts.append(_outline(b, run, f"part{len(parts)}"))
        run.clear()

    for op in body.ops:
        if isinstance(op, Call):
            run.append(op)
            if len(run) == MAX_CALLS:
                flush()
            continue
        if op.has_effects or op.regions:
            flush()
        b.append(op)
    flush()
    return function.with_body(prune(b.finish(body.arguments, body.results)))


def _outline(caller: Builder, calls: Sequence[Op], name: str) -> Function:
    b = Builder()
    values: dict[Value, Value] = {}
    passed: list[Value] = []

    def copy(op: Op) -> None:
        for operand in op.operands:
            if operand in values:
                continue
            if isinstance(operand.op, _ADDRESSING):
                copy(operand.op)
            else:
                values[operand] = Value(operand.type)
                passed.append(operand)
        b.append(clone(op, values))

    for call in calls:
        copy(call)
    symbols = dims.in_order({s for op in b.ops for s in used_symbols(op)} - {WORKERS})
    head, sizes = Builder(), [Value(INDEX) for _ in symbols]
    for size, symbol in zip(sizes, symbols, strict=True):
        head.bind(size, symbol)
    head.ops += b.ops
    caller.emit(Call, [*passed, *map(caller.dim, symbols)], (), name)
    return Function(name, head.finish([*(values[v] for v in passed), *sizes], ()), public=False)
