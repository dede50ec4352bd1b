"""Lets formulas build IR with Python's operators, on scalars and vectors alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from tilewright.ir.builder import Builder
from tilewright.ir.core import Value
from tilewright.ir.memory import Broadcast
from tilewright.ir.scalar import Constant
from tilewright.ir.types import BF16, F16, F32, F64, I32, I64, Array, Scalar, with_element

Accuracy: TypeAlias = Literal["fast", "f32", "f64"]
Operand: TypeAlias = "Number | float"


@dataclass(frozen=True, slots=True)
class Context:
    builder: Builder
    features: frozenset[str]
    accuracy: Accuracy = "f64"
    """What the result needs, which may be less than the type that computes it can hold."""

    @property
    def has_fma(self) -> bool:
        return not self.features.isdisjoint(("fma", "neon"))


def _operator(on_floats: str, on_integers: str = "") -> Callable[[Number, Operand], Number]:
    return lambda a, b: a.apply(on_floats if a.element.is_float else on_integers, b)


def _comparison(on_floats: str, on_integers: str) -> Callable[[Number, Operand], Number]:
    return lambda a, b: a.compare(on_floats if a.element.is_float else on_integers, b)


@dataclass(frozen=True, slots=True, eq=False)
class Number:
    """A value of the IR. Integers are signed, and a comparison with NaN is false."""

    context: Context
    value: Value

    __add__ = __radd__ = _operator("addf", "addi")
    __sub__ = _operator("subf", "subi")
    __mul__ = __rmul__ = _operator("mulf", "muli")
    __truediv__ = _operator("divf")
    __and__ = _operator("", "andi")
    __or__ = _operator("", "ori")
    __xor__ = _operator("", "xori")
    __lshift__ = _operator("", "shli")
    __rshift__ = _operator("", "shrsi")
    __lt__ = _comparison("olt", "slt")
    __gt__ = _comparison("ogt", "sgt")
    equals = _comparison("oeq", "eq")
    at_least = _operator("maximumf", "maxsi")
    at_most = _operator("minimumf", "minsi")
    with_sign_of = _operator("copysign")

    def __rsub__(self, other: float) -> Number:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Number:
        return self.like(other) / self

    def __neg__(self) -> Number:
        return self.apply("negf")

    def __abs__(self) -> Number:
        return self.apply("absf")

    @property
    def element(self) -> Scalar:
        return self.value.element

    @property
    def mantissa(self) -> int:
        """How many bits of a float lie below its exponent."""
        return 23 if self.element is F32 else 52

    @property
    def bias(self) -> int:
        return 127 if self.element is F32 else 1023

    @property
    def known(self) -> Array | None:
        """The value, if it is a constant."""
        op = self.value.op
        op = op.operands[0].op if isinstance(op, Broadcast) else op
        return op.value if isinstance(op, Constant) else None

    def wrap(self, value: Value) -> Number:
        return Number(self.context, value)

    def like(self, other: Operand | Sequence[float]) -> Number:
        """`other` as a number of this type."""
        if isinstance(other, Number):
            return other
        return self.wrap(self.context.builder.constant(other, self.value.type))

    def needing(self, accuracy: Accuracy) -> Number:
        return Number(replace(self.context, accuracy=accuracy), self.value)

    def apply(self, name: str, *others: Operand) -> Number:
        operands = (self.like(other).value for other in others)
        return self.wrap(self.context.builder.arith(name, self.value, *operands))

    def compare(self, predicate: str, other: Operand) -> Number:
        return self.wrap(
            self.context.builder.compare(predicate, self.value, self.like(other).value)
        )

    def choose(self, then: Operand, otherwise: Operand) -> Number:
        arms = (arm.value if isinstance(arm, Number) else arm for arm in (then, otherwise))
        return self.wrap(self.context.builder.select(self.value, *arms))

    def to(self, element: Scalar, unsigned: bool = False) -> Number:
        b, known = self.context.builder, self.known
        if known is not None and element.is_float and self.element in (F16, BF16, F32):
            return self.wrap(b.constant(known, with_element(self.value.type, element)))
        return self.wrap(b.convert(self.value, element, unsigned))

    def view(self, element: Scalar) -> Number:
        return self.wrap(self.context.builder.cast("bitcast", self.value, element))

    def bits(self) -> Number:
        return self.view(I32 if self.element is F32 else I64)

    def as_float(self) -> Number:
        return self.view(F32 if self.element is I32 else F64)

    def fma(self, factor: Operand, addend: Operand) -> Number:
        """Rounded once only where the CPU can."""
        return self.apply("fma", factor, addend)

    def sqrt(self) -> Number:
        return self.apply("sqrt")

    def clamp(self, low: float, high: float) -> Number:
        return self.at_least(low).at_most(high)

    def polynomial(self, table: dict[str, str]) -> Number:
        """The cheapest of the table's fits that is accurate enough, by Horner's rule."""
        order = ("fast", "f32", "f64")
        fit = next(table[a] for a in order[order.index(self.context.accuracy) :] if a in table)
        return self.horner([float(text) for text in fit.split()])

    def horner(self, coefficients: Sequence[Operand]) -> Number:
        result = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = result.fma(self, coefficient)
        return result

    def rounded_product(self, factor: float, offset: int = 0) -> tuple[Number, Number]:
        """The integer nearest to `self * factor`, and a word that has it plus `offset` as low bits.

        Adding a number whose last place is 1 does the rounding.
        """
        shifter = 1.5 * 2**self.mantissa + offset
        shifted = self + shifter if factor == 1 else self.fma(factor, shifter)
        return shifted - shifter, shifted.bits()


def exact_sum(a: Number, b: Number) -> tuple[Number, Number]:
    """The rounded sum and its error. `a` must be zero, or no smaller in exponent than `b`."""
    total = a + b
    return total, (a - total) + b


def exact_product(a: Number, b: Number) -> tuple[Number, Number]:
    """The rounded product and its error."""
    product = a * b
    if a.context.has_fma:
        return product, a.fma(b, -product)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Number) -> tuple[Number, Number]:
    spread = x * (2 ** (x.mantissa // 2 + 1) + 1)
    high = spread - (spread - x)
    return high, x - high
