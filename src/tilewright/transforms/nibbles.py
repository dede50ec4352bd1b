"""Stores a panel of 4-bit weights several to a word, so that a vector of them is two shifts away.

The fields of one word are the same lane of neighbouring vectors. One load then serves a whole
row of a register tile, and the loop that reads it keeps its single multiply-add.
"""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.ir import dims
from tilewright.ir.builder import Builder, build_block
from tilewright.ir.clone import clone
from tilewright.ir.core import Value
from tilewright.ir.maps import LOOPS, identity
from tilewright.ir.scalar import Cast
from tilewright.ir.tensor import Generic
from tilewright.ir.types import I4, I32, integer

_UNSIGNED = ("extui", "uitofp")


def pack_nibbles(b: Builder, op: Generic, position: int, lanes: int) -> Value | None:
    """The result of `op`, whose input at `position` has a panel as its last axis.

    before:  w[..., n % 64]                                as i4
    after:   words[..., n % 16] >> 4 * (n % 64 // 16)      as i16
    """
    panels, indices = op.inputs[position], op.maps[position] or ()
    argument = op.body.arguments[position]
    fields = dims.divide_exactly(panels.shape[-1], lanes)
    users = [inner for inner in op.body.ops if argument in inner.operands]
    if not isinstance(fields, int) or not 2 <= fields <= I32.bits // I4.bits:
        return None
    if not all(isinstance(user, Cast) and user.name != "bitcast" for user in users):
        return None
    word = integer(1 << (fields * I4.bits - 1).bit_length())

    def join(b: Builder, *nibbles: Value) -> Value:
        total = b.constant(0, word)
        for field, nibble in enumerate(nibbles):
            shifted = b.arith("shli", b.convert(nibble, word, unsigned=True), field * I4.bits)
            total = b.arith("ori", total, shifted)
        return total

    outer = len(indices) - 1
    reads = [(panels, (*identity(outer), LOOPS[outer] + field * lanes)) for field in range(fields)]
    (words,) = b.compute((*panels.shape[:-1], lanes), reads, join)

    def body(b: Builder, *arguments: Value) -> Sequence[Value]:
        values = dict(zip(op.body.arguments, arguments, strict=True))
        above = I32.bits - I4.bits
        lift = b.convert(b.dim(above - indices[-1] // lanes * I4.bits), I32)
        top = b.arith("shli", b.convert(arguments[position], I32, unsigned=True), lift)
        for inner in op.body.ops:
            if isinstance(inner, Cast) and inner in users:
                number = b.arith("shrui" if inner.name in _UNSIGNED else "shrsi", top, above)
                values[inner.result] = b.convert(number, inner.result.element)
            else:
                b.append(clone(inner, values))
        return [values[result] for result in op.body.results]

    operands, maps = list(op.operands), list(op.maps)
    operands[position], maps[position] = words, (*indices[:-1], indices[-1] % lanes)
    block = build_block((value.element for value in operands), body, op.origin)
    return b.append(replace(op, operands=tuple(operands), maps=tuple(maps), body=block))[0]
