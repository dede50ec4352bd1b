"""IREE's linalg_ext dialect, and the gather and scatter of the tensor dialect."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.ir import dims
from tilewright.ir.builder import build_block
from tilewright.ir.clone import inline
from tilewright.ir.core import Block, Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, Map, compose, identity, loops_in, projection
from tilewright.ir.scalar import Compare, Constant
from tilewright.ir.signatures import expect
from tilewright.ir.tensor import Empty, Fill, Reshape, Scan, Scatter, Sort, TopK
from tilewright.ir.types import F32, I1, I32, TensorType
from tilewright.mlir.order import last_value
from tilewright.mlir.reading.generics import closed_body, elementwise, structured
from tilewright.mlir.reading.linalg import softmax, without, written_maps
from tilewright.mlir.reading.literals import normal_range
from tilewright.mlir.reading.reader import Reader, Rule, Unsupported
from tilewright.mlir.reading.tensors import reshape
from tilewright.mlir.reading.types import get
from tilewright.mlir.syntax.tree import Operation


def _body(r: Reader, op: Operation, *operands: Value) -> Block:
    return closed_body(r, [v.element for v in operands], lambda *a: r.run(op.regions[0], a))


def _comparator(r: Reader, op: Operation, *operands: Value) -> Block:
    """Ties keep their order, so `>=` means what `>` does."""
    body = _body(r, op, *(value for value in operands for _ in "ab"))
    expect(len(body.results) == 1, "its body must yield one i1")
    last = body.results[0].op
    if isinstance(last, Compare) and last.predicate[1:] in ("ge", "le") and not r.checked:
        strict = replace(last, predicate=last.predicate[:2] + "t")
        return Block(body.arguments, (*body.ops[:-1], strict), strict.results)
    return body


def _axis(op: Operation, source: Value) -> int:
    axis: int = get(op, "dimension")
    expect(0 <= axis < len(source.shape), f"its operand has no dimension {axis}")
    return axis


def _along(shape: Sequence[Dim], axis: int, size: Dim) -> tuple[Dim, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _is_sentinel(init: Value, body: Block) -> bool:
    """Whether the initial values only stand for "nothing yet"."""
    match init.op:
        case Fill(operands=(Value(Constant(value=value)),)) if (
            last := last_value(body)
        ) is not None:
            if init.element.is_float:
                return bool(float(value) * last > 0 and abs(value) >= normal_range(init.element)[1])
            return int(value) == last
    return isinstance(init.op, Empty)


def _topk(r: Reader, op: Operation, *operands: Value) -> Sequence[Value]:
    *sources, best, positions = operands
    shape, axis, body = sources[0].shape, _axis(op, sources[0]), _comparator(r, op, sources[0])
    k = best.shape[axis]
    sources = [r.resize(source, shape) for source in sources]
    inits = [r.resize(init, _along(shape, axis, k)) for init in (best, positions)]
    count = k if r.checked else dims.minimum(k, shape[axis])
    types = [TensorType(_along(shape, axis, count), init.element) for init in inits]
    found = r.b.emit(TopK, sources, types, axis, body)
    if count == k and (r.checked or _is_sentinel(best, body)):
        return found
    if _is_sentinel(best, body):
        return [r.b.insert(x, y, (0,) * len(shape)) for x, y in zip(found, inits, strict=True)]
    # The initial values compete with the input.
    both = [r.b.concat(pair, axis) for pair in zip(found, inits, strict=True)]
    elements = [value.element for value in both for _ in "ab"]
    order = build_block(elements, lambda b, x, y, *_: inline(b, body, (x, y)), r.b.origin)
    merged = r.b.emit(Sort, both, [value.type for value in both], axis, order)
    return [r.corner(value, inits[0].shape) for value in merged]


def _topk_without_inits(r: Reader, op: Operation, *operands: Value) -> Sequence[Value]:
    """The later form, in which `outs` only give k and the indices are optional."""
    count = len(op.results)
    shape = operands[-1].shape
    elements = (operands[-count].element, operands[-1].element if count == 2 else I32)
    inits = [r.b.empty(shape, element) for element in elements]
    return _topk(r, op, *operands[:-count], *inits)[:count]


def _sort(r: Reader, op: Operation, *operands: Value) -> Sequence[Value]:
    sources = [r.resize(value, operands[0].shape) for value in operands[: len(op.results)]]
    body = _comparator(r, op, *sources)
    return r.b.emit(Sort, sources, [v.type for v in sources], _axis(op, sources[0]), body)


def _scan(r: Reader, op: Operation, source: Value, into: Value, start: Value) -> Sequence[Value]:
    source, axis = r.resize(source, into.shape), _axis(op, source)
    shape, rank = source.shape, len(source.shape)
    start = r.resize(start, shape[:axis] + shape[axis + 1 :])
    if not get(op, "inclusive"):
        first = r.b.reshape(start, _along(shape, axis, 1))
        source = r.corner(r.b.concat([first, source], axis), shape)
    result = r.b.value(Scan, (source,), source.type, axis, _body(r, op, source, source))
    last = (*LOOPS[:axis], shape[axis] - 1, *LOOPS[axis : rank - 1])
    inputs = [(start, identity(rank - 1))]
    return result, *elementwise(r, start.shape, inputs, lambda x: r.b.extract(result, last, x))


def _batch_rank(indices: Value, depth: int) -> int:
    """An index of one number needs no axis of its own."""
    listed = len(indices.shape) > 1 and indices.shape[-1] == depth
    return len(indices.shape) - (listed or depth > 1)


def _emit_scatter(
    r: Reader,
    operands: Sequence[Value],
    batch: int,
    axes: Sequence[int],
    window: Sequence[Dim],
    body: Block,
) -> Value:
    updates, indices, into = operands
    updates = r.resize(updates, (*indices.shape[:batch], *updates.shape[batch:]))
    count = dims.product(indices.shape[:batch])
    if isinstance(updates.op, Reshape) and updates.op.operands[0].shape == (count, *window):
        updates = updates.op.operands[0]
    rows = reshape(r, indices, (count, len(axes))), reshape(r, updates, (count, *window))
    return r.b.value(Scatter, (*rows, into), into.type, tuple(axes), body)


def _scatter(r: Reader, op: Operation, *operands: Value) -> Value:
    if len(operands) > 3:
        raise Unsupported("a mask is not supported")
    updates, indices, into = operands
    axes = get(op, "dimension_map")
    batch = _batch_rank(indices, len(axes))
    window = updates.shape[batch:]
    window = (1,) * (len(into.shape) - len(window)) + window
    return _emit_scatter(r, operands, batch, axes, window, _body(r, op, updates, into))


def _tensor_scatter(r: Reader, op: Operation, updates: Value, into: Value, indices: Value) -> Value:
    axes = get(op, "scatter_dims")
    window = [1 if axis in axes else size for axis, size in enumerate(into.shape)]
    body = build_block([into.element] * 2, lambda _, new, old: new)
    return _emit_scatter(r, (updates, indices, into), len(indices.shape) - 1, axes, window, body)


def _gathered(
    r: Reader, source: Value, indices: Value, batch: int, axes: Sequence[int], sizes: Sequence[Dim]
) -> Value:
    """The batch axes, then `sizes` of the axes that are not indexed."""
    columns = [(j,) * (batch < len(indices.shape)) for j in range(len(axes))]
    if batch < len(indices.shape):
        indices = r.resize(indices, (*indices.shape[:-1], len(axes)))

    def element(*starts: Value) -> Value:
        given, rest = dict(zip(axes, starts, strict=True)), iter(LOOPS[batch:])
        point = [given[a] if a in given else next(rest) for a in range(len(source.shape))]
        return r.b.extract(source, point)

    inputs = [(indices, (*identity(batch), *column)) for column in columns]
    return elementwise(r, (*indices.shape[:batch], *sizes), inputs, element)[0]


def _gather(r: Reader, op: Operation, source: Value, indices: Value, into: Value) -> Value:
    axes = get(op, "dimension_map")
    batch = len(into.shape) - len(source.shape) + len(axes)
    return r.resize(_gathered(r, source, indices, batch, axes, into.shape[batch:]), into.shape)


def _tensor_gather(r: Reader, op: Operation, source: Value, indices: Value) -> Value:
    axes, batch = get(op, "gather_dims"), len(indices.shape) - 1
    sizes = [size for axis, size in enumerate(source.shape) if axis not in axes]
    result = _gathered(r, source, indices, batch, axes, sizes)
    if len(result.shape) == len(op.results[0].type.shape):
        return result
    window = [1 if axis in axes else size for axis, size in enumerate(source.shape)]
    return r.b.reshape(result, (*indices.shape[:batch], *window))


def _arg_compare(r: Reader, op: Operation, *operands: Value) -> Sequence[Value]:
    tensors = [value for value in operands if isinstance(value.type, TensorType)]
    rank, axis = len(tensors[0].shape), _axis(op, tensors[0])

    def compute(*arguments: Value) -> Sequence[Value]:
        b, (value, *given, best, position) = r.b, arguments
        index = given[0] if given else b.dim(LOOPS[axis])
        for base in operands[len(tensors) :]:
            index = b.arith("addi", index, b.convert(base, index.element))
        (wins,) = r.run(op.regions[0], (value, best))
        index = b.convert(index, position.element)
        return b.select(wins, value, best), b.select(wins, index, position)

    maps = [identity(rank)] * (len(tensors) - 2) + [without(rank, [axis])] * 2
    return structured(r, tensors, maps, 2, compute)


def _contract(r: Reader, operands: Sequence[Value], maps: Sequence[Map]) -> Value:
    """Adds products in the type of the last operand. Loops that no map uses are dropped."""
    used = sorted(loops_in(*(index for indices in maps for index in indices)))
    loops = [LOOPS[used.index(i)] if i in used else 0 for i in range(1 + max(used, default=0))]

    def compute(x: Value, y: Value, total: Value) -> Value:
        x, y = r.b.convert(x, total.element), r.b.convert(y, total.element)
        return r.b.arith("addf", total, r.b.arith("mulf", x, y))

    return structured(r, operands, [compose(indices, loops) for indices in maps], 1, compute)[0]


def _attention(r: Reader, op: Operation, *operands: Value) -> Value:
    query, key, value, scale, *masks, into = operands
    maps = written_maps(op)
    q, k, v, out = (loops_in(*maps[i]) for i in (0, 1, 2, -1))
    keys = (k & v) - out
    loops = sorted((q | k) & out) + sorted(keys)
    sizes = dict(zip((*maps[0], *maps[1]), (*query.shape, *key.shape), strict=True))
    shape = [sizes[LOOPS[loop]] for loop in loops]
    element = F32 if query.element.bits < 32 else query.element
    zero = r.b.constant(0, element)
    scores = _contract(r, (query, key, r.b.fill(shape, zero)), (*maps[:2], projection(loops)))
    renumbered = [LOOPS[loops.index(i)] if i in loops else 0 for i in range(len(q | k | v | out))]

    def score(x: Value, *arguments: Value) -> Value:
        b, (*mask, _) = r.b, arguments
        (x,) = r.run(op.regions[0], [b.arith("mulf", x, b.convert(scale, element))])
        if mask and not mask[0].element.is_float:
            return b.select(b.convert(mask[0], I1), x, -float("inf"))
        return b.arith("addf", x, b.convert(mask[0], element)) if mask else x

    same, mask_maps = identity(len(loops)), [compose(m, renumbered) for m in maps[4:-1]]
    parts = (scores, *masks, r.b.empty(shape, element))
    (scores,) = structured(r, parts, (same, *mask_maps, same), 1, score)
    weights = softmax(r, scores, range(len(loops) - len(keys), len(loops)))
    parts = (weights, value, r.b.fill(into.shape, zero))
    result = _contract(r, parts, (projection(loops), maps[2], maps[-1]))
    inputs = [(result, identity(len(into.shape)))]
    return elementwise(r, result.shape, inputs, lambda x: r.b.convert(x, into.element))[0]


RULES: dict[str, Rule] = {
    "iree_linalg_ext.topk": _topk,
    "iree_linalg_ext.topk_v2": _topk_without_inits,
    "iree_linalg_ext.sort": _sort,
    "iree_linalg_ext.scan": _scan,
    "iree_linalg_ext.scatter": _scatter,
    "iree_linalg_ext.gather": _gather,
    "iree_linalg_ext.arg_compare": _arg_compare,
    "iree_linalg_ext.attention": _attention,
    "tensor.gather": _tensor_gather,
    "tensor.scatter": _tensor_scatter,
}
