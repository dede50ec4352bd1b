"""Computes with f16 and bf16 through f32, and converts them without a run-time helper."""

from tilewright.codegen.math.number import Context, Number
from tilewright.codegen.math.select import rewrite_selected
from tilewright.ir.builder import Builder
from tilewright.ir.core import Module, Op, Value
from tilewright.ir.scalar import Arith, Cast, Compare
from tilewright.ir.types import BF16, F16, F32, F64, I16, I32, I64, Scalar
from tilewright.targets import Target

_NARROW = (F16, BF16)
_INFINITY = 0x7F800000
_REBIAS = (127 - 15) << 23


def legalize_narrow(module: Module, target: Target) -> Module:
    """Afterwards 16-bit floats are only moved, or converted by an instruction of the target."""

    def legalize(b: Builder, op: Op) -> Value:
        element = op.result.element
        operands = [_widen(Number(Context(b, target.features), value)) for value in op.operands]
        first, *others = operands
        if isinstance(op, Compare):
            return first.compare(op.predicate, *others).value
        if isinstance(op, Arith):
            return _round(first.apply(op.name, *others), element).value
        assert isinstance(op, Cast)
        if element in _NARROW:
            return _round(_to_odd(first, element, op.name == "uitofp"), element).value
        return b.convert(first.value, element, to_unsigned=op.name == "fptoui")

    return rewrite_selected(module, _computes_narrow, legalize)


def _computes_narrow(op: Op) -> bool:
    moves = isinstance(op, Arith | Cast) and op.name in ("select", "bitcast")
    return (
        isinstance(op, Arith | Cast | Compare)
        and not moves
        and (op.result.element in _NARROW or op.operands[0].element in _NARROW)
    )


def _converts_f16(x: Number) -> bool:
    return not x.context.features.isdisjoint(("f16c", "neon"))


def _widen(x: Number) -> Number:
    if x.element not in _NARROW:
        return x
    if x.known is not None or (x.element is F16 and _converts_f16(x)):
        return x.to(F32)
    bits = x.view(I16).to(I32, unsigned=True)
    if x.element is BF16:
        return (bits << 16).as_float()
    size = (bits & 0x7FFF) << 13
    normal = (size < 0x7C00 << 13).choose(size + _REBIAS, size | _INFINITY).as_float()
    result = (size < 0x400 << 13).choose(size.to(F32) * 2.0**-37, normal)
    return result.with_sign_of((bits << 16).as_float())


def _round(x: Number, element: Scalar) -> Number:
    """From f32, to the nearest and ties to even."""
    if element is F16 and _converts_f16(x):
        return x.to(F16)
    bits, is_nan = x.bits(), x.compare("uno", x)
    if element is BF16:
        return is_nan.choose(bits >> 16 | 0x40, _shift_rounding(bits, 16)).to(I16).view(BF16)
    size = abs(x).at_most(2.0**16)
    # The last place of a half is that of the denormals, so adding one rounds to them.
    denormal = (size + 0.5).bits() & 0x7FF
    result = (size < 2.0**-14).choose(denormal, _shift_rounding(size.bits() - _REBIAS, 13))
    return (is_nan.choose(0x7E00, result) | bits >> 16 & 0x8000).to(I16).view(F16)


def _shift_rounding(bits: Number, count: int) -> Number:
    return (bits + ((1 << count - 1) - 1) + (bits >> count & 1)) >> count


def _to_odd(x: Number, element: Scalar, unsigned: bool) -> Number:
    """To f32, with the last bit set if inexact, so that rounding again is like rounding once."""
    if not x.element.is_float and (element is F16 or x.element.bits <= 16):
        return x.to(F32, unsigned)
    if x.element is I64:
        fits = (x if unsigned else x.apply("absi")).compare("ult", 2**53)
        x = fits.choose(x, (x | (x & 0x7FF) + 0x7FF) & ~0x7FF)
    if x.element is F32:
        return x
    x = x.to(F64, unsigned)
    near = x.to(F32)
    back = near.to(F64)
    toward_zero = near.bits() - (abs(back) > abs(x)).to(I32)
    return (toward_zero | back.compare("one", x).to(I32)).as_float()
