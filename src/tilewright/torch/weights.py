"""Keeps the packed copies of a module's weights in step with the tensors that they come from."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, compress

import torch

from tilewright.api.weightless import Weightless
from tilewright.frontends.torch.importer import Order
from tilewright.frontends.torch.metadata import as_array
from tilewright.ir.types import Array
from tilewright.runtime.model import Model
from tilewright.torch.checksum import Watch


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
        watch = Watch([arrays[name] for name in self._watched])
        checksums, bindings = watch.checksums(threads), weakref.ref(self)

        def forget(_: object) -> None:
            if alive := bindings():
                alive._bound.pop(key, None)

        owners = [weakref.ref(x, forget) for x in tensors]
        return _Binding(self._code.bind(arrays, threads), addresses, watch, checksums, owners)
