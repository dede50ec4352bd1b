"""Copies ops with other operands or other symbols, and finds what an op uses."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import cache, wraps
from typing import Any, TypeVar, cast

from tilewright.ir.builder import Builder
from tilewright.ir.core import Block, Op, Value
from tilewright.ir.dims import Dim, Expr, Symbol, substitute, symbols_of
from tilewright.ir.maps import LOOPS
from tilewright.ir.tensor import Generic

T = TypeVar("T")
AnyOp = TypeVar("AnyOp", bound=Op)


def attribute_names(kind: type[Op]) -> tuple[str, ...]:
    """The fields that a kind of op adds to `Op`, but for its regions."""
    return _attribute_names(cast(type, kind))


@cache
def _attribute_names(kind: type[Op]) -> tuple[str, ...]:
    skipped = {field.name for field in fields(Op)} | set(kind.region_names)
    return tuple(field.name for field in fields(kind) if field.name not in skipped)


def map_dims(item: T, function: Callable[[Expr], Dim]) -> T:
    """A type or an attribute, with `function` applied to each expression in it."""
    result: Any = item
    if isinstance(item, Expr):
        result = function(item)
    elif isinstance(item, tuple):
        result = tuple([map_dims(part, function) for part in item])
    elif is_dataclass(item) and not isinstance(item, type | Block):
        parts = {f.name: map_dims(getattr(item, f.name), function) for f in fields(item)}
        result = replace(item, **parts)
    return result  # type: ignore[no-any-return]


def clone(
    op: AnyOp, values: dict[Value, Value], symbols: Mapping[Symbol, Dim] | None = None
) -> AnyOp:
    """A copy of `op` that uses the replacements given. Adds its results to `values`."""
    changes: dict[str, Any] = {"operands": tuple([values.get(v, v) for v in op.operands])}
    if symbols:
        for name in ("types", *attribute_names(type(op))):
            changes[name] = map_dims(getattr(op, name), lambda dim: substitute(dim, symbols))
    if symbols or not op.isolated:
        for name in op.region_names:
            changes[name] = clone_block(getattr(op, name), values, symbols)
    copy = replace(op, **changes)
    values.update(zip(op.results, copy.results, strict=True))
    return copy


def clone_block(
    block: Block, values: dict[Value, Value], symbols: Mapping[Symbol, Dim] | None = None
) -> Block:
    arguments = tuple(
        Value(map_dims(a.type, lambda dim: substitute(dim, symbols or {}))) for a in block.arguments
    )
    values.update(zip(block.arguments, arguments, strict=True))
    ops = tuple([clone(op, values, symbols) for op in block.ops])
    return Block(arguments, ops, tuple([values.get(v, v) for v in block.results]))


def inline(
    builder: Builder,
    block: Block,
    arguments: Sequence[Value],
    symbols: Mapping[Symbol, Dim] | None = None,
) -> tuple[Value, ...]:
    """Append a copy of the block's ops, applied to `arguments`, and return what it yields."""
    values = dict(zip(block.arguments, arguments, strict=True))
    for op in block.ops:
        values.update(zip(op.results, builder.append(clone(op, values, symbols)), strict=True))
    return tuple([values.get(result, result) for result in block.results])


def inline_body(
    builder: Builder, op: Generic, arguments: Sequence[Value], loops: Sequence[Dim]
) -> tuple[Value, ...]:
    """`inline` a generic's body at the point where its loop `i` has the value `loops[i]`."""
    moved = {loop: dim for loop, dim in zip(LOOPS, loops, strict=False) if loop != dim}
    return inline(builder, op.body, arguments, moved)


def _remembered(analysis: Callable[[Op], T]) -> Callable[[Op], T]:
    """Keeps the answer with the op, which never changes. Every pass asks, at each depth."""

    @wraps(analysis)
    def lookup(op: Op) -> T:
        found: T | None = vars(op).get(analysis.__name__)
        if found is None:
            found = vars(op)[analysis.__name__] = analysis(op)
        return found

    return lookup


def used_values(op: Op) -> Sequence[Value]:
    """The operands of `op`, and every value that its regions use, once for each use."""
    return op.operands if op.isolated or not op.region_names else _used_at_any_depth(op)


@_remembered
def _used_at_any_depth(op: Op) -> Sequence[Value]:
    found = list(op.operands)
    for region in op.regions:
        for inner in region.ops:
            found += used_values(inner)
        found += region.results
    return found


def count_uses(block: Block) -> Counter[Value]:
    uses = Counter(value for op in block.ops for value in used_values(op))
    uses.update(block.results)
    return uses


def attribute_dims(op: Op) -> list[Expr]:
    """The expressions in the attributes of `op`."""
    found: list[Expr] = []
    pending = [getattr(op, name) for name in attribute_names(type(op))]
    while pending:
        item = pending.pop()
        if isinstance(item, Expr):
            found.append(item)
        elif isinstance(item, tuple):
            pending.extend(item)
        elif hasattr(item, "__dataclass_fields__") and not isinstance(item, Block):
            pending.extend([getattr(item, name) for name in item.__dataclass_fields__])
    return found


@_remembered
def own_symbols(op: Op) -> frozenset[Symbol]:
    """Those in the attributes and the results of `op`, but not in its regions."""
    sizes = [size for value in op.results for size in value.shape]
    return symbols_of(*attribute_dims(op), *sizes)


@_remembered
def used_symbols(op: Op) -> frozenset[Symbol]:
    """Every symbol that `op` or its regions mention, those that they bind included."""
    return own_symbols(op).union(*[used_symbols(o) for region in op.regions for o in region.ops])
