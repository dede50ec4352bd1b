"""Folds integer arithmetic on sizes and loop positions into expressions."""

from collections.abc import Sequence

from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Op, Value
from tilewright.ir.dims import Dim
from tilewright.ir.scalar import Arith, Cast, Compare, Constant, DimValue
from tilewright.ir.types import I1, INDEX, Scalar
from tilewright.transforms.indexing import always_at_most

# Expressions never wrap around. Larger numbers than these belong to hashes, which do.
_MAX_FACTOR = 1 << 31
_MAX_TERMS = 16
_MAX_DEPTH = 8


class Indices:
    """Knows which integers equal an expression, within the loops of one generic or of none."""

    def __init__(self, extents: Sequence[Dim]) -> None:
        self._extents = extents
        self._known: dict[Value, Dim] = {}

    def dim_of(self, value: Value) -> Dim | None:
        match value.op:
            case DimValue(dim=dim):
                return dim
            case Constant(value=number) if _counts(value):
                return int(number)
        return self._known.get(value)

    def simplify(self, b: Builder, op: Op) -> Value | None:
        """Other integers than `index` keep their ops, as those may be cheaper in a vector."""
        if isinstance(op, DimValue):
            return b.constant(op.dim, INDEX) if isinstance(op.dim, int) else None
        operands = [dim for value in op.operands if (dim := self.dim_of(value)) is not None]
        if not operands or len(operands) < len(op.operands):
            return None
        if isinstance(op, Compare):
            holds = self._compare(op.predicate, *operands)
            return None if holds is None else b.constant(holds, I1)
        dim = self._evaluate(op, operands) if _counts(op.result) else None
        if dim is None or not self._fits(dim, op.result.element):
            return None
        if op.result.type is INDEX:
            return b.dim(dim)
        if isinstance(dim, int):
            return b.constant(dim, op.result.type)
        self._known[op.result] = dim
        return None

    def _at_most(self, left: Dim, right: Dim) -> bool:
        return always_at_most(left, right, self._extents)

    def _evaluate(self, op: Op, operands: Sequence[Dim]) -> Dim | None:
        if not isinstance(op, Arith | Cast):
            return None
        a, b = operands[0], operands[-1]
        name = op.name
        if name.endswith("ui") or name in ("divsi", "remsi"):
            # These agree with the signed operation that rounds down only on natural numbers.
            if not all(self._at_most(0, operand) for operand in operands):
                return None
            name = name[:-2] + "si"
        match name:
            case "index_cast" | "index_castsi" | "extsi" | "trunci":
                return a
            case "addi":
                return a + b
            case "subi":
                return a - b
            case "muli":
                return a * b
            case "minsi" | "maxsi" if self._at_most(a, b) or self._at_most(b, a):
                return a if self._at_most(a, b) == (name == "minsi") else b
            case "minsi":
                return dims.minimum(a, b)
            case "maxsi":
                return dims.maximum(a, b)
            case "divsi" | "floordivsi" if self._at_most(1, b):
                return a // b
            case "ceildivsi" if self._at_most(1, b):
                return dims.ceildiv(a, b)
            case "remsi" if self._at_most(0, b):
                return a if self._at_most(a + 1, b) else a % b
        return None

    def _fits(self, dim: Dim, element: Scalar) -> bool:
        terms = dims.terms_of(dim)
        if len(terms) > _MAX_TERMS or any(abs(factor) >= _MAX_FACTOR for _, factor in terms):
            return False
        degree = max((len(atoms) for atoms, _ in terms), default=0)
        if _depth(dim) > _MAX_DEPTH or degree > (_MAX_DEPTH if element is INDEX else 2):
            return False
        half = 1 << (element.bits - 1)
        return element.bits == 64 or (self._at_most(-half, dim) and self._at_most(dim, half - 1))

    def _compare(self, predicate: str, a: Dim, b: Dim) -> bool | None:
        if predicate in ("eq", "ne"):
            if self._at_most(a + 1, b) or self._at_most(b + 1, a):
                return predicate == "ne"
            return predicate == "eq" if a == b else None
        if predicate[0] == "u" and not (self._at_most(0, a) and self._at_most(0, b)):
            return None
        low, high = (a, b) if predicate[1] == "l" else (b, a)
        low = low + int(predicate[2] == "t")
        return True if self._at_most(low, high) else False if self._at_most(high + 1, low) else None


def is_unwieldy(dim: Dim) -> bool:
    """Whether a size should keep the symbol that names it, lest each later size grow from it."""
    return len(dims.terms_of(dim)) > 4 * _MAX_TERMS or _depth(dim) > 4 * _MAX_DEPTH


def _counts(value: Value) -> bool:
    return isinstance(value.type, Scalar) and not value.type.is_float and value.type.bits >= 8


def _depth(dim: Dim) -> int:
    """How many operations are nested in `dim`, in all. Proofs take time exponential in that."""
    applied = {a for atoms, _ in dims.terms_of(dim) for a in atoms if isinstance(a, dims.Apply)}
    return sum(1 + _depth(a.left) + _depth(a.right) for a in applied)
