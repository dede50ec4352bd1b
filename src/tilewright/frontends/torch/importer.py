"""Builds a function from the nodes of a graph, and notes those that it cannot take."""

import operator
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch.fx import Node, map_arg

from tilewright.errors import ParseError, UnsupportedError
from tilewright.frontends.library.dtypes import FLOAT64, INT64, UINT64, DType, element_of
from tilewright.frontends.library.tensor import Tensor, conform
from tilewright.frontends.torch.call import Call
from tilewright.frontends.torch.metadata import (
    SYMBOLIC,
    dtype_of,
    example,
    expression,
    tensors_in,
    to_dim,
)
from tilewright.frontends.torch.rules import RULES
from tilewright.ir.builder import Builder
from tilewright.ir.core import Function, Location, Module, Port, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.maps import invert
from tilewright.ir.rewrite import prune
from tilewright.ir.types import TensorType

Order = Sequence[int] | None
"""The axes of a tensor from the outermost in memory. None stands for row-major."""


def rule_for(target: Any) -> Any:
    if not isinstance(target, torch._ops.OpOverload):
        return None
    name = str(target).removeprefix("aten.")
    return RULES.get(name, RULES.get(name.rpartition(".")[0]))


def is_number(node: Node) -> bool:
    return isinstance(example(node), (*SYMBOLIC, int, float))


def name_of(node: Node) -> str:
    is_op = isinstance(node.target, torch._ops.OperatorBase)
    return str(node.target) if is_op else getattr(node.target, "__name__", str(node.target))


class Importer:
    def __init__(self, guarded: bool) -> None:
        """`guarded` says that the caller has checked the ranges that tracing assumed of sizes."""
        self.builder = Builder()
        self.items: dict[Node, Any] = {}
        self.sizes: dict[Any, Dim] = {}
        self.refused: dict[Node, str] = {}
        self.takes_seed = False
        """Whether there is one more argument, the last, from which random ops start."""
        self._guarded = guarded
        self._arguments: list[tuple[Tensor, str]] = []
        self._draws = 0

    def take(self, inputs: Sequence[tuple[Node, Order]]) -> None:
        """Make the function's arguments. A number is passed as a tensor of rank 0."""
        tensors = []
        for node, order in inputs:
            if is_number(node):
                self._take_number(node)
                continue
            fake = example(node)
            order = order or range(fake.ndim)
            shape = [self._size(fake.shape[axis]) for axis in order]
            x = self._argument(node.name, shape, dtype_of(fake))
            tensors.append((node, x.transpose(invert(order))))
        # A size such as s0 * s1 has had a symbol of its own, which its factors can now replace.
        for expr in [expr for expr in self.sizes if not expr.is_Symbol]:
            alone = self.sizes.pop(expr)
            try:
                to_dim(expr, self.sizes)
            except UnsupportedError:
                self.sizes[expr] = alone
        for node, x in tensors:
            self.items[node] = conform(x, [self._dim(size) for size in example(node).shape])

    def run(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self.builder.origin = (Location(node.name),)
            try:
                self.items[node] = self._apply(node)
            except (UnsupportedError, ParseError) as error:
                self.refused[node] = f"{name_of(node)} ({error})" if str(error) else name_of(node)
                # A stand-in lets the rest be tried, so that all refusals are found at once.
                with suppress(UnsupportedError):
                    self.items[node] = self._stand_in(example(node))

    def finish(self, outputs: Sequence[tuple[Tensor, str]]) -> Module:
        values = [x.value for x, _ in self._arguments], [x.value for x, _ in outputs]
        ports = (
            tuple(Port(name, x.unsigned) for x, name in xs) for xs in (self._arguments, outputs)
        )
        inputs, results = ports
        return Module((Function("main", prune(self.builder.finish(*values)), inputs, results),))

    def value(self, node: Node) -> Any:
        if node in self.items:
            return self.items[node]
        number = example(node)
        if isinstance(number, torch.SymInt):
            return self._dim(number)
        if isinstance(number, int | float):
            return number
        raise UnsupportedError(f"it uses {name_of(node)}")

    def _dim(self, size: Any) -> Dim:
        return size if isinstance(size, int) else to_dim(expression(size), self.sizes)

    def _size(self, size: Any) -> Dim:
        expr = expression(size)
        if expr.is_Integer:
            return int(expr)
        if expr not in self.sizes:
            self.sizes[expr] = Symbol(str(expr), max(self._least(size), 0))
        return self.sizes[expr]

    def _least(self, size: Any) -> float:
        """Knowing that a size is 2 or more rules out that it broadcasts."""
        if self._guarded and size.node.hint is not None:
            return float(size.node.shape_env.bound_sympy(expression(size)).lower)
        return float("-inf")

    def _take_number(self, node: Node) -> None:
        number = example(node)
        x = self._argument(node.name, (), FLOAT64 if isinstance(number, torch.SymFloat) else INT64)
        if not isinstance(number, torch.SymInt):
            self.items[node] = x
        elif expression(number) not in self.sizes:
            symbol = Symbol(str(number), self._least(number))
            self.sizes[expression(number)] = self.builder.bind(x.at().value, symbol)

    def _argument(self, name: str, shape: Sequence[Dim], dtype: DType) -> Tensor:
        x = Tensor(self.builder, Value(TensorType(tuple(shape), element_of(dtype))), dtype)
        self._arguments.append((x, name))
        return x

    def _seed(self) -> Tensor | None:
        if not self._guarded:
            return None
        if not self.takes_seed:
            self._argument("seed", (), INT64)
        self.takes_seed, self._draws = True, self._draws + 1
        return self._arguments[-1][0].at().astype(UINT64) + self._draws

    def _apply(self, node: Node) -> Any:
        target: Any = node.target
        if target is operator.getitem:
            return self.value(node.all_input_nodes[0])[node.args[1]]
        if (rule := rule_for(target)) is None:
            raise UnsupportedError
        for tensor in tensors_in([example(x) for x in (node, *node.all_input_nodes)]):
            dtype_of(tensor)
        given, named = map_arg(node.args, self.value), dict(map_arg(node.kwargs, self.value))
        arguments = list(given)
        for parameter in target._schema.arguments[len(given) :]:
            value = named.setdefault(parameter.name, parameter.default_value)
            arguments += [] if parameter.kwarg_only else [value]
        if named.get("generator") is not None:
            raise UnsupportedError("with a generator")
        call = Call(node, self.builder, named, self.sizes, self._seed)
        return self._typed(call, rule(call, *arguments), example(node))

    def _typed(self, call: Call, result: Any, fake: Any) -> Any:
        if isinstance(fake, tuple | list):
            return [self._typed(call, *pair) for pair in zip(result, fake, strict=True)]
        if result is None or fake is None:
            return None
        x, shape = result.astype(dtype_of(fake)), call.shape_of(fake)
        return x.reshape(shape) if self._guarded and x.rank == len(shape) else conform(x, shape)

    def _stand_in(self, fake: Any) -> Any:
        if isinstance(fake, tuple | list):
            return [self._stand_in(part) for part in fake]
        if not isinstance(fake, torch.Tensor):
            raise UnsupportedError
        dtype, shape = dtype_of(fake), [self._dim(size) for size in fake.shape]
        return Tensor(self.builder, self.builder.empty(shape, element_of(dtype)), dtype)
