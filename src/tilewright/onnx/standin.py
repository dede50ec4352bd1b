"""Makes `import onnxruntime` give Tilewright, for libraries that import it themselves."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from tilewright.errors import InputError
from tilewright.onnx import exceptions

API_VERSION = "1.32.0"
"""The release of ONNX Runtime whose interface is followed. Libraries compare against it."""

_MODULES = (
    "onnxruntime",
    "onnxruntime.capi",
    "onnxruntime.capi._pybind_state",
    "onnxruntime.capi.onnxruntime_pybind11_state",
    "onnxruntime.capi.onnxruntime_inference_collection",
)


def install() -> None:
    """Call it before importing the library. Calling it again does nothing."""
    package = importlib.import_module("tilewright.onnx")
    if (current := sys.modules.get("onnxruntime")) is not None:
        if getattr(current, "InferenceSession", None) is package.InferenceSession:
            return
        raise InputError(
            "onnxruntime is imported already, and its importers would go on using it: "
            "call tilewright.onnx.install() before importing them"
        )
    names: dict[str, Any] = {name: getattr(package, name) for name in package.__all__}
    names |= {name: kind for name, kind in vars(exceptions).items() if isinstance(kind, type)}
    for name in _MODULES:
        module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
        vars(module).update(names, __version__=API_VERSION)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, module)
