"""Ops on scalars, and lane by lane on vectors. Names and meanings are MLIR's arith and math.

Where MLIR leaves a result undefined, it is defined here as XLA defines it, so nothing traps:
`x / 0` is -1 (all ones), `x % 0` is x, `INT_MIN / -1` is INT_MIN and its remainder is 0; a shift
by the width or more shifts every bit out; a float converts to the nearest integer in range, and
NaN to 0.
"""

from dataclasses import dataclass

from tilewright.ir.core import Op, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.types import Array


def _table(**groups: str) -> dict[str, int]:
    arities = {"unary": 1, "binary": 2, "ternary": 3}
    return {name: arities[group] for group, names in groups.items() for name in names.split()}


ARITH = _table(
    unary="negf",
    binary="""addf subf mulf divf remf maximumf minimumf maxnumf minnumf addi subi muli divsi divui
        remsi remui floordivsi ceildivsi ceildivui maxsi maxui minsi minui andi ori xori shli shrsi
        shrui""",
    ternary="select",
)
MATH = _table(
    unary="""absf absi ceil floor round roundeven trunc sqrt rsqrt cbrt exp exp2 expm1 log log2
        log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc ctlz cttz
        ctpop""",
    binary="copysign powf fpowi ipowi atan2",
    ternary="fma",
)
ARITY = ARITH | MATH

CASTS = frozenset(
    "extf truncf extsi extui trunci sitofp uitofp fptosi fptoui bitcast index_cast "
    "index_castui".split()
)
INTEGER_PREDICATES = tuple("eq ne slt sle sgt sge ult ule ugt uge".split())
FLOAT_PREDICATES = tuple(
    "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true".split()
)


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Op):
    """A scalar, a vector or a small tensor. A vector's `value` may be one number for all lanes.

    `value` has the signed dtype of the element type.
    """

    value: Array


@dataclass(frozen=True, eq=False, repr=False)
class Arith(Op):
    """One of the operations in `ARITY`."""

    name: str


@dataclass(frozen=True, eq=False, repr=False)
class Cast(Op):
    """One of the conversions in `CASTS`."""

    name: str


@dataclass(frozen=True, eq=False, repr=False)
class Compare(Op):
    """`arith.cmpf` or `arith.cmpi`, as the operands' type says."""

    predicate: str


@dataclass(frozen=True, eq=False, repr=False)
class DimValue(Op):
    """An expression as an `index` value. In a generic's body it may use the loops."""

    dim: Dim


@dataclass(frozen=True, eq=False, repr=False)
class Bind(Op):
    """Gives `symbol` the value of an `index` operand, which must lie within the symbol's bounds."""

    symbol: Symbol


@dataclass(frozen=True, eq=False, repr=False)
class Extract(Op):
    """One element of a tensor. Operands: the tensor, an `index` for each axis, maybe a fallback.

    An index out of range gives the fallback. Without one it is clamped, and an empty tensor
    gives zero.
    """

    @property
    def source(self) -> Value:
        return self.operands[0]

    @property
    def indices(self) -> tuple[Value, ...]:
        return self.operands[1 : 1 + len(self.source.shape)]

    @property
    def fallback(self) -> Value | None:
        return self.operands[-1] if len(self.operands) > 1 + len(self.source.shape) else None
