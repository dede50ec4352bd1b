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
from tilewright.ir.types import I1, Scalar, Type, VectorType


def _alloc(w: Writer, op: Alloc) -> None:
    assert op.space == "stack" and isinstance(op.size, int), "the allocation was not planned"
    w.bound[op.result] = Placed(w.allocate(f"[{op.size} x {stored(op.result.element)}]"), 0)


def _load(w: Writer, op: Load) -> Term:
    pointer, element = address(w, op.operands[0], op.offset), op.result.element
    features, count = w.unit.target.features, _prefix(op, 1)
    if not count or "avx512bw" in features or ("avx" in features and element.bytes >= 4):
        return _read(w, op.types[0], pointer, _mask(w, op, 1))
    # LLVM would load lane by lane.
    assert isinstance(op.types[0], VectorType)
    short = _read(w, VectorType(count, element), pointer, None)
    lanes = [min(lane, count) for lane in range(op.types[0].lanes)]
    return _pick(w, [short, Term(short.type, "zeroinitializer")], lanes, element)


def _load_at(w: Writer, op: LoadAt) -> Term:
    return _read(w, op.types[0], _addresses(w, *op.operands[:2]), _mask(w, op, 2))


def _store(w: Writer, op: Store) -> None:
    source, pointer = op.operands[0], address(w, op.operands[1], op.offset)
    value, count = w[source], _prefix(op, 2)
    if count and "avx512bw" not in w.unit.target.features:
        # A few short stores beat AVX's masked one, which is slow on many CPUs.
        return _write(w, _pick(w, [value], range(count), source.element), source.element, pointer)
    if value.lanes and isinstance(source.op, Arith) and source.op.name in SELECTIONS:
        # Otherwise a selection in place becomes such a masked store.
        value = w.let(value.type, f"freeze {value}")
    return _write(w, value, source.element, pointer, _mask(w, op, 2), op.streaming)


def _store_at(w: Writer, op: StoreAt) -> None:
    source = op.operands[0]
    _write(w, w[source], source.element, _addresses(w, *op.operands[1:3]), _mask(w, op, 3))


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


def _prefix(op: Op, position: int) -> int:
    """How many lanes are on, if the mask is a constant that turns off only the last few; or 0."""
    known = constant_of(op.operands[position]) if len(op.operands) > position else None
    if known is None or known.all() or not known.any():
        return 0
    count = int(known.sum())
    return count if known[:count].all() else 0


def _as_vector(w: Writer, value: Term) -> Term:
    if value.lanes:
        return value
    type_ = f"<1 x {value.type}>"
    return w.let(type_, f"insertelement {type_} poison, {value}, i32 0")


def _aligned(pointer: Term, element: Scalar) -> str:
    return f"{pointer.type} align {element.bytes} {pointer.name}"


def _all_lanes(pointers: Term) -> Term:
    return Term(pointers.shaped("i1"), "splat (i1 1)")


def _read(w: Writer, result: Type, pointer: Term, mask: Term | None) -> Term:
    element = result.element
    if mask is None and not pointer.lanes:
        type_ = Term(spell(result), "").shaped(stored(element))
        value = w.let(type_, f"load {type_}, {pointer}, align {element.bytes}")
    else:
        mask = mask or _all_lanes(pointer)
        type_ = mask.shaped(stored(element))
        callee = "@llvm.masked.gather" if pointer.lanes else "@llvm.masked.load"
        value = w.call(type_, callee, _aligned(pointer, element), mask, f"{type_} zeroinitializer")
        if isinstance(result, Scalar):
            value = w.let(stored(element), f"extractelement {value}, i32 0")
    if element is I1:
        return w.compare("icmp ne", value, 0)
    return w.cast("trunc", value, spell(element))


def _write(
    w: Writer,
    value: Term,
    element: Scalar,
    pointer: Term,
    mask: Term | None = None,
    streaming: bool = False,
) -> None:
    value = w.cast("zext", value, stored(element))
    if mask or pointer.lanes:
        callee = "@llvm.masked.scatter" if pointer.lanes else "@llvm.masked.store"
        mask = mask or _all_lanes(pointer)
        narrow = element.bytes < 8 and stored(element).startswith("i") and (mask.lanes or 1) <= 64
        if narrow and not pointer.lanes and "avx512f" in w.unit.target.features:
            mask = _opaque(w, mask)
        w.call("void", callee, _as_vector(w, value), _aligned(pointer, element), mask)
    elif streaming and value.lanes and value.lanes.bit_count() == 1:
        w.streams = True
        w.line(f"store {value}, {pointer}, align {value.lanes * element.bytes}, !nontemporal !1")
    else:
        w.line(f"store {value}, {pointer}, align {element.bytes}")


def _opaque(w: Writer, mask: Term) -> Term:
    """The mask, hidden from LLVM.

    LLVM 22 merges a truncation into a masked store. If it then finds that one lane is on, it
    stores that lane at its width before the truncation, over what follows it in memory.
    """
    bits = f"i{mask.lanes}"
    word = w.cast("zext", w.let(bits, f"bitcast {mask} to {bits}"), "i64")
    hidden = w.let("i64", f'call i64 asm "", "=r,0"({word})')
    return w.let(mask.type, f"bitcast {w.cast('trunc', hidden, bits)} to {mask.type}")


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
    return _pick(w, sources, op.lanes, op.result.element)


def _pick(w: Writer, sources: Sequence[Term], lanes: Sequence[int], element: Scalar) -> Term:
    indices = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
    text = f"shufflevector {sources[0]}, {sources[-1]}, {indices}"
    return w.let(spell(VectorType(len(lanes), element)), text)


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
