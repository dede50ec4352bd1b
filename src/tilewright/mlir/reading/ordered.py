"""The ops of IREE's linalg_ext that work along one axis: top-k, sort, scan and their kin."""

import math
from collections.abc import Sequence

from tilewright.ir import dims
from tilewright.ir.builder import Builder, build_block
from tilewright.ir.clone import inline
from tilewright.ir.core import Block, Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, identity
from tilewright.ir.scalar import Constant
from tilewright.ir.signatures import expect
from tilewright.ir.tensor import Empty, Fill, Scan, Sort, TopK
from tilewright.ir.types import F64, I1, I32, TensorType
from tilewright.mlir.order import last_value, strict_order
from tilewright.mlir.reading.generics import elementwise, region_body, structured
from tilewright.mlir.reading.linalg import without
from tilewright.mlir.reading.literals import normal_range
from tilewright.mlir.reading.reader import Reader, Rule, Unsupported
from tilewright.mlir.reading.types import get, integers
from tilewright.mlir.syntax.tree import Operation


def _comparator(r: Reader, op: Operation, *operands: Value) -> Block:
    body = region_body(r, op, *(value for value in operands for _ in "ab"))
    expect([result.type for result in body.results] == [I1], "its body must yield one i1")
    return body if r.checked else strict_order(body)


def _axis(op: Operation, source: Value) -> int:
    axis: int = get(op, "dimension", 0 if len(source.shape) == 1 else None)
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


def _by_index(b: Builder, values: Value, indices: Value, axis: int) -> Sequence[Value]:
    """Both in the order of the indices, which decide a tie. They mostly are in it already."""
    shape, loops = indices.shape, identity(len(indices.shape))
    (ascending,) = b.generic(
        [(indices, loops), (indices, _along(loops, axis, loops[axis] + 1))],
        [(b.fill((), b.constant(True, I1)), ())],
        lambda b, this, next_, so_far: b.arith("andi", so_far, b.compare("sle", this, next_)),
        _along(shape, axis, dims.maximum(shape[axis] - 1, 0)),
    )
    elements = [value.element for value in (values, indices) for _ in "ab"]
    lower = build_block(elements, lambda b, _, __, i, j: b.compare("slt", i, j), b.origin)
    return b.branch(
        b.extract(ascending, ()),
        lambda _: (values, indices),
        lambda b: b.emit(Sort, (values, indices), (values.type, indices.type), axis, lower),
    )


def _topk(r: Reader, op: Operation, *operands: Value) -> Sequence[Value]:
    *sources, best, positions = operands
    shape, axis, body = sources[0].shape, _axis(op, sources[0]), _comparator(r, op, sources[0])
    k = best.shape[axis]
    sources = [r.resize(source, shape) for source in sources]
    if len(sources) == 2 and not r.checked:
        sources = list(_by_index(r.b, sources[0], sources[1], axis))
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
    result = r.b.value(Scan, (source,), source.type, axis, region_body(r, op, source, source))
    last = (*LOOPS[:axis], shape[axis] - 1, *LOOPS[axis : rank - 1])
    inputs = [(start, identity(rank - 1))]
    return result, *elementwise(r, start.shape, inputs, lambda x: r.b.extract(result, last, x))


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


def _reverse(r: Reader, op: Operation, source: Value, into: Value) -> Value:
    source, axes = r.resize(source, into.shape), integers(r, get(op, "dimensions"))
    without(len(source.shape), axes)
    offsets = [size - 1 if axis in axes else 0 for axis, size in enumerate(source.shape)]
    strides = [-1 if axis in axes else 1 for axis in range(len(offsets))]
    return r.b.slice(source, offsets, source.shape, strides)


def _butterflies(r: Reader, op: Operation, stage: Value, *operands: Value) -> Sequence[Value]:
    """One stage of a radix-2 FFT along the last axis. The twiddle factors may be given."""
    *twiddles, real, imaginary = operands
    level, shape, loops = r.known(stage), real.shape, identity(len(real.shape))
    if not isinstance(level, int):
        raise Unsupported("its stage must be a constant")
    expect(0 < level < 62, f"there is no stage {level}")
    half, parts = 1 << (level - 1), (real, r.resize(imaginary, shape))
    r.equate(shape[-1] % (2 * half), 0)
    step = loops[-1] % half
    first = loops[-1] // (2 * half) * (2 * half) + step

    def butterfly() -> Sequence[Value]:
        b = r.b
        if twiddles:
            cos, sin = (b.extract(factors, [step]) for factors in twiddles)
        else:
            angle = b.arith("mulf", b.convert(b.dim(step), F64), -math.pi / half)
            cos, sin = (b.convert(b.arith(name, angle), real.element) for name in ("cos", "sin"))
        x, y = (b.extract(part, (*loops[:-1], first + half)) for part in parts)
        turned = (
            b.arith("subf", b.arith("mulf", x, cos), b.arith("mulf", y, sin)),
            b.arith("addf", b.arith("mulf", y, cos), b.arith("mulf", x, sin)),
        )
        is_first = b.compare("eq", b.dim(loops[-1] // half % 2), 0)
        kept = (b.extract(part, (*loops[:-1], first)) for part in parts)
        return [
            b.select(is_first, b.arith("addf", u, t), b.arith("subf", u, t))
            for u, t in zip(kept, turned, strict=True)
        ]

    return elementwise(r, shape, [], butterfly)


RULES: dict[str, Rule] = {
    "iree_linalg_ext.topk": _topk,
    "iree_linalg_ext.topk_v2": _topk_without_inits,
    "iree_linalg_ext.sort": _sort,
    "iree_linalg_ext.scan": _scan,
    "iree_linalg_ext.arg_compare": _arg_compare,
    "iree_linalg_ext.reverse": _reverse,
    "iree_linalg_ext.fft": _butterflies,
}
