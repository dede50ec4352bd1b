"""Loads, stores, and the ops that move lanes. An access assumes only its element's alignment."""

from collections.abc import Sequence

from tilewright.codegen.llvm.arith import SELECTIONS, constant_of
from tilewright.codegen.llvm.index import address, compute
from tilewright.codegen.llvm.text import Term, spell, stored
from tilewright.codegen.llvm.writer import Placed, Rules, Writer
from tilewright.ir.core import Op, Value
from tilewright.ir.driver import Copy
from tilewright.ir.memory import (
    Alloc,
    Broadcast,
    Intrinsic,
    Load,
    LoadAt,
    Prefetch,
    Shuffle,
    Store,
    StoreAt,
)
from tilewright.ir.scalar import Arith
from tilewright.ir.types import I1, Scalar, VectorType


def _alloc(w: Writer, op: Alloc) -> None:
    assert op.space == "stack" and isinstance(op.size, int), "the allocation was not planned"
    w.bound[op.result] = Placed(w.allocate(f"[{op.size} x {stored(op.result.element)}]"), 0)


def _load(w: Writer, op: Load) -> Term:
    return _read(w, op.result, address(w, op.operands[0], op.offset), _mask(w, op, 1))


def _load_at(w: Writer, op: LoadAt) -> Term:
    return _read(w, op.result, _addresses(w, *op.operands[:2]), _mask(w, op, 2))


def _store(w: Writer, op: Store) -> None:
    pointer = address(w, op.operands[1], op.offset)
    _write(w, op.operands[0], pointer, _mask(w, op, 2), op.streaming)


def _store_at(w: Writer, op: StoreAt) -> None:
    _write(w, op.operands[0], _addresses(w, *op.operands[1:3]), _mask(w, op, 3))


def _addresses(w: Writer, buffer: Value, offsets: Value) -> Term:
    text = f"getelementptr {stored(buffer.element)}, {w[buffer]}, {w[offsets]}"
    return w.let(w[offsets].shaped("ptr"), text)


def _mask(w: Writer, op: Op, position: int) -> Term | None:
    """The op's mask as a vector, or None if it turns off no lane."""
    if len(op.operands) == position:
        return None
    mask = op.operands[position]
    known = constant_of(mask)
    return None if known is not None and known.all() else _as_vector(w, w[mask])


def _as_vector(w: Writer, value: Term) -> Term:
    if value.lanes:
        return value
    type_ = f"<1 x {value.type}>"
    return w.let(type_, f"insertelement {type_} poison, {value}, i32 0")


def _aligned(pointer: Term, element: Scalar) -> str:
    return f"{pointer.type} align {element.bytes} {pointer.name}"


def _all_lanes(pointers: Term) -> Term:
    return Term(pointers.shaped("i1"), "splat (i1 1)")


def _read(w: Writer, result: Value, pointer: Term, mask: Term | None) -> Term:
    element = result.element
    if mask is None and not pointer.lanes:
        type_ = Term(spell(result.type), "").shaped(stored(element))
        value = w.let(type_, f"load {type_}, {pointer}, align {element.bytes}")
    else:
        mask = mask or _all_lanes(pointer)
        type_ = mask.shaped(stored(element))
        callee = "@llvm.masked.gather" if pointer.lanes else "@llvm.masked.load"
        value = w.call(type_, callee, _aligned(pointer, element), mask, f"{type_} zeroinitializer")
        if isinstance(result.type, Scalar):
            value = w.let(stored(element), f"extractelement {value}, i32 0")
    if element is I1:
        return w.compare("icmp ne", value, 0)
    return w.cast("trunc", value, spell(element))


def _write(
    w: Writer, source: Value, pointer: Term, mask: Term | None, streaming: bool = False
) -> None:
    element = source.element
    value = w.cast("zext", w[source], stored(element))
    if value.lanes and isinstance(source.op, Arith) and source.op.name in SELECTIONS:
        # Otherwise a selection in place becomes a masked store, which is slow on many CPUs.
        value = w.let(value.type, f"freeze {value}")
    if mask or pointer.lanes:
        callee = "@llvm.masked.scatter" if pointer.lanes else "@llvm.masked.store"
        mask = mask or _all_lanes(pointer)
        w.call("void", callee, _as_vector(w, value), _aligned(pointer, element), mask)
    elif streaming and value.lanes and value.lanes.bit_count() == 1:
        w.streams = True
        w.line(f"store {value}, {pointer}, align {value.lanes * element.bytes}, !nontemporal !1")
    else:
        w.line(f"store {value}, {pointer}, align {element.bytes}")


def _prefetch(w: Writer, op: Prefetch) -> None:
    pointer = address(w, op.operands[0], op.offset)
    w.call("void", "@llvm.prefetch", pointer, "i32 0", f"i32 {4 - op.level}", "i32 1")


def _copy(w: Writer, op: Copy) -> None:
    source, destination = w.operands(op)
    count = compute(w, op.size * op.operands[0].element.bytes)
    w.call("void", "@llvm.memcpy", destination, source, count, "i1 false")


def _broadcast(w: Writer, op: Broadcast) -> Term:
    assert isinstance(op.types[0], VectorType)
    type_ = spell(op.types[0])
    first = w.let(type_, f"insertelement {type_} poison, {w[op.operands[0]]}, i32 0")
    zeros = f"{first.shaped('i32')} zeroinitializer"
    return w.let(type_, f"shufflevector {first}, {type_} poison, {zeros}")


def _shuffle(w: Writer, op: Shuffle) -> Term:
    sources, type_ = [_as_vector(w, term) for term in w.operands(op)], spell(op.types[0])
    if isinstance(op.types[0], Scalar):
        source, lane = divmod(op.lanes[0], sources[0].lanes or 1)
        return w.let(type_, f"extractelement {sources[source]}, i32 {lane}")
    return w.let(type_, f"shufflevector {sources[0]}, {sources[-1]}, {_lane_list(op.lanes)}")


def _lane_list(lanes: Sequence[int]) -> str:
    return f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"


def _intrinsic(w: Writer, op: Intrinsic) -> Term:
    return w.call(spell(op.types[0]), f"@{op.name}", *w.operands(op))


RULES: Rules = {
    Alloc: _alloc,
    Load: _load,
    LoadAt: _load_at,
    Store: _store,
    StoreAt: _store_at,
    Prefetch: _prefetch,
    Copy: _copy,
    Broadcast: _broadcast,
    Shuffle: _shuffle,
    Intrinsic: _intrinsic,
}
