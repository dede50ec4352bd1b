"""Runs tensor-level IR with NumPy. It folds constants and is the tests' oracle."""

from tilewright.ir.interpreter.machine import evaluate_op, interpret

__all__ = ["evaluate_op", "interpret"]
