"""Multiplies narrow integers a word at a time, with the target's dot-product instructions.

A contraction of bytes or 16-bit integers whose operands both hold neighbouring steps of the
reduction side by side is a contraction of 32-bit words, whose multiply-add is a `Dot`.
Every form is exact: none of the saturating instructions is used.
"""

from dataclasses import replace

from tilewright.ir.builder import Builder
from tilewright.ir.core import Function, Module, Op, Value
from tilewright.ir.memory import Intrinsic
from tilewright.ir.nest import Dot
from tilewright.ir.rewrite import Rewrite, rewrite_block
from tilewright.ir.scalar import Cast
from tilewright.ir.types import I8, I16, I32, Scalar, VectorType
from tilewright.targets import Target


def lower_dots(module: Module, target: Target) -> Module:
    def rule(b: Builder, op: Op) -> Rewrite:
        if not isinstance(op, Dot):
            return None
        result = _x86(b, op, target) or _neon(b, op, target)
        return [result or _portable(b, op)]

    def with_dots(function: Function) -> Function:
        if any(isinstance(op, Dot) for op in function.body.walk()):
            return function.with_body(rewrite_block(function.body, rule))
        return function

    return replace(module, functions=tuple(map(with_dots, module.functions)))


def _width(op: Dot) -> int:
    type_ = op.types[0]
    return 32 * type_.lanes if isinstance(type_, VectorType) else 32


def _view(b: Builder, value: Value, element: Scalar) -> Value:
    assert isinstance(value.type, VectorType)
    type_ = VectorType(value.type.lanes * value.element.bits // element.bits, element)
    return value if type_ == value.type else b.value(Cast, [value], type_, "bitcast")


def _x86(b: Builder, op: Dot, target: Target) -> Value | None:
    width, (total, *factors) = _width(op), op.operands
    names = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}
    if "sse2" not in target.features or width not in names or width > 8 * target.vector_bytes:
        return None
    vnni = has_vnni(target)
    if op.bits == 8 and vnni and op.unsigned[0] != op.unsigned[1]:
        ordered = [_view(b, x, I8) for x in (factors if op.unsigned[0] else factors[::-1])]
        return b.value(
            Intrinsic, [total, *ordered], total.type, f"llvm.x86.avx512.vpdpbusd.{width}"
        )
    if op.bits == 16 and any(op.unsigned):
        return None
    words = [_view(b, factor, I16) for factor in factors]
    pairs = [words]
    if op.bits == 8:
        sides = list(zip(words, op.unsigned, strict=True))
        pairs = [[_field(b, word, start, 8, zero) for word, zero in sides] for start in (0, 8)]
    for pair in pairs:
        if vnni:
            total = b.value(
                Intrinsic, [total, *pair], total.type, f"llvm.x86.avx512.vpdpwssd.{width}"
            )
        else:
            total = b.arith(
                "addi", total, b.value(Intrinsic, pair, total.type, f"llvm.x86.{names[width]}")
            )
    return total


def has_vnni(target: Target) -> bool:
    return "avx512vnni" in target.features or (
        "avxvnni" in target.features and target.vector_bytes <= 32
    )


def _neon(b: Builder, op: Dot, target: Target) -> Value | None:
    total, *factors = op.operands
    if "dotprod" not in target.features or op.bits != 8 or _width(op) != 128:
        return None

    def dot(name: str, total: Value, *factors: Value) -> Value:
        operands = [total, *(_view(b, factor, I8) for factor in factors)]
        return b.value(Intrinsic, operands, total.type, f"llvm.aarch64.neon.{name}")

    if op.unsigned[0] == op.unsigned[1]:
        return dot("udot" if op.unsigned[0] else "sdot", total, *factors)
    # An unsigned byte is its low seven bits, less its top bit read as signed.
    unsigned, signed = factors if op.unsigned[0] else factors[::-1]
    low, top = (b.arith("andi", unsigned, mask) for mask in (0x7F7F7F7F, 0x80808080))
    return b.arith(
        "subi", dot("sdot", total, low, signed), dot("sdot", b.constant(0, total.type), top, signed)
    )


def _portable(b: Builder, op: Dot) -> Value:
    total, *factors = op.operands
    for start in range(0, I32.bits, op.bits):
        sides = zip(factors, op.unsigned, strict=True)
        parts = [_field(b, factor, start, op.bits, zero) for factor, zero in sides]
        total = b.arith("addi", total, b.arith("muli", *parts))
    return total


def _field(b: Builder, word: Value, start: int, bits: int, unsigned: bool) -> Value:
    """The `bits` of each element from bit `start` on, extended to the whole element."""
    size = word.element.bits
    if above := size - start - bits:
        word = b.arith("shli", word, above)
    return b.arith("shrui" if unsigned else "shrsi", word, size - bits)
