"""Simplifies what a generic reads and writes. Its body is already simplified."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.ir.builder import Builder
from tilewright.ir.clone import clone, count_uses, inline_body, used_symbols
from tilewright.ir.core import Op, Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import (
    LOOPS,
    Map,
    as_projection,
    compose,
    identity,
    invert,
    is_affine,
    loops_in,
    projection,
)
from tilewright.ir.scalar import Constant, DimValue, Extract
from tilewright.ir.tensor import Empty, Fill, Generic
from tilewright.transforms.canonicalize.constants import is_iota, number
from tilewright.transforms.indexing import (
    always_at_most,
    has_fixed_loops,
    is_view,
    moved_body,
    written_once,
)


def simplify_generic(b: Builder, op: Generic) -> Sequence[Value] | None:
    if 0 in op.extents:
        return op.inits
    simpler = _simplify_operands(b, op)
    if simpler is not None:
        return b.append(simpler)
    known = [_known_result(b, op, result) for result in range(len(op.types))]
    if not any(known):
        return _broadcast_last(b, op)
    # The results that are replaced here are dropped with the other unused ones.
    b.ops.append(op)
    return [value or result for value, result in zip(known, op.results, strict=True)]


def _known_result(b: Builder, op: Generic, result: int) -> Value | None:
    """A result that is a copy of an operand, or one scalar everywhere."""
    yielded, type_ = op.body.results[result], op.types[result]
    if yielded is op.body.arguments[op.input_count + result]:
        return op.inits[result]
    if (yielded.op and not isinstance(yielded.op, Constant)) or written_once(op, result) is None:
        return None
    if yielded.op is not None:
        return b.value(Fill, b.append(clone(yielded.op, {})), type_)
    position = op.body.arguments.index(yielded)
    operand = op.operands[position]
    if operand.type is operand.element:
        return b.value(Fill, [operand], type_)
    is_copy = operand.type == type_ and op.maps[position] == op.result_maps[result]
    return operand if is_copy else None


def _broadcast_last(b: Builder, op: Generic) -> Sequence[Value] | None:
    """Compute once what is the same along a loop. Consumers absorb the broadcast that follows."""
    varying = loops_in(*(index for indices in op.input_maps for index in indices or ()))
    if len(varying) == len(op.extents) or len(op.types) != 1 or not op.body.ops:
        return None
    varying |= loops_in(*(symbol for inner in op.body.ops for symbol in used_symbols(inner)))
    axes = written_once(op, 0)
    if axes is None or len(varying) == len(axes) or is_iota(op) or has_fixed_loops(op):
        return None
    plain = all(as_projection(indices or ()) is not None for indices in op.input_maps)
    if not plain or op.body.arguments[-1] in count_uses(op.body):
        return None
    kept = [loop for loop in axes if loop in varying]
    loops = [LOOPS[kept.index(loop)] if loop in kept else 0 for loop in range(len(axes))]
    shape = [op.extents[loop] for loop in kept]
    inputs = [(x, m and compose(m, loops)) for x, m in zip(op.inputs, op.input_maps, strict=True)]
    init = b.empty(shape, op.result.element), identity(len(kept))
    (small,) = b.generic(inputs, [init], moved_body(op, loops), shape)
    whole = op.inits[0], op.result_maps[0]
    return b.generic([(small, projection(kept))], [whole], lambda _, x, __: x, op.extents)


class _Inputs:
    """Collects a new body, and the inputs that it reads."""

    def __init__(self, op: Generic) -> None:
        self.body = Builder(op.origin)
        self.arguments: dict[tuple[Value, Map | None], Value] = {}

    def argument(self, value: Value, indices: Map | None) -> Value:
        type_ = value.type if indices is None else value.element
        return self.arguments.setdefault((value, indices), Value(type_))

    def read(self, value: Value, indices: Map | None) -> Value:
        """One element of `value`, from as far up as it can be had for nothing."""
        source = value.op
        if indices is None or source is None or not _sees_through(value, indices):
            return self.argument(value, indices)
        match source:
            case Fill():
                return self.read(source.operands[0], ())
            case Constant():
                return self.body.constant(source.value[indices], value.element)  # type: ignore[index]
            case Generic():
                axes = invert(written_once(source, 0) or ())
                loops = [indices[axis] for axis in axes]
                pairs = zip(source.inputs, source.input_maps, strict=True)
                inputs = [self.argument(x, compose(m or (), loops)) for x, m in pairs]
                return inline_body(self.body, source, [*inputs, Value(value.element)], loops)[0]
        return self.body.append(clone(source, {}))[0]


def _sees_through(value: Value, indices: Map) -> bool:
    match value.op:
        case Fill() | DimValue():
            return True
        case Constant():
            return all(isinstance(index, int) for index in indices)
        case Generic(types=(_,)) as op if is_iota(op) or is_view(op):
            return written_once(op, 0) is not None and op.body.arguments[-1] not in count_uses(
                op.body
            )
    return False


def _affine_read(op: Generic, inner: Op) -> Map | None:
    """The map that can take the place of an `Extract` from a table."""
    if not isinstance(inner, Extract) or inner.source.op is not None:
        return None
    indices: list[Dim] = []
    for value, size in zip(inner.indices, inner.source.shape, strict=True):
        index = value.op.dim if isinstance(value.op, DimValue) else number(value)
        if index is None or not is_affine(index):
            return None
        if not (
            always_at_most(0, index, op.extents) and always_at_most(index + 1, size, op.extents)
        ):
            return None
        indices.append(index)
    return tuple(indices)


def _simplify_operands(b: Builder, op: Generic) -> Generic | None:
    body, count = op.body, op.input_count
    used = count_uses(body)
    pairs = list(zip(op.inputs, op.input_maps, strict=True))
    reads = {x: m for x in body.ops if (m := _affine_read(op, x)) is not None}
    # An initial value does not matter if it is overwritten unread, and a fill is only a scalar.
    needless = [
        not isinstance(init.op, Empty)
        and (isinstance(init.op, Fill) or body.arguments[count + i] not in used)
        and not op.reductions
        and written_once(op, i) is not None
        for i, init in enumerate(op.inits)
    ]
    if not (
        reads
        or any(needless)
        or len(set(pairs)) < count
        or any(argument not in used for argument in body.arguments[:count])
        or any(m is not None and _sees_through(value, m) for value, m in pairs)
    ):
        return None

    new = _Inputs(op)
    values = {a: new.read(*pair) for a, pair in zip(body.arguments, pairs, strict=False) if used[a]}
    inits, outputs = list(op.inits), body.arguments[count:]
    for i, output in enumerate(outputs):
        if needless[i]:
            inits[i] = b.value(Empty, (), op.types[i])
            if used[output]:
                values[output] = new.read(op.inits[i], op.result_maps[i])
    for inner in body.ops:
        if inner in reads:
            table = op.operands[body.arguments.index(inner.operands[0])]
            values[inner.result] = new.read(table, reads[inner])
        else:
            new.body.append(clone(inner, values))
    results = [values.get(result, result) for result in body.results]
    return replace(
        op,
        operands=(*(value for value, _ in new.arguments), *inits),
        maps=(*(indices for _, indices in new.arguments), *op.result_maps),
        body=new.body.finish([*new.arguments.values(), *outputs], results),
    )
