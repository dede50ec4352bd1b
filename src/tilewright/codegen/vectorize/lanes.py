"""Emits one scalar op for all lanes: as a scalar if it is the same in each, else as a vector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Op, Value
from tilewright.ir.dims import Apply, Dim, Symbol
from tilewright.ir.memory import Broadcast, Load, LoadAt, Shuffle, Store, StoreAt, View
from tilewright.ir.nest import Strided
from tilewright.ir.scalar import Arith, Cast, Compare, Constant, DimValue
from tilewright.ir.types import I1, I32, INDEX, Scalar, Type, VectorType

_ARITH = {"floordiv": "floordivsi", "min": "minsi", "max": "maxsi"}


@dataclass(frozen=True, slots=True)
class Address:
    buffer: Value
    offset: Dim


def lanes_of(value: Value) -> int:
    return value.type.lanes if isinstance(value.type, VectorType) else 1


class Lanes:
    """A builder for one block, which remembers what it and the blocks around it have emitted."""

    def __init__(self, b: Builder, lane: Symbol, lanes: int, outer: Lanes | None = None) -> None:
        self.b, self.lane, self.lanes = b, lane, lanes
        self._seen: dict[object, Any] = dict(outer._seen) if outer else {}

    def nested(self) -> Lanes:
        return Lanes(Builder(self.b.origin), self.lane, self.lanes, self)

    def once(
        self, kind: type[Op], operands: Sequence[Value], type_: Type, *attributes: Any
    ) -> Value:
        key: Any = (kind, *operands, type_, *attributes)
        if key not in self._seen:
            self._seen[key] = self.b.value(kind, operands, type_, *attributes)
        value: Value = self._seen[key]
        return value

    def effect(self, kind: type[Op], operands: Sequence[Value], *attributes: Any) -> None:
        key = (kind, *operands, *attributes)
        if key not in self._seen:
            self._seen[key] = self.b.emit(kind, operands, (), *attributes)

    def constant(self, value: Any, type_: Type) -> Value:
        # A term of a 32-bit index may wrap around, as long as the sum does not.
        array = np.asarray(value).astype(type_.element.dtype(), copy=False)
        key = (type_, array.tobytes())
        if key not in self._seen:
            self._seen[key] = self.b.value(Constant, (), type_, array)
        result: Value = self._seen[key]
        return result

    def widen(self, value: Value, lanes: int | None = None) -> Value:
        lanes = lanes or self.lanes
        if lanes_of(value) == lanes:
            return value
        type_ = VectorType(lanes, value.element)
        if isinstance(value.op, Constant):
            return self.constant(value.op.value, type_)
        return self.once(Broadcast, [value], type_)

    def apply(
        self, kind: type[Op], operands: Sequence[Value], element: Scalar, *attributes: Any
    ) -> Value:
        """An op that works lane by lane, as wide as its widest operand."""
        lanes = max(map(lanes_of, operands))
        type_ = element if lanes == 1 else VectorType(lanes, element)
        return self.once(kind, [self.widen(x, lanes) for x in operands], type_, *attributes)

    def arith(self, name: str, *operands: Value) -> Value:
        return self.apply(Arith, operands, operands[-1].element, name)

    def shuffle(self, sources: Sequence[Value], lanes: Sequence[int]) -> Value:
        element = sources[0].element
        type_ = element if len(lanes) == 1 else VectorType(len(lanes), element)
        return self.once(Shuffle, sources, type_, tuple(lanes))

    def index(self, dim: Dim) -> Value:
        """An expression as an `index`, for each lane if it depends on the lane."""
        if self.lane not in dims.symbols_of(dim):
            return self.once(DimValue, (), INDEX, dim)
        narrow = self._compute(dim, I32 if _fits_i32(dim) else INDEX)
        return (
            narrow if narrow.element is INDEX else self.apply(Cast, [narrow], INDEX, "index_cast")
        )

    def _compute(self, dim: Dim, element: Scalar) -> Value:
        symbols = dims.symbols_of(dim)
        if not symbols:
            return self.constant(dim, element)
        if symbols == {self.lane}:
            values = [dims.evaluate(dim, {self.lane: lane}) for lane in range(self.lanes)]
            return self.constant(values, VectorType(self.lanes, element))
        if self.lane not in symbols:
            value = self.index(dim)
            return value if element is INDEX else self.apply(Cast, [value], element, "index_cast")
        match dim:
            case Apply(operation, left, right):
                a, b = self._compute(left, element), self._compute(right, element)
                natural = dims.at_most(0, left) and dims.at_most(1, right)
                if natural and operation in ("floordiv", "mod"):
                    return self.arith("divui" if operation == "floordiv" else "remui", a, b)
                if operation == "mod":
                    return self.arith(
                        "subi", a, self.arith("muli", self.arith("floordivsi", a, b), b)
                    )
                return self.arith(_ARITH[operation], a, b)
        varying, uniform = dims.partition(dim, [self.lane])
        (atoms, factor), *others = dims.terms_of(varying)
        if others or uniform != 0:
            first = dims.from_terms([(atoms, factor)])
            return self.arith(
                "addi", self._compute(first, element), self._compute(dim - first, element)
            )
        rest = dims.from_terms([(atoms[1:], factor)])
        return self.arith("muli", self._compute(atoms[0], element), self._compute(rest, element))

    def mask(self, count: Dim | None, condition: Value | None = None) -> list[Value]:
        """The mask, if one is needed, of the lanes below `count` in which `condition` holds."""
        masks = [] if condition is None else [self.widen(condition)]
        if isinstance(count, int):
            masks.append(self.constant(np.arange(self.lanes) < count, VectorType(self.lanes, I1)))
        elif count is not None:
            bound = self._compute(dims.minimum(count, self.lanes), I32)
            masks.append(self.apply(Compare, [self._compute(self.lane, I32), bound], I1, "slt"))
        return [self.arith("andi", *masks)] if len(masks) == 2 else masks

    def load(self, address: Address, count: Dim | None, condition: Value | None) -> Value:
        buffer, element = address.buffer, address.buffer.element
        type_ = VectorType(self.lanes, element)
        start, stride = self._line(address.offset)
        if stride == 0 and (condition is None or lanes_of(condition) == 1):
            return self.once(Load, [buffer, *filter(None, [condition])], element, start)
        if stride == 1:
            return self.once(Load, [buffer, *self.mask(count, condition)], type_, start)
        if condition is None:
            offset = address.offset
            if not isinstance(count, int | None):
                # Lanes that are off read the last one again, which needs no mask.
                offset = dims.substitute(offset, {self.lane: dims.minimum(self.lane, count - 1)})
            wanted = count if isinstance(count, int) else self.lanes
            return self.once(Strided, [buffer], type_, offset, self.lane, wanted)
        view, offsets = self.scattered(address)
        return self.once(LoadAt, [view, offsets, *self.mask(count, condition)], type_)

    def load_at(
        self, address: Address, offset: Value, count: Dim | None, condition: Value | None
    ) -> Value:
        if lanes_of(offset) == 1:
            if offset not in self._seen:
                self._seen[offset] = self.b.bind(offset, Symbol("at", -np.inf))
            moved = Address(address.buffer, address.offset + self._seen[offset])
            return self.load(moved, count, condition)
        view, offsets = self.scattered(address)
        if self.lane in dims.symbols_of(address.offset):
            if offsets.element is not offset.element:
                offsets = self.apply(Cast, [offsets], offset.element, "index_cast")
            offset = self.arith("addi", offset, offsets)
        type_ = VectorType(self.lanes, address.buffer.element)
        return self.once(LoadAt, [view, offset, *self.mask(count, condition)], type_)

    def store(self, value: Value, address: Address, count: Dim | None, streaming: bool) -> None:
        start, stride = self._line(address.offset)
        if stride == 0:
            scalar = value if lanes_of(value) == 1 else self.shuffle([value], [0])
            self.b.emit(Store, [scalar, address.buffer], (), start)
        elif stride == 1:
            operands = [self.widen(value), address.buffer, *self.mask(count)]
            self.b.emit(
                Store, operands, (), start, streaming and count is None and start % self.lanes == 0
            )
        else:
            self.b.emit(
                StoreAt, [self.widen(value), *self.scattered(address), *self.mask(count)], ()
            )

    def _line(self, offset: Dim) -> tuple[Dim, Dim | None]:
        """The first lane's offset, and the step to the next if that is even."""
        key = (Address, offset)
        if key not in self._seen:
            varying, start = dims.partition(offset, [self.lane])
            self._seen[key] = start, dims.coefficient(varying, self.lane)
        line: tuple[Dim, Dim | None] = self._seen[key]
        return line

    def scattered(self, address: Address) -> tuple[Value, Value]:
        """A buffer, and each lane's offset in it."""
        varying, uniform = dims.partition(address.offset, [self.lane])
        view = self.once(View, [address.buffer], address.buffer.type, uniform)
        return view, self.widen(self._compute(varying, I32 if _fits_i32(varying) else INDEX))


def _fits_i32(dim: Dim) -> bool:
    """Whether 32 bits hold the result and every operand of a division, minimum or maximum."""
    low, high = dims.bounds(dim)
    atoms = [a for monomial, _ in dims.terms_of(dim) for a in monomial if isinstance(a, Apply)]
    return -(2**31) <= low <= high < 2**31 and all(
        _fits_i32(atom.left) and _fits_i32(atom.right) for atom in atoms
    )
