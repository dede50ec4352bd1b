"""Stores a panel of 4-bit weights several to a word, so that a vector of them is one mask away.

The fields of one word are the same lane of neighbouring vectors. One load then serves a whole
row of a register tile, and the loop that reads it keeps its single multiply-add.

A field is never shifted or converted. Where it lies, it is part of the mantissa of an f32, and
under the exponent that gives its lowest bit the value 1, that f32 is a power of two plus the field.
One exact subtraction removes the power and the zero point together.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright.ir import dims
from tilewright.ir.builder import Builder, build_block
from tilewright.ir.clone import clone
from tilewright.ir.core import Op, Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import identity
from tilewright.ir.rewrite import prune
from tilewright.ir.scalar import Arith, Cast, Constant, DimValue
from tilewright.ir.tensor import Generic
from tilewright.ir.types import F32, I4, I16, I32, integer

_UNSIGNED = ("extui", "uitofp")
MANTISSA = 23
_UNIT_EXPONENT = 127 + MANTISSA
"""Under this exponent, the last bit of the mantissa counts 1."""
ALL_EXPONENTS = 0xFF << MANTISSA
_SIGNS = 0x8888
"""Flipping these bits adds 8 to each signed field, which makes it unsigned."""


@dataclass(frozen=True, slots=True)
class Field:
    """Stands for the f32 whose bits are `word & mask`, less `offset`."""

    word: Value
    """With every bit of the exponent set, so that `mask` decides them."""
    mask: Value
    offset: Value

    def emit(self, b: Builder) -> Value:
        bits = b.arith("andi", self.word, self.mask)
        return b.arith("subf", b.cast("bitcast", bits, F32), self.offset)


def pack_nibbles(b: Builder, op: Generic, position: int, lanes: int) -> Value | None:
    """The result of `op`, whose input at `position` has a panel as its last axis.

    before:  w[..., n % 64]                                as i4
    after:   field n % 64 // 16 of words[..., n % 16]      as i16
    """
    panels, indices = op.inputs[position], op.maps[position] or ()
    argument = op.body.arguments[position]
    fields = dims.divide_exactly(panels.shape[-1], lanes)
    users = [inner for inner in op.body.ops if argument in inner.operands]
    if not isinstance(fields, int) or not 2 <= fields <= I16.bits // I4.bits:
        return None
    if not all(isinstance(user, Cast) and user.name != "bitcast" for user in users):
        return None
    words = _join(b, panels, fields, lanes)

    def body(b: Builder, *arguments: Value) -> Sequence[Value]:
        values = dict(zip(op.body.arguments, arguments, strict=True))
        word = b.convert(arguments[position], I32, unsigned=True)
        start = indices[-1] // lanes * I4.bits
        found: dict[Value, Field] = {}
        for inner in op.body.ops:
            match inner:
                case Cast(name=name) if inner in users and inner.result.element is F32:
                    found[inner.result] = _as_field(b, word, start, name in _UNSIGNED)
                    values[inner.result] = found[inner.result].emit(b)
                case Cast(name=name) if inner in users:
                    number = _as_integer(b, word, start, name in _UNSIGNED)
                    values[inner.result] = b.convert(number, inner.result.element)
                case Arith(name="subf", operands=(x, zero)) if x in found and _is_whole(zero.op):
                    offset = b.arith("addf", found[x].offset, values[zero])
                    values[inner.result] = replace(found[x], offset=offset).emit(b)
                case _:
                    b.append(clone(inner, values))
        return [values[result] for result in op.body.results]

    operands, maps = list(op.operands), list(op.maps)
    operands[position], maps[position] = words, (*indices[:-1], indices[-1] % lanes)
    block = prune(build_block((value.element for value in operands), body, op.origin))
    return b.append(replace(op, operands=tuple(operands), maps=tuple(maps), body=block))[0]


def _join(b: Builder, panels: Value, fields: int, lanes: int) -> Value:
    """As a reduction, which fusion cannot move back into the loop that reads the words."""
    word = integer(1 << (fields * I4.bits - 1).bit_length())
    shape = (*panels.shape[:-1], lanes)
    *outer, lane, field = identity(len(shape) + 1)

    def join(b: Builder, nibble: Value, total: Value) -> Value:
        start = b.convert(b.dim(field * I4.bits), word)
        return b.arith("ori", total, b.arith("shli", b.convert(nibble, word, unsigned=True), start))

    words = b.fill(shape, b.constant(0, word)), (*outer, lane)
    return b.generic([(panels, (*outer, field * lanes + lane))], [words], join, (*shape, fields))[0]


def _as_integer(b: Builder, word: Value, start: Dim, unsigned: bool) -> Value:
    above = I32.bits - I4.bits
    top = b.arith("shli", word, b.convert(b.dim(above - start), I32))
    return b.arith("shrui" if unsigned else "shrsi", top, above)


def _as_field(b: Builder, word: Value, start: Dim, unsigned: bool) -> Field:
    shift = b.convert(b.dim(start), I32)
    exponent = b.convert(b.dim((_UNIT_EXPONENT - start) * 2**MANTISSA), I32)
    bias = exponent if unsigned else b.arith("ori", exponent, b.arith("shli", 8, shift))
    return Field(
        b.arith("xori", word, ALL_EXPONENTS | (0 if unsigned else _SIGNS)),
        b.arith("ori", exponent, b.arith("shli", 15, shift)),
        b.cast("bitcast", bias, F32),
    )


def find_field(number: Value) -> Field | None:
    """The parts of what `pack_nibbles` has emitted, if `number` is that."""
    match number.op:
        case Arith(name="subf", operands=(Value(Cast(name="bitcast", operands=(bits,))), offset)):
            pass
        case _:
            return None
    match bits.op:
        case Arith(name="andi", operands=(word, mask)) if _is_marked(word) and _is_mask(mask):
            return Field(word, mask, offset)
    return None


def _is_marked(word: Value) -> bool:
    match word.op:
        case Arith(
            name="xori", operands=(Value(Cast(name="extui") as cast), Value(Constant() as c))
        ):
            narrow = cast.operands[0].element.bits <= I16.bits
            return narrow and int(c.value) & ~_SIGNS == ALL_EXPONENTS
    return False


def _is_mask(mask: Value) -> bool:
    match mask.op:
        case Arith(name="ori", operands=(Value(Cast(operands=(Value(DimValue(dim=bits)),))), _)):
            return dims.at_most((_UNIT_EXPONENT - I16.bits) << MANTISSA, bits)
    return False


def _is_whole(op: Op | None) -> bool:
    """Whether `op` gives an integer so small that adding it to a bias is exact."""
    match op:
        case Cast(name="sitofp" | "uitofp", operands=(source,)):
            return source.element.bits <= I16.bits
        case Constant(value=value):
            return float(value).is_integer() and abs(float(value)) <= 2**I16.bits
    return False
