"""Relates the two shapes of a reshape, and splits a generic's loops to match one of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, Map, compose, loop_of, loops_in
from tilewright.ir.tensor import Generic
from tilewright.transforms.indexing import has_fixed_loops, moved_body, reshaped

Factors: TypeAlias = Sequence[Sequence[Dim]]
"""For each axis of a shape, the sizes that it splits into, outermost first."""
Splits: TypeAlias = Mapping[int, Sequence[Dim]]
"""The same for some loops of a generic."""

_MAX_LOOPS = 12


def common_factors(left: Sequence[Dim], right: Sequence[Dim]) -> tuple[Factors, Factors] | None:
    """Split the axes of two shapes until they agree: 4 x 6 and 8 x 3 are both 4 x 2 x 3."""
    if 0 in left or 0 in right:
        return None
    rests = list(left), list(right)
    found: tuple[list[list[Dim]], ...] = tuple([[] for _ in shape] for shape in rests)
    while True:
        axes = [next((a for a, n in enumerate(rest) if n != 1), None) for rest in rests]
        if axes[0] is None or axes[1] is None:
            return (found[0], found[1]) if axes[0] is axes[1] else None
        sizes = rests[0][axes[0]], rests[1][axes[1]]
        for factor in sizes:
            quotients = [q for n in sizes if (q := dims.divide_exactly(n, factor)) is not None]
            if len(quotients) == 2:
                break
        else:
            return None
        for side, axis in enumerate((axes[0], axes[1])):
            found[side][axis].append(factor)
            rests[side][axis] = quotients[side]


def add_splits(splits: dict[int, Sequence[Dim]], op: Generic, operand: int, axes: Factors) -> None:
    """Plan to split the loops that index an operand as its axes split, where that is possible."""
    if has_fixed_loops(op):
        return
    for index, factors in zip(op.maps[operand] or (), axes, strict=False):
        loop = loop_of(index)
        if loop is None or len(factors) < 2 or loop in splits:
            continue
        count = len(op.extents) + sum(len(parts) - 1 for parts in (*splits.values(), factors))
        if count <= _MAX_LOOPS and _runs_over(op, loop, dims.product(factors)):
            splits[loop] = factors


def _runs_over(op: Generic, loop: int, size: Dim) -> bool:
    """Whether each axis that uses the loop has it as its whole index, and is of this size."""
    return op.extents[loop] == size and all(
        loop not in loops_in(index) or (loop_of(index) == loop and axis_size == size)
        for operand, indices in zip(op.operands, op.maps, strict=True)
        for index, axis_size in zip(indices or (), operand.shape, strict=False)
    )


def operand_factors(op: Generic, operand: int, splits: Splits) -> Factors:
    pairs = zip(op.maps[operand] or (), op.operands[operand].shape, strict=True)
    return [(size,) if (d := loop_of(i)) is None else splits.get(d, (size,)) for i, size in pairs]


def split_loops(b: Builder, op: Generic, splits: Splits) -> list[Value]:
    """The op's results, from a generic with more loops between reshapes.

    before:  y[i] = f(x[i])             where i < m * n
    after:   y[a, b] = f(x[a, b])       where a < m, b < n
    """
    extents: list[Dim] = []
    parts: list[Map] = []
    merged: list[Dim] = []
    for loop, extent in enumerate(op.extents):
        factors = splits.get(loop, (extent,))
        parts.append(LOOPS[len(extents) : len(extents) + len(factors)])
        merged.append(dims.total(d * dims.product(factors[i:]) for i, d in enumerate(parts[-1], 1)))
        extents += factors

    def spread(index: Dim) -> Map:
        loop = loop_of(index)
        return compose((index,), merged) if loop is None else parts[loop]

    operands = list(op.operands)
    for position, indices in enumerate(op.maps):
        if indices:
            shape = [n for axis in operand_factors(op, position, splits) for n in axis]
            operands[position] = reshaped(b, operands[position], shape)
    split = replace(
        op,
        operands=tuple(operands),
        types=tuple(init.type for init in operands[op.input_count :]),
        extents=tuple(extents),
        reductions=loops_in(*(part for loop in op.reductions for part in parts[loop])),
        maps=tuple(m and tuple(part for index in m for part in spread(index)) for m in op.maps),
        body=moved_body(op, merged),
    )
    return [b.reshape(new, old.shape) for new, old in zip(b.append(split), op.results, strict=True)]
