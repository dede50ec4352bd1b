"""Parses affine maps, and the expressions over named symbols that extend their syntax."""

import math
import operator
from collections.abc import Callable, Mapping

from tilewright.ir import dims
from tilewright.ir.dims import Apply, Dim, Symbol
from tilewright.ir.maps import LOOPS, MAX_LOOPS
from tilewright.mlir.limits import MAX_EXPRESSION, MAX_NESTING
from tilewright.mlir.syntax.scanner import WORD, Scanner
from tilewright.mlir.syntax.tree import AffineMap

_PRODUCTS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "*": operator.mul,
    "floordiv": dims.floordiv,
    "ceildiv": dims.ceildiv,
    "mod": dims.mod,
}


def weight(dim: Dim, depth: int = 0) -> int:
    """How large an expression is. One that is too deep or overflows counts as too large."""
    total = 0
    for atoms, factor in dims.terms_of(dim):
        if abs(factor) > 2**63 or depth > MAX_NESTING:
            return MAX_EXPRESSION + 1
        total += max(len(atoms), 1)
        for atom in atoms:
            if isinstance(atom, Apply) and total <= MAX_EXPRESSION:
                total += weight(atom.left, depth + 1) + weight(atom.right, depth + 1)
    return max(total, 1)


def parse_affine_map(scanner: Scanner) -> AffineMap:
    """`(dimensions)[symbols] -> (results)`."""
    start = scanner.position
    loops = scanner.items("(", scanner.word, ")")
    symbols = scanner.items("[", scanner.word, "]") if scanner.peek("[") else []
    if len(loops) > MAX_LOOPS:
        scanner.fail(f"a map has at most {MAX_LOOPS} dimensions", start)
    variables = (*LOOPS[: len(loops)], *(Symbol(name, -math.inf) for name in symbols))
    names = dict(zip((*loops, *symbols), variables, strict=True))
    if len(names) < len(variables):
        scanner.fail("this map names a variable twice", start)
    scanner.expect("->")
    results = scanner.items("(", lambda: parse_expression(scanner, names), ")")
    return AffineMap(len(loops), variables, tuple(results))


def parse_expression(scanner: Scanner, names: Mapping[str, Symbol]) -> Dim:
    with scanner.nested():
        terms = [_product(scanner, names)]
        while sign := scanner.accept("+") - scanner.accept("-"):
            terms.append(_product(scanner, names) * sign)
        total = dims.total(terms)
        _limit(scanner, weight(total))
    return total


def _limit(scanner: Scanner, size: int) -> None:
    if size > MAX_EXPRESSION:
        scanner.fail("this index expression is too large")


def _product(scanner: Scanner, names: Mapping[str, Symbol]) -> Dim:
    left = _factor(scanner, names)
    while name := next(filter(scanner.accept, _PRODUCTS), None):
        position, right = scanner.position, _factor(scanner, names)
        if name != "*" and isinstance(right, int) and right <= 0:
            scanner.fail(f"{name} needs a positive divisor, found {right}", position)
        _limit(scanner, weight(left) * weight(right))
        left = _PRODUCTS[name](left, right)
    return left


def _factor(scanner: Scanner, names: Mapping[str, Symbol]) -> Dim:
    sign = 1
    while scanner.accept("-"):
        sign = -sign
    if scanner.accept("("):
        inner = parse_expression(scanner, names)
        scanner.expect(")")
        return inner * sign
    word = scanner.match(WORD)
    if word is None:
        return scanner.integer() * sign
    if word[0] in names:
        return names[word[0]] * sign
    if word[0] not in ("min", "max"):
        scanner.fail(f"{word[0]} is not declared", word.start())
    scanner.expect("(")
    left = parse_expression(scanner, names)
    scanner.expect(",")
    right = parse_expression(scanner, names)
    scanner.expect(")")
    return (dims.minimum if word[0] == "min" else dims.maximum)(left, right) * sign
