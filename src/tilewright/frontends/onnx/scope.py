"""The state of an import: what names stand for, and what is known about their contents."""

from __future__ import annotations

import itertools
import math
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import onnx

from tilewright.errors import ParseError, UnsupportedError
from tilewright.frontends.library.creation import constant
from tilewright.frontends.library.dtypes import INT64
from tilewright.frontends.library.folding import Folder, Unknown
from tilewright.frontends.library.quantized import Quantized
from tilewright.frontends.library.sizes import (
    Broadcast,
    BroadcastBuilder,
    is_unwieldy,
    require_at_most,
)
from tilewright.frontends.library.tensor import Tensor
from tilewright.frontends.onnx.limits import LONGEST_SHAPE, require_within
from tilewright.frontends.onnx.loading import TensorReader
from tilewright.frontends.onnx.signature import NeedsInputs
from tilewright.ir import dims
from tilewright.ir.clone import used_symbols, used_values
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim, Expr, Symbol
from tilewright.ir.types import Array

Item: TypeAlias = Tensor | list[Tensor] | None
"""What a name stands for. Sequences and optionals exist only during the import."""

_LARGEST_SIZE = 2**40


def is_data(dim: Dim) -> bool:
    """Whether an expression holds an element of a tensor, which may have any sign."""
    return any(symbol.low < 0 for symbol in dims.symbols_of(dim))


@dataclass(frozen=True)
class Context:
    """What all graphs of one import share."""

    reader: TensorReader
    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]
    inputs: Mapping[Value, str]
    run_graph: Callable[[Scope, onnx.GraphProto, Sequence[Item]], list[Item]]
    visits: Iterator[int]
    """Runs out when the import has visited as many nodes as it may."""
    folder: Folder = field(default_factory=Folder)
    dequantized: dict[Value, Quantized] = field(default_factory=dict)
    unrounded: dict[Value, Tensor] = field(default_factory=dict)
    """For each sum of 16-bit floats, the f32 that it was rounded from."""
    serials: Iterator[int] = field(default_factory=itertools.count)


@dataclass(frozen=True)
class Scope:
    context: Context
    builder: BroadcastBuilder
    opsets: Mapping[str, int]
    names: ChainMap[str, Item] = field(default_factory=ChainMap)
    bound: dict[Unknown | Expr, Dim] = field(default_factory=dict)
    """The symbols that were given to data, and to sizes computed from data."""
    computed: dict[Hashable, Sequence[Item]] = field(default_factory=dict)
    """The outputs of the nodes that this builder has imported."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """The attributes of the call, inside a function."""

    def region(self) -> Scope:
        """A scope for a branch or a loop's body, with a builder of its own."""
        builder = BroadcastBuilder(self.builder.origin, dict(self.builder.broadcasts))
        return replace(self, builder=builder, bound=dict(self.bound), computed={})

    def run(self, graph: onnx.GraphProto, inputs: Sequence[Item] = ()) -> list[Item]:
        return self.context.run_graph(replace(self, names=self.names.new_child()), graph, inputs)

    def lookup(self, name: str) -> Item:
        if name not in self.names:
            raise ParseError(f"{name!r} is not defined by any input, initializer or node")
        item = self.names[name]
        if isinstance(item, list):
            is_local = not item or item[0].builder is self.builder
            return item if is_local else [x.within(self.builder) for x in item]
        return item if item is None or item.builder is self.builder else item.within(self.builder)

    def constant(self, array: Array, name: str = "constant") -> Tensor:
        # Subgraphs and functions may use one name for different weights.
        return constant(self.builder, array, f"{name}#{next(self.context.serials)}")

    def known(self, x: Tensor) -> Array | None:
        """The elements of `x`, if they are the same in every run."""
        array = self.context.folder.contents(x.value)
        return None if array is None or array.dtype == object else array.view(x.dtype)

    def static(self, x: Tensor, what: str) -> Array:
        array = self.known(x)
        if array is None:
            raise self.needs(x, what)
        return array

    def needs(self, x: Tensor, what: str, shape_only: bool = False) -> UnsupportedError:
        """The refusal for when a rank or an axis depends on `x`, or just on its shape."""
        inputs = self.context.inputs
        sources = {symbol: source for source, symbol in self.bound.items()}
        pending: list[Value | Dim] = [*x.shape] if shape_only else [x.value]
        seen: set[Value | Dim] = set()
        while pending:
            if (item := pending.pop()) in seen:
                continue
            seen.add(item)
            if isinstance(item, Value):
                pending += [*used_values(item.op), *used_symbols(item.op)] if item.op else []
            elif (source := sources.get(item)) is not None:
                pending.append(source.value if isinstance(source, Unknown) else source)
            elif isinstance(item, Broadcast):
                pending += item.sources
            else:
                pending += dims.symbols_of(item)
        values = [name for value, name in inputs.items() if value in seen]
        shapes = [name for value, name in inputs.items() if seen & dims.symbols_of(*value.shape)]
        message = f"{what} must be known at compile time"
        if not values and not shapes:
            return UnsupportedError(message)
        return NeedsInputs(f"{message}, but depends on {values + shapes}", values, shapes)

    def elements(self, x: Tensor) -> list[Dim]:
        """The elements of a small tensor as expressions. One that is data gets a symbol."""
        if not isinstance(x.size, int):
            raise self.needs(x, "the length of a shape", shape_only=True)
        require_within(x.size, LONGEST_SHAPE, "the length of a shape")
        flat = x.astype(INT64).reshape((x.size,))
        array = self.context.folder.contents(flat.value)
        items = (
            [Unknown(flat.value, (i,)) for i in range(x.size)] if array is None else array.tolist()
        )
        for item in items:
            if isinstance(item, Unknown) and item not in self.bound:
                number = (
                    self.builder.extract(item.value, item.position)
                    if item.value.type is not item.value.element
                    else item.value
                )
                self.bound[item] = self.builder.bind(number, Symbol("value", -math.inf))
        return [self.bound[item] if isinstance(item, Unknown) else item for item in items]

    def size(self, dim: Dim) -> Dim:
        """An expression that is about to be used as a size, checked not to be negative."""
        if isinstance(dim, Expr) and dim in self.bound:
            return self.bound[dim]
        require_at_most(self.builder, 0, dim, f"the size {dim} is negative")
        if isinstance(dim, int) or not is_data(dim):
            return dim
        require_at_most(self.builder, dim, _LARGEST_SIZE, "a size is too large")
        return self._named(dim, Symbol("size"))

    def shortened(self, size: Dim) -> Dim:
        """A symbol in place of a long expression, which would grow with every later node."""
        if isinstance(size, int) or not is_unwieldy(size):
            return size
        low, high = dims.bounds(size)
        return self._named(
            size, Symbol("size", max(low, 0), high if high < _LARGEST_SIZE else math.inf)
        )

    def _named(self, size: Expr, symbol: Symbol) -> Dim:
        if size not in self.bound:
            self.bound[size] = self.builder.bind(self.builder.dim(size), symbol)
        return self.bound[size]
