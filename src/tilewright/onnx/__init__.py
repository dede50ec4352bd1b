"""For users of ONNX: a stand-in for ONNX Runtime's session, and `tilewright.onnx.backend`."""

import importlib
from types import ModuleType

from tilewright.onnx.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from tilewright.onnx.session import InferenceSession, ModelMetadata, NodeArg
from tilewright.onnx.standin import API_VERSION, install
from tilewright.onnx.values import IOBinding, OrtValue

__version__ = API_VERSION
__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


def __getattr__(name: str) -> ModuleType:
    # The backend imports onnx, which a session that starts from the cache can do without.
    if name == "backend":
        return importlib.import_module("tilewright.onnx.backend")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
