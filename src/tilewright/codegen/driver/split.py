"""Moves a long driver's runs of calls into functions of their own.

LLVM's time grows with the square of a function's length, and a graph may have thousands of kernels.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilewright.codegen.driver.records import follow
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.clone import clone, used_symbols
from tilewright.ir.control import Call
from tilewright.ir.core import Block, Function, Module, Op, Value
from tilewright.ir.driver import CallContext, Copy, Pointer, Reserve
from tilewright.ir.memory import WORKERS, Load, Store, View
from tilewright.ir.rewrite import Rewrite, prune, rewrite_block
from tilewright.ir.scalar import DimValue
from tilewright.ir.types import INDEX, BufferType
from tilewright.runtime import abi

MAX_CALLS = 128
MIN_CALLS = 8

_STEPS = (Call, Copy, Store)
_ADDRESSING = (CallContext, DimValue, Load, Pointer, View)
"""These are repeated wherever they are used. A step is handed only loads of constants."""


def split_drivers(module: Module) -> Module:
    parts: list[Function] = []
    functions = [_split(f, parts) if f.public else f for f in module.functions]
    return replace(module, functions=(*parts, *functions))


def _split(function: Function, parts: list[Function]) -> Function:
    if sum(isinstance(op, _STEPS) for op in function.body.walk()) <= MAX_CALLS:
        return function
    outputs = function.body.arguments[-1]

    def rule(b: Builder, op: Op) -> Rewrite:
        if _reserves_output(op, outputs):
            # A part returns nothing. An output is reserved just once, so its record has its data.
            b.append(op)
            return [follow(b, op.operands[0], abi.Buffer.DATA.value, BufferType(op.result.element))]
        regions: dict[str, Any] = {
            name: _split_block(getattr(op, name), outputs, parts) for name in op.region_names
        }
        return b.append(replace(op, **regions)) if regions else None

    return function.with_body(_split_block(rewrite_block(function.body, rule), outputs, parts))


def _reserves_output(op: Op, outputs: Value) -> bool:
    record = op.operands[0].op if isinstance(op, Reserve) else None
    return isinstance(record, View) and record.operands[0] is outputs


def _split_block(block: Block, outputs: Value, parts: list[Function]) -> Block:
    b, steps = Builder(), list[Op]()
    pending: dict[Op | None, Op] = {}  # The steps, and the addressing that may depend on them.

    def flush() -> None:
        if len(steps) >= MIN_CALLS:
            parts.append(_outline(b, steps, f"part{len(parts)}"))
            for step in steps:
                del pending[step]
        b.ops += pending.values()
        steps.clear()
        pending.clear()

    for op in block.ops:
        waits = isinstance(op, Load) or any(value.op in pending for value in op.operands)
        if isinstance(op, _STEPS) or _reserves_output(op, outputs):
            steps.append(pending.setdefault(op, op))
        elif waits and isinstance(op, _ADDRESSING):
            pending[op] = op
        else:
            if waits or op.has_effects or op.regions:
                flush()
            b.append(op)
        if len(steps) == MAX_CALLS:
            flush()
    flush()
    return prune(b.finish(block.arguments, block.results))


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
