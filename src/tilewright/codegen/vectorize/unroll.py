"""Walks a register tile's body for each of its points, and jams the points' loops into one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, product

from tilewright.codegen.vectorize.lanes import Address, Lanes, lanes_of
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.control import For, If, While
from tilewright.ir.core import Block, Op, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.memory import Load, LoadAt, Prefetch, Store, View
from tilewright.ir.nest import Across, Dot, Masked, Tile
from tilewright.ir.scalar import Arith, Bind, Cast, Compare, Constant, DimValue


@dataclass
class _Point:
    indices: dict[Symbol, Dim]
    count: Dim | None = None
    """How many lanes are on, if not all."""
    values: dict[Value, Value] = field(default_factory=dict)
    views: dict[Value, Address] = field(default_factory=dict)

    def __getitem__(self, value: Value) -> Value:
        return self.values.get(value, value)


def unroll_tile(tile: Tile) -> Block:
    lanes = Lanes(Builder(tile.origin), tile.lane, tile.lanes)
    _Unroller(tile).run(lanes, tile.body.ops)
    return lanes.b.finish((), ())


class _Unroller:
    def __init__(self, tile: Tile) -> None:
        self.points = [
            _Point(dict(zip(tile.indices, indices, strict=True)))
            for indices in product(*map(range, tile.sizes))
        ]
        self._dims: dict[tuple[object, ...], Dim] = {}

    def at(self, point: _Point, dim: Dim) -> Dim:
        if isinstance(dim, int):
            return dim
        key = (dim, *(value for index, value in point.indices.items() if index in dim.symbols))
        if key not in self._dims:
            self._dims[key] = dims.substitute(dim, point.indices)
        return self._dims[key]

    def run(self, lanes: Lanes, ops: Sequence[Op]) -> None:
        for structured, group in groupby(ops, key=lambda op: bool(op.region_names)):
            if structured:
                for op in group:
                    self._structured(lanes, op)
                continue
            # Point by point, each value is made just before its first use and few are live.
            straight = list(group)
            for point in self.points:
                for op in straight:
                    self._simple(lanes, op, point)

    def _simple(self, lanes: Lanes, op: Op, point: _Point) -> None:
        operands = [point[operand] for operand in op.operands]
        match op:
            case Arith(name=name) | Cast(name=name) | Compare(predicate=name):
                result = lanes.apply(type(op), operands, op.types[0].element, name)
            case Load():
                address = Address(operands[0], self.at(point, op.offset))
                result = lanes.load(address, point.count, next(iter(operands[1:]), None))
            case Dot():
                result = lanes.apply(Dot, operands, op.types[0].element, op.bits, op.unsigned)
            case Constant():
                result = lanes.constant(op.value, op.types[0])
            case DimValue():
                result = lanes.index(self.at(point, op.dim))
            case LoadAt():
                view, condition = point.views[op.operands[0]], next(iter(operands[2:]), None)
                result = lanes.load_at(view, operands[1], point.count, condition)
            case View():
                point.views[op.result] = Address(operands[0], self.at(point, op.offset))
                return
            case Store():
                address = Address(operands[1], self.at(point, op.offset))
                lanes.store(operands[0], address, point.count, op.streaming)
                return
            case Bind():
                lanes.effect(Bind, operands, op.symbol)
                return
            case Prefetch():
                offset = dims.substitute(self.at(point, op.offset), {lanes.lane: 0})
                lanes.effect(Prefetch, operands, offset, op.level)
                return
            case _:
                raise AssertionError(f"{op} cannot stand in a register tile")
        point.values[op.results[0]] = result

    def _structured(self, lanes: Lanes, op: Op) -> None:
        match op:
            case For():
                inits = self._collect(lanes, op.operands)
                types = tuple(init.type for init in inits)
                body = self._region(lanes, op.body, [Value(type_) for type_ in types])
                ends = (self.at(self.points[0], dim) for dim in (op.lower, op.upper, op.step))
                self._spread(op.results, lanes.b.emit(For, inits, types, op.index, *ends, body))
            case While():
                regions = (self._region(lanes, region, region.arguments) for region in op.regions)
                inits = self._collect(lanes, op.operands)
                self._spread(op.results, lanes.b.emit(While, inits, op.types, *regions))
            case If():
                then, otherwise = (self._region(lanes, region, []) for region in op.regions)
                condition = self.points[0][op.operands[0]]
                results = lanes.b.emit(
                    If, [condition], (r.type for r in then.results), then, otherwise
                )
                self._spread(op.results, results)
            case Masked():
                self._masked(lanes, op)
            case Across():
                self._across(lanes, op)
            case _:
                raise AssertionError(f"{op} cannot stand in a register tile")

    def _collect(self, lanes: Lanes, values: Sequence[Value]) -> list[Value]:
        return [lanes.widen(point[value]) for point in self.points for value in values]

    def _spread(self, values: Sequence[Value], unrolled: Sequence[Value]) -> None:
        for number, point in enumerate(self.points):
            point.values.update(zip(values, unrolled[number * len(values) :], strict=False))

    def _region(self, lanes: Lanes, block: Block, arguments: Sequence[Value]) -> Block:
        inner = lanes.nested()
        self._spread(block.arguments, arguments)
        self.run(inner, block.ops)
        results = self._collect(inner, block.results)
        return inner.b.finish(arguments, results)

    def _masked(self, lanes: Lanes, op: Masked) -> None:
        for point in self.points:
            count = self.at(point, op.count)
            point.count = None if dims.at_most(lanes.lanes, count) else count
        self._spread(op.body.arguments, self._collect(lanes, op.operands))
        self.run(lanes, op.body.ops)
        for point in self.points:
            for result, old, new in zip(op.results, op.operands, op.body.results, strict=True):
                mask = lanes.mask(point.count)
                chosen = (
                    lanes.arith("select", *mask, point[new], point[old]) if mask else point[new]
                )
                point.values[result] = chosen
            point.count = None

    def _across(self, lanes: Lanes, op: Across) -> None:
        """Halve the lanes of each point until one is left. Points pair up to keep vectors full."""
        rows = [[lanes.widen(point[value]) for value in op.operands] for point in self.points]
        width = lanes.lanes
        while width > 1:
            width //= 2
            halved = []
            for start in range(0, len(rows), 2):
                pair = rows[start : start + 2]
                if len(rows) > 1 and len(pair) == 1:
                    pair *= 2
                positions = range(len(pair) * lanes_of(pair[0][0]))
                halves = [
                    lanes.shuffle(sources, [at for at in positions if at // width % 2 == half])
                    for half in (0, 1)
                    for sources in zip(*pair, strict=True)
                ]
                halved.append(self._evaluate(lanes, op.merge, halves))
            rows = halved
        held = lanes_of(rows[0][0])
        for number, point in enumerate(self.points):
            for result, total in zip(op.results, rows[number // held], strict=True):
                point.values[result] = (
                    total if held == 1 else lanes.shuffle([total], [number % held])
                )

    def _evaluate(self, lanes: Lanes, block: Block, arguments: Sequence[Value]) -> list[Value]:
        point = _Point({}, values=dict(zip(block.arguments, arguments, strict=True)))
        for op in block.ops:
            self._simple(lanes, op, point)
        return [lanes.widen(point[result], lanes_of(arguments[0])) for result in block.results]
