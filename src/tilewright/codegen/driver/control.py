"""Control flow on buffers.

A tensor that leaves a region does so in a record, which grows to fit whatever shape it has. A loop
has two for each tensor that it carries: the body reads the current one and fills the spare one,
and then they swap. A tensor that the body updates in place needs none, and stays where it is.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from tilewright.codegen.driver.region import Region
from tilewright.ir.control import For, If, While
from tilewright.ir.core import Block, Value
from tilewright.ir.types import TensorType

Axes: TypeAlias = Sequence[Sequence[int]]
Pairs: TypeAlias = dict[int, tuple[Value, Value]]
"""The current and the spare record of each tensor that a loop carries, by position."""


def translate_control(outer: Region, op: If | For | While) -> None:
    match op:
        case If():
            _branch(outer, op)
        case For():
            _for(outer, op)
        case While():
            _while(outer, op)


def _branch(outer: Region, op: If) -> None:
    axes = _dynamic_axes(op.results)
    records = {
        position: outer.homes.get(op.results[position]) or outer.new_record()
        for position in _tensors(op.results)
    }
    blocks = []
    for block in op.regions:
        inner = Region(outer.driver, block, outer.scope)
        blocks.append(inner.b.finish((), _run(inner, block.results, axes, records)))
    types = [result.type for result in blocks[0].results]
    results = outer.b.emit(If, [outer.values[op.operands[0]]], types, *blocks)
    outer.receive(op.results, axes, iter(results))


def _for(outer: Region, op: For) -> None:
    axes = _dynamic_axes(op.body.arguments, op.results)
    inits = _start(outer, op, axes)
    body = Region(outer.driver, op.body, outer.scope | {op.index})
    arguments, pairs = _enter(body, inits, axes, outer.starts[op])
    block = _advance(body, arguments, axes, pairs, dict(enumerate(op.body.arguments)))
    types = [init.type for init in inits]
    results = outer.b.emit(For, inits, types, op.index, op.lower, op.upper, op.step, block)
    outer.receive(op.results, axes, iter(results))


def _while(outer: Region, op: While) -> None:
    axes = _dynamic_axes(op.before.arguments)
    passed_axes = _dynamic_axes(op.after.arguments, op.results)
    carried = outer.starts[op]
    inits = _start(outer, op, axes)

    before = Region(outer.driver, op.before, outer.scope)
    arguments, pairs = _enter(before, inits, axes, carried)
    condition, *passed = op.before.results
    unclaimed = {op.before.arguments[position]: position for position in carried}
    current, records = {}, {}
    for position in _tensors(passed):
        if position in outer.storage.updates.get(op, ()):
            continue
        root = before.storage.root(passed[position])
        if root in unclaimed:
            current[unclaimed.pop(root)] = op.after.arguments[position]
        else:
            records[position] = before.new_record()
    sent = [*_run(before, passed, passed_axes, records), *_flatten(pairs)]
    first = before.b.finish(arguments, (before.values[condition], *sent))

    after = Region(outer.driver, op.after, outer.scope)
    arguments, pairs = _enter(after, sent, passed_axes, carried)
    second = _advance(after, arguments, axes, pairs, current)
    results = outer.b.emit(While, inits, [value.type for value in sent], first, second)
    outer.receive(op.results, passed_axes, iter(results))


def _start(outer: Region, op: For | While, axes: Axes) -> list[Value]:
    records, sources = outer.starts[op], list(op.operands)
    for position in outer.storage.updates.get(op, ()):
        outer.prepare(op, position)
        sources[position] = op.results[position]
    pairs = {position: (record, outer.new_record()) for position, record in records.items()}
    return [*outer.send(sources, axes, records), *_flatten(pairs)]


def _enter(
    region: Region, sent: Sequence[Value], axes: Axes, carried: Iterable[int]
) -> tuple[list[Value], Pairs]:
    arguments = [Value(value.type) for value in sent]
    given = iter(arguments)
    region.receive(region.block.arguments, axes, given)
    return arguments, {position: (next(given), next(given)) for position in carried}


def _advance(
    body: Region, arguments: Sequence[Value], axes: Axes, pairs: Pairs, current: Mapping[int, Value]
) -> Block:
    """One iteration. `current` has the argument that lies in each current record."""
    results = body.block.results
    spares = {
        position: spare
        for position, (_, spare) in pairs.items()
        if body.storage.root(results[position]) is not current.get(position)
    }
    sent = _run(body, results, axes, spares)
    swapped = {at: (pair[1], pair[0]) if at in spares else pair for at, pair in pairs.items()}
    return body.b.finish(arguments, (*sent, *_flatten(swapped)))


def _run(
    region: Region, results: Sequence[Value], axes: Axes, records: Mapping[int, Value]
) -> list[Value]:
    for position, record in records.items():
        region.aim(results[position], record)
    region.translate()
    return region.send(results, axes, records)


def _tensors(values: Sequence[Value]) -> list[int]:
    return [at for at, value in enumerate(values) if isinstance(value.type, TensorType)]


def _dynamic_axes(*groups: Sequence[Value]) -> Axes:
    """For each position, the axes on which some group's value has a symbolic size."""
    return [
        sorted({axis for v in values for axis, n in enumerate(v.shape) if not isinstance(n, int)})
        for values in zip(*groups, strict=True)
    ]


def _flatten(pairs: Pairs) -> Iterator[Value]:
    return (record for pair in pairs.values() for record in pair)
