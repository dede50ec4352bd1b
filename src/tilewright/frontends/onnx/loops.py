"""Builds loops whose carried tensors may change size, and which stack a row in each turn.

The body is imported on trial until the types of what it carries have settled: a size that changes
from one turn to the next becomes a symbol.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tilewright.errors import UnsupportedError
from tilewright.frontends.library import creation, movement
from tilewright.frontends.library.dtypes import INT64
from tilewright.frontends.library.tensor import Tensor, common_dtype
from tilewright.frontends.onnx.scope import Item, Scope
from tilewright.ir import dims
from tilewright.ir.builder import Builder, build_block
from tilewright.ir.control import For, While
from tilewright.ir.core import Block, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.rewrite import prune
from tilewright.ir.types import TensorType

Step: TypeAlias = Callable[[Scope, list[Tensor]], Sequence[Item]]
"""Takes the carried tensors. Returns their successors, and then the rows to stack."""
Varying: TypeAlias = set[tuple[int, int]]
"""Which axes of which carried tensors change size."""


def as_tensors(items: Sequence[Item]) -> list[Tensor]:
    tensors = [item for item in items if isinstance(item, Tensor)]
    if len(tensors) < len(items):
        raise UnsupportedError("only tensors can pass through a loop whose length is not known")
    return tensors


def _types(inits: Sequence[Tensor], varying: Varying) -> list[TensorType]:
    """The carried types, with symbols of their own."""
    return [
        TensorType(
            tuple(Symbol("size") if (i, axis) in varying else n for axis, n in enumerate(x.shape)),
            x.value.element,
        )
        for i, x in enumerate(inits)
    ]


def _arguments(builder: Builder, inits: Sequence[Tensor], varying: Varying) -> list[Tensor]:
    pairs = zip(_types(inits, varying), inits, strict=True)
    return [Tensor(builder, Value(type_), x.dtype) for type_, x in pairs]


def _settle(
    scope: Scope, inits: Sequence[Tensor], step: Step
) -> tuple[Varying, Builder, list[Tensor], list[Tensor]]:
    """The axes that change, and the last trial's builder, arguments and results."""
    varying: Varying = set()
    while True:
        inner = scope.region()
        carried = _arguments(inner.builder, inits, varying)
        results = as_tensors(step(inner, carried))
        changed = set()
        for i, (old, new) in enumerate(zip(carried, results[: len(inits)], strict=True)):
            common_dtype((old, new))
            if old.rank != new.rank and (old.size, new.size) != (1, 1):
                raise UnsupportedError("a carried tensor changes its rank")
            if old.rank == new.rank:
                changed |= {
                    (i, axis) for axis in range(old.rank) if old.shape[axis] != new.shape[axis]
                }
        if changed <= varying:
            return varying, inner.builder, carried, results
        varying |= changed


def is_inner(size: Dim, first: Symbol) -> bool:
    """Whether a size uses a symbol that was made for the loop, whose `first` symbol is given."""
    return any(symbol.key >= first.key for symbol in dims.symbols_of(size))


def _build(
    scope: Scope, inits: Sequence[Tensor], step: Step, turn: Symbol, count: Dim | None
) -> tuple[list[Tensor], Varying, Block]:
    """What the loop starts with, the axes that change, and its body.

    Rows go into their place if `count` and their shape are known beforehand. Otherwise their
    stack grows in each turn.
    """
    varying, inner, carried, results = _settle(scope, inits, step)
    starts = list(inits)
    for row in results[len(inits) :]:
        unknown = [count is None, *(is_inner(size, turn) for size in row.shape)]
        unknown[0] = any(unknown)
        varying |= {(len(starts), axis) for axis, flag in enumerate(unknown) if flag}
        sizes = [0 if count is None else count, *row.shape]
        shape = [0 if flag else size for flag, size in zip(unknown, sizes, strict=True)]
        starts.append(
            Tensor(scope.builder, scope.builder.empty(shape, row.value.element), row.dtype)
        )
    carried += _arguments(inner, starts, varying)[len(inits) :]
    for i, (old, new) in enumerate(zip(carried, results, strict=True)):
        if i < len(inits):
            results[i] = new if new.rank == old.rank else new.reshape(old.shape)
            continue
        row = movement.unsqueeze(new, [0])
        if (i, 0) in varying:
            earlier = movement.checked_reshape(old, (old.shape[0], *new.shape))
            results[i] = movement.concat([earlier, row], 0)
        else:
            offsets = movement.replaced([0] * row.rank, 0, turn)
            results[i] = old.with_value(inner.insert(row.value, old.value, offsets))
    block = inner.finish((x.value for x in carried), (x.value for x in results))
    return starts, varying, prune(block)


def _results(scope: Scope, values: Sequence[Value], starts: Sequence[Tensor]) -> list[Tensor]:
    return [Tensor(scope.builder, v, x.dtype) for v, x in zip(values, starts, strict=True)]


def counted_loop(
    scope: Scope,
    count: Dim,
    inits: Sequence[Tensor],
    step: Callable[[Scope, Dim, Sequence[Item]], Sequence[Item]],
) -> list[Tensor]:
    """`step` also takes the number of the turn."""
    turn = Symbol("turn", 0, max(0, dims.bounds(count)[1] - 1))
    starts, varying, body = _build(scope, inits, lambda s, xs: step(s, turn, xs), turn, count)
    operands, types = (x.value for x in starts), _types(starts, varying)
    return _results(
        scope, scope.builder.emit(For, operands, types, turn, 0, count, 1, body), starts
    )


def conditional_loop(
    scope: Scope,
    limit: Tensor | None,
    going: Tensor,
    inits: Sequence[Tensor],
    step: Callable[[Scope, Tensor, Tensor, Sequence[Item]], Sequence[Item]],
) -> list[Tensor]:
    """`step` also takes the number of the turn and the condition, and returns the next one."""

    def advance(inner: Scope, carried: list[Tensor]) -> list[Item]:
        turn, flag, *others = carried
        return [turn + 1, *step(inner, turn, flag, others)]

    def test(builder: Builder, turn: Value, flag: Value, *others: Value) -> list[Value]:
        holds = builder.extract(flag, ())
        if limit is not None:
            last = creation.as_scalar(builder, limit.within(builder), INT64).value
            holds = builder.arith(
                "andi", holds, builder.compare("slt", builder.extract(turn, ()), last)
            )
        return [holds, turn, flag, *others]

    counter = creation.full(scope.builder, (), 0, INT64)
    starts, varying, body = _build(scope, [counter, going, *inits], advance, Symbol("turn"), None)
    before = build_block(_types(starts, varying), test, scope.builder.origin)
    values = scope.builder.emit(
        While, (x.value for x in starts), _types(starts, varying), before, body
    )
    return _results(scope, values, starts)[2:]
