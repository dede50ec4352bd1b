"""Applies the scale of a block of 4-bit weights to the block's sum, not to each weight.

before:  for block { for k { acc += x[k] * (field(w[k]) * s) } }
after:   for block { sum = for k { sum += x[k] * (field(w[k]) * p) };  acc += sum * (s / p) }

`p` is a power of two near `s`, so no sum overflows or underflows that did not before. It costs
nothing in the inner loop, because it goes into the exponent that `nibbles` masks into each field.
"""

from dataclasses import replace

from tilewright.codegen.staging import varying_values
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.clone import clone
from tilewright.ir.core import Module, Op, Value
from tilewright.ir.nest import Reduce
from tilewright.ir.rewrite import Rewrite, prune, rewrite
from tilewright.ir.scalar import Arith
from tilewright.ir.types import F32, I32
from tilewright.transforms.nibbles import ALL_EXPONENTS, MANTISSA, Field, find_field

SHORTEST_BLOCK = 32
_ONE = 127 << MANTISSA
_SMALLEST_POWER = 27 << MANTISSA


def factor_block_scales(module: Module) -> Module:
    def rule(b: Builder, op: Op) -> Rewrite:
        if not isinstance(op, Reduce) or not (found := _scaled_field(op)):
            return None
        x, field, scale = found
        last = op.loops[-1]
        varying = varying_values(op.body, {last.index})
        if not varying.isdisjoint((scale, field.mask, field.offset)):
            return None
        if last.lanes > 1 or not dims.at_most(SHORTEST_BLOCK, last.extent):
            return None
        if len(op.loops) == 1:
            return [_add_block(b, op, op.operands[0], x, field, scale)]
        outer, total = Builder(op.origin), Value(F32)
        result = _add_block(outer, replace(op, block=0), total, x, field, scale)
        body = outer.finish([total], [result])
        return b.append(replace(op, loops=op.loops[:-1], parts=1, body=prune(body)))

    return rewrite(module, rule)


def _scaled_field(op: Reduce) -> tuple[Value, Field, Value] | None:
    """The three factors of `acc += x * (field * scale)`."""
    if len(op.results) != 1 or not op.identities or any(inner.regions for inner in op.body.ops):
        return None
    match op.body.results[0].op:
        case Arith(name="fma", operands=(*factors, addend)) if addend is op.body.arguments[0]:
            for x, weight in (factors, factors[::-1]):
                if isinstance(weight.op, Arith) and weight.op.name == "mulf":
                    for number, scale in (weight.op.operands, weight.op.operands[::-1]):
                        if field := find_field(number):
                            return x, field, scale
    return None


def _add_block(b: Builder, op: Reduce, total: Value, x: Value, field: Field, scale: Value) -> Value:
    """`total` and the sum over the innermost loop of `op`."""
    last, step = op.loops[-1], Builder(op.origin)
    varying = varying_values(op.body, {last.index})
    values: dict[Value, Value] = {}
    for inner in op.body.ops:
        into = step if inner.has_effects or not varying.isdisjoint(inner.results) else b
        into.append(clone(inner, values))
    scale, mask, offset = (values.get(v, v) for v in (scale, field.mask, field.offset))
    bits = b.arith("andi", b.cast("bitcast", scale, I32), ALL_EXPONENTS)
    bits = b.arith("minsi", b.arith("maxsi", bits, _SMALLEST_POWER), _ONE)
    power, inverse = (b.cast("bitcast", v, F32) for v in (bits, b.arith("subi", 2 * _ONE, bits)))
    smaller = Field(
        values.get(field.word, field.word),
        b.arith("addi", b.arith("subi", mask, _ONE), bits),
        b.arith("mulf", offset, power),
    )
    (partial,) = op.body.arguments
    result = step.arith("fma", values.get(x, x), smaller.emit(step), partial)
    start = b.constant(op.identities[0], F32)
    body = prune(step.finish([partial], [result]))
    (block,) = b.append(replace(op, operands=(start,), loops=(last,), body=body))
    return b.arith("fma", block, b.arith("mulf", scale, inverse), total)
