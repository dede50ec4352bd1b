"""What the parts of the interpreter share: the values of symbols, and a way to run a body."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tilewright.ir.core import Block
from tilewright.ir.dims import Apply, Atom, Dim, Expr, Symbol
from tilewright.ir.types import Array

Symbols: TypeAlias = dict[Symbol, Any]
"""Each symbol's integer. Inside a body that runs for many points at once, it may be an array."""
Run: TypeAlias = Callable[[Block, Sequence[Array], Symbols], list[Array]]


def value_of(dim: Dim, symbols: Symbols) -> Any:
    if not isinstance(dim, Expr):
        return dim
    if isinstance(dim, Atom):
        return _atom(dim, symbols)
    result = 0
    for atoms, factor in dim.terms:
        term = factor
        for atom in atoms:
            term = term * _atom(atom, symbols)
        result = result + term
    return result


def integers(dims: Sequence[Dim], symbols: Symbols) -> tuple[int, ...]:
    return tuple([int(value_of(dim, symbols)) for dim in dims])


def _atom(atom: Atom, symbols: Symbols) -> Any:
    if isinstance(atom, Symbol):
        return symbols[atom]
    assert isinstance(atom, Apply)
    left, right = value_of(atom.left, symbols), value_of(atom.right, symbols)
    match atom.operation:
        case "floordiv":
            return np.floor_divide(left, right)
        case "mod":
            return np.where(right == 0, left, np.mod(left, right))
        case "min":
            return np.minimum(left, right)
        case "max":
            return np.maximum(left, right)
