"""Scalar ops on sizes that are not known until the run. None stands for "cannot tell"."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tilewright.frontends.library.sizes import is_unwieldy
from tilewright.ir import dims
from tilewright.ir.dims import Dim, Expr

# Sizes times a float with so few fractional bits are exact, so no rounding has to be modelled.
_FINEST = 1024


@dataclass(frozen=True, slots=True)
class Ratio:
    """A float that was computed from sizes."""

    numerator: Dim
    denominator: int = 1


def as_ratio(x: Any) -> Ratio | None:
    """`x` as a ratio that floating point holds exactly."""
    if isinstance(x, float) and abs(x) < 2**24:
        x = Ratio(*x.as_integer_ratio())
    return x if isinstance(x, Ratio) and _FINEST % x.denominator == 0 else None


def truncated_quotient(a: Dim, b: Dim) -> Dim | None:
    if not dims.at_most(1, b):
        return None
    if dims.at_most(0, a):
        return a // b
    return dims.maximum(a, 0) // b - dims.maximum(-a, 0) // b


def arith(name: str, operands: list[Any]) -> Any:
    result = _arith(name, operands)
    size = result.numerator if isinstance(result, Ratio) else result
    return None if isinstance(size, Expr) and is_unwieldy(size) else result


def _arith(name: str, operands: list[Any]) -> Any:
    match name, operands:
        case "select", [bool(condition), then, otherwise]:
            return then if condition else otherwise
        case "select", [_, then, otherwise]:
            return then if then == otherwise else None
        case "andi" | "ori", [bool(known), other] | [other, bool(known)]:
            return other if known == (name == "andi") else known
        case "floor", [Ratio(numerator, denominator)]:
            return Ratio(numerator // denominator)
        case "ceil", [Ratio(numerator, denominator)]:
            return Ratio(dims.ceildiv(numerator, denominator))
        case "absi", [Expr() as a]:
            return dims.maximum(a, -a)
        case _, [int() | Expr() as a, int() | Expr() as b]:
            return _integer(name, a, b)
        case _, [a, b]:
            left, right = as_ratio(a), as_ratio(b)
            return _float(name, left, right) if left and right else None
    return None


def _integer(name: str, a: Dim, b: Dim) -> Dim | None:
    match name:
        case "addi":
            return a + b
        case "subi":
            return a - b
        case "muli":
            return a * b
        case "maxsi":
            return dims.maximum(a, b)
        case "minsi":
            return dims.minimum(a, b)
        case "divsi":
            return truncated_quotient(a, b)
        case "remsi" if dims.at_most(0, a) and dims.at_most(0, b):
            return a % b
    return None


def _float(name: str, a: Ratio, b: Ratio) -> Ratio | None:
    left, right = a.numerator * b.denominator, b.numerator * a.denominator
    both = a.denominator * b.denominator
    match name:
        case "addf":
            return Ratio(left + right, both)
        case "subf":
            return Ratio(left - right, both)
        case "mulf":
            return Ratio(a.numerator * b.numerator, both)
        case "divf" if isinstance(right, int) and right > 0:
            return Ratio(left, right)
    return None


def cast(name: str, x: Any, bits: int) -> Any:
    """`bits` is the width of the result. 32 bits are taken to hold any size."""
    match name, x:
        case "index_cast" | "extsi" | "trunci", Expr() if bits >= 32:
            return x
        case "sitofp", Expr() if bits >= 32:
            return Ratio(x)
        case "extf" | "truncf", Ratio() if bits >= 32:
            return x
        case "fptosi", Ratio(numerator, denominator) if bits >= 32:
            return truncated_quotient(numerator, denominator)
    return None


def compare(predicate: str, a: Any, b: Any) -> bool | None:
    if not isinstance(a, int | Expr) or not isinstance(b, int | Expr):
        return None
    match predicate:
        case "eq" | "ne":
            differ = dims.at_most(a + 1, b) or dims.at_most(b + 1, a)
            return (predicate == "ne") == differ if differ or a == b else None
        case "sle":
            return True if dims.at_most(a, b) else False if dims.at_most(b + 1, a) else None
        case "slt":
            return compare("sle", a + 1, b)
        case "sge" | "sgt":
            return compare(predicate.replace("g", "l"), b, a)
    return None
