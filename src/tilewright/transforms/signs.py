"""Gives a contraction of bytes the signedness that the target's dot instruction takes.

x86 multiplies unsigned bytes by signed ones, and NEON bytes of one kind. Flipping the top bit of
one input changes its kind, and moves each sum by 128 times the sum of the other input.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from tilewright.ir.builder import Builder, build_block
from tilewright.ir.core import Module, Op, Value
from tilewright.ir.maps import LOOPS, as_projection, compose, identity, loops_in, projection
from tilewright.ir.rewrite import Rewrite, rewrite
from tilewright.ir.scalar import Cast
from tilewright.ir.tensor import Generic, Pad
from tilewright.ir.types import I8, I32
from tilewright.transforms.contraction import find_contraction

_TOP_BIT = 0x80

Control: TypeAlias = Callable[[Generic], int | None]
"""Which input to flip, if any."""


def flip_signs(module: Module, control: Control) -> Module:
    """before:  c[m, n] += signed(a[m, k]) * b[k, n]
    after:   p[m, n] += unsigned(a[m, k] ^ 128) * b[k, n];  c[m, n] = p[m, n] - 128 * sum(b[k, n])
    """

    def rule(b: Builder, op: Op) -> Rewrite:
        if not isinstance(op, Generic) or not _multiplies_bytes(op):
            return None
        side = control(op)
        return None if side is None else [_flip(b, op, side)]

    return rewrite(module, rule)


def _multiplies_bytes(op: Generic) -> bool:
    found = find_contraction(op)
    if found is None or not found.multiply_add:
        return False
    loops = as_projection(op.result_maps[0]) or ()
    return (
        tuple(value.element for value in op.operands) == (I8, I8, I32)
        and sum(isinstance(inner, Cast) for inner in op.body.ops) == 2
        and len(loops) == len(op.parallel)
        and op.result.shape == tuple(op.extents[loop] for loop in loops)
    )


def _flip(b: Builder, op: Generic, side: int) -> Value:
    found = find_contraction(op)
    assert found is not None
    unsigned = [is_unsigned != (at == side) for at, is_unsigned in enumerate(found.unsigned)]

    def step(b: Builder, left: Value, right: Value, total: Value) -> Value:
        factors = (b.convert(x, I32, kind) for x, kind in zip((left, right), unsigned, strict=True))
        return b.arith("addi", total, b.arith("muli", *factors))

    operands = list(op.operands)
    operands[side] = _flipped(b, operands[side])
    body = build_block((I8, I8, I32), step, op.origin)
    (products,) = b.append(replace(op, operands=tuple(operands), body=body))

    other = op.maps[1 - side] or ()
    kept = sorted(loops_in(*other) - op.reductions)
    loops = [*kept, *sorted(op.reductions)]
    points = [LOOPS[loops.index(i)] if i in loops else 0 for i in range(len(op.extents))]
    (sums,) = b.generic(
        [(op.inputs[1 - side], compose(other, points))],
        [(b.fill([op.extents[loop] for loop in kept], b.constant(0, I32)), identity(len(kept)))],
        lambda b, x, total: b.arith("addi", total, b.convert(x, I32, unsigned[1 - side])),
        [op.extents[loop] for loop in loops],
    )
    shift = -_TOP_BIT if unsigned[side] else _TOP_BIT
    (moved,) = b.compute(
        sums.shape, [(sums, identity(len(kept)))], lambda b, x: b.arith("muli", x, shift)
    )
    axes = projection(op.result_maps[0].index(LOOPS[loop]) for loop in kept)
    terms = [(products, identity(len(products.shape))), (moved, axes)]
    return b.compute(products.shape, terms, lambda b, x, y: b.arith("addi", x, y))[0]


def _flipped(b: Builder, x: Value) -> Value:
    """Before any padding, so that the flip fuses into what makes the bytes."""
    if isinstance(pad := x.op, Pad):
        source, filler = pad.operands
        return b.pad(_flipped(b, source), b.arith("xori", filler, _TOP_BIT), pad.low, pad.high)
    indices = identity(len(x.shape))
    return b.compute(x.shape, [(x, indices)], lambda b, byte: b.arith("xori", byte, _TOP_BIT))[0]
