"""The ONNX importer: a table of rules over the shared library of tensor functions."""

from tilewright.frontends.onnx.model import import_onnx
from tilewright.frontends.onnx.signature import NeedsInputs

__all__ = ["NeedsInputs", "import_onnx"]
