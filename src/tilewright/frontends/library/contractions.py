"""Matrix products and their generalisations. Each is one generic: `out + cast(a) * cast(b)`."""

from collections.abc import Hashable, Sequence

from tilewright.errors import ParseError
from tilewright.frontends.library import dtypes
from tilewright.frontends.library.creation import full
from tilewright.frontends.library.dtypes import DType
from tilewright.frontends.library.movement import remap
from tilewright.frontends.library.reductions import accumulate, combine
from tilewright.frontends.library.sizes import broadcast_shapes, require_equal
from tilewright.frontends.library.tensor import Tensor, common_dtype, stretch
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, Map, identity

Labels = Sequence[Hashable]


def contract(
    extents: Sequence[Dim],
    left: tuple[Tensor, Map],
    right: tuple[Tensor, Map],
    rank: int,
    dtype: DType | None = None,
) -> Tensor:
    """Sum products over all but the first `rank` loops, in `dtype` (by default the operands')."""
    dtype = common_dtype((left[0], right[0])) if dtype is None else dtype
    wide = dtypes.accumulator(dtype)
    zeros = full(left[0].builder, extents[:rank], 0, wide)
    (result,) = accumulate(
        extents,
        [left, right],
        [zeros],
        identity(rank),
        lambda a, b, out: [out + a.astype(wide) * b.astype(wide)],
    )
    return result.astype(dtype)


def einsum(
    operands: Sequence[Tensor], labels: Sequence[Labels], output: Labels, dtype: DType | None = None
) -> Tensor:
    """Labels name the axes: `einsum([a, b], ["mk", "kn"], "mn")`. Sizes of 1 broadcast.

    More than two operands are contracted from left to right.
    """
    for x, names in zip(operands, labels, strict=True):
        if x.rank != len(names):
            raise ParseError(f"an operand of rank {x.rank} has {len(names)} labels")
    pairs = list(zip(operands, labels, strict=True))
    while len(pairs) > 2:
        needed = {*output, *(name for _, names in pairs[2:] for name in names)}
        kept = [name for name in dict.fromkeys([*pairs[0][1], *pairs[1][1]]) if name in needed]
        pairs[:2] = [(_einsum_step(pairs[:2], kept, dtype), kept)]
    return _einsum_step(pairs, output, dtype)


def _einsum_step(
    pairs: Sequence[tuple[Tensor, Labels]], output: Labels, dtype: DType | None
) -> Tensor:
    builder = pairs[0][0].builder
    sizes: dict[Hashable, Dim] = {}
    for x, names in pairs:
        for name, size in zip(names, x.shape, strict=True):
            known = sizes.setdefault(name, size)
            if name in output or 1 in (known, size):
                (sizes[name],) = broadcast_shapes(builder, [(known,), (size,)])
            else:
                sizes[name] = require_equal(builder, known, size, "contracted sizes")
    if len(set(output)) != len(output) or not sizes.keys() >= set(output):
        raise ParseError("each label of the result must be distinct, and name an operand's axis")
    loops = dict(zip(dict.fromkeys([*output, *sizes]), LOOPS, strict=False))
    inputs = []
    for x, names in pairs:
        spelled = (
            size if name in output or size == 1 else sizes[name]
            for name, size in zip(names, x.shape, strict=True)
        )
        source, indices = stretch(x.reshape(spelled), [sizes[name] for name in names])
        read = (0 if i == 0 else loops[name] for i, name in zip(indices, names, strict=True))
        inputs.append((source, tuple(read)))
    extents = [sizes[name] for name in loops]
    if len(inputs) == 2:
        return contract(extents, inputs[0], inputs[1], len(output), dtype)
    x, indices = inputs[0]
    if len(extents) == len(output):
        return remap(x, extents, indices)
    return combine(extents, x, indices, range(len(output)), "add").astype(x.dtype)


def matmul(a: Tensor, b: Tensor, dtype: DType | None = None) -> Tensor:
    """As `numpy.matmul`."""
    if not a.rank or not b.rank:
        raise ParseError("a matrix product needs operands of rank 1 or more")
    require_equal(a.builder, a.shape[-1], b.shape[-min(b.rank, 2)], "contracted sizes")
    rows, columns = "m"[: a.rank - 1], "n"[: b.rank - 1]
    labels: list[Labels] = [
        [*range(2 - a.rank, 0), *rows, "k"],
        [*range(2 - b.rank, 0), "k", *columns],
    ]
    return einsum([a, b], labels, [*range(2 - max(a.rank, b.rank), 0), *rows, *columns], dtype)


def dot_general(
    a: Tensor,
    b: Tensor,
    contracting: tuple[Sequence[int], Sequence[int]],
    batch: tuple[Sequence[int], Sequence[int]] = ((), ()),
    dtype: DType | None = None,
) -> Tensor:
    """The result has the batch axes, then the free axes of `a`, then those of `b`."""
    shared = dict(zip([*batch[1], *contracting[1]], [*batch[0], *contracting[0]], strict=True))
    right = [shared.get(axis, a.rank + axis) for axis in range(b.rank)]
    free = [name for name in [*range(a.rank), *right] if name not in shared.values()]
    return einsum([a, b], [range(a.rank), right], [*batch[0], *free], dtype)
