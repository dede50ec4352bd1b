"""The affine dialect's arithmetic on indices."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce

from tilewright.ir import dims
from tilewright.ir.core import Value
from tilewright.ir.dims import Apply, Atom, Dim, Symbol
from tilewright.ir.maps import LOOPS
from tilewright.ir.scalar import (
    Bind,
)
from tilewright.ir.signatures import expect
from tilewright.ir.types import INDEX
from tilewright.mlir.limits import MAX_EXPRESSION
from tilewright.mlir.reading.reader import Reader, Rule
from tilewright.mlir.reading.scalars import arith
from tilewright.mlir.reading.types import convert, get
from tilewright.mlir.syntax.affine import weight
from tilewright.mlir.syntax.tree import Operation


def evaluate(r: Reader, dim: Dim, values: Mapping[Symbol, Value]) -> Value:
    """An expression of values: symbolic if they all are, and otherwise as arithmetic."""
    known = {s: d for s in dims.symbols_of(dim) if (d := r.known(values[s])) is not None}
    if len(known) == len(dims.symbols_of(dim)) and _stays_small(dim, known):
        return r.b.dim(dims.substitute(dim, known))

    def atom_value(atom: Atom) -> Value:
        if not isinstance(atom, Apply):
            assert isinstance(atom, Symbol)
            return values[atom]
        left, right = evaluate(r, atom.left, values), evaluate(r, atom.right, values)
        if atom.operation != "mod":
            return r.b.arith(f"{atom.operation}si", left, right)
        return r.b.arith(
            "subi", left, r.b.arith("muli", r.b.arith("floordivsi", left, right), right)
        )

    terms = [
        reduce(partial(r.b.arith, "muli"), [*map(atom_value, atoms), r.b.dim(factor)])
        for atoms, factor in dims.terms_of(dim)
    ]
    return reduce(partial(r.b.arith, "addi"), terms)


def _stays_small(dim: Dim, values: Mapping[Symbol, Dim]) -> bool:
    weights: dict[Atom, int] = {symbol: weight(value) for symbol, value in values.items()}

    def estimate(part: Dim) -> int:
        total = 0
        for atoms, _ in dims.terms_of(part):
            size = 1
            for atom in atoms:
                sides = (atom.left, atom.right) if isinstance(atom, Apply) else ()
                size *= weights.get(atom) or sum(map(estimate, sides))
            total += size
        return total

    return estimate(dim) <= MAX_EXPRESSION


def _affine(r: Reader, op: Operation, *operands: Value) -> Value:
    if "tilewright.bind" in op.attributes:
        symbol = convert(r.program, op.attributes["tilewright.bind"], Symbol)
        r.b.emit(Bind, operands, (), symbol)
        return r.b.dim(symbol)
    map_ = get(op, "map")
    expect(len(operands) == len(map_.variables), f"its map takes {len(map_.variables)} operands")
    expect(all(operand.type is INDEX for operand in operands), "its operands must be of type index")
    expect(len(map_.results) == 1 or op.name != "affine.apply", "its map must have one result")
    values = dict(zip(map_.variables, operands, strict=True))
    results = [evaluate(r, dim, values) for dim in map_.results]
    known = [dim for result in results if (dim := r.known(result)) is not None]
    if len(known) < len(results) or sum(map(weight, known)) > MAX_EXPRESSION or len(known) > 8:
        return reduce(partial(r.b.arith, f"{op.name[-3:]}si"), results)
    return r.b.dim((dims.maximum if op.name == "affine.max" else dims.minimum)(*known))


def _basis(r: Reader, op: Operation, operands: Sequence[Value], count: int) -> list[Value]:
    """The sizes of all axes but the first."""
    rest = iter(operands)
    sizes = [next(rest) if size < 0 else r.b.dim(size) for size in get(op, "static_basis")]
    return sizes[len(sizes) - count + 1 :]


def _delinearize(r: Reader, op: Operation, index: Value, *basis: Value) -> Sequence[Value]:
    digits: list[Value] = []
    for size in reversed(_basis(r, op, basis, len(op.results))):
        values = {LOOPS[0]: index, LOOPS[1]: size}
        digits.insert(0, evaluate(r, LOOPS[0] % LOOPS[1], values))
        index = evaluate(r, LOOPS[0] // LOOPS[1], values)
    return [index, *digits]


def _linearize(r: Reader, op: Operation, *operands: Value) -> Value:
    count = len(operands) - sum(size < 0 for size in get(op, "static_basis"))
    index = operands[0]
    for digit, size in zip(operands[1:count], _basis(r, op, operands[count:], count), strict=True):
        index = arith(r, "addi", arith(r, "muli", index, size), digit)
    return index


RULES: dict[str, Rule] = {
    **dict.fromkeys(("affine.apply", "affine.min", "affine.max"), _affine),
    "affine.delinearize_index": _delinearize,
    "affine.linearize_index": _linearize,
}
