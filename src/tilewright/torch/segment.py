"""One compiled part of a graph, as a function from tensors to tensors."""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from tilewright.api.weightless import Weightless
from tilewright.frontends.torch.importer import Importer, Order, is_number
from tilewright.frontends.torch.metadata import example, memory_order
from tilewright.ir.builder import Builder
from tilewright.ir.clone import inline
from tilewright.ir.core import Module
from tilewright.ir.maps import invert
from tilewright.ir.tensor import Parameter
from tilewright.ir.types import Array
from tilewright.pipeline import seldom_collecting
from tilewright.torch.partition import Part
from tilewright.torch.weights import Bindings, Weight, views

Reader = Callable[[Any], torch.Tensor]


@dataclass(frozen=True, slots=True)
class Settings:
    frozen: bool
    eager_random: bool
    precision: str
    cache: bool


class Segment:
    """Tensors cross in the order that their axes have in memory, so channels-last needs no copy."""

    def __init__(
        self,
        part: Part,
        weights: Collection[Node],
        attributes: Mapping[str, torch.Tensor],
        settings: Settings,
    ) -> None:
        inputs = [(node, _order(node)) for node in part.inputs]
        importer = Importer(guarded=True)
        importer.take(inputs)
        importer.run(part.nodes)
        self.refused = importer.refused
        if self.refused:
            return
        outputs = [(node, _order(node)) for node in part.outputs if example(node) is not None]
        values = ((importer.items[node], node.name, order) for node, order in outputs)
        self._module = importer.finish(
            [(x.transpose(order) if order else x, name) for x, name, order in values]
        )
        packed = {node for node, _ in inputs if node in weights and _is_packable(example(node))}
        self._weights = {
            position: Weight(node.name, order, attributes.get(str(node.target)))
            for position, (node, order) in enumerate(inputs)
            if node in packed
        }
        self._readers = [_reader(example(x), order) for x, order in inputs if x not in packed]
        self.arguments = [node for node in part.inputs if node not in packed]
        """What a call takes: the inputs, and then the weights that are not attributes."""
        self.arguments += [part.inputs[i] for i, w in self._weights.items() if w.stored is None]
        self._writers = [_writer(example(node), order) for node, order in outputs]
        self._absent = [i for i, node in enumerate(part.outputs) if example(node) is None]
        self._takes_seed, self._settings = importer.takes_seed, settings
        self._bindings: Bindings | None = None
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any) -> list[torch.Tensor | None]:
        weights = arguments[len(self._readers) :]
        model = (self._bindings or self._compile(weights)).model_for(weights)
        tensors = [read(x) for read, x in zip(self._readers, arguments, strict=False)]
        if self._takes_seed:
            tensors.append(torch.randint(2**62, (), device="cpu"))
        arrays = model.run_unchecked([x.data_ptr() for x in tensors], [x.shape for x in tensors])
        results: list[torch.Tensor | None] = [
            write(x) for write, x in zip(self._writers, arrays, strict=True)
        ]
        for position in self._absent:
            results.insert(position, None)
        return results

    @seldom_collecting()
    def _compile(self, tensors: Sequence[torch.Tensor]) -> Bindings:
        """This waits for the first call, because tracing never sees the weights' values."""
        with self._lock:
            if self._bindings is None:
                weights = list(self._weights.values())
                arrays = dict(zip(self._weights, views(weights, tensors).values(), strict=True))
                module, settings = _with_parameters(self._module, arrays), self._settings
                fixed = settings.frozen and not tensors
                code = Weightless(module, settings.precision, settings.cache, fixed)
                self._bindings = Bindings(code, weights, settings.frozen)
            return self._bindings


def _order(node: Node) -> Order:
    fake = example(node)
    order = None if fake is None or is_number(node) else memory_order(fake)
    return None if order is None or list(order) == sorted(order) else order


def _is_packable(fake: Any) -> bool:
    if not isinstance(fake, torch.Tensor) or not all(isinstance(n, int) for n in fake.shape):
        return False
    return fake.numel() > 0 and memory_order(fake) is not None


def _with_parameters(module: Module, arrays: dict[int, Array]) -> Module:
    """Turn the arguments at these positions into weights."""
    main, builder = module["main"], Builder()
    values = list(main.body.arguments)
    for position, array in arrays.items():
        name, type_ = main.inputs[position].name, values[position].type
        stored = array.view(type_.element.dtype())
        values[position] = builder.value(Parameter, (), type_, name, stored)
    kept = [position for position in range(len(values)) if position not in arrays]
    body = builder.finish((values[i] for i in kept), inline(builder, main.body, values))
    return Module((replace(main, body=body, inputs=tuple(main.inputs[i] for i in kept)),))


def _reader(fake: Any, order: Order) -> Reader:
    if not isinstance(fake, torch.Tensor):
        dtype = torch.float64 if isinstance(fake, torch.SymFloat | float) else torch.int64
        return lambda number: torch.tensor(number, dtype=dtype, device="cpu")
    if order is None:
        return _dense
    return lambda x: _dense(x.permute(order))


def _dense(x: torch.Tensor) -> torch.Tensor:
    return x if x.is_contiguous() and not x.is_neg() else x.resolve_neg().contiguous()


def _writer(fake: torch.Tensor, order: Order) -> Callable[[Array], torch.Tensor]:
    """The result is no view in autograd's eyes, so that the caller may change it in place."""
    axes = invert(order) if order else None

    def write(array: Array) -> torch.Tensor:
        return torch.from_numpy(array.transpose(axes) if axes else array)

    if fake.dtype == torch.bfloat16:
        return lambda array: write(array.view(np.int16)).view(torch.bfloat16)
    return write
