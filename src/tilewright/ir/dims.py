"""Integer expressions over symbols: sizes, offsets, indexing maps and loop bounds.

A `Dim` is an `int` or an `Expr`. An `Expr` is a polynomial in canonical form, so expressions that
are equal by the ring laws compare equal. Its variables, the atoms, are symbols and the four
operations that a polynomial cannot hold: floor division, modulo, minimum and maximum.
Division by zero gives zero, and `x % 0` is `x`; but `(a * b) // b` is `a` whatever `b` is.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import attrgetter
from typing import Any, Literal, TypeAlias

Monomial: TypeAlias = tuple["Atom", ...]
Terms: TypeAlias = Sequence[tuple[Monomial, int]]
Operation: TypeAlias = Literal["floordiv", "mod", "min", "max"]

# Orders the atoms of a polynomial. Only the relative order of two symbols is ever observed.
_serials = itertools.count()
_KEY = attrgetter("key")
_NO_SYMBOLS: frozenset[Symbol] = frozenset()


class Expr:
    """A sum of `terms`, each a product of atoms with an integer coefficient."""

    __slots__ = ("_hash", "key", "symbols", "terms")
    terms: tuple[tuple[Monomial, int], ...]
    symbols: frozenset[Symbol]
    key: tuple[Any, ...]

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms
        self.symbols = _NO_SYMBOLS.union(*[a.symbols for atoms, _ in terms for a in atoms])
        self.key = (2, tuple([(tuple([a.key for a in atoms]), n) for atoms, n in terms]))
        self._hash = hash(self.key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expr) and self.key == other.key)

    def __bool__(self) -> bool:
        raise TypeError(f"the truth of the symbolic dimension {self} is not known")

    def __deepcopy__(self, memo: object) -> Expr:
        return self

    def __add__(self, other: Dim) -> Dim:
        if isinstance(other, Expr):
            return from_terms(self.terms + other.terms)
        if not other:
            return self
        *terms, (atoms, factor) = self.terms
        if atoms:
            return Expr((*self.terms, ((), int(other))))
        return _from_sorted([*terms, ((), int(factor + other))] if factor + other else terms)

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, Expr):
            return from_terms(_multiply(self.terms, other.terms))
        if other in (0, 1):
            return self if other else 0
        return _from_sorted([(atoms, factor * int(other)) for atoms, factor in self.terms])

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return mod(self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return mod(other, self)

    def __repr__(self) -> str:
        parts = [
            "*".join([str(factor)] * (factor != 1 or not atoms) + [repr(a) for a in atoms])
            for atoms, factor in self.terms
        ]
        return " + ".join(parts).replace("+ -", "- ")


Dim: TypeAlias = int | Expr


class Atom(Expr):
    """A variable of the polynomial. It is also the expression that holds only itself."""

    __slots__ = ("high", "low")
    low: float
    high: float

    def _identify(self, key: tuple[Any, ...], low: float, high: float) -> None:
        self.key, self._hash = key, hash(key)
        self.low, self.high = low, high
        self.terms = (((self,), 1),)


class Symbol(Atom):
    """An integer known at run time, within `low..high` inclusive. Each instance is distinct."""

    __slots__ = ("name",)
    __match_args__ = ("name",)

    def __init__(self, name: str, low: float = 0, high: float = math.inf) -> None:
        self.name = name
        self._identify((0, next(_serials)), low, high)
        self.symbols = frozenset((self,))

    def __repr__(self) -> str:
        return self.name


class Apply(Atom):
    """An operation that could not be simplified. Build one with the functions below."""

    __slots__ = ("left", "operation", "right")
    __match_args__ = ("operation", "left", "right")

    def __init__(self, operation: Operation, left: Dim, right: Dim) -> None:
        self.operation, self.left, self.right = operation, left, right
        self.symbols = symbols_of(left, right)
        self._identify((1, operation, _key(left), _key(right)), *_range(operation, left, right))

    def __repr__(self) -> str:
        return f"{self.operation}({self.left}, {self.right})"


def terms_of(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(dim, Expr):
        return dim.terms
    return (((), int(dim)),) if dim else ()


def from_terms(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    """The canonical form of a sum: an `int`, a lone atom, or an `Expr` with its constant last."""
    factors: dict[Monomial, int] = {}
    for atoms, factor in terms:
        factors[atoms] = factors.get(atoms, 0) + factor
    kept = [term for term in factors.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: (-len(term[0]), [atom.key for atom in term[0]]))
    return _from_sorted(kept)


def _from_sorted(terms: list[tuple[Monomial, int]]) -> Dim:
    if not terms:
        return 0
    if len(terms) == 1:
        atoms, factor = terms[0]
        if not atoms:
            return factor
        if factor == 1 and len(atoms) == 1:
            return atoms[0]
    return Expr(tuple(terms))


def _multiply(left: Terms, right: Terms) -> Terms:
    return [(_merge(first, second), a * b) for first, a in left for second, b in right]


def symbols_of(*dims: Dim) -> frozenset[Symbol]:
    return frozenset().union(*(dim.symbols for dim in dims if isinstance(dim, Expr)))


def in_order(symbols: Iterable[Symbol]) -> list[Symbol]:
    """Symbols from oldest to newest, for output that must not depend on a set's order."""
    return sorted(symbols, key=_key)


