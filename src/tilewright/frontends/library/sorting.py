"""Top-k, sorts and scans. NaN counts as larger than any number, and ties keep their order."""

from collections.abc import Callable
from functools import partial

from tilewright.frontends.library import dtypes, movement
from tilewright.frontends.library.creation import iota
from tilewright.frontends.library.dtypes import INT64
from tilewright.frontends.library.reductions import precedes
from tilewright.frontends.library.sizes import require_at_most
from tilewright.frontends.library.tensor import Tensor, primitive, typed_block
from tilewright.ir.dims import Dim
from tilewright.ir.tensor import Scan, Sort, TopK
from tilewright.ir.types import I64, TensorType


def top_k(
    x: Tensor,
    k: Dim,
    axis: int = -1,
    largest: bool = True,
    key: Callable[[Tensor], Tensor] = lambda x: x,
) -> tuple[Tensor, Tensor]:
    builder, axis = x.builder, x.axis(axis)
    require_at_most(builder, k, x.shape[axis], f"k of {k} exceeds the size {x.shape[axis]}")
    shape = movement.replaced(x.shape, axis, k)
    body = typed_block(
        builder, [x.dtype] * 2, lambda a, b: precedes(key(a), key(b), largest, largest)
    )
    types = (TensorType(shape, x.value.element), TensorType(shape, I64))
    values, indices = builder.emit(TopK, (x.value,), types, axis, body)
    return x.with_value(values), Tensor(builder, indices, INT64)


def sort(x: Tensor, axis: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    """The sorted values, and the positions that they came from."""
    builder, axis = x.builder, x.axis(axis)
    operands = (x.value, iota(builder, x.shape, axis).value)
    body = typed_block(
        builder,
        [x.dtype, x.dtype, INT64, INT64],
        lambda a, b, *_: precedes(a, b, descending, descending),
    )
    values, indices = builder.emit(Sort, operands, (v.type for v in operands), axis, body)
    return x.with_value(values), Tensor(builder, indices, INT64)


def scan(
    x: Tensor, combiner: str, axis: int, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    """A cumulative sum ("add"), product ("mul"), "max" or "min"."""
    axis, wide = x.axis(axis), x.widened()
    if reverse:
        wide = movement.flip(wide, [axis])
    if exclusive:
        wide = movement.pad_axis(wide, axis, 1, -1, dtypes.identity_of(combiner, wide.dtype))
    wide = running(wide, partial(primitive, combiner), axis)
    return (movement.flip(wide, [axis]) if reverse else wide).astype(x.dtype)


def running(x: Tensor, combine: Callable[[Tensor, Tensor], Tensor], axis: int) -> Tensor:
    """`result[i] = combine(result[i - 1], x[i])`, from the first element on."""
    body = typed_block(x.builder, [x.dtype] * 2, combine)
    return x.with_value(x.builder.value(Scan, (x.value,), x.value.type, axis, body))
