"""Keeps the packed copies of a module's weights in step with the tensors that they come from."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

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

    def view(self, tensor: torch.Tensor) -> Array:
        array = as_array(tensor)
        return array.transpose(self.order) if self.order else array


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
        self._is_read = [weight.name in read for weight in weights]
        self._bound: dict[tuple[int, ...], _Binding] = {}

    def model_for(self, tensors: Sequence[torch.Tensor]) -> Model:
        key, threads = tuple(map(id, tensors)), torch.get_num_threads()
        addresses = list(map(torch.Tensor.data_ptr, compress(tensors, self._is_read)))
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
        arrays = {w.name: w.view(x) for w, x in zip(self._weights, tensors, strict=True)}
        watch = Watch([arrays[name] for name in self._watched])
        checksums, bindings = watch.checksums(threads), weakref.ref(self)

        def forget(_: object) -> None:
            if alive := bindings():
                alive._bound.pop(key, None)

        owners = [weakref.ref(x, forget) for x in tensors]
        return _Binding(self._code.bind(arrays, threads), addresses, watch, checksums, owners)
