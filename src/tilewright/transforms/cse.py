"""Common subexpression elimination: an op that repeats an earlier one is replaced by it."""

from collections import ChainMap
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from tilewright.ir.control import Assert
from tilewright.ir.core import Block, Module, Op, Value
from tilewright.ir.fingerprint import fingerprint
from tilewright.ir.memory import Load, LoadAt
from tilewright.ir.rewrite import prune


def cse(module: Module) -> Module:
    functions = (f.with_body(_merge(f.body, {}, ChainMap())) for f in module.functions)
    return replace(module, functions=tuple(functions))


def _repeatable(op: Op) -> bool:
    """Whether a second run, after a first, gives the same results and changes nothing."""
    if isinstance(op, Load | LoadAt) or (op.has_effects and not isinstance(op, Assert)):
        return False
    return all(_repeatable(inner) for region in op.regions for inner in region.ops)


def _merge(block: Block, values: dict[Value, Value], seen: ChainMap[Hashable, Op]) -> Block:
    ops = []
    for old in block.ops:
        changes: dict[str, Any] = {}
        if not values.keys().isdisjoint(old.operands):
            changes["operands"] = tuple([values.get(v, v) for v in old.operands])
        for name in old.region_names:
            region = getattr(old, name)
            if not old.isolated:
                changes[name] = _merge(region, values, seen.new_child())
            elif len(region.ops) > 1 and (merged := _merge(region, {}, ChainMap())) is not region:
                changes[name] = merged
        op = replace(old, **changes) if changes else old
        first = seen.setdefault((fingerprint(op), op.operands), op) if _repeatable(op) else op
        if first is op:
            ops.append(op)
        if first is not old:
            values.update(zip(old.results, first.results, strict=True))
    results = tuple([values.get(v, v) for v in block.results])
    if (tuple(ops), results) == (block.ops, block.results):
        return block
    return prune(Block(block.arguments, tuple(ops), results))
