"""AVX-512 instructions that shorten the formulas.

They serve any lane count, so that a result does not depend on how its loop was vectorized.
"""

from collections.abc import Sequence

from tilewright.codegen.math.number import Number
from tilewright.ir.builder import Builder
from tilewright.ir.core import Value
from tilewright.ir.memory import Broadcast, Intrinsic, Shuffle
from tilewright.ir.types import F32, I8, I16, I32, Scalar, VectorType

_CURRENT_ROUNDING = 4


def is_available(x: Number) -> bool:
    return x.context.features >= {"avx512f", "avx512dq", "avx512vl"}


def scale(x: Number, exponent: Number) -> Number:
    """`x * 2 ** floor(exponent)`. An infinite exponent decides the result, even if x is NaN."""
    return _masked("scalef", [x, exponent])


def fraction(x: Number) -> Number:
    """`x - floor(x)`, and zero for an infinity."""
    return _masked("reduce", [x], 0b1001)


def exponent(x: Number) -> Number:
    return _masked("getexp", [x])


def mantissa(x: Number) -> Number:
    """In 3/4 .. 3/2. It is NaN below zero, and 1 for a zero or an infinity."""
    return _masked("getmant", [x], 0b1111)


def look_up(table: Sequence[float], index: Number) -> Number:
    """One of 32 floats, by the low five bits of `index`."""
    b, type_ = index.context.builder, VectorType(16, F32)
    low, high = b.constant(table[:16], type_), b.constant(table[16:], type_)
    name = "llvm.x86.avx512.vpermi2var.ps.512"
    parts = [b.value(Intrinsic, (low, i, high), type_, name) for i in _split(b, index.value, 16)]
    return index.wrap(_join(b, parts, index.value))


def _masked(stem: str, operands: Sequence[Number], *immediates: int) -> Number:
    x = operands[0]
    b, type_ = x.context.builder, x.value.type
    needed = x.element.bits * (type_.lanes if isinstance(type_, VectorType) else 1)
    width = next((bits for bits in (128, 256) if bits >= needed), 512)
    lanes = width // x.element.bits
    name = f"llvm.x86.avx512.mask.{stem}.{'ps' if x.element is F32 else 'pd'}.{width}"
    before = [b.constant(immediate, I32) for immediate in immediates]
    after = [b.constant(-1, I16 if lanes == 16 else I8)]
    after += [b.constant(_CURRENT_ROUNDING, I32)] * (width == 512)
    parts = [
        b.value(Intrinsic, (*values, *before, values[0], *after), values[0].type, name)
        for values in zip(*(_split(b, operand.value, lanes) for operand in operands), strict=True)
    ]
    return x.wrap(_join(b, parts, x.value))


def _split(b: Builder, value: Value, lanes: int) -> list[Value]:
    """Vectors of `lanes` lanes that cover `value`."""
    if not isinstance(value.type, VectorType):
        return [b.value(Broadcast, [value], VectorType(lanes, value.element))]
    count = value.type.lanes
    if count == lanes:
        return [value]
    starts = range(0, count, lanes)
    return [_pick(b, [value], [(start + i) % count for i in range(lanes)]) for start in starts]


def _join(b: Builder, parts: list[Value], original: Value) -> Value:
    """The parts end to end, cut to as many lanes as `original` has."""
    if isinstance(original.type, Scalar):
        return b.value(Shuffle, parts, parts[0].element, (0,))
    while len(parts) > 1:
        pairs = zip(parts[::2], [*parts[1::2], parts[0]], strict=False)
        parts = [_pick(b, pair, range(2 * _lanes(parts[0]))) for pair in pairs]
    count = _lanes(original)
    return parts[0] if _lanes(parts[0]) == count else _pick(b, parts, range(count))


def _pick(b: Builder, sources: Sequence[Value], lanes: Sequence[int]) -> Value:
    return b.value(Shuffle, sources, VectorType(len(lanes), sources[0].element), tuple(lanes))


def _lanes(value: Value) -> int:
    assert isinstance(value.type, VectorType)
    return value.type.lanes
