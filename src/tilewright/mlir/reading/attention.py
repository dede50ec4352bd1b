"""IREE's attention, as two contractions around a softmax."""

from collections.abc import Sequence

from tilewright.ir.core import Value
from tilewright.ir.maps import LOOPS, Map, compose, identity, loops_in, projection
from tilewright.ir.types import F32, I1
from tilewright.mlir.reading.generics import elementwise, structured
from tilewright.mlir.reading.linalg import softmax, written_maps
from tilewright.mlir.reading.reader import Reader, Rule
from tilewright.mlir.reading.types import get
from tilewright.mlir.syntax.tree import Operation


def _contract(r: Reader, operands: Sequence[Value], maps: Sequence[Map]) -> Value:
    """Adds products in the type of the last operand. Loops that no map uses are dropped."""
    used = sorted(loops_in(*(index for indices in maps for index in indices)))
    loops = [LOOPS[used.index(i)] if i in used else 0 for i in range(1 + max(used, default=0))]

    def compute(x: Value, y: Value, total: Value) -> Value:
        x, y = r.b.convert(x, total.element), r.b.convert(y, total.element)
        return r.b.arith("addf", total, r.b.arith("mulf", x, y))

    return structured(r, operands, [compose(indices, loops) for indices in maps], 1, compute)[0]


def _maps(op: Operation) -> list[Map]:
    """Older files have none, and one batch axis."""
    if "indexing_maps" in op.attributes:
        return written_maps(op)
    batch, query, depth, key, width = LOOPS[:5]
    value = (batch, width, key) if get(op, "transpose_v", False) else (batch, key, width)
    return [(batch, query, depth), (batch, key, depth), value, (batch, query, width)]


def _attention(r: Reader, op: Operation, *operands: Value) -> Value:
    query, key, value, *optional, into = operands
    scale, *masks = optional or [r.b.constant(1, query.element)]
    maps = _maps(op)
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
        x = b.arith("mulf", x, b.convert(scale, element))
        for region in op.regions:
            (x,) = r.run(region, [x])
        if mask and not mask[0].element.is_float:
            return b.select(b.convert(mask[0], I1), x, -float("inf"))
        return b.arith("addf", x, b.convert(mask[0], element)) if mask else x

    same, mask_maps = identity(len(loops)), [compose(maps[-2], renumbered) for _ in masks]
    parts = (scores, *masks, r.b.empty(shape, element))
    (scores,) = structured(r, parts, (same, *mask_maps, same), 1, score)
    weights = softmax(r, scores, range(len(loops) - len(keys), len(loops)))
    parts = (weights, value, r.b.fill(into.shape, zero))
    result = _contract(r, parts, (projection(loops), maps[2], maps[-1]))
    inputs = [(result, identity(len(into.shape)))]
    return elementwise(r, result.shape, inputs, lambda x: r.b.convert(x, into.element))[0]


RULES: dict[str, Rule] = {"iree_linalg_ext.attention": _attention}
