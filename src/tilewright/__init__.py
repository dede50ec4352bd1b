"""Tilewright: an optimising tensor compiler for CPUs.

Names are imported on first use, so that running a compiled model does not load the compiler.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tilewright.errors import (
    ArtifactError,
    Error,
    InputError,
    ParseError,
    RunError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from tilewright.api import Model, TensorSpec, compile, load, parse
    from tilewright.mlir import print_module
    from tilewright.passes import run_pass, run_passes

__version__ = "0.1.0"
__all__ = [
    "ArtifactError",
    "Error",
    "InputError",
    "Model",
    "ParseError",
    "RunError",
    "TensorSpec",
    "UnsupportedError",
    "compile",
    "load",
    "parse",
    "print_module",
    "run_pass",
    "run_passes",
]
_HOMES = {"print_module": "mlir", "run_pass": "passes", "run_passes": "passes"}


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module(f"tilewright.{_HOMES.get(name, 'api')}"), name)
    if name in ("onnx", "jax", "torch"):
        return import_module(f"tilewright.{name}")
    raise AttributeError(f"module 'tilewright' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
