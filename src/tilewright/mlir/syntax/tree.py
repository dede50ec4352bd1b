"""MLIR as it is written. An op in custom form gives the same tree as its generic form.

An attribute is a bool, a number, a str, a tuple, a dict, None for `unit`, or a class below.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from tilewright.ir.core import Location
from tilewright.ir.dims import Dim, Symbol

Attribute: TypeAlias = Any
Place: TypeAlias = tuple[Location | str, ...]
"""Locations, and the names of aliases that stand for more. Those may be defined later."""

DYNAMIC = -(2**63)
"""In a list of static sizes, stands for the next operand."""


@dataclass(frozen=True, slots=True)
class WrittenType:
    """`element` is the whole name of a scalar or of a dialect's type. A `?` is None."""

    kind: Literal["scalar", "tensor", "vector", "memref", "other"]
    element: str
    shape: tuple[int | None, ...] = ()
    encoding: Attribute = None

    def __str__(self) -> str:
        sizes = "".join(f"{'?' if size is None else size}x" for size in self.shape)
        suffix = "" if self.encoding is None else ", #encoding"
        plain = self.kind in ("scalar", "other")
        return self.element if plain else f"{self.kind}<{sizes}{self.element}{suffix}>"


@dataclass(frozen=True, slots=True)
class FunctionType:
    inputs: tuple[WrittenType, ...]
    results: tuple[WrittenType, ...]


class Bits(int):
    """An integer in hexadecimal, which spells a float by its bits."""


@dataclass(frozen=True, slots=True)
class Typed:
    value: int | float
    type: WrittenType


@dataclass(frozen=True, slots=True, eq=False)
class Elements:
    """A tensor constant, not yet decoded: the span of its contents, or the name of a resource."""

    type: WrittenType
    span: tuple[int, int]
    resource: str | None = None
    sparse: bool = False


@dataclass(frozen=True, slots=True)
class AffineMap:
    """`variables` are the dimensions, which are the IR's loops, and then the symbols."""

    dimensions: int
    variables: tuple[Symbol, ...]
    results: tuple[Dim, ...]


@dataclass(frozen=True, slots=True)
class Opaque:
    """`#name<body>`, where the body is a dict if we know its syntax and text if not."""

    name: str
    body: Attribute
    type: WrittenType | None = None


@dataclass(slots=True, eq=False)
class Name:
    """An SSA value."""

    text: str
    type: WrittenType


@dataclass(slots=True, eq=False)
class Region:
    arguments: list[Name] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)

    def walk(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield operation
            for region in operation.regions:
                yield from region.walk()


@dataclass(slots=True, eq=False)
class Operation:
    name: str
    position: int
    operands: list[Name] = field(default_factory=list)
    results: list[Name] = field(default_factory=list)
    attributes: dict[str, Attribute] = field(default_factory=dict)
    spans: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Where each attribute's value stands in the text."""
    regions: list[Region] = field(default_factory=list)
    place: Place = ()
    refusal: Exception | None = None
    """Why a function's body was skipped. It is raised only if the function is needed."""

    def add_results(self, *types: WrittenType) -> None:
        self.results += [Name("", type_) for type_ in types]


def scalar(name: str) -> WrittenType:
    return WrittenType("scalar", name)
