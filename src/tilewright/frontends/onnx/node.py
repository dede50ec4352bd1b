"""A node as its rule sees it, and the tables that hold rules."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from tilewright.errors import ParseError, UnsupportedError
from tilewright.frontends.library.dtypes import DType
from tilewright.frontends.library.quantized import Quantized
from tilewright.frontends.library.tensor import Tensor
from tilewright.frontends.onnx.loading import dtype_of
from tilewright.frontends.onnx.scope import Item, Scope
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.dims import Dim

T = TypeVar("T")


@dataclass(frozen=True)
class Node:
    """Attributes have their version's defaults. Those that later became inputs are inputs."""

    scope: Scope
    op: str
    version: int
    inputs: Sequence[Item]
    attributes: Mapping[str, Any]
    outputs: Sequence[str]

    @property
    def builder(self) -> Builder:
        return self.scope.builder

    def __getitem__(self, position: int) -> Tensor:
        tensor = self.optional(position)
        if tensor is None:
            raise ParseError(f"input {position} is missing")
        return tensor

    def optional(self, position: int) -> Tensor | None:
        item = self.inputs[position] if position < len(self.inputs) else None
        if isinstance(item, list):
            raise UnsupportedError(f"input {position} is a sequence, where a tensor is expected")
        return item

    def tensors(self, start: int = 0) -> list[Tensor]:
        return [self[position] for position in range(start, len(self.inputs))]

    def quantized_pair(self, depth: Dim) -> tuple[Quantized, Quantized] | None:
        """What the first two inputs were dequantized from, if `depth` of their products fit i32."""
        a, b = (self.scope.context.dequantized.get(self[i].value) for i in (0, 1))
        if a is None or b is None or not dims.at_most(depth * 255 * 255, 2**31 - 1):
            return None
        return a.map(lambda x: x.within(self.builder)), b.map(lambda x: x.within(self.builder))

    def refuse(self, *inputs: int, **attributes: Any) -> None:
        """Refuse these optional inputs, and any other value for these attributes."""
        for position in inputs:
            if self.optional(position) is not None:
                raise UnsupportedError(f"input {position} is not supported")
        for name, value in attributes.items():
            self.choice(name, {value: None}, value)

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and bool(self.outputs[output])

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def attribute(self, name: str) -> Any:
        if name not in self.attributes:
            raise ParseError(f"the attribute {name} is missing")
        return self.attributes[name]

    def choice(self, name: str, options: Mapping[Any, T], default: Any = None) -> T:
        value = self.get(name, default)
        if value not in options:
            raise UnsupportedError(f"{name} is {value!r}, but must be one of {list(options)}")
        return options[value]

    def dtype(self, name: str, default: DType) -> DType:
        return dtype_of(self.get(name)) if self.get(name) else default

    def dims(self, position: int, default: Sequence[Dim] | None = None) -> list[Dim]:
        """An input's elements as expressions, of any sign."""
        if default is not None and self.optional(position) is None:
            return list(default)
        return self.scope.elements(self[position])

    def dim(self, position: int, default: Dim | None = None) -> Dim:
        (dim,) = self.dims(position, None if default is None else [default])
        return dim

    def sizes(self, position: int) -> list[Dim]:
        return [self.scope.size(dim) for dim in self.dims(position)]

    def ints(self, position: int, default: Sequence[int] = ()) -> list[int]:
        """An input that decides a rank or an axis, so that its value is needed now."""
        x = self.optional(position)
        if x is None:
            return list(default)
        return [] if x.size == 0 else list(map(int, self.scope.static(x, f"input {position}").flat))


Rule: TypeAlias = Callable[[Node], Item | tuple[Item, ...]]
"""Returns the output, or a tuple of the outputs. Any beyond those that the node has are dropped."""
AnyRule = TypeVar("AnyRule", bound=Rule)


class Rules(dict[str, Rule]):
    """Rules by the name of their op."""

    def add(self, *ops: str) -> Callable[[AnyRule], AnyRule]:
        def register(rule: AnyRule) -> AnyRule:
            self.update(dict.fromkeys(ops, rule))
            return rule

        return register
