"""Arithmetic, comparisons and casts. Where LLVM would trap or give poison, operands are guarded."""

import numpy as np

from tilewright.codegen.llvm.text import Term, spell
from tilewright.codegen.llvm.writer import Rules, Writer
from tilewright.ir.core import Value
from tilewright.ir.scalar import Arith, Cast, Compare, Constant
from tilewright.ir.types import BF16, F16, F32, Array

_INSTRUCTIONS = {
    "addf": "fadd",
    "subf": "fsub",
    "mulf": "fmul",
    "divf": "fdiv",
    "remf": "frem",
    "addi": "add",
    "subi": "sub",
    "muli": "mul",
    "andi": "and",
    "ori": "or",
    "xori": "xor",
}
_INTRINSICS = {
    "absf": "fabs",
    "fma": "fmuladd",
    "maxsi": "smax",
    "maxui": "umax",
    "minsi": "smin",
    "minui": "umin",
} | {name: name for name in "ceil floor round roundeven trunc sqrt copysign ctpop".split()}
_NEVER_POISON = {"absi": "abs", "ctlz": "ctlz", "cttz": "cttz"}
_SHIFTS = {"shli": "shl", "shrui": "lshr", "shrsi": "ashr"}
_DIVISIONS = frozenset("divsi divui remsi remui floordivsi ceildivsi ceildivui".split())
_EXTREMES = frozenset("maximumf minimumf maxnumf minnumf".split())
SELECTIONS = _EXTREMES | {"select"}


def constant_of(value: Value) -> Array | None:
    return value.op.value if isinstance(value.op, Constant) else None


def _arith(w: Writer, op: Arith) -> Term:
    name, operands, type_ = op.name, w.operands(op), spell(op.types[0])
    if name == "select":
        return w.select(*operands)
    assert op.result.element not in (F16, BF16), f"{name} on {op.result.element} was not legalized"
    if name in _INSTRUCTIONS:
        return w.binary(_INSTRUCTIONS[name], *operands)
    if name in _INTRINSICS:
        return w.call(type_, f"@llvm.{_INTRINSICS[name]}", *operands)
    if name in _NEVER_POISON:
        return w.call(type_, f"@llvm.{_NEVER_POISON[name]}", *operands, "i1 false")
    if name in _SHIFTS:
        return _shift(w, op, *operands)
    if name in _DIVISIONS:
        return _divide(w, op, *operands)
    if name in _EXTREMES:
        return _extreme(w, op)
    assert name == "negf", f"{name} was not expanded"
    return w.let(type_, f"fneg {operands[0]}")


def _shift(w: Writer, op: Arith, value: Term, count: Term) -> Term:
    opcode, bits, known = _SHIFTS[op.name], op.result.element.bits, constant_of(op.operands[1])
    if known is not None and all(0 <= int(lane) < bits for lane in known.flat):
        return w.binary(opcode, value, count)
    if opcode == "ashr":
        return w.binary(
            opcode, value, w.call(count.type, "@llvm.umin", count, count.splat(bits - 1))
        )
    inside = w.compare("icmp ult", count, bits)
    return w.select(inside, w.binary(opcode, value, count), value.splat(0))


def _divide(w: Writer, op: Arith, left: Term, right: Term) -> Term:
    bits, known = op.result.element.bits, constant_of(op.operands[1])
    sign = "s" if op.name.endswith("si") else "u"
    divisor, by_zero = right, None
    if known is None or any(int(lane) in (0, 1 if bits == 1 else -1) for lane in known.flat):
        traps = by_zero = w.compare("icmp eq", right, 0)
        if sign == "s":
            is_least = w.compare("icmp eq", left, -(2 ** (bits - 1)))
            overflows = w.binary("and", is_least, w.compare("icmp eq", right, -1))
            traps = w.binary("or", by_zero, overflows)
        divisor = w.select(traps, right.splat(1), right)
    if bits == 1:
        quotient = left
    elif known is None and left.lanes and bits <= 32:
        # No CPU divides vectors of integers, and a float of twice the width does so exactly.
        wide = "float" if bits <= 16 else "double"
        ratio = w.binary("fdiv", *(w.cast(f"{sign}itofp", x, wide) for x in (left, divisor)))
        quotient = w.cast(f"fpto{sign}i", ratio, f"i{bits}")
    else:
        quotient = w.binary(f"{sign}div", left, divisor)
    result = quotient
    if not op.name.startswith("div"):
        result = w.binary("sub", left, w.binary("mul", quotient, divisor))
    if op.name.startswith(("floor", "ceil")):
        is_floor = op.name.startswith("floor")
        moves = w.compare("icmp ne", result, 0)
        if sign == "s":
            signs = w.binary("xor", left, divisor)
            moves = w.binary(
                "and", moves, w.compare("icmp slt" if is_floor else "icmp sge", signs, 0)
            )
        result = w.binary("sub" if is_floor else "add", quotient, w.cast("zext", moves, f"i{bits}"))
    if by_zero is None:
        return result
    return w.select(by_zero, left if op.name.startswith("rem") else left.splat(-1), result)


