"""Shorthand for building loops over buffers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from tilewright.ir import dims
from tilewright.ir.builder import Body, Builder, build_block
from tilewright.ir.control import While
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.memory import WORKERS, Forall, Load, LoadAt, Store, StoreAt, View
from tilewright.ir.types import INDEX, BufferType, Scalar, Type, VectorType

Steps: TypeAlias = Callable[..., object]
"""Like a `Body`, but for a block that yields nothing."""

WORDS = BufferType(INDEX)


def buffer_type(type_: Type) -> BufferType:
    return BufferType(type_.element)


def view(b: Builder, buffer: Value, offset: Dim, element: Scalar | None = None) -> Value:
    return b.value(View, (buffer,), BufferType(element or buffer.element), offset)


def load(
    b: Builder, buffer: Value, at: Dim | Value, lanes: int = 1, mask: Value | None = None
) -> Value:
    if isinstance(at, Value):
        return b.value(LoadAt, (buffer, at), buffer.element)
    type_ = buffer.element if lanes == 1 else VectorType(lanes, buffer.element)
    return b.value(Load, (buffer,) if mask is None else (buffer, mask), type_, at)


def store(
    b: Builder, value: Value, buffer: Value, at: Dim | Value, mask: Value | None = None
) -> None:
    if isinstance(at, Value):
        b.emit(StoreAt, (value, buffer, at), ())
    else:
        b.emit(Store, (value, buffer) if mask is None else (value, buffer, mask), (), at)


def all_of(b: Builder, conditions: Iterable[Value]) -> Value:
    result = b.constant(True, Scalar.I1)
    for condition in conditions:
        result = b.arith("andi", result, condition)
    return result


def repeat(b: Builder, lower: Dim, upper: Dim, steps: Steps, step: Dim = 1) -> None:
    b.loop(lower, upper, (), _yielding_nothing(steps), step)


def when(b: Builder, condition: Value, steps: Steps, otherwise: Steps = lambda _: ()) -> None:
    b.branch(condition, _yielding_nothing(steps), _yielding_nothing(otherwise))


def repeat_while(
    b: Builder, inits: Sequence[Value], holds: Callable[..., Value], body: Body
) -> tuple[Value, ...]:
    types = [init.type for init in inits]
    before = build_block(types, lambda b, *state: (holds(b, *state), *state), b.origin)
    return b.emit(While, inits, types, before, build_block(types, body, b.origin))


def in_parallel(b: Builder, count: Dim, threaded: Dim, steps: Steps) -> None:
    """`steps` takes a builder, the index and the worker."""
    index, worker = Symbol("task"), Symbol("worker", high=dims.bounds(WORKERS)[1])
    body = build_block((), _yielding_nothing(lambda b: steps(b, index, worker)), b.origin)
    b.emit(Forall, (), (), index, worker, count, threaded, body)


def _yielding_nothing(steps: Steps) -> Body:
    def body(*arguments: object) -> tuple[Value, ...]:
        steps(*arguments)
        return ()

    return body
