"""Splits a top-k into one for each chunk of its input, and one that merges their candidates."""

from collections.abc import Sequence

from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, identity
from tilewright.ir.rewrite import Declined
from tilewright.ir.tensor import TopK
from tilewright.ir.types import TensorType


def split_topk(b: Builder, op: TopK, ratios: Sequence[int]) -> Sequence[Value] | Declined:
    """Each ratio splits the merge that the one before it leaves.

    before:  v, i = topk(x[n])
    after:   cv, ci = topk(x[ratio, n / ratio])
             v, i = topk(cv[ratio * k], ci + the chunk's offset)

    Candidates that tie stay in the order of the input, so the merge breaks ties as `op` does.
    """
    operands = op.operands
    for ratio in ratios:
        parts = int(min(ratio, dims.bounds(operands[0].shape[op.axis])[1]))
        if parts > 1:
            operands = _candidates(b, op, operands, parts)
    if operands is op.operands:
        return Declined("the axis has fewer than two elements")
    return b.emit(TopK, operands, op.types, op.axis, op.body)


def _candidates(b: Builder, op: TopK, operands: Sequence[Value], ratio: int) -> tuple[Value, ...]:
    """The best of each chunk, then the elements that fill no chunk; and the indices of both."""
    axis, shape, index_type = op.axis, operands[0].shape, op.types[1].element
    chunk, rest = shape[axis] // ratio, shape[axis] % ratio
    best = dims.minimum(op.results[0].shape[axis], chunk)

    def along(*sizes: Dim) -> tuple[Dim, ...]:
        return (*shape[:axis], *sizes, *shape[axis + 1 :])

    def cut(value: Value, offset: Dim, size: Dim) -> Value:
        offsets = [offset if a == axis else 0 for a in range(len(shape))]
        return value if size == shape[axis] else b.slice(value, offsets, along(size))

    def position(b: Builder, dim: Dim) -> Value:
        return b.convert(b.dim(dim), index_type)

    chunks = [b.reshape(cut(value, 0, ratio * chunk), along(ratio, chunk)) for value in operands]
    types = [TensorType(along(ratio, best), type_.element) for type_ in op.types]
    values, indices = b.emit(TopK, chunks, types, axis + 1, op.body)
    if len(operands) == 1:
        (indices,) = b.compute(
            indices.shape,
            [(indices, identity(len(shape) + 1))],
            lambda b, index: b.arith("addi", index, position(b, LOOPS[axis] * chunk)),
        )
    found = [b.reshape(value, along(ratio * best)) for value in (values, indices)]
    if rest == 0:
        return tuple(found)
    tails = [cut(value, ratio * chunk, rest) for value in operands]
    if len(operands) == 1:
        tails += b.compute(along(rest), [], lambda b: position(b, LOOPS[axis] + ratio * chunk))
    return tuple(b.concat(pair, axis) for pair in zip(found, tails, strict=True))
