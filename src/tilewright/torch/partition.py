"""Cuts a graph into parts that compile, and the ops between them that stay in PyTorch.

Views and sizes belong to no one part. Each part repeats the views that it reads, and PyTorch takes
those that leave a part. So they cost no copy, and results alias as they do in eager mode.
"""

import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from tilewright.errors import UnsupportedError
from tilewright.frontends.torch.importer import is_number, name_of, rule_for
from tilewright.frontends.torch.metadata import (
    dtype_of,
    example,
    expression,
    expressions_in,
    is_polynomial,
    tensors_in,
)

_BOOKKEEPING = ("aten._assert", "aten.sym_constrain", "aten._local_scalar_dense")
"""Ops that belong in PyTorch, and so call for no warning."""


class Kind(Enum):
    COMPILED = auto()
    VIEW = auto()
    PASSIVE = auto()
    """An input or a number, which PyTorch provides wherever it is first needed."""
    EAGER = auto()


@dataclass(eq=False)
class Part:
    nodes: list[Node] = field(default_factory=list)
    inputs: list[Node] = field(default_factory=list)
    outputs: list[Node] = field(default_factory=list)


class Partition:
    def __init__(self, graph: Graph, refused: Collection[Node], eager_random: bool) -> None:
        self._graph, self._refused, self._eager_random = graph, refused, eager_random
        self._kinds: dict[Node, Kind] = {}
        self._steps: list[Part | Node] = []
        self._definitions: dict[Any, Node] = {}
        self.missing: list[Node] = []
        """The ops that stay in PyTorch because they cannot be compiled."""
        for node in graph.nodes:
            self._place(node)
        for step in self._steps:
            if isinstance(step, Part):
                self._find_inputs(step)
        self._needed = self._needed_outside()
        self.parts = [step for step in self._steps if isinstance(step, Part)]
        for part in self.parts:
            compiled = (node for node in part.nodes if self._kinds[node] is Kind.COMPILED)
            part.outputs = [node for node in compiled if node in self._needed]

    def assemble(self, segments: Sequence[Any], attributes: Mapping[str, Any]) -> GraphModule:
        """The graph with a call in the place of each part. A segment chooses its arguments."""
        graph, calls = Graph(), dict(zip(self.parts, segments, strict=True))
        inputs = self._graph.find_nodes(op="placeholder")
        copies = {node: graph.node_copy(node) for node in inputs}

        def copy(node: Node) -> Node:
            if node not in copies:
                copies[node] = graph.node_copy(node, copy)
            return copies[node]

        for step in self._steps:
            if isinstance(step, Node):
                copy(step)
            elif step.outputs:
                arguments = tuple(map(copy, calls[step].arguments))
                results = graph.call_function(calls[step].__call__, arguments)
                for position, node in enumerate(step.outputs):
                    copies[node] = graph.call_function(operator.getitem, (results, position))
        return GraphModule(self._graph.owning_module or dict(attributes), graph)

    def _place(self, node: Node) -> None:
        kind = self._kinds[node] = self._kind(node)
        if kind is Kind.EAGER:
            self._steps.append(node)
        elif kind is Kind.COMPILED:
            if not self._steps or not isinstance(part := self._steps[-1], Part):
                self._steps.append(part := Part())
            part.nodes.append(node)
        outside = all(self._kinds[x] in (Kind.EAGER, Kind.PASSIVE) for x in node.all_input_nodes)
        if isinstance(example(node), torch.SymInt) and (outside or kind is Kind.EAGER):
            self._definitions.setdefault(expression(example(node)), node)

    def _kind(self, node: Node) -> Kind:
        target: Any = node.target
        if node.op != "call_function":
            return Kind.EAGER if node.op == "output" else Kind.PASSIVE
        if target is operator.getitem:
            kind = self._kinds[node.all_input_nodes[0]]
            return Kind.PASSIVE if kind is Kind.EAGER or node in self._refused else kind
        if name_of(node).startswith("aten._assert_tensor_metadata"):
            return Kind.PASSIVE
        if name_of(node).startswith(_BOOKKEEPING):
            return Kind.EAGER
        if is_number(node):
            # One that no part can work out must be ready before the part that takes it starts.
            taken = not is_polynomial(example(node)) and any(rule_for(u.target) for u in node.users)
            return Kind.EAGER if taken else Kind.PASSIVE
        if self._eager_random and torch.Tag.nondeterministic_seeded in getattr(target, "tags", ()):
            return Kind.EAGER
        if node in self._refused or rule_for(target) is None or not _has_plain_tensors(node):
            self.missing.append(node)
            return Kind.EAGER
        return Kind.VIEW if target.is_view else Kind.COMPILED

    def _find_inputs(self, part: Part) -> None:
        """Also put the views that the part reads before the ops that read them."""
        inside, inputs, pending = set(part.nodes), set(), list(part.nodes)
        while pending:
            for node in pending.pop().all_input_nodes:
                if node in inside or is_polynomial(example(node)):
                    continue
                if self._kinds[node] is Kind.VIEW:
                    inside.add(node)
                    pending.append(node)
                else:
                    inputs.add(node)
        every = {x for node in inside for x in (node, *node.all_input_nodes)}
        sizes = expressions_in([example(node) for node in every])
        symbols = {symbol for size in sizes for symbol in size.free_symbols}
        symbols -= set(expressions_in([example(node) for node in inputs]))
        # Nodes compare by their places in the graph.
        part.nodes = sorted(inside)
        part.inputs = sorted(inputs) + sorted(
            self._definitions[s] for s in symbols & {*self._definitions}
        )

    def _needed_outside(self) -> set[Node]:
        needed: set[Node] = set()
        for step in self._steps:
            needed.update(step.inputs if isinstance(step, Part) else [step])
        for node in reversed(self._kinds):
            if node in needed and self._kinds[node] is not Kind.COMPILED:
                needed.update(node.all_input_nodes)
        return needed


def _has_plain_tensors(node: Node) -> bool:
    try:
        for tensor in tensors_in([example(x) for x in (node, *node.all_input_nodes)]):
            dtype_of(tensor)
    except UnsupportedError:
        return False
    return True
