"""Turns a convolution into a generic that gathers its patches, and a plain contraction."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto
from itertools import pairwise
from typing import TypeAlias

from tilewright.ir import dims
from tilewright.ir.builder import Builder, build_block
from tilewright.ir.clone import count_uses, inline_body
from tilewright.ir.core import Module, Op, Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, Map, compose, loop_of, loops_in, projection
from tilewright.ir.rewrite import Declined, Remark, Rewrite, rewrite
from tilewright.ir.tensor import Generic
from tilewright.transforms.combiner import find_combiner
from tilewright.transforms.contraction import find_contraction
from tilewright.transforms.fuse.generalize import PACKS
from tilewright.transforms.partials import stored_order


class Patches(Enum):
    """The form of the contraction that reads the patches."""

    SAME_LOOPS = auto()
    """It keeps the convolution's loops, so no reshape parts it from its neighbours."""
    MATMUL = auto()
    """The loops over positions become one, and so do those over a patch."""


Control: TypeAlias = Callable[[Generic], Patches | None]


def as_matmul(_: Generic) -> Patches:
    """The control that turns every convolution into a matmul."""
    return Patches.MATMUL


def img2col(module: Module, control: Control, remarks: list[Remark] | None = None) -> Module:
    def rule(b: Builder, op: Op) -> Rewrite:
        if not isinstance(op, Generic) or find_contraction(op) is None:
            return None
        if not any(map(_slides, op.input_maps)) or (form := control(op)) is None:
            return None
        return gather_patches(b, op, form)

    return rewrite(module, rule, remarks)


def gather_patches(b: Builder, op: Generic, form: Patches) -> Sequence[Value] | Declined:
    """Copy each window, so that the contraction needs no window map.

    before:  y[h, w, o] += x[h + i, w + j, c] * f[i, j, c, o]
    after:   p[h, w, i, j, c] = x[h + i, w + j, c]
             y[hw, o] += p[hw, ijc] * f[ijc, o]
    """
    if not count_uses(op.body).keys() >= set(op.body.arguments[:2]):
        return Declined("not a convolution: the body ignores an input")
    if all(map(_slides, op.input_maps)):
        return Declined("both inputs slide a window")
    if any(operand.tensor.encoding for operand in op.operands):
        return Declined("an operand has an encoding")
    image = 0 if _slides(op.maps[0]) else 1
    indices, filter_indices = op.maps[image] or (), op.maps[1 - image] or ()
    combiner = find_combiner(op)
    depth = sorted(op.reductions)
    if combiner and all(combiner.names):
        stored = [loop_of(index) for index in filter_indices]
        depth.sort(key=lambda loop: stored.index(loop) if loop in stored else -1)
    outer = stored_order(op)

    # The patch goes innermost, unless the image has the result's innermost axes.
    sides = [(loop in loops_in(*indices), loop in loops_in(*filter_indices)) for loop in outer]
    cut = len(outer)
    while cut and sides[cut - 1][0] and sides[cut - 1] == sides[-1]:
        cut -= 1
    axes = [loop for loop in (*outer[:cut], *depth, *outer[cut:]) if loop in loops_in(*indices)]
    points = [LOOPS[axes.index(i)] if i in axes else 0 for i in range(len(op.extents))]
    source = [(op.inputs[image], compose(indices, points))]
    b.compute([op.extents[loop] for loop in axes], source, lambda _, x: x)
    gather = b.ops.pop()
    assert isinstance(gather, Generic)
    # Unmarked, fusion would fold the copy back into the contraction's map.
    (patches,) = b.append(replace(gather, attributes=(PACKS,)))

    operands, maps = list(op.operands), list(op.maps)
    operands[image], maps[image] = patches, projection(axes)
    contraction = replace(op, operands=tuple(operands), maps=tuple(maps))
    runs = [[loop] for loop in (*outer, *depth)]
    if form is Patches.MATMUL:
        runs = _runs(contraction, outer) + _runs(contraction, depth)
    return [b.reshape(_merge_loops(b, contraction, runs), op.result.shape)]


def _slides(indices: Map | None) -> bool:
    return any(loop_of(index) is None and loops_in(index) for index in indices or ())


def _runs(op: Generic, loops: Sequence[int]) -> list[list[int]]:
    """`loops`, grouped where every operand stores them one after another, or uses none of them."""

    def adjacent(first: int, second: int, value: Value, indices: Map) -> bool:
        pair = (LOOPS[first], op.extents[first]), (LOOPS[second], op.extents[second])
        uses = [index for index in indices if loops_in(index) & {first, second}]
        axes = zip(indices, value.shape, strict=True)
        return not uses or (len(uses) == 2 and pair in list(pairwise(axes)))

    runs: list[list[int]] = []
    for loop in loops:
        operands = zip(op.operands, op.maps, strict=True)
        if runs and all(adjacent(runs[-1][-1], loop, v, m or ()) for v, m in operands):
            runs[-1].append(loop)
        else:
            runs.append([loop])
    return runs


def _merge_loops(b: Builder, op: Generic, runs: Sequence[Sequence[int]]) -> Value:
    """`op` with one loop for each run, on reshaped operands."""
    extents = [dims.product(op.extents[loop] for loop in run) for run in runs]
    points: list[Dim] = [0] * len(op.extents)
    for merged, run in zip(LOOPS, runs, strict=False):
        rest: Dim = merged
        for loop in reversed(run[1:]):
            points[loop], rest = rest % op.extents[loop], rest // op.extents[loop]
        points[run[0]] = rest
    heads: dict[Dim, int] = {LOOPS[run[0]]: at for at, run in enumerate(runs) if len(run) > 1}
    absorbed = {LOOPS[loop] for run in runs for loop in run[1:]}
    operands, maps = [], []
    for value, indices in zip(op.operands, op.maps, strict=True):
        axes = [
            (extents[heads[index]], LOOPS[heads[index]])
            if index in heads
            else (size, compose((index,), points)[0])
            for index, size in zip(indices or (), value.shape, strict=True)
            if index not in absorbed
        ]
        operands.append(b.reshape(value, [size for size, _ in axes]))
        maps.append(tuple(index for _, index in axes))
    types = [value.element for value in operands]
    merged_op = replace(
        op,
        operands=tuple(operands),
        types=(operands[2].type,),
        extents=tuple(extents),
        reductions=frozenset(at for at, run in enumerate(runs) if run[0] in op.reductions),
        maps=tuple(maps),
        body=build_block(types, lambda b, *xs: inline_body(b, op, xs, points), op.origin),
    )
    return b.append(merged_op)[0]
