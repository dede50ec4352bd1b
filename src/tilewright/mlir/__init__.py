"""MLIR text in and out."""

from tilewright.mlir.printing.module import print_module

__all__ = ["print_module"]
