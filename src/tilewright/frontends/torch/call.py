"""What a rule is given.

A rule takes a `Call` and then the op's positional arguments, with the defaults filled in. Sizes
come as `Dim`s. What it returns is converted to the dtype that PyTorch has worked out.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from torch.fx import Node

from tilewright.frontends.library.creation import full
from tilewright.frontends.library.dtypes import DType
from tilewright.frontends.library.tensor import Tensor, index
from tilewright.frontends.torch.metadata import dtype_of, example, expression, tensors_in, to_dim
from tilewright.ir.builder import Builder
from tilewright.ir.dims import Dim, Expr

Rule = TypeVar("Rule", bound=Callable[..., Any])


class Rules(dict[str, Callable[..., Any]]):
    """Rules by the name of an op, such as `max`, or of one overload, such as `max.dim`."""

    def __call__(self, names: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            self.update(dict.fromkeys(names.split(), rule))
            return rule

        return register


@dataclass(frozen=True)
class Call:
    node: Node
    builder: Builder
    keywords: Mapping[str, Any]
    sizes: dict[Any, Dim]
    seed: Callable[[], Tensor | None]
    """Gives a new seed for a random op, or None if the run is to draw one."""

    @property
    def dtype(self) -> DType:
        return dtype_of(tensors_in(example(self.node))[0])

    @property
    def shape(self) -> list[Dim]:
        """Of the first result."""
        return self.shape_of(tensors_in(example(self.node))[0])

    def shape_of(self, tensor: Any) -> list[Dim]:
        return [
            n if isinstance(n, int) else to_dim(expression(n), self.sizes) for n in tensor.shape
        ]

    def wants(self, position: int) -> bool:
        """Whether one of several results is used."""
        return any(user.args[1:] == (position,) and user.users for user in self.node.users)

    def tensor(self, value: Any, dtype: DType) -> Tensor:
        """A tensor, a number or a size, as a tensor of this dtype."""
        if isinstance(value, Tensor):
            return value.astype(dtype)
        number = index(self.builder, value) if isinstance(value, Expr) else value
        return full(self.builder, (), number, dtype)
