"""Replaces strided loads, which gathers do slowly, with plain loads and shuffles.

Loads of neighbouring columns are done together: their rows are loaded whole and transposed in
registers. Elements that lie close together are picked out of the few vectors that hold them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilewright.codegen.vectorize.lanes import Address, Lanes, lanes_of
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Block, Op, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.memory import Load, LoadAt, Shuffle
from tilewright.ir.nest import Strided
from tilewright.ir.types import I1, VectorType

MOST_SOURCES = 4


@dataclass(frozen=True, slots=True)
class Source:
    """A vector in memory, and which of its elements each lane that it serves takes."""

    start: Dim
    picks: dict[int, int]


def lower_strided(block: Block) -> Block:
    if not any(isinstance(op, Strided) for op in block.walk()):
        return block
    return _lower(block, {})


def _lower(block: Block, values: dict[Value, Value]) -> Block:
    runs = {op: run for run in _runs(block) for op in run}
    b = Builder()
    for op in block.ops:
        b.origin = op.origin
        if not isinstance(op, Strided):
            changes: dict[str, Any] = {n: _lower(getattr(op, n), values) for n in op.region_names}
            copy = replace(op, operands=tuple(values.get(v, v) for v in op.operands), **changes)
            values.update(zip(op.results, b.append(copy), strict=True))
        elif op.result not in values:
            run = runs[op]
            columns = _transposed(b, run[0], len(run)) if len(run) > 1 else [_single(b, op)]
            values.update(zip((load.result for load in run), columns, strict=True))
    return b.finish(block.arguments, (values.get(v, v) for v in block.results))


def _lanes(op: Op) -> int:
    return lanes_of(op.result)


def _stride(op: Strided) -> Dim | None:
    return dims.coefficient(op.offset, op.lane)


def _row(op: Strided, lane: int) -> Dim:
    return dims.substitute(op.offset, {op.lane: lane})


def _runs(block: Block) -> Iterator[Sequence[Strided]]:
    """The block's strided loads, in runs of neighbouring columns. A length is a power of two."""
    groups: dict[object, dict[int, Strided]] = defaultdict(dict)
    for op in block.ops:
        if isinstance(op, Strided):
            base, constant = _split_constant(op.offset)
            groups[op.operands, base, op.count][constant] = op
    for columns in groups.values():
        while columns:
            first = min(columns)
            width = 1
            while 2 * width <= _lanes(columns[first]) and all(
                first + column in columns for column in range(width, 2 * width)
            ):
                width *= 2
            load = columns[first]
            if (
                width > 1
                and _stride(load) != width
                and find_sources(load.offset, load.lane, load.count, _lanes(load))
            ):
                width = 1
            yield [columns.pop(first + column) for column in range(width)]


def _shuffle(b: Builder, sources: Sequence[Value], lanes: Sequence[int]) -> Value:
    return b.value(Shuffle, sources, VectorType(len(lanes), sources[0].element), tuple(lanes))


def _span(b: Builder, op: Strided, start: Dim, length: int) -> list[Value]:
    """`length` consecutive elements, as whole vectors. Nothing after them is read."""
    lanes = _lanes(op)
    vectors = []
    for done in range(0, length, lanes):
        live = np.arange(lanes) < length - done
        mask = [] if live.all() else [b.constant(live, VectorType(lanes, I1))]
        vectors.append(b.value(Load, [op.operands[0], *mask], op.types[0], start + done))
    return vectors


def _transposed(b: Builder, op: Strided, width: int) -> list[Value]:
    lanes = _lanes(op)
    if _stride(op) == width:
        vectors = _span(b, op, _row(op, 0), op.count * width)
        vectors += vectors[-1:] * (width - len(vectors))
    else:
        type_ = VectorType(width, op.result.element)
        vectors = [b.value(Load, op.operands, type_, _row(op, r)) for r in range(op.count)]
        vectors += vectors[-1:] * (lanes - op.count)
        length = width
        while length < lanes:
            length *= 2
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [_shuffle(b, pair, range(length)) for pair in pairs]
    # Each round of unzipping moves the lowest bit of an element's position to the top.
    for _ in range(width.bit_length() - 1):
        rows = list(zip(vectors[::2], vectors[1::2], strict=True))
        vectors = [_shuffle(b, pair, range(odd, 2 * lanes, 2)) for odd in (0, 1) for pair in rows]
    return vectors


def find_sources(offset: Dim, lane: Symbol, count: int, lanes: int) -> list[Source] | None:
    """The few vectors in memory that hold the first `count` lanes' elements, if there are few."""
    varying, uniform = dims.partition(offset, [lane])
    stride = dims.coefficient(varying, lane)
    if stride is not None and count > 2 and not dims.at_most(stride * stride, lanes * lanes):
        return None
    wanted: dict[Dim, list[tuple[int, int]]] = defaultdict(list)
    for number in range(count):
        base, constant = _split_constant(dims.substitute(varying, {lane: number}))
        wanted[base].append((constant, number))
        if len(wanted) > MOST_SOURCES:
            return None
    sources: list[Source] = []
    for base, places in wanted.items():
        first = None
        for constant, number in sorted(places):
            if first is None or constant >= first + lanes:
                first = constant
                sources.append(Source(uniform + base + first, {}))
            sources[-1].picks[number] = constant - first
    return sources if len(sources) <= min(MOST_SOURCES, max(count // 2, 1)) else None


def _split_constant(offset: Dim) -> tuple[Dim, int]:
    constant = sum(factor for atoms, factor in dims.terms_of(offset) if not atoms)
    return offset - constant, constant


def _single(b: Builder, op: Strided) -> Value:
    lanes = _lanes(op)
    if sources := find_sources(op.offset, op.lane, op.count, lanes):
        result, *others = (_span(b, op, s.start, max(s.picks.values()) + 1)[0] for s in sources)
        picks = [sources[0].picks.get(lane, 0) for lane in range(lanes)]
        for source, vector in zip(sources[1:], others, strict=True):
            picks = [
                lanes + source.picks[n] if n in source.picks else picks[n] for n in range(lanes)
            ]
            result, picks = _shuffle(b, [result, vector], picks), list(range(lanes))
        return result if others else _shuffle(b, [result], picks)
    offset = dims.substitute(op.offset, {op.lane: dims.minimum(op.lane, op.count - 1)})
    places = Lanes(b, op.lane, lanes).scattered(Address(op.operands[0], offset))
    return b.value(LoadAt, places, op.types[0])
