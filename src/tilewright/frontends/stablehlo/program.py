"""A StableHLO program as plain data, so that only the reader depends on jaxlib."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tilewright.ir.core import Location
from tilewright.ir.types import Scalar


@dataclass(frozen=True, slots=True)
class Shaped:
    """A ranked tensor type. A dynamic size is None."""

    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]

    @property
    def element(self) -> Scalar:
        return Scalar.of(self.dtype)

    @property
    def unsigned(self) -> bool:
        """Booleans order and extend as unsigned integers do."""
        return self.dtype.kind in "ub"


@dataclass(frozen=True, slots=True)
class Foreign:
    """A type that the IR cannot hold, and why."""

    reason: str


SourceType: TypeAlias = "Shaped | Foreign | tuple[SourceType, ...]"
"""A token carries no data, so it is the empty tuple."""


@dataclass(frozen=True, eq=False, slots=True)
class Variable:
    type: SourceType

    @property
    def shaped(self) -> Shaped:
        assert isinstance(self.type, Shaped), f"{self.type} is not a tensor"
        return self.type


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """An op. Its attributes are numbers, strings, arrays, tuples and dictionaries."""

    name: str
    operands: tuple[Variable, ...]
    results: tuple[Variable, ...]
    attributes: Mapping[str, Any]
    regions: tuple[Region, ...]
    location: Location

    def __getitem__(self, name: str) -> Any:
        return self.attributes[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    @property
    def result(self) -> Shaped:
        return self.results[0].shaped


@dataclass(frozen=True, eq=False, slots=True)
class Region:
    arguments: tuple[Variable, ...]
    nodes: tuple[Node, ...]
    results: tuple[Variable, ...]

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()


@dataclass(frozen=True, slots=True)
class Program:
    functions: Mapping[str, Region]
    public: tuple[str, ...]
    attributes: Mapping[str, Any]

    @property
    def is_for_xla(self) -> bool:
        """Whether JAX made it. JAX relies on what XLA does where the specification differs."""
        return "mhlo.num_partitions" in self.attributes


def leaves(type_: SourceType) -> Iterator[Shaped | Foreign]:
    """The types within nested tuples, in order."""
    if isinstance(type_, tuple):
        for part in type_:
            yield from leaves(part)
    else:
        yield type_
