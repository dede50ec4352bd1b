"""MLIR text in and out."""

from tilewright.mlir.printing.module import print_module
from tilewright.mlir.reading.module import parse

__all__ = ["parse", "print_module"]
