"""What a model requires of its inputs' sizes, learned from the checks that importing it emitted.

Importing again with these facts spells equal sizes alike from the start, so that tensors meet
through plain maps. `positions[:, :n]` has min(n, 512) columns; once it is added to a tensor with n
columns, the input's n is bounded by 512, and the slice has n columns too.
"""

from collections.abc import Iterable, Iterator, Sequence

from tilewright.frontends.library.sizes import Broadcast
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.control import Assert
from tilewright.ir.core import Block, Value
from tilewright.ir.dims import Apply, Dim, Symbol
from tilewright.ir.scalar import Compare, DimValue


class Facts:
    def __init__(self, shapes: Iterable[Sequence[Dim]]) -> None:
        self._shapes = list(shapes)
        self._symbols = set(dims.symbols_of(*(size for shape in self._shapes for size in shape)))
        self._bounded: dict[Symbol, Dim] = {}
        self._equal: dict[Symbol, Dim] = {}
        self._broadcasts: dict[frozenset[Dim], Dim] = {}
        self._checks: list[tuple[Dim, Dim, str]] = []

    def input_shapes(self) -> list[tuple[Dim, ...]]:
        """The declared shapes. A caller's sizes are checked against their symbols' bounds."""
        return [tuple(map(self._with_bounds, shape)) for shape in self._shapes]

    def resolve(self, size: Dim) -> Dim:
        """The one spelling of all the sizes that must equal this one."""
        return dims.substitute(self._with_bounds(size), self._equal)

    def broadcasts(self) -> dict[frozenset[Dim], Dim]:
        pairs = self._broadcasts.items()
        return {frozenset(map(self.resolve, sizes)): self.resolve(size) for sizes, size in pairs}

    def emit_checks(self, builder: Builder) -> None:
        for left, right, message in self._checks:
            builder.require("eq", self._with_bounds(left), self._with_bounds(right), message)

    def learn(self, body: Block) -> bool:
        """Whether the checks that always run say anything new."""
        before = len(self._bounded), len(self._equal), len(self._broadcasts)
        for predicate, left, right, message in _checks(body):
            left, right = self.resolve(left), self.resolve(right)
            if predicate == "sle" and left == 0:
                self._bound(right)
            # Of two symbols, the one that was met later gives way.
            elif predicate == "eq" and left != right and not self._equate(right, left, message):
                self._equate(left, right, message)
        return (len(self._bounded), len(self._equal), len(self._broadcasts)) != before

    def _with_bounds(self, size: Dim) -> Dim:
        return dims.substitute(size, self._bounded)

    def _equate(self, size: Dim, other: Dim, message: str) -> bool:
        if not dims.symbols_of(other) <= self._symbols:
            return False
        match size:
            case Broadcast() if dims.symbols_of(*size.sources) <= self._symbols:
                self._broadcasts[size.sources] = other
            case Symbol() if size in self._symbols and _can_replace(size, other):
                _replace(self._equal, size, other)
                self._checks.append((size, other, message))
            case Apply("min", smaller, int(limit)) if smaller == other:
                self._bound(limit - other)
            case _:
                return False
        return True

    def _bound(self, gap: Dim) -> None:
        """Learn that `gap` is not negative, if it is linear in one of the inputs' symbols."""
        match dims.terms_of(gap):
            case ((Symbol() as symbol,), slope), ((), offset) if symbol in self._symbols:
                low = max(symbol.low, -(offset // slope)) if slope > 0 else symbol.low
                high = min(symbol.high, offset // -slope) if slope < 0 else symbol.high
                if low <= high and (low, high) != (symbol.low, symbol.high):
                    bounded = Symbol(symbol.name, low, high)
                    self._symbols.add(bounded)
                    _replace(self._bounded, symbol, bounded)
                    self._equal = {old: self._with_bounds(new) for old, new in self._equal.items()}


def _replace(substitution: dict[Symbol, Dim], symbol: Symbol, size: Dim) -> None:
    for old, new in substitution.items():
        substitution[old] = dims.substitute(new, {symbol: size})
    substitution[symbol] = size


def _can_replace(symbol: Symbol, size: Dim) -> bool:
    plain = all(isinstance(atom, Symbol) for atoms, _ in dims.terms_of(size) for atom in atoms)
    return plain and symbol not in dims.symbols_of(size) and dims.at_most(0, size)


def _checks(body: Block) -> Iterator[tuple[str, Dim, Dim, str]]:
    for op in body.ops:
        match op:
            case Assert(operands=(Value(Compare() as test),)):
                match test.operands:
                    case Value(DimValue(dim=left)), Value(DimValue(dim=right)):
                        yield test.predicate, left, right, op.message
