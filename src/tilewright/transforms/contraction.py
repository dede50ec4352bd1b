"""Recognises matmuls, convolutions and their relatives by their indexing maps."""

from dataclasses import dataclass

from tilewright.ir.builder import Builder
from tilewright.ir.core import Value
from tilewright.ir.maps import identity, loop_of, loops_in
from tilewright.ir.scalar import Arith, Cast, Constant
from tilewright.ir.tensor import Fill, Generic

_MULTIPLY = {"addf": "mulf", "addi": "muli", "ori": "andi"}


@dataclass(frozen=True, slots=True)
class Contraction:
    """The loops of a reduction with two inputs, by the operands that they index.

    A convolution's output positions are `m` and its window is part of `k`. A depthwise
    convolution has its channels as `batch`, and no `n`.
    """

    batch: tuple[int, ...]
    """Parallel loops of both inputs."""
    m: tuple[int, ...]
    """Parallel loops of the left input alone, or of neither."""
    n: tuple[int, ...]
    """Parallel loops of the right input alone."""
    k: tuple[int, ...]
    """The reduction loops."""
    windowed: bool
    """Whether some axis of an input is indexed by both a parallel and a reduction loop."""
    multiply_add: bool
    """Whether the body is `out + cast(left) * cast(right)`, with or without the casts."""
    unsigned: tuple[bool, bool]
    """Whether the body zero-extends the left and the right input."""


def find_contraction(op: Generic) -> Contraction | None:
    """Classifies any reduction of two tensors to one, whatever its body."""
    if op.input_count != 2 or len(op.types) != 1 or not op.reductions:
        return None
    left, right, result = op.maps
    if not left or not right or result is None or loops_in(*result) & op.reductions:
        return None
    lefts, rights = loops_in(*left), loops_in(*right)
    mixed = [loops_in(index) for index in (*left, *right) if loop_of(index) is None]
    return Contraction(
        batch=tuple(loop for loop in op.parallel if loop in lefts and loop in rights),
        m=tuple(loop for loop in op.parallel if loop not in rights),
        n=tuple(loop for loop in op.parallel if loop in rights and loop not in lefts),
        k=tuple(sorted(op.reductions)),
        windowed=any(loops & op.reductions and loops - op.reductions for loops in mixed),
        multiply_add=_is_multiply_add(op),
        unsigned=(_is_zero_extended(op, 0), _is_zero_extended(op, 1)),
    )


def multiply_add(b: Builder, left: Value, right: Value, out: Value) -> Value:
    """The body of a contraction. Narrow inputs are signed."""
    kind = "f" if out.element.is_float else "i"
    factors = (b.convert(x, out.element) for x in (left, right))
    return b.arith("add" + kind, out, b.arith("mul" + kind, *factors))


def is_zero(scalar: Value) -> bool:
    return isinstance(scalar.op, Constant) and bool(scalar.op.value == 0)


def add_initial(b: Builder, op: Generic, sums: Value) -> Value:
    """The result of a contraction of floats, from what it gives when it starts at zero."""
    if isinstance(start := op.inits[0].op, Fill) and is_zero(start.operands[0]):
        return sums
    terms = [(value, identity(len(sums.shape))) for value in (op.inits[0], sums)]
    return b.compute(sums.shape, terms, lambda b, init, x: b.arith("addf", init, x))[0]


def _is_multiply_add(op: Generic) -> bool:
    left, right, out = op.body.arguments
    match op.body.results[0].op:
        case Arith(name="fma", operands=(*factors, addend)) if addend is out:
            pass
        case Arith(name=add, operands=(a, b)) if add in _MULTIPLY and out in (a, b):
            product = (b if a is out else a).op
            if not isinstance(product, Arith) or product.name != _MULTIPLY[add]:
                return False
            factors = list(product.operands)
        case _:
            return False
    return {_before_casts(factor) for factor in factors} == {left, right}


def _before_casts(value: Value) -> Value:
    while isinstance(value.op, Cast) and value.op.name != "bitcast":
        value = value.op.operands[0]
    return value


def _is_zero_extended(op: Generic, position: int) -> bool:
    return any(
        isinstance(inner, Cast)
        and inner.name in ("extui", "uitofp", "index_castui")
        and inner.operands[0] is op.body.arguments[position]
        for inner in op.body.ops
    )
