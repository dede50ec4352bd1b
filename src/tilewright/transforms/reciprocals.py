"""Divides once for a row, rather than once for each element, where the divisor is a sum.

before:  y[i, j] = x[i, j] / s[i]
after:   r[i] = 1 / s[i];  y[i, j] = x[i, j] * r[i]

This adds one rounding, so it is done only where neither side has an exact value to keep: the
divisor comes from a sum of floats, and the dividend from a sum or an exponential. A divisor whose
reciprocal would leave the normal range is scaled by a power of two, and so is the dividend.
"""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.ir.builder import Body, Builder
from tilewright.ir.core import Module, Op, Value
from tilewright.ir.maps import identity
from tilewright.ir.rewrite import Rewrite, prune, rewrite
from tilewright.ir.scalar import Arith, Constant
from tilewright.ir.tensor import Generic
from tilewright.ir.types import F32
from tilewright.transforms.work import reuses_operands, volume

LEAST_REUSE = 8
_SCALE = 2.0**64


def use_reciprocals(module: Module) -> Module:
    def rule(b: Builder, op: Op) -> Rewrite:
        if not isinstance(op, Generic):
            return None
        match op.body.ops:
            case (Arith(name="divf", operands=(dividend, divisor)),) if divisor.element is F32:
                position = op.body.arguments.index(divisor)
            case (Constant() as constant, Arith(name="divf") as division):
                return _by_constant(b, op, constant, division)
            case _:
                return None
        if position >= op.input_count or dividend is divisor:
            return None
        source = op.inputs[position]
        if volume(op.extents) < LEAST_REUSE * volume(source.shape) or not _is_summed(source):
            return None
        numerator = op.operands[op.body.arguments.index(dividend)]
        if not (_is_exponential(numerator) or _is_summed(numerator)):
            return None
        indices = identity(len(source.shape))
        factors = b.compute(source.shape, [(source, indices)], _factors(source))
        body = Builder(op.origin)
        arguments = [Value(F32) for _ in factors]
        quotient = dividend
        for argument in arguments:
            quotient = body.arith("mulf", quotient, argument)
        results = [quotient if r is op.body.ops[0].result else r for r in op.body.results]
        return b.append(
            replace(
                op,
                operands=(*factors, *op.operands),
                maps=(op.maps[position],) * len(factors) + op.maps,
                body=body.finish((*arguments, *op.body.arguments), results),
            )
        )

    return rewrite(module, rule)


def _by_constant(b: Builder, op: Generic, constant: Constant, division: Arith) -> Rewrite:
    """A contraction's result has no exact value to keep either."""
    dividend, divisor = division.operands
    scales = divisor is constant.result and divisor.element is F32 and dividend.op is None
    if not scales or not 1 / _SCALE < abs(float(constant.value)) < _SCALE:
        return None
    if not _is_summed(op.operands[op.body.arguments.index(dividend)], contracted=True):
        return None
    body = Builder(op.origin)
    body.append(constant)
    product = body.arith("mulf", dividend, 1 / float(constant.value))
    results = [product if result is division.result else result for result in op.body.results]
    return b.append(replace(op, body=prune(body.finish(op.body.arguments, results))))


def _factors(divisor: Value) -> Body:
    def of_root(b: Builder, x: Value) -> Value:
        return b.arith("divf", 1, x)

    def of_any(b: Builder, x: Value) -> Sequence[Value]:
        size, one = b.arith("absf", x), b.constant(1, F32)
        scale = b.select(b.compare("olt", size, 1 / _SCALE), _SCALE, one)
        scale = b.select(b.compare("ogt", size, _SCALE), 1 / _SCALE, scale)
        return scale, b.arith("divf", 1, b.arith("mulf", x, scale))

    # A square root is zero, infinite, or far from both ends of the range.
    source = divisor.op
    last = source.body.results[divisor.position].op if isinstance(source, Generic) else None
    return of_root if isinstance(last, Arith) and last.name == "sqrt" else of_any


def _is_summed(value: Value, contracted: bool = False, depth: int = 6) -> bool:
    op = value.op
    if not isinstance(op, Generic) or depth == 0:
        return False
    if op.reductions:
        sums = any(isinstance(x, Arith) and x.name in ("addf", "fma") for x in op.body.ops)
        return sums and (reuses_operands(op) or not contracted)
    smooth = all(isinstance(x, Constant) or _is_smooth(x) for x in op.body.ops)
    return smooth and any(_is_summed(source, contracted, depth - 1) for source in op.inputs)


def _is_exponential(value: Value) -> bool:
    last = value.op.body.results[value.position].op if isinstance(value.op, Generic) else None
    return isinstance(last, Arith) and last.name == "exp"


def _is_smooth(op: Op) -> bool:
    return isinstance(op, Arith) and op.name in ("addf", "subf", "mulf", "divf", "sqrt", "maximumf")