def total(dims: Iterable[Dim]) -> Dim:
    return from_terms(term for dim in dims for term in terms_of(dim))


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def bounds(dim: Dim) -> tuple[float, float]:
    """The least and greatest value that `dim` can take, or wider. Either may be infinite."""
    if not isinstance(dim, Expr):
        return dim, dim
    low: float = 0
    high: float = 0
    for atoms, factor in dim.terms:
        ends: list[float] = [factor]
        for atom in atoms:
            ends = ends if len(ends) <= 2 else [min(ends), max(ends)]
            ends = [a * b if a and b else 0 for a in ends for b in (atom.low, atom.high)]
        low, high = low + min(ends), high + max(ends)
    return low, high


def at_most(left: Dim, right: Dim, splits: int = 8) -> bool:
    """Whether `left <= right` is proved. False means only that it is not known.

    Each minimum or maximum splits the proof in two cases, which may nest `splits` deep.
    """
    gap = right - left
    if bounds(gap)[0] >= 0:
        return True
    for atoms, factor in terms_of(gap):
        match atoms:
            case (Apply("min" | "max" as operation, a, b) as atom,) if splits:
                cases = (at_most(0, gap + (side - atom) * factor, splits - 1) for side in (a, b))
                return any(cases) if (operation == "max") == (factor > 0) else all(cases)
            case (Apply("floordiv", a, int(b)) as atom,) if b > 0:
                # b * (a // b) lies in a - (b - 1) .. a.
                nearest = a - (b - 1) if factor > 0 else a
                return at_most(1 - b, (gap - atom * factor) * b + nearest * factor, splits)
    return False


