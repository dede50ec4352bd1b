"""Brings the sums that people write in linalg into the form that the other front ends give."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tilewright.ir.builder import Builder, build_block
from tilewright.ir.clone import count_uses, inline
from tilewright.ir.core import Module, Op, Value
from tilewright.ir.maps import identity
from tilewright.ir.rewrite import Rewrite, prune, rewrite
from tilewright.ir.scalar import Arith
from tilewright.ir.tensor import Generic
from tilewright.ir.types import BF16, F16, F32, I1, Scalar
from tilewright.transforms.contraction import find_contraction
from tilewright.transforms.indexing import is_view


def normalize_sums(module: Module) -> Module:
    """Narrow floats accumulate in f32: in bf16, a running sum of ones stops at 256. And a bias
    is added last, where it needs no tensor of the result's size.

    before:  c = broadcast(bias);  c[m, n] += a[m, k] * b[k, n]                      in f16
    after:   w = 0;  w[m, n] += f32(a[m, k]) * f32(b[k, n]);  c[m, n] = f16(w[m, n] + bias[n])
    """
    return rewrite(module, _normalize)


def _normalize(b: Builder, op: Op) -> Rewrite:
    if not isinstance(op, Generic) or not op.reductions:
        return None
    if any(value.tensor.encoding for value in op.operands if value.shape):
        return None
    terms = {i: factors for i in range(len(op.types)) if (factors := _term(op, i))}
    if not _starts_from_bias(op):
        if not terms:
            return None
        pairs = zip(_widened(b, op, terms), op.results, strict=True)
        return [_converted(b, new, old.element) for new, old in pairs]
    (bias,) = op.inits
    zeros = b.fill(bias.shape, b.constant(-0.0, bias.element))
    bare = replace(op, operands=(*op.inputs, zeros))
    (sums,) = _widened(b, bare, terms) if terms else b.append(bare)

    def add(b: Builder, total: Value, x: Value) -> Value:
        name = "addf" if total.element.is_float else "addi"
        return b.convert(b.arith(name, total, b.convert(x, total.element)), x.element)

    loops = identity(len(sums.shape))
    return b.compute(sums.shape, [(sums, loops), (bias, loops)], add)


def _starts_from_bias(op: Generic) -> bool:
    contraction = find_contraction(op)
    if contraction is None or not contraction.multiply_add or op.result.element is I1:
        return False
    start = op.inits[0].op
    return (
        start is not None and is_view(start) and len(start.operands[0].shape) < len(op.result.shape)
    )


def _widened(b: Builder, op: Generic, terms: Mapping[int, Sequence[Value]]) -> Sequence[Value]:
    """The results of `op`, in f32 for those that have `terms`."""
    count = op.input_count
    inits = [_converted(b, init, F32) if i in terms else init for i, init in enumerate(op.inits)]
    wanted = [terms.get(i, (result,)) for i, result in enumerate(op.body.results)]
    parts = prune(replace(op.body, results=tuple(value for each in wanted for value in each)))

    def body(b: Builder, *arguments: Value) -> list[Value]:
        values, results = iter(inline(b, parts, arguments)), []
        for i, each in enumerate(wanted):
            found = [next(values) for _ in each]
            if i in terms:
                wide = [b.convert(factor, F32) for factor in found]
                term = wide[0] if len(wide) == 1 else b.arith("mulf", *wide)
                found = [b.arith("addf", arguments[count + i], term)]
            results += found
        return results

    types = [*(a.type for a in op.body.arguments[:count]), *(init.element for init in inits)]
    wide = replace(
        op,
        operands=(*op.inputs, *inits),
        types=tuple(init.type for init in inits),
        body=build_block(types, body, op.origin),
    )
    return b.append(wide)


def _term(op: Generic, result: int) -> Sequence[Value]:
    """What a narrow result adds at each point, as one or two factors; nothing if it is no sum."""
    total, added = op.body.arguments[op.input_count + result], op.body.results[result]
    if total.type not in (F16, BF16):
        return ()
    uses = count_uses(op.body)
    if uses[total] != 1 or uses[added] != 1:
        return ()
    match added.op:
        case Arith(name="fma", operands=(*factors, addend)) if addend is total:
            return factors
        case Arith(name="addf", operands=sides) if total in sides:
            term = sides[1 - sides.index(total)]
            is_product = isinstance(term.op, Arith) and term.op.name == "mulf"
            return term.op.operands if term.op and is_product else (term,)
    return ()


def _converted(b: Builder, tensor: Value, element: Scalar) -> Value:
    if tensor.element is element:
        return tensor
    inputs = [(tensor, identity(len(tensor.shape)))]
    return b.compute(tensor.shape, inputs, lambda b, x: b.convert(x, element))[0]
