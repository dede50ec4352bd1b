"""What a model requires of its inputs' sizes, learned from the checks that importing it emitted.

Importing again with these facts spells equal sizes alike from the start, so that tensors meet
through plain maps. `positions[:, :n]` has min(n, 512) columns; once it is added to a tensor with n
columns, n <= 512 is checked on entry and the slice has n columns too.
"""

from collections.abc import Iterable, Iterator

from tilewright.frontends.library.sizes import Broadcast
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.control import Assert
from tilewright.ir.core import Block, Value
from tilewright.ir.dims import Apply, Dim, Symbol
from tilewright.ir.scalar import Compare, DimValue


class Facts:
    def __init__(self, symbols: Iterable[Symbol]) -> None:
        self._symbols = frozenset(symbols)
        self._equal: dict[Symbol, Dim] = {}
        self._ordered: set[tuple[Dim, Dim]] = set()
        self._broadcasts: dict[frozenset[Dim], Dim] = {}
        self._checks: list[tuple[str, Dim, Dim, str]] = []

    def resolve(self, size: Dim) -> Dim:
        return dims.substitute(size, self._equal)

    def minimum(self, left: Dim, right: Dim) -> Dim:
        for low, high in self._ordered:
            if {self.resolve(low), self.resolve(high)} == {left, right}:
                return self.resolve(low)
        return dims.minimum(left, right)

    def broadcasts(self) -> dict[frozenset[Dim], Dim]:
        return {
            frozenset(map(self.resolve, s)): self.resolve(n) for s, n in self._broadcasts.items()
        }

    def emit_checks(self, builder: Builder) -> None:
        for check in self._checks:
            builder.require(*check)

    def learn(self, body: Block) -> bool:
        """Whether the checks that always run say anything new."""
        before = len(self._checks) + len(self._broadcasts)
        for left, right, message in _equalities(body):
            left, right = self.resolve(left), self.resolve(right)
            # Of two symbols, the later one gives way.
            if left != right and not self._learn(right, left, message):
                self._learn(left, right, message)
        return len(self._checks) + len(self._broadcasts) > before

    def _learn(self, size: Dim, other: Dim, message: str) -> bool:
        if not dims.symbols_of(other) <= self._symbols:
            return False
        match size:
            case Broadcast() if dims.symbols_of(*size.sources) <= self._symbols:
                self._broadcasts[size.sources] = other
            case Symbol() if size in self._symbols and _can_replace(size, other):
                self._equal = {s: dims.substitute(n, {size: other}) for s, n in self._equal.items()}
                self._equal[size] = other
                self._checks.append(("eq", size, other, message))
            case Apply("min", a, b) if other in (a, b) and size.symbols <= self._symbols:
                limit = b if other == a else a
                if (other, limit) not in self._ordered:
                    self._ordered.add((other, limit))
                    node = message.rpartition(": ")[0]
                    self._checks.append(("sle", other, limit, f"{node}: {other} exceeds {limit}"))
            case _:
                return False
        return True


def _can_replace(symbol: Symbol, size: Dim) -> bool:
    plain = all(isinstance(atom, Symbol) for atoms, _ in dims.terms_of(size) for atom in atoms)
    return plain and symbol not in dims.symbols_of(size) and dims.at_most(0, size)


def _equalities(body: Block) -> Iterator[tuple[Dim, Dim, str]]:
    for op in body.ops:
        match op:
            case Assert(operands=(Value(Compare(predicate="eq", operands=sides)),)):
                match sides:
                    case Value(DimValue(dim=left)), Value(DimValue(dim=right)):
                        yield left, right, op.message
