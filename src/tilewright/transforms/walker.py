"""Copies a program op by op, for passes that replace symbols as well as values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from tilewright.ir.builder import Builder
from tilewright.ir.clone import attribute_names, clone, map_dims, used_symbols
from tilewright.ir.control import For
from tilewright.ir.core import Block, Op, Value
from tilewright.ir.dims import Dim, Symbol, substitute
from tilewright.ir.rewrite import prune
from tilewright.ir.scalar import Bind


class Walker(Builder):
    """Subclasses override `translate`, which sees an op after its operands and its regions."""

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[Value, Value] = {}
        self.symbols: dict[Symbol, Dim] = {}
        self.original: Op | None = None
        """The op that is being translated, as it was before the walk."""
        self._bound: dict[Symbol, None] = {}

    def translate(self, op: Op) -> Sequence[Value]:
        return self.append(op)

    def walk(self, block: Block, bound: Iterable[Symbol] = ()) -> Block:
        """The translated block, without what it does not need."""
        outer, self.ops = self.ops, []
        scopes: list[dict[Symbol, Any]] = [self.symbols, self._bound]
        counts = list(map(len, scopes))
        self._bound.update(dict.fromkeys(bound))
        arguments = block.arguments
        if self.symbols:
            arguments = tuple(Value(self._substituted(argument.type)) for argument in arguments)
            self.values.update(zip(block.arguments, arguments, strict=True))
        self._bound.update((n, None) for a in arguments for n in a.shape if isinstance(n, Symbol))
        for old in block.ops:
            op = self._updated(old)
            self.origin, self.original = op.origin, old
            if isinstance(op, Bind):
                self._bound[op.symbol] = None
            for before, kept, after in zip(
                old.results, op.results, self.translate(op), strict=True
            ):
                after = self._adopt(kept, after)
                if after is not before:
                    self.values[before] = after
        result = self.finish(arguments, [self.values.get(v, v) for v in block.results])
        self.ops = outer
        # Copying these for each region would take time quadratic in the program.
        for scope, count in zip(scopes, counts, strict=True):
            while len(scope) > count:
                scope.popitem()
        return prune(result)

    def _substituted(self, item: Any) -> Any:
        return map_dims(item, lambda dim: substitute(dim, self.symbols))

    def _updated(self, op: Op) -> Op:
        if op.isolated or not op.region_names:
            if self.symbols and not self.symbols.keys().isdisjoint(used_symbols(op)):
                return clone(op, {v: self.values.get(v, v) for v in op.operands}, self.symbols)
            if self.values.keys().isdisjoint(op.operands):
                return op
            return replace(op, operands=tuple([self.values.get(v, v) for v in op.operands]))
        names = ("types", *attribute_names(type(op)))
        changes = {name: self._substituted(getattr(op, name)) for name in names}
        changes["operands"] = tuple([self.values.get(v, v) for v in op.operands])
        for name in op.region_names:
            changes[name] = self.walk(getattr(op, name), [op.index] if isinstance(op, For) else ())
        return replace(op, **changes)

    def _adopt(self, old: Value, new: Value) -> Value:
        """`new` in place of `old`. A symbol that `old` bound stands for the size that `new` has."""
        for declared, actual in zip(old.shape, new.shape, strict=True):
            if isinstance(declared, Symbol) and declared not in self._bound:
                self._bound[declared] = None
                if declared != actual:
                    self.symbols[declared] = actual
        return new if new.shape == old.shape else self.reshape(new, self._substituted(old.shape))
