"""The SSA skeleton: values, ops, blocks, functions and modules. All of it is immutable.

Symbols are scoped like values. One is bound by a `Bind` op, as the index of a loop, or by first
standing alone as a dimension in the type of a block's argument or of a control-flow op's result.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, TypeAlias

from tilewright.ir.dims import Dim
from tilewright.ir.types import Scalar, TensorType, Type


@dataclass(frozen=True, slots=True)
class Location:
    """Where an op came from: a node's name, or a file's name with a line and a column."""

    name: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return f"{self.name}:{self.line}:{self.column}" if self.line else self.name


Origin: TypeAlias = tuple[Location, ...]
"""An op that is made from several others has all of their locations."""


class Value:
    """Result number `position` of `op`, or a block's argument if `op` is None."""

    __slots__ = ("op", "position", "type")
    __match_args__ = ("op",)

    def __init__(self, type_: Type, op: Op | None = None, position: int = 0) -> None:
        self.type, self.op, self.position = type_, op, position

    @property
    def tensor(self) -> TensorType:
        assert isinstance(self.type, TensorType), f"{self.type} is not a tensor"
        return self.type

    @property
    def shape(self) -> tuple[Dim, ...]:
        return self.type.shape if isinstance(self.type, TensorType) else ()

    @property
    def element(self) -> Scalar:
        return self.type.element

    def __repr__(self) -> str:
        return f"<{type(self.op).__name__ if self.op else 'argument'}: {self.type}>"


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """What all ops share. Each kind adds its attributes and regions as fields.

    `dataclasses.replace` gives a changed copy, with results of its own.
    """

    operands: tuple[Value, ...]
    types: tuple[Type, ...]
    origin: Origin = field(default=(), kw_only=True)
    results: tuple[Value, ...] = field(init=False)

    region_names: ClassVar[tuple[str, ...]] = ()
    isolated: ClassVar[bool] = False
    """Whether the regions use no value from outside. They may still use symbols."""
    has_effects: ClassVar[bool] = False
    """Whether the op must stay, once and in order, even if nothing uses its results."""

    def __post_init__(self) -> None:
        results = tuple([Value(type_, self, i) for i, type_ in enumerate(self.types)])
        object.__setattr__(self, "results", results)

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def regions(self) -> tuple[Block, ...]:
        names = self.region_names
        return tuple([getattr(self, name) for name in names]) if names else ()

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self.operands} -> {self.types}"


@dataclass(frozen=True, eq=False)
class Block:
    """Ops in order, and the values that they yield. Ops may share an isolated block."""

    arguments: tuple[Value, ...]
    ops: tuple[Op, ...]
    results: tuple[Value, ...]

    def walk(self) -> Iterator[Op]:
        """Every op, each before the ops of its regions."""
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


@dataclass(frozen=True, slots=True)
class Port:
    """What a caller knows about an argument or a result, beyond its type."""

    name: str
    unsigned: bool = False


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    body: Block
    inputs: tuple[Port, ...] = ()
    outputs: tuple[Port, ...] = ()
    public: bool = True

    def with_body(self, body: Block) -> Function:
        return replace(self, body=body)


@dataclass(frozen=True, eq=False)
class Module:
    functions: tuple[Function, ...]
    metadata: Mapping[str, str] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Function:
        return {function.name: function for function in self.functions}[name]
