"""Applies a rule to every op of a program, in order, and drops what is then unused."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from tilewright.ir.builder import Builder
from tilewright.ir.clone import count_uses, own_symbols, used_values
from tilewright.ir.core import Block, Module, Op, Origin, Value
from tilewright.ir.dims import Dim, symbols_of
from tilewright.ir.scalar import Bind


@dataclass(frozen=True, slots=True)
class Declined:
    """A rule's answer for an op of its kind that it leaves alone."""

    reason: str


@dataclass(frozen=True, slots=True)
class Remark:
    origin: Origin
    reason: str


class Rewriter(Builder):
    """The builder that a rule emits into."""

    def __init__(self, counts: Counter[Value]) -> None:
        super().__init__()
        self._counts = counts

    def uses(self, value: Value) -> int:
        """How often `value` was used when the pass began. One that a rule made counts as once."""
        return self._counts.get(value, 1)


Rewrite: TypeAlias = Sequence[Value] | Declined | None
"""The values that replace an op's results, or why it stays; None if it is of no interest."""
Rule: TypeAlias = Callable[[Rewriter, Op], Rewrite]


def rewrite(module: Module, rule: Rule, remarks: list[Remark] | None = None) -> Module:
    functions = (f.with_body(rewrite_block(f.body, rule, remarks)) for f in module.functions)
    return replace(module, functions=tuple(functions))


def rewrite_block(block: Block, rule: Rule, remarks: list[Remark] | None = None) -> Block:
    """The rule sees each op once, after its operands and its control-flow regions are rewritten.

    It does not see the ops that it emits, nor those in isolated regions.
    """
    counts = count_uses(block)
    values: dict[Value, Value] = {}

    def visit(block: Block) -> Block:
        builder = Rewriter(counts)
        for old in block.ops:
            changes: dict[str, Any] = {}
            if not values.keys().isdisjoint(old.operands):
                changes["operands"] = tuple([values.get(v, v) for v in old.operands])
            for name in () if old.isolated else old.region_names:
                if (region := visit(getattr(old, name))) is not getattr(old, name):
                    changes[name] = region
            op = replace(old, **changes) if changes else old
            for before, after in zip(old.results, op.results, strict=True):
                counts[after] = counts[before]
            builder.origin = op.origin
            results = rule(builder, op)
            if results is None and op is old:
                builder.append(op)
                continue
            if isinstance(results, Declined) and remarks is not None:
                remarks.append(Remark(op.origin, results.reason))
            if results is None or isinstance(results, Declined):
                results = builder.append(op)
            for before, kept, after in zip(old.results, op.results, results, strict=True):
                if after is not before:
                    values[before] = after
                if after is not kept:
                    counts[after] = counts.get(after, 1) - 1 + counts[before]
        new = builder.finish(block.arguments, (values.get(v, v) for v in block.results))
        return block if (new.ops, new.results) == (block.ops, block.results) else prune(new)

    rewritten = visit(block)
    return prune(block) if rewritten is block else rewritten


def has_effects(op: Op) -> bool:
    return op.has_effects or (
        not op.isolated and any(has_effects(inner) for r in op.regions for inner in r.ops)
    )


def prune(block: Block) -> Block:
    """The block without the ops that nothing needs. Those in regions stay as they are."""
    live = set(block.results)
    symbols: set[Dim] = set(symbols_of(*(n for result in block.results for n in result.shape)))
    kept: list[Op] = []
    unread: list[Op] = []

    def is_mentioned(symbol: Dim) -> bool:
        """Reads only as far as the first mention, which tends to be near."""
        while symbol not in symbols and unread:
            op = unread.pop()
            symbols.update(own_symbols(op))
            for region in op.regions:
                unread.extend(reversed(region.ops))
        return symbol in symbols

    for op in reversed(block.ops):
        if isinstance(op, Bind):
            needed = is_mentioned(op.symbol)
        else:
            needed = not live.isdisjoint(op.results) or has_effects(op)
            # Control flow can bind a symbol too, through the shape of a result.
            if not needed and op.regions and not op.isolated:
                given = {size for operand in op.operands for size in operand.shape}
                sizes = {size for r in op.results for size in r.shape if not isinstance(size, int)}
                needed = any(map(is_mentioned, sizes - given))
        if needed:
            kept.append(op)
            unread.append(op)
            live.update(used_values(op))
    if len(kept) == len(block.ops):
        return block
    return Block(block.arguments, tuple(reversed(kept)), block.results)
