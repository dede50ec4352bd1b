"""Chooses which ops of a block run on packed tensors, in time linear in the block."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import TypeAlias

from tilewright.ir import dims
from tilewright.ir.builder import packed_shape
from tilewright.ir.clone import used_values
from tilewright.ir.control import Call, For, If, While
from tilewright.ir.core import Block, Op, Value
from tilewright.ir.rewrite import Declined, Remark
from tilewright.ir.scalar import Bind, Constant
from tilewright.ir.tensor import Empty, Fill, Layout, Pack, Parameter, Unpack
from tilewright.transforms.layout.moves import MOVABLE, Move, overwritten, plan_move
from tilewright.transforms.layout.packing import canonical, is_plain, plain
from tilewright.transforms.work import volume


class When(Enum):
    """When a layout may pass through an op."""

    ALWAYS = auto()
    NO_WORSE = auto()
    """Only if no more elements are then packed and unpacked at run time."""


Control: TypeAlias = Callable[[Op], When | None]


def is_conversion(op: Op) -> bool:
    """Whether `op` is a pack or an unpack whose two shapes are known to agree."""
    if not isinstance(op, Pack | Unpack):
        return False
    bare, packed = (op.operands[0], op.result)[:: 1 if isinstance(op, Pack) else -1]
    return packed_shape(bare.shape, op.layout) == packed.shape


def bound_symbols(op: Op) -> frozenset[dims.Symbol]:
    """The symbols that may get their value from `op`."""
    if isinstance(op, Bind):
        return frozenset([op.symbol])
    if isinstance(op, If | For | While | Call):
        return dims.symbols_of(*(size for result in op.results for size in result.shape))
    return frozenset()


def plan_layouts(block: Block, control: Control, remarks: list[Remark] | None) -> dict[Op, Move]:
    """Layouts flow down from unpacks, then up from packs. Ops that then share a packed tensor form
    a region, and each region keeps as many of its first moves as costs least."""
    planner = _Planner(block, control)
    for op in block.ops:
        planner.push_down(op)
    for op in reversed(block.ops):
        planner.pull_up(op)
    ledger = _Ledger(block, planner.free)
    kept: dict[Op, Move] = {}
    for region in planner.regions():
        count = ledger.keep_best(region, planner.moves, planner.forced)
        kept.update((op, planner.moves[op]) for op in region[:count])
        planner.reasons.update(dict.fromkeys(region[count:], _COSTS_MORE))
    if remarks is not None:
        remarks += [Remark(op.origin, why) for op, why in planner.reasons.items() if op not in kept]
    return kept


_COSTS_MORE = "moving the layout through this op would pack or unpack more elements"


def _size(value: Value) -> int:
    return volume(value.shape)


def _needs(op: Op, move: Move | None) -> Iterator[tuple[Value, Layout]]:
    """Each tensor that `op` reads, with the layout in which it does."""
    if isinstance(op, Pack) and is_conversion(op):
        yield op.operands[0], op.layout
        return
    unread = overwritten(op) if move else ()
    for position, value in enumerate(used_values(op)):
        if value.shape and position not in unread:
            yield value, move.operands[position] if move else plain(len(value.shape))


class _Planner:
    def __init__(self, block: Block, control: Control) -> None:
        self.block, self.control = block, control
        self.moves: dict[Op, Move] = {}
        self.forced: set[Op] = set()
        self.reasons: dict[Op, str] = {}
        self.free: set[Value] = set()
        """Weights, and what is computed from them alone: packing those is free at run time."""
        self.offered: dict[Value, Layout] = {}
        self.wanted: dict[Value, list[Layout]] = defaultdict(list)
        for result in block.results:
            self.wanted[result].append(plain(len(result.shape)))
        self.unbound: set[dims.Symbol] = set()
        """The symbols that are bound after the op that `pull_up` has reached."""

    def push_down(self, op: Op) -> None:
        if isinstance(op, Parameter | Constant | Fill | Empty) or (
            isinstance(op, (*MOVABLE, Pack, Unpack))
            and op.operands
            and self.free.issuperset(op.operands)
            and not dims.symbols_of(*(size for result in op.results for size in result.shape))
        ):
            self.free.update(op.results)
        if isinstance(op, Unpack) and is_conversion(op) and not is_plain(op.layout):
            self.offered[op.result] = op.layout
        if not isinstance(op, MOVABLE) or self.offered.keys().isdisjoint(op.operands):
            return
        when, unread = self.control(op), overwritten(op)
        read = [value for at, value in enumerate(op.operands) if at not in unread and value.shape]
        largest = max((_size(value) for value in read if value not in self.free), default=0)
        for value in sorted(read, key=_size, reverse=True):
            leads = when is When.ALWAYS or (when and _size(value) >= largest)
            if (
                leads
                and value in self.offered
                and (move := self.plan(op, value, self.offered[value]))
            ):
                self.accept(op, move, when)
                pairs = zip(op.results, move.results, strict=True)
                self.offered.update(pair for pair in pairs if not is_plain(pair[1]))
                return

    def pull_up(self, op: Op) -> None:
        self.unbound |= bound_symbols(op)
        if isinstance(op, MOVABLE) and op not in self.moves:
            wishes = [(r, layout) for r in op.results for layout in self.wanted[r]]
            wish = next((wish for wish in reversed(wishes) if not is_plain(wish[1])), None)
            if wish and (when := self.control(op)):
                self.grant(op, *wish, when)
        for value, layout in _needs(op, self.moves.get(op)):
            self.wanted[value].append(layout)

    def grant(self, op: Op, result: Value, layout: Layout, when: When) -> None:
        if not self.unbound.isdisjoint(dims.symbols_of(*layout.tiles)):
            self.reasons[op] = "the size of a tile is not yet known at this op"
        elif move := self.plan(op, result, layout):
            if when is When.ALWAYS or self.pays(op, move):
                self.accept(op, move, when)
            else:
                self.reasons[op] = _COSTS_MORE

    def pays(self, op: Op, move: Move) -> bool:
        """Whether packing the operands of `op` is cheaper than packing its results."""
        for result, layout in zip(op.results, move.results, strict=True):
            wishes = {canonical(result.shape, wish) for wish in self.wanted[result]}
            if result in self.free or wishes - {canonical(result.shape, layout)}:
                return False
        before = sum(_size(result) for result in op.results)
        after = sum(
            _size(value)
            for value, layout in set(_needs(op, move))
            if value not in self.free and not is_plain(canonical(value.shape, layout))
        )
        # Tiles add padding and loops, so they must gain something.
        return after < before if any(r.axes for r in move.results) else after <= before

    def plan(self, op: Op, value: Value, layout: Layout) -> Move | None:
        if any(v.shape and v.tensor.encoding for v in (*op.operands, *op.results)):
            move: Move | Declined = Declined("an operand has an encoding")
        else:
            move = plan_move(op, value, layout)
        if isinstance(move, Declined):
            self.reasons[op] = move.reason
            return None
        return move

    def accept(self, op: Op, move: Move, when: When | None) -> None:
        self.moves[op] = move
        if when is When.ALWAYS:
            self.forced.add(op)

    def regions(self) -> list[list[Op]]:
        """The ops that have a move, in program order, grouped by the packed tensors they share."""
        parents: dict[Op | Value, Op | Value] = {}

        def root(item: Op | Value) -> Op | Value:
            while (parent := parents.get(item, item)) is not item:
                parents[item] = parents.get(parent, parent)
                item = parents[item]
            return item

        for op, move in self.moves.items():
            for value, layout in (*_needs(op, move), *zip(op.results, move.results, strict=True)):
                if value not in self.free and not is_plain(layout):
                    parents[root(op)] = root(value)
        regions: dict[Op | Value, list[Op]] = defaultdict(list)
        for op in self.block.ops:
            if op in self.moves:
                regions[root(op)].append(op)
        return list(regions.values())


class _Ledger:
    """Counts the elements that are packed or unpacked, as ops take their moves."""

    def __init__(self, block: Block, free: set[Value]) -> None:
        self.free = free
        self.made: dict[Value, Layout] = {}
        self.read: dict[Value, Counter[Layout]] = defaultdict(Counter)
        for op in block.ops:
            self.record(op, None, 1)
            if isinstance(op, Unpack) and is_conversion(op):
                self.made[op.result] = canonical(op.result.shape, op.layout)
        for result in block.results:
            self.read[result][plain(len(result.shape))] += 1

    def keep_best(self, region: list[Op], moves: dict[Op, Move], forced: set[Op]) -> int:
        """Takes the moves of the region's first ops, and says how many. A tie takes more."""
        count = total = least = 0
        for at, op in enumerate(region, 1):
            total += self.switch(op, None, moves[op])
            if total <= least or op in forced:
                count, least = at, total
        for op in region[count:]:
            self.switch(op, moves[op], None)
        return count

    def switch(self, op: Op, old: Move | None, new: Move | None) -> int:
        touched = {value for value in (*op.operands, *op.results) if value not in self.free}
        before = sum(map(self.cost, touched))
        self.record(op, old, -1)
        self.record(op, new, 1)
        for position, result in enumerate(op.results):
            layout = new.results[position] if new else plain(len(result.shape))
            self.made[result] = canonical(result.shape, layout)
        return sum(map(self.cost, touched)) - before

    def record(self, op: Op, move: Move | None, count: int) -> None:
        for value, layout in _needs(op, move):
            self.read[value][canonical(value.shape, layout)] += count

    def cost(self, value: Value) -> int:
        row_major = plain(len(value.shape))
        made = {self.made.get(value, row_major)}
        others = set(+self.read[value]) - made
        # One layout turns into another by way of the plain one.
        return _size(value) * len((others | {row_major}) - made) if others else 0
