"""Dimensions and addresses. Each part is computed once, as far out as its symbols allow."""

from collections import defaultdict
from functools import reduce

from tilewright.codegen.llvm.text import Term, stored, word
from tilewright.codegen.llvm.writer import Placed, Rules, Writer
from tilewright.ir.core import Value
from tilewright.ir.dims import Apply, Atom, Dim, Monomial, Symbol, bounds, terms_of
from tilewright.ir.memory import View
from tilewright.ir.scalar import Bind, DimValue


def compute(w: Writer, dim: Dim) -> Term:
    return _place(w, dim).term


def address(w: Writer, buffer: Value, offset: Dim) -> Term:
    placed = _advance(w, buffer, offset)
    return w.displace(placed.term, placed.displacement)


def _advance(w: Writer, buffer: Value, offset: Dim) -> Placed:
    """Step the pointer once in each scope on which the offset depends, from the outside in."""
    pointer, depth, displacement = w.find(buffer)
    steps, constant = _by_depth(w, offset)
    for step in steps:
        depth = max(depth, step.depth)
        text = f"getelementptr {stored(buffer.element)}, {pointer}, {step.term}"
        pointer = w.hoist(depth, "ptr", text)
    return Placed(pointer, depth, displacement + constant * buffer.element.bytes)


def _place(w: Writer, dim: Dim) -> Placed:
    parts, constant = _by_depth(w, dim)
    if constant or not parts:
        parts.append(_number(constant))
    return _fold(w, "add", parts)


def _by_depth(w: Writer, dim: Dim) -> tuple[list[Placed], int]:
    """The sum of the terms that belong to each scope, outermost first, and the constant."""
    groups = defaultdict(list)
    constant = 0
    for atoms, factor in terms_of(dim):
        if atoms:
            term = _product(w, atoms, factor)
            groups[term.depth].append(term)
        else:
            constant = factor
    return [_fold(w, "add", groups[depth]) for depth in sorted(groups)], constant


def _product(w: Writer, atoms: Monomial, factor: int) -> Placed:
    if known := w.products.get((atoms, factor)):
        placed, scope = known
        if placed.depth < len(w.scopes) and w.scopes[placed.depth] is scope:
            return placed
    first, *others = sorted((_atom(w, atom) for atom in atoms), key=lambda part: part.depth)
    placed = _fold(w, "mul", [first, *[_number(factor)] * (factor != 1), *others])
    w.products[atoms, factor] = placed, w.scopes[placed.depth]
    return placed


def _atom(w: Writer, atom: Atom) -> Placed:
    if isinstance(atom, Symbol):
        return w.find(atom)
    assert isinstance(atom, Apply)
    left, right = _place(w, atom.left), _place(w, atom.right)
    if atom.operation in ("min", "max"):
        depth = max(left.depth, right.depth)
        text = f"call i64 @llvm.s{atom.operation}({left.term}, {right.term})"
        return Placed(w.hoist(depth, "i64", text), depth)
    is_mod = atom.operation == "mod"
    if isinstance(atom.right, int) and atom.right > 0 and atom.right.bit_count() == 1:
        if is_mod:
            return _binary(w, "and", left, _number(atom.right - 1))
        return _binary(w, "ashr", left, _number(atom.right.bit_length() - 1))
    is_natural = bounds(atom.left)[0] >= 0 and bounds(atom.right)[0] >= 0
    if is_natural and isinstance(atom.right, int):
        return _binary(w, "urem" if is_mod else "udiv", left, right)
    quotient = _floor_divide(w, left, right, is_natural)
    return _binary(w, "sub", left, _binary(w, "mul", quotient, right)) if is_mod else quotient


def _floor_divide(w: Writer, left: Placed, right: Placed, is_natural: bool) -> Placed:
    """Zero for a divisor of zero.

    The bounds of a divisor hold only once its checks have run, and this may be placed ahead of
    them, so it is always guarded.
    """
    depth = max(left.depth, right.depth)

    def let(text: str, type_: str = "i64") -> Term:
        return w.hoist(depth, type_, text)

    dividend, divisor = left.term, right.term
    if not is_natural:
        flip = let(f"ashr {divisor}, 63")
        dividend = let(f"sub {let(f'xor {dividend}, {flip.name}')}, {flip.name}")
        divisor = let(f"call i64 @llvm.abs({divisor}, i1 false)")
        # Below zero, floor(a / b) is ~(~a / b).
        sign = let(f"ashr {dividend}, 63")
        dividend = let(f"xor {dividend}, {sign.name}")
    quotient = let(f"udiv {dividend}, {let(f'call i64 @llvm.umax({divisor}, i64 1)').name}")
    if not is_natural:
        quotient = let(f"xor {quotient}, {sign.name}")
    is_zero = let(f"icmp eq {divisor}, 0", "i1")
    return Placed(let(f"select {is_zero}, i64 0, {quotient}"), depth)


def _number(number: int) -> Placed:
    return Placed(word(number), 0)


def _binary(w: Writer, opcode: str, left: Placed, right: Placed) -> Placed:
    depth = max(left.depth, right.depth)
    return Placed(w.hoist(depth, "i64", f"{opcode} {left.term}, {right.term.name}"), depth)


def _fold(w: Writer, opcode: str, parts: list[Placed]) -> Placed:
    return reduce(lambda left, right: _binary(w, opcode, left, right), parts)


def _dim_value(w: Writer, op: DimValue) -> None:
    w.bound[op.result] = _place(w, op.dim)


def _bind(w: Writer, op: Bind) -> None:
    w.define([op.symbol], w.operands(op))


def _view(w: Writer, op: View) -> None:
    w.bound[op.result] = _advance(w, op.operands[0], op.offset)


RULES: Rules = {DimValue: _dim_value, Bind: _bind, View: _view}
