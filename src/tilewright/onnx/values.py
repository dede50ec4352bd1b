"""`OrtValue` and `IOBinding`. On a CPU they only hold NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.onnx.exceptions import InvalidArgument
from tilewright.runtime.memory import Array

_ELEMENT_NAMES = {"float32": "float", "float64": "double"}


def type_name(dtype: np.dtype[Any] | None) -> str:
    name = "undefined" if dtype is None else dtype.name
    return f"tensor({_ELEMENT_NAMES.get(name, name)})"


def _require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise InvalidArgument(f"expected the device 'cpu', found {device_type!r}")


class OrtValue:
    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, array: Array, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _require_cpu(device_type)
        return cls(array)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, element_type), device_type)

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(self._array.dtype)

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def update_inplace(self, array: Array) -> None:
        if (array.shape, array.dtype) != (self._array.shape, self._array.dtype):
            expected, found = (f"{x.dtype}{list(x.shape)}" for x in (self._array, array))
            raise InvalidArgument(f"the value holds {expected}, which cannot take {found}")
        self._array[...] = array


class IOBinding:
    def __init__(self) -> None:
        self.inputs: dict[str, Array | OrtValue] = {}
        self.places: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, value: Array | OrtValue) -> None:
        self.inputs[name] = value

    bind_ortvalue_input = bind_cpu_input

    def bind_output(self, name: str, device_type: str = "cpu", device_id: int = 0) -> None:
        _require_cpu(device_type)
        self.places[name] = None

    def bind_ortvalue_output(self, name: str, value: OrtValue) -> None:
        self.places[name] = value

    def deliver(self, arrays: Sequence[Array]) -> None:
        self._results = []
        for place, array in zip(self.places.values(), arrays, strict=True):
            if place is not None:
                place.update_inplace(array)
            self._results.append(place or OrtValue(array))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.places.clear()

    def synchronize_inputs(self) -> None:
        """There is no device to wait for."""

    synchronize_outputs = synchronize_inputs
