"""Views a DLPack tensor as an array. NumPy does that, but for bfloat16, which it does not know."""

import ctypes
from typing import Any

import numpy as np

from tilewright.dtypes import dtype_named
from tilewright.runtime.memory import Array

_UINT, _BFLOAT = 1, 4
_TYPE_CODE_OFFSET = 20
"""In a DLTensor, the type's code follows the data pointer, the device and the rank."""

_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _AsIntegers:
    """Exports a tensor, relabelling bfloat16 as uint16."""

    def __init__(self, tensor: Any) -> None:
        self.tensor, self.relabelled = tensor, False

    def __dlpack__(self, **_: object) -> Any:
        capsule = self.tensor.__dlpack__()
        code = ctypes.c_uint8.from_address(_contents(capsule, b"dltensor") + _TYPE_CODE_OFFSET)
        if code.value == _BFLOAT:
            code.value, self.relabelled = _UINT, True
        return capsule


def from_dlpack(tensor: Any) -> Array:
    if getattr(tensor, "requires_grad", False):
        tensor = tensor.detach()
    # PyTorch negates some views lazily, and exports them without the sign.
    if hasattr(tensor, "resolve_neg"):
        tensor = tensor.resolve_neg()
    try:
        return np.from_dlpack(tensor)
    except (RuntimeError, BufferError):
        exporter = _AsIntegers(tensor)
        array = np.from_dlpack(exporter)
        return array.view(dtype_named("bfloat16")) if exporter.relabelled else array
