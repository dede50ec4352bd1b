"""Applies rules to the ops of a region. Calls are inlined on the way.

A tensor of rank 0 is held as a scalar wherever it can be. Loop counters then need no kernels, and
the region of a reduction or a sort comes out as the scalar body that the IR wants.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from tilewright.errors import ParseError, UnsupportedError
from tilewright.frontends.library.creation import as_scalar, full
from tilewright.frontends.library.tensor import Tensor, conform
from tilewright.frontends.stablehlo.program import Node, Program, Region, Shaped, Variable
from tilewright.frontends.stablehlo.shapes import Shapes
from tilewright.ir.builder import Builder
from tilewright.ir.dims import Dim
from tilewright.ir.scalar import Constant
from tilewright.ir.tensor import Fill
from tilewright.ir.types import Scalar

Item: TypeAlias = "Tensor | tuple[Item, ...]"
Rule: TypeAlias = "Callable[[Site], Tensor | Sequence[Item]]"


class OutsideValue(Exception):
    """An isolated body uses a value from outside that is not a constant."""


class Rules(dict[str, Rule]):
    """A table of rules by op name. An instance is also the decorator that adds to it."""

    def __call__(self, names: str) -> Callable[[Rule], Rule]:
        """A name without a dialect is StableHLO's, and `@name` is the target of a custom call."""

        def register(rule: Rule) -> Rule:
            for name in names.split():
                self[name if "." in name or name[0] == "@" else f"stablehlo.{name}"] = rule
            return rule

        return register


def rule_name(node: Node) -> str:
    return f"@{node['call_target_name']}" if node.name == "stablehlo.custom_call" else node.name


def as_tensor(x: Tensor) -> Tensor:
    return full(x.builder, (), x, x.dtype) if isinstance(x.value.type, Scalar) else x


def lowered(x: Tensor) -> Tensor:
    """A tensor of rank 0 as a scalar, and any other as it is."""
    if x.rank:
        return x
    if isinstance(x.value.op, Fill):
        return x.with_value(x.value.op.operands[0])
    return as_scalar(x.builder, x, x.dtype)


def flatten(items: Iterable[Item]) -> Iterator[Tensor]:
    for item in items:
        if isinstance(item, tuple):
            yield from flatten(item)
        else:
            yield item


def unflatten(variables: Iterable[Variable], tensors: Iterable[Tensor]) -> list[Item]:
    remaining = iter(tensors)

    def build(type_: object) -> Item:
        return tuple(map(build, type_)) if isinstance(type_, tuple) else next(remaining)

    return [build(variable.type) for variable in variables]


def declared(x: Tensor, type_: Shaped) -> Tensor:
    """`x` with the sizes that its type in the source fixes."""
    if x.shape == type_.shape:
        return x
    sizes = zip(x.shape, type_.shape, strict=True)
    return conform(x, [found if size is None else size for found, size in sizes])


@dataclass(frozen=True)
class Scope:
    """The values of one call of a function."""

    program: Program
    rules: Mapping[str, Rule]
    shapes: Shapes = field(default_factory=Shapes)
    weights: dict[Node, str] = field(default_factory=dict)
    items: dict[Variable, Item] = field(default_factory=dict)
    producers: dict[Variable, Node] = field(default_factory=dict)
    outer: Scope | None = None
    """The scope around an isolated body, from which only constants may be used."""

    def lookup(self, variable: Variable, builder: Builder) -> Item:
        if variable in self.items:
            return _within(self.items[variable], builder)
        assert self.outer is not None
        found = self.outer.lookup(variable, builder)
        if not isinstance(found, Tensor) or not isinstance(found.value.op, Constant):
            raise OutsideValue
        return found.with_value(builder.append(replace(found.value.op))[0])

    def run(self, region: Region, builder: Builder, arguments: Iterable[Item]) -> list[Item]:
        self.items.update(zip(region.arguments, arguments, strict=True))
        origin = builder.origin
        for node in region.nodes:
            builder.origin = origin if self.outer else (node.location,)
            try:
                results = self.apply(node, builder)
            except (ParseError, UnsupportedError) as error:
                if not getattr(error, "placed", False):
                    error.args = (f"{node.location}: {node.name}: {error}",)
                    vars(error)["placed"] = True
                raise
            self.items.update(zip(node.results, results, strict=True))
            self.producers.update(dict.fromkeys(node.results, node))
        builder.origin = origin
        return [self.lookup(result, builder) for result in region.results]

    def apply(self, node: Node, builder: Builder) -> list[Item]:
        items = [self.lookup(operand, builder) for operand in node.operands]
        results = self.rules[rule_name(node)](Site(node, items, builder, self))
        return [
            declared(x, result.shaped) if isinstance(x, Tensor) else x
            for x, result in zip(
                [results] if isinstance(results, Tensor) else results, node.results, strict=True
            )
        ]


def _within(item: Item, builder: Builder) -> Item:
    if isinstance(item, tuple):
        return tuple(_within(part, builder) for part in item)
    return item if item.builder is builder else item.within(builder)


@dataclass(frozen=True)
class Site:
    """One use of an op: what a rule is given."""

    node: Node
    items: Sequence[Item]
    builder: Builder
    scope: Scope

    def __getitem__(self, name: str) -> Any:
        return self.node[name]

    @property
    def operands(self) -> list[Tensor]:
        """Each as it is held: one of rank 0 may be a scalar."""
        return list(flatten(self.items))

    @property
    def tensors(self) -> list[Tensor]:
        return [as_tensor(x) for x in flatten(self.items)]

    @property
    def x(self) -> Tensor:
        return as_tensor(self.operands[0])

    def integers(self, x: Tensor) -> list[Dim]:
        """The elements of a small tensor of integers, as expressions."""
        return self.scope.shapes.integers(as_tensor(x))

    def shape(self, x: Tensor) -> list[Dim]:
        """The shape that the operand `x` gives to the result."""
        return [self.scope.shapes.size(self.builder, size) for size in self.integers(x)]

    def static_shape(self, result: int = 0) -> list[Dim]:
        shape = self.node.results[result].shaped.shape
        if None in shape:
            raise UnsupportedError("the result needs a static shape")
        return [size or 0 for size in shape]

    def call(self, name: str, builder: Builder, arguments: Sequence[Item]) -> list[Item]:
        scope = replace(self.scope, items={}, producers={})
        return scope.run(self.scope.program.functions[name], builder, arguments)
