"""Identities on scalars. Each holds for every value, NaN, infinities and signed zeros included."""

import math

from tilewright.ir.builder import Builder
from tilewright.ir.core import Op, Value
from tilewright.ir.dims import at_most
from tilewright.ir.scalar import Arith, Cast, Compare, Extract
from tilewright.ir.tensor import Fill
from tilewright.ir.types import F16, I1
from tilewright.transforms.canonicalize.constants import number

_COMMUTATIVE = frozenset("addf mulf maximumf minimumf addi muli andi ori xori".split())
_IDEMPOTENT = frozenset(
    "andi ori maxsi minsi maxui minui maximumf minimumf maxnumf minnumf".split()
)
_NEUTRAL: dict[str, float] = {
    **dict.fromkeys("addi subi ori xori shli shrsi shrui".split(), 0),
    **dict.fromkeys("mulf divf muli divsi divui floordivsi ceildivsi ceildivui".split(), 1),
    "andi": -1,
    "addf": -0.0,
    "subf": 0.0,
    "maximumf": -math.inf,
    "minimumf": math.inf,
}
_ABSORBING = {"muli": 0, "andi": 0, "ori": -1}
# For each cast, the casts that it undoes.
_UNDOES = {
    "truncf": ("extf",),
    "trunci": ("extsi", "extui"),
    "bitcast": ("bitcast",),
    "index_cast": ("index_cast", "index_castui"),
    "index_castui": ("index_cast", "index_castui"),
}


def simplify_scalar(b: Builder, op: Op) -> Value | None:
    match op:
        case Arith(name="select", operands=(condition, then, otherwise)):
            if then is otherwise or number(condition) is not None:
                return then if number(condition) else otherwise
            if then.type is I1 and (number(then), number(otherwise)) == (True, False):
                return condition
        case Arith(name="negf", operands=(Value(Arith(name="negf", operands=(x,))),)):
            return x
        case Arith(name=name, operands=(x, y)):
            if x is y and name in _IDEMPOTENT:
                return x
            if name in _COMMUTATIVE and number(x) is not None:
                x, y = y, x
            return None if number(y) is None else _with_constant(b, name, x, y)
        case Cast(name=name, operands=(Value(Cast(name=inner, operands=(x,))) as middle,)):
            lossless = x.element.bits <= middle.element.bits
            if x.type is op.result.type and lossless and inner in _UNDOES.get(name, ()):
                return x
        case Compare(predicate=predicate, operands=(x, y)) if x is y and not x.element.is_float:
            return b.constant(predicate == "eq" or predicate[1:] in ("le", "ge"), I1)
        case Extract(source=Value(Fill(operands=(x,))), fallback=None):
            return x if all(at_most(1, size) for size in op.source.shape) else None
    return None


def _with_constant(b: Builder, name: str, x: Value, y: Value) -> Value | None:
    constant = -number(y) if y.type is I1 else number(y)
    neutral = _NEUTRAL.get(name, math.nan)
    if constant == neutral and math.copysign(1, constant) == math.copysign(1, neutral):
        return x
    if constant == _ABSORBING.get(name):
        return y
    if name == "divf" and abs(math.frexp(constant)[0]) == 0.5:
        tiny = 2.0 ** (-14 if x.element is F16 else -126)
        return b.arith("mulf", x, 1 / constant) if tiny <= abs(constant) <= 1 / tiny else None
    return _power(b, x, constant) if name in ("powf", "fpowi") else None


def _power(b: Builder, x: Value, exponent: float) -> Value | None:
    """Only as many roundings as keep the result within 3 ULP."""
    if exponent in (0, 1):
        return x if exponent else b.constant(1, x.type)
    if exponent in (-1, -2):
        return _power(b, b.arith("divf", 1, x), -exponent)
    if exponent in (2, 3, 4):
        square = b.arith("mulf", x, x)
        return square if exponent == 2 else b.arith("mulf", square, x if exponent == 3 else square)
    if abs(exponent) == 0.5:
        # Unlike a square root, this power of -0 is +0 and of -inf is +inf.
        root = b.arith("absf", b.arith("sqrt", x))
        root = b.select(b.compare("oeq", x, -math.inf), math.inf, root)
        return _power(b, root, 2 * exponent)
    return None