def _extreme(w: Writer, op: Arith) -> Term:
    """x86 has `a > b ? a : b` as one instruction, so a NaN or a tie picks `b`."""
    propagates, largest = op.name in ("maximumf", "minimumf"), op.name.startswith("max")
    if propagates and not w.x86:
        return w.call(spell(op.types[0]), f"@llvm.{op.name[:-1]}", *w.operands(op))
    first, second = op.operands[::-1] if _is_number(op.operands[1]) else op.operands

    def pick(a: Value, b: Value) -> Term:
        return w.select(w.compare("fcmp ogt" if largest else "fcmp olt", w[a], w[b]), w[a], w[b])

    if not propagates:
        result = pick(second, first)
        if _is_number(first):
            return result
        return w.select(w.compare("fcmp uno", w[first], w[first]), w[second], result)
    if _is_number(first) and (known := constant_of(first)) is not None:
        if not ((known == 0) & (np.signbit(known) != largest)).any():
            return pick(first, second)
        if largest and not any(known.tobytes()):
            return w.binary("fadd", pick(first, second), 0.0)
    # The two orders differ only on a NaN or on zeros. Their bits together keep a NaN and a minus.
    element = op.result.element
    a, b = (
        w.cast("bitcast", x, f"i{element.bits}") for x in (pick(first, second), pick(second, first))
    )
    width = element.bits * (a.lanes or 1)
    if largest and "avx512vl" in w.unit.target.features and width in (128, 256, 512):
        # The majority of the two and a mask: either's magnitude bits, and the sign of both.
        name = f"@llvm.x86.avx512.pternlog.{'d' if element.bits == 32 else 'q'}.{width}"
        bits = w.call(a.type, name, a, b, a.splat((1 << element.bits - 1) - 1), "i32 232")
        return w.cast("bitcast", bits, spell(element))
    bits = w.binary("or", a, b)
    if largest:
        bits = w.binary(
            "xor", bits, w.binary("and", w.binary("xor", a, b), -(1 << element.bits - 1))
        )
    return w.cast("bitcast", bits, spell(element))


def _is_number(value: Value) -> bool:
    known = constant_of(value)
    return known is not None and not np.isnan(known).any()


def _compare(w: Writer, op: Compare) -> Term:
    opcode = "fcmp" if op.operands[0].element.is_float else "icmp"
    return w.compare(f"{opcode} {op.predicate}", *w.operands(op))


def _cast(w: Writer, op: Cast) -> Term:
    (value,), source, element = w.operands(op), op.operands[0].element, op.result.element
    match op.name:
        case "bitcast":
            type_ = spell(op.types[0])
            return value if type_ == value.type else w.let(type_, f"bitcast {value} to {type_}")
        case "extf" if source is F16:
            return w.cast("fpext", w.cast("bitcast", value, "half"), spell(element))
        case "truncf" if element is F16:
            return w.cast("bitcast", w.cast("fptrunc", value, "half"), "i16")
        case "extf" | "truncf":
            opcode = "fpext" if source is F32 else "fptrunc"
        case "fptosi" | "fptoui":
            return _saturate(w, op, value)
        case "sitofp" | "uitofp":
            opcode = op.name
        case _ if element.bits < source.bits:
            opcode = "trunc"
        case _:
            opcode = "zext" if op.name.endswith("ui") else "sext"
    return w.cast(opcode, value, spell(element))


def _saturate(w: Writer, op: Cast, value: Term) -> Term:
    element = op.result.element
    if not w.x86:
        return w.call(spell(op.types[0]), f"@llvm.{op.name}.sat", value)
    # On x86 that intrinsic takes a vector apart. A lane that a select drops may be poison.
    low = -(2 ** (element.bits - 1)) if op.name == "fptosi" else 0
    end = low + 2**element.bits
    raised = w.select(w.compare("fcmp ogt", value, low), value, value.splat(low))
    result = w.cast(op.name, raised, spell(element))
    result = w.select(w.compare("fcmp oge", value, end), result.splat(end - 1), result)
    return w.select(w.compare("fcmp uno", value, value), result.splat(0), result) if low else result


# A constant is written as a literal wherever it is used.
RULES: Rules = {Arith: _arith, Compare: _compare, Cast: _cast, Constant: lambda w, op: None}
