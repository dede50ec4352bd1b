"""Splits a deep reduction or a top-k into independent parts and a short merge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tilewright.errors import InputError
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Module, Op, Value
from tilewright.ir.maps import LOOPS, compose, projection
from tilewright.ir.rewrite import Declined, Remark, Rewrite, rewrite
from tilewright.ir.tensor import Generic, TopK
from tilewright.transforms.combiner import Combiner, find_combiner
from tilewright.transforms.contraction import find_contraction
from tilewright.transforms.partials import (
    Span,
    accumulating,
    identities,
    run_part,
    stored_order,
    whole_spans,
)
from tilewright.transforms.separate_nan import regroup
from tilewright.transforms.split_topk import split_topk
from tilewright.transforms.work import estimate


@dataclass(frozen=True, slots=True)
class Outer:
    """Asks for a partial result at each point of the first `loops` of the reduction."""

    loops: int


Control: TypeAlias = Callable[[Generic | TopK], int | Outer | Sequence[int] | None]
"""How to split a reduction, mostly by a ratio. For a top-k, one ratio for each depth."""


def fixed_ratios(matmul: int = 1, topk: Sequence[int] = (), ratio: int = 1) -> Control:
    """The control with one ratio for matmuls, a list for top-k, and one for other reductions."""
    if min(matmul, *topk, ratio) < 1:
        raise InputError("split-reduction: a ratio must be positive")

    def control(op: Generic | TopK) -> int | Sequence[int]:
        if isinstance(op, TopK):
            return topk
        found = find_contraction(op)
        is_matmul = found and found.multiply_add and (found.m or found.n) and not found.windowed
        return matmul if is_matmul else ratio

    return control


def split_reduction(
    module: Module, control: Control, remarks: list[Remark] | None = None
) -> Module:
    def rule(b: Builder, op: Op) -> Rewrite:
        if not (isinstance(op, TopK) or (isinstance(op, Generic) and op.reductions)):
            return None
        chosen = control(op)
        if chosen is None:
            return None
        if any(operand.shape and operand.tensor.encoding for operand in op.operands):
            return Declined("an operand has an encoding")
        if isinstance(chosen, Outer):
            return split_outer(b, op, chosen.loops) if isinstance(op, Generic) else None
        ratios = list(chosen) if isinstance(chosen, Sequence) else [chosen]
        if all(ratio <= 1 for ratio in ratios):
            return Declined("a ratio of 1 splits nothing")
        if isinstance(op, TopK):
            return split_topk(b, op, ratios)
        if len(ratios) > 1:
            raise InputError(f"split-reduction: a reduction takes one ratio, but got {ratios}")
        return split_generic(b, op, ratios[0])

    return rewrite(module, rule, remarks)


def split_generic(b: Builder, op: Generic, ratio: int) -> Sequence[Value] | Declined:
    """Trade one deep reduction for `ratio` independent ones and a short merge.

    before:  c[m, n] += a[m, k] * b[k, n]
    after:   p[r, m, n] += a[m, r, k] * b[r, k, n]
             c[m, n] += p[r, m, n]
             c[m, n] += a[m, k] * b[k, n]       for the last K % ratio steps, if there can be any
    """
    loops = [loop for loop in sorted(op.reductions) if dims.bounds(op.extents[loop])[1] > 1]
    if not loops:
        return Declined("the reduction has fewer than two steps")
    combiner = find_combiner(op)
    # Parts are applied in order, so where order matters they must be runs of the outermost loop.
    loop = loops[0]
    if combiner and all(combiner.names):
        loop = max(loops, key=lambda loop: estimate(op.extents[loop]))
    parts = int(min(ratio, dims.bounds(op.extents[loop])[1]))
    return regroup(b, op, lambda op, found: _split(b, op, found, loop, parts), in_order=True)


def split_outer(b: Builder, op: Generic, count: int) -> Sequence[Value] | Declined:
    """Make the outer loops of a reduction parallel. That leaves no remainder at any size.

    before:  s += x[i, j]
    after:   p[i] += x[i, j];  s += p[i]
    """
    outer = sorted(op.reductions)[:count]
    if not 0 < count < len(op.reductions):
        return Declined("the reduction has no loops besides the outer ones")
    return regroup(
        b, op, lambda op, found: _in_parts(b, op, found, whole_spans(op), outer), in_order=True
    )


def _in_parts(
    b: Builder, op: Generic, combiner: Combiner, spans: Sequence[Span], parts: Sequence[int]
) -> Sequence[Value]:
    """A partial result at each point of the new loops `parts`, and the op that applies them."""
    kept = stored_order(op)
    extents = {loop: n for span in spans for loop, n in zip(span.loops, span.sizes, strict=True)}
    axes = [*parts, *(spans[loop].loops[0] for loop in kept)]
    sizes = [extents[loop] for loop in axes]
    starts = identities(b, op, combiner, sizes)
    partials = run_part(b, op, spans, [(start, projection(axes)) for start in starts])
    renumbered = [LOOPS[kept.index(i)] if i in kept else 0 for i in range(len(op.extents))]
    indices = projection((*range(len(kept), len(axes)), *range(len(kept))))
    return b.generic(
        [(partial, indices) for partial in partials],
        [(init, compose(m, renumbered)) for init, m in zip(op.inits, op.result_maps, strict=True)],
        accumulating(combiner.apply),
        (*sizes[len(parts) :], *sizes[: len(parts)]),
    )


def _split(b: Builder, op: Generic, combiner: Combiner, loop: int, ratio: int) -> Sequence[Value]:
    extent = op.extents[loop]
    chunk = extent // ratio
    spans = whole_spans(op, first=1)
    spans[loop] = Span(0, (ratio, chunk), (0, loop + 1))
    results = _in_parts(b, op, combiner, spans, [0])
    rest = extent - chunk * ratio
    if rest == 0:
        return results
    spans = whole_spans(op)
    spans[loop] = Span(chunk * ratio, (extent % ratio,), (loop,))
    return run_part(b, op, spans, list(zip(results, op.result_maps, strict=True)))
