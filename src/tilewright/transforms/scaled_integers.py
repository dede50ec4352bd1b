"""Runs an f32 contraction on scaled 16-bit integers, with about the accuracy of TF32.

Each row of either input, meaning all that one sum reads of it, is scaled to a fixed 2-norm. The
two norms multiply to less than 2^31, so by Cauchy-Schwarz every sum fits an i32, whatever the data.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.clone import clone
from tilewright.ir.core import Module, Op, Value
from tilewright.ir.maps import LOOPS, Map, as_projection, compose, identity, loops_in, projection
from tilewright.ir.rewrite import Declined, Remark, Rewrite, rewrite
from tilewright.ir.tensor import Generic, Layout
from tilewright.ir.types import F32, F64, I16, I32, TensorType
from tilewright.transforms.contraction import add_initial, find_contraction, multiply_add
from tilewright.transforms.layout.packing import pack, unpack
from tilewright.transforms.partials import stored_order
from tilewright.transforms.split_reduction import split_generic

DEEPEST = 4608
"""The rounding error of a row grows with the root of its length, so longer sums run in blocks."""

_LARGEST = 2**15 - 1
_SLACK = 1 - 2.0**-16
"""Room for the rounding of the scale, and of the products with it."""
_SMALLEST_NORM = 2.0**-150
_CEILING = 2.0**80
"""Beyond any finite element times the root of its scale."""
_ROUNDER = 1.5 * 2**23
"""Adding this rounds a float to an integer, and leaves that in its low bits."""


class Fixed(Enum):
    """The input that is scaled less often, such as the weights. It gets the greater norm."""

    LEFT = 0
    RIGHT = 1


Control: TypeAlias = Callable[[Generic], Fixed | None]


def scale_to_integers(
    module: Module, control: Control, remarks: list[Remark] | None = None
) -> Module:
    def rule(b: Builder, op: Op) -> Rewrite:
        found = find_contraction(op) if isinstance(op, Generic) else None
        if not isinstance(op, Generic) or found is None or not found.multiply_add:
            return None
        fixed = control(op)
        return None if fixed is None else scaled_contraction(b, op, fixed)

    return rewrite(module, rule, remarks)


def scaled_contraction(b: Builder, op: Generic, fixed: Fixed) -> Sequence[Value] | Declined:
    """before:  c[m, n] += a[m, k] * b[k, n]
    after:   qa[m, k] = round(a[m, k] * sa[m]);  qb[n, k] = round(b[k, n] * sb[n])
             p[m, n] += qa[m, k] * qb[n, k]
             c[m, n] += p[m, n] / (sa[m] * sb[n])
    """
    if any(value.type != TensorType(value.shape, F32) for value in op.operands) or any(
        inner.result.element is not F32 for inner in op.body.ops
    ):
        return Declined("the op does not work on plain tensors of f32")
    loops = as_projection(op.result_maps[0])
    if loops is None or op.result.shape != tuple(op.extents[loop] for loop in loops):
        return Declined("the result is not indexed by whole loops")
    if len(loops) < len(op.parallel) or not all(
        loops_in(*indices or ()) >= op.reductions for indices in op.input_maps
    ):
        return Declined("the inputs do not share every loop of the reduction")
    depth = dims.product(op.extents[loop] for loop in op.reductions)
    if not isinstance(depth, int):
        return Declined("the length of the sums is not known")
    if depth <= DEEPEST:
        return [_scaled(b, op, fixed.value, depth)]
    return _in_blocks(b, op, fixed, depth)


def _in_blocks(b: Builder, op: Generic, fixed: Fixed, depth: int) -> Sequence[Value] | Declined:
    """Split the reduction, with a scale for each part. A short remainder stays in f32."""
    longest = max(dims.evaluate(op.extents[loop], {}) for loop in op.reductions)
    least = min(-(-depth // DEEPEST), longest)
    even = (ratio for ratio in range(least, 2 * least) if longest % ratio == 0)
    scratch = Builder(op.origin)
    results = split_generic(scratch, op, next(even, least))
    assert not isinstance(results, Declined)
    values: dict[Value, Value] = {}
    partial = next(inner for inner in scratch.ops if isinstance(inner, Generic))
    for inner in scratch.ops:
        copy = clone(inner, values)
        made: Rewrite = None
        if inner is partial and isinstance(copy, Generic):
            made = scaled_contraction(b, copy, fixed)
        if made is None or isinstance(made, Declined):
            made = b.append(copy)
        values.update(zip(inner.results, made, strict=True))
    return [values[result] for result in results]


@dataclass(frozen=True, slots=True)
class _Rows:
    """An input as integers. It stands for `integers * root ** 2`."""

    integers: Value
    root: Value
    loops: list[int]
    """The parallel loops that pick a row."""


def _scaled(b: Builder, op: Generic, fixed: int, depth: int) -> Value:
    found = find_contraction(op)
    assert found is not None
    maps = [indices or () for indices in op.input_maps]
    order = stored_order(op)
    columns = (found.m, found.n)[fixed]
    if found.windowed or len((found.m, found.n)[1 - fixed]) > 1:
        # Positions in an image are the rows, so its channels go last.
        order.sort(
            key=lambda loop: 2 if loop in columns else loop in found.batch and found.windowed
        )
    # The sums follow the varying input, whose channels are stored last if it slides a window.
    steps = [k for index in maps[1 - fixed] for k in sorted(loops_in(index) & op.reductions)]
    steps = sorted(dict.fromkeys(steps), key=lambda k: LOOPS[k] in maps[1 - fixed])
    sides = []
    for side, (value, indices) in enumerate(zip(op.inputs, maps, strict=True)):
        if found.windowed and side != fixed:
            axes = sorted(range(len(indices)), key=lambda a: loops_in(indices[a]) <= op.reductions)
            value = pack(b, value, Layout((), (), tuple(axes)))
            indices = tuple(indices[axis] for axis in axes)
        loops = [loop for loop in order if loop in loops_in(*indices)]
        # Rounding moves each element by a half at most.
        norm = (_LARGEST * (2 if side == fixed else 1) - math.sqrt(depth) / 2) * _SLACK
        sides.append(_Rows(*_quantize(b, op, value, indices, loops, steps, norm), loops))

    def mapped(loops: Sequence[int]) -> Map:
        return projection([*order, *steps].index(loop) for loop in loops)

    shape = [op.extents[loop] for loop in order]
    (sums,) = b.generic(
        [(rows.integers, mapped([*rows.loops, *steps])) for rows in sides],
        [(b.fill(shape, b.constant(0, I32)), mapped(order))],
        multiply_add,
    )

    def rescale(b: Builder, total: Value, left: Value, right: Value) -> Value:
        # In this order nothing overflows or underflows unless the result does.
        root = b.arith("mulf", left, right)
        return b.arith("mulf", b.arith("mulf", b.convert(total, F32), root), root)

    roots = [(rows.root, mapped(rows.loops)) for rows in sides]
    (result,) = b.compute(shape, [(sums, mapped(order)), *roots], rescale)
    stored = Layout((), (), tuple(op.result_maps[0].index(LOOPS[loop]) for loop in order))
    return add_initial(b, op, unpack(b, result, stored, op.result.shape))


def _quantize(
    b: Builder,
    op: Generic,
    value: Value,
    indices: Map,
    rows: Sequence[int],
    steps: Sequence[int],
    norm: float,
) -> tuple[Value, Value]:
    """Each row scaled to `norm` and rounded, and the root of what undoes the scale.

    A scale is kept as its root, which is within the range of f32 for any row.
    """
    loops = [*rows, *steps]
    extents = [op.extents[loop] for loop in loops]
    points = [LOOPS[loops.index(i)] if i in loops else 0 for i in range(len(op.extents))]
    source, row, shape = (
        (value, compose(indices, points)),
        identity(len(rows)),
        extents[: len(rows)],
    )

    def measure(b: Builder, x: Value, squares: Value, *peak: Value) -> list[Value]:
        # In f64 no square overflows or underflows.
        x = b.convert(x, F64)
        square = b.arith("mulf", x, x)
        return [b.arith("addf", squares, square), *(b.arith("maximumf", p, square) for p in peak)]

    # An element can be too large only if the norm is.
    zeros = [(b.fill(shape, b.constant(0, F64)), row)] * (1 + (norm > _LARGEST))
    measures = b.generic([source], zeros, measure, extents)

    def roots(b: Builder, squares: Value, *peak: Value) -> list[Value]:
        for square in peak:
            least = b.arith("mulf", square, (norm / (_LARGEST * _SLACK)) ** 2)
            squares = b.arith("maximumf", squares, least)
        length = b.arith("maximumf", b.arith("sqrt", squares), _SMALLEST_NORM)
        down = b.convert(b.arith("sqrt", b.arith("mulf", length, 1 / norm)), F32)
        # In a row with an infinity, that becomes 1 and the rest 0, so the sums keep its sign.
        infinite = b.compare("oeq", down, math.inf)
        return [b.select(infinite, 1 / _CEILING, b.arith("divf", 1, down)), down]

    def rounded(b: Builder, x: Value, up: Value) -> Value:
        x = b.arith("mulf", x, up)
        for predicate, limit in (("olt", _CEILING), ("ogt", -_CEILING)):
            x = b.select(b.compare(predicate, x, limit), x, limit)
        x = b.arith("addf", b.arith("mulf", x, up), _ROUNDER)
        return b.convert(b.cast("bitcast", x, I32), I16)

    up, down = b.compute(shape, [(x, row) for x in measures], roots)
    return b.compute(extents, [source, (up, row)], rounded)[0], down
