"""Keeps the packed copies of a module's weights in step with the tensors that they come from."""

import weakref
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain, compress

import torch
from torch.fx import Graph, Node

from tilewright.api.weightless import Weightless
from tilewright.frontends.torch.importer import Order, name_of
from tilewright.frontends.torch.metadata import as_array, example, hint
from tilewright.ir.types import Array
from tilewright.runtime.model import Model
from tilewright.torch.checksum import Watch

_LEAST_REUSE = 16
"""Packing a weight, and then watching it, pays if each element takes part in this many products."""
_PRODUCTS = {"aten.mm.default": -1, "aten.addmm.default": -1, "aten.convolution.default": 1}
"""The axis of each op's result that runs over features."""


def worth_watching(graph: Graph, weights: Collection[Node]) -> set[Node]:
    """Any other weight is an input like the rest, and is read in place."""
    reuse = {
        node: hint(example(node).numel()) // max(hint(example(node).shape[axis]), 1)
        for node in graph.nodes
        if (axis := _PRODUCTS.get(name_of(node))) is not None
    }
    seldom = [node for node, count in reuse.items() if count < _LEAST_REUSE]
    if len(seldom) == len(reuse):
        return set()
    operands = [x for node in seldom for x in node.all_input_nodes]
    return set(weights) - set(map(_viewed, operands))


def _viewed(node: Node) -> Node:
    while getattr(node.target, "is_view", False):
        node = node.all_input_nodes[0]
    return node


@dataclass(frozen=True, slots=True)
class Weight:
    name: str
    order: Order
    stored: torch.Tensor | None
    """The tensor, if the graph is tied to it. Otherwise each call passes one."""


def views(weights: Sequence[Weight], passed: Sequence[torch.Tensor]) -> dict[str, Array]:
    """Each weight's memory by its name, with the axes in the order that they have there."""
    rest = iter(passed)
    arrays = ((w, as_array(next(rest) if w.stored is None else w.stored)) for w in weights)
    return {w.name: array.transpose(w.order) if w.order else array for w, array in arrays}


@dataclass(frozen=True, slots=True)
class _Binding:
    model: Model
    addresses: list[int]
    watch: Watch
    checksums: bytes
    owners: list[weakref.ref[torch.Tensor]]


class Bindings:
    """Modules of one class share a graph, so each set of tensors has a binding while it lives."""

    def __init__(self, code: Weightless, weights: Sequence[Weight], frozen: bool) -> None:
        self._code, self._weights = code, weights
        # A write through `.data` or NumPy leaves `_version` alone, so only the contents tell.
        self._watched = [] if frozen else code.packed
        read = {*self._watched, *code.in_place}
        self._is_read = [w.name in read for w in weights if w.stored is None]
        self._stored = [w.stored for w in weights if w.stored is not None and w.name in read]
        self._bound: dict[tuple[int, ...], _Binding] = {}

    def model_for(self, tensors: Sequence[torch.Tensor]) -> Model:
        key, threads = tuple(map(id, tensors)), torch.get_num_threads()
        read = chain(compress(tensors, self._is_read), self._stored)
        addresses = list(map(torch.Tensor.data_ptr, read))
        binding = self._bound.get(key)
        if (
            binding is None
            or binding.addresses != addresses
            or binding.checksums != binding.watch.checksums(threads)
        ):
            del binding
            self._bound.pop(key, None)  # The old copies go before the new ones come.
            binding = self._bound[key] = self._bind(key, tensors, addresses, threads)
        if binding.model.threads != threads:
            binding.model.threads = threads
        return binding.model

    def _bind(
        self,
        key: tuple[int, ...],
        tensors: Sequence[torch.Tensor],
        addresses: list[int],
        threads: int,
    ) -> _Binding:
        arrays = views(self._weights, tensors)
        model, bindings = self._code.bind(arrays, threads), weakref.ref(self)
        watch = Watch([arrays[name] for name in self._watched])

        def forget(_: object) -> None:
            if alive := bindings():
                alive._bound.pop(key, None)

        owners = [weakref.ref(x, forget) for x in tensors]
        return _Binding(model, addresses, watch, watch.checksums(threads), owners)
