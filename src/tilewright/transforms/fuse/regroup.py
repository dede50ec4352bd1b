"""Rebuilds blocks from a plan that was made by looking at all of a block's ops at once."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from tilewright.ir.builder import Builder
from tilewright.ir.clone import used_values
from tilewright.ir.core import Block, Function, Module, Op, Value
from tilewright.ir.rewrite import prune

Emitter: TypeAlias = Callable[[Builder, dict[Value, Value]], None]
"""Emits in an op's place. The dictionary leads from old values to new, and takes the results."""
Plan: TypeAlias = Mapping[Op, Emitter | None]
"""An op that maps to None is dropped, and one that is absent is kept."""
Users: TypeAlias = Mapping[Value, list[Op | None]]
"""The op of the block behind each use of a value; None where the block yields it."""


def regroup(module: Module, planner: Callable[[Block, Users], Plan]) -> Module:
    """The module itself, if there was nothing to do."""

    def visit(block: Block, values: dict[Value, Value]) -> Block:
        plan = planner(block, _users(block))
        builder = Builder()
        for op in block.ops:
            if op not in plan:
                changes: dict[str, Any] = {"operands": tuple(values.get(v, v) for v in op.operands)}
                if not op.isolated:
                    changes |= {name: visit(getattr(op, name), values) for name in op.region_names}
                if all(new == getattr(op, name) for name, new in changes.items()):
                    builder.append(op)
                    continue
                values.update(zip(op.results, builder.append(replace(op, **changes)), strict=True))
            elif emitter := plan[op]:
                builder.origin = op.origin
                emitter(builder, values)
        new = builder.finish(block.arguments, (values.get(v, v) for v in block.results))
        return block if (new.ops, new.results) == (block.ops, block.results) else new

    bodies = [prune(visit(f.body, {})) for f in module.functions]
    if bodies == [f.body for f in module.functions]:
        return module
    functions = map(Function.with_body, module.functions, bodies)
    return replace(module, functions=tuple(functions))


def _users(block: Block) -> Users:
    users: dict[Value, list[Op | None]] = defaultdict(list)
    for op in block.ops:
        for value in used_values(op):
            users[value].append(op)
    for value in block.results:
        users[value].append(None)
    return users