def floordiv(left: Dim, right: Dim) -> Dim:
    if right in (0, 1):
        return left if right == 1 else 0
    if not isinstance(left, Expr) and not isinstance(right, Expr):
        return left // right
    if isinstance(right, Expr):
        quotient = divide_exactly(left, right)
        return Apply("floordiv", left, right) if quotient is None else quotient
    if right < 0:
        return floordiv(-left, -right)
    whole, rest = _split_multiples(left, right)
    low, high = bounds(rest)
    if high - low < right and low // right == high // right:
        return whole + int(low // right)
    if coarse := _coarsen(rest, right):
        step, steps, _ = coarse
        return whole + floordiv(steps, right // step)
    match terms_of(rest):
        case ((Apply("floordiv", inner, int(divisor)),), 1), *others if len(others) <= 1:
            if isinstance(shift := from_terms(others), int):
                return whole + floordiv(inner + shift * divisor, divisor * right)
    return whole + Apply("floordiv", rest, right)


def mod(left: Dim, right: Dim) -> Dim:
    if right == 0:
        return left
    if not isinstance(left, Expr) and not isinstance(right, Expr):
        return left % right
    if isinstance(right, Expr):
        return Apply("mod", left, right) if divide_exactly(left, right) is None else 0
    if right < 0:
        return -mod(-left, -right)
    _, rest = _split_multiples(left, right)
    low, high = bounds(rest)
    if high - low < right and low // right == high // right:
        return rest - int(low // right) * right
    if coarse := _coarsen(rest, right):
        step, steps, fine = coarse
        return mod(steps, right // step) * step + fine
    return Apply("mod", rest, right)


def ceildiv(left: Dim, right: Dim) -> Dim:
    """`left / right` rounded up, for a positive `right`."""
    quotient = divide_exactly(left, right)
    return floordiv(left + right - 1, right) if quotient is None else quotient


def round_up(dim: Dim, multiple: Dim) -> Dim:
    return ceildiv(dim, multiple) * multiple


def minimum(first: Dim, *others: Dim) -> Dim:
    return reduce(lambda a, b: _extreme("min", a, b), others, first)


def maximum(first: Dim, *others: Dim) -> Dim:
    return reduce(lambda a, b: _extreme("max", a, b), others, first)


def divide_exactly(left: Dim, right: Dim) -> Dim | None:
    """The polynomial `q` for which `q * right == left`, if there is one."""
    if right == 0:
        return None
    divisor_atoms, divisor = terms_of(right)[0]
    quotient: Dim = 0
    while left != 0:
        atoms, factor = terms_of(left)[0]
        remaining = list(atoms)
        for atom in divisor_atoms:
            if atom not in remaining:
                return None
            remaining.remove(atom)
        if factor % divisor:
            return None
        step = from_terms([(tuple(remaining), factor // divisor)])
        quotient, left = quotient + step, left - step * right
    return quotient


OPERATIONS = {"floordiv": floordiv, "mod": mod, "min": minimum, "max": maximum}


def substitute(dim: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    """Replace symbols, all at once, and simplify."""
    if not isinstance(dim, Expr) or values.keys().isdisjoint(dim.symbols):
        return dim
    if isinstance(dim, Symbol):
        return values[dim]
    if isinstance(dim, Apply):
        operation: Any = OPERATIONS[dim.operation]
        result: Dim = operation(substitute(dim.left, values), substitute(dim.right, values))
        return result
    terms: list[tuple[Monomial, int]] = []
    for atoms, factor in dim.terms:
        expanded: Terms = [((), factor)]
        for atom in atoms:
            expanded = _multiply(expanded, terms_of(substitute(atom, values)))
        terms += expanded
    return from_terms(terms)


def evaluate(dim: Dim, values: Mapping[Symbol, int]) -> int:
    """Raises KeyError for a symbol that has no value."""
    if not isinstance(dim, Expr):
        return dim
    if isinstance(dim, Symbol):
        return values[dim]
    if isinstance(dim, Apply):
        operation: Any = OPERATIONS[dim.operation]
        return int(operation(evaluate(dim.left, values), evaluate(dim.right, values)))
    return sum([n * math.prod([evaluate(a, values) for a in atoms]) for atoms, n in dim.terms])


def coefficient(dim: Dim, symbol: Symbol) -> Dim | None:
    """How far `dim` moves when `symbol` grows by one, or None if it is not linear in `symbol`."""
    found = []
    for atoms, factor in terms_of(dim):
        dependent = [atom for atom in atoms if symbol in atom.symbols]
        if dependent == [symbol]:
            found.append((tuple(atom for atom in atoms if atom is not symbol), factor))
        elif dependent:
            return None
    return from_terms(found)


def partition(dim: Dim, symbols: Iterable[Symbol]) -> tuple[Dim, Dim]:
    """The terms of `dim` that depend on any of `symbols`, and the others."""
    wanted = frozenset(symbols)
    parts: tuple[list[tuple[Monomial, int]], ...] = [], []
    for term in terms_of(dim):
        parts[all(wanted.isdisjoint(atom.symbols) for atom in term[0])].append(term)
    return _from_sorted(parts[0]), _from_sorted(parts[1])


def _key(dim: Dim) -> tuple[Any, ...]:
    return dim.key if isinstance(dim, Expr) else (3, dim)


def _merge(left: Monomial, right: Monomial) -> Monomial:
    return tuple(sorted(left + right, key=_KEY)) if left and right else left or right


def _split_multiples(dim: Dim, divisor: int) -> tuple[Dim, Dim]:
    """`whole` and `rest` such that `dim == whole * divisor + rest`."""
    whole, rest = [], []
    for atoms, factor in terms_of(dim):
        quotient, remainder = divmod(factor, divisor)
        if atoms and remainder:
            quotient, remainder = 0, factor
        whole += [(atoms, quotient)] * bool(quotient)
        rest += [(atoms, remainder)] * bool(remainder)
    return _from_sorted(whole), _from_sorted(rest)


def _coarsen(dim: Dim, divisor: int) -> tuple[int, Dim, Dim] | None:
    """Write `dim` as `step * steps + fine`, where step divides divisor and 0 <= fine < step."""
    candidates = {math.gcd(factor, divisor) for atoms, factor in terms_of(dim) if atoms}
    for step in sorted(candidates - {1}, reverse=True):
        steps, fine = _split_multiples(dim, step)
        low, high = bounds(fine)
        if low >= 0 and high < step:
            return step, steps, fine
    return None


def _extreme(operation: Literal["min", "max"], left: Dim, right: Dim) -> Dim:
    if at_most(left, right):
        return left if operation == "min" else right
    if at_most(right, left):
        return right if operation == "min" else left
    return Apply(operation, *sorted((left, right), key=_key))


def _range(operation: Operation, left: Dim, right: Dim) -> tuple[float, float]:
    (low, high), (right_low, right_high) = bounds(left), bounds(right)
    match operation:
        case "min":
            return min(low, right_low), min(high, right_high)
        case "max":
            return max(low, right_low), max(high, right_high)
        case "mod" if right_low > 0:
            return 0, right_high - 1
        case "floordiv" if isinstance(right, int):
            return (
                low if math.isinf(low) else low // right,
                high if math.isinf(high) else high // right,
            )
    return (0, high) if low >= 0 and right_low >= 0 else (-math.inf, math.inf)
