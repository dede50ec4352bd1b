"""Loops that carry tensors of unchanging types."""

from collections.abc import Callable, Sequence

from tilewright.frontends.library.tensor import Tensor
from tilewright.ir.builder import Builder, build_block
from tilewright.ir.control import While
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim


def _wrap(builder: Builder, values: Sequence[Value], like: Sequence[Tensor]) -> list[Tensor]:
    return [Tensor(builder, value, x.dtype) for value, x in zip(values, like, strict=True)]


def for_loop(
    count: Dim, inits: Sequence[Tensor], body: Callable[..., Sequence[Tensor]]
) -> list[Tensor]:
    """`body` takes a builder, the index and the carried tensors, and returns their successors."""

    def build(inner: Builder, index: Dim, *values: Value) -> list[Value]:
        return [x.value for x in body(inner, index, *_wrap(inner, values, inits))]

    builder = inits[0].builder
    return _wrap(builder, builder.loop(0, count, [x.value for x in inits], build), inits)


def while_loop(
    inits: Sequence[Tensor], holds: Callable[..., Tensor], body: Callable[..., Sequence[Tensor]]
) -> list[Tensor]:
    """Both functions take a builder and the carried tensors. `holds` gives a boolean scalar."""

    def before(inner: Builder, *values: Value) -> list[Value]:
        return [holds(inner, *_wrap(inner, values, inits)).value, *values]

    def after(inner: Builder, *values: Value) -> list[Value]:
        return [x.value for x in body(inner, *_wrap(inner, values, inits))]

    builder, types = inits[0].builder, [x.value.type for x in inits]
    blocks = (build_block(types, part, builder.origin) for part in (before, after))
    return _wrap(builder, builder.emit(While, (x.value for x in inits), types, *blocks), inits)
