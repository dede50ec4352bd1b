"""The arith, math and index dialects. On tensors they become generics."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim
from tilewright.ir.scalar import (
    ARITH,
    CASTS,
    FLOAT_PREDICATES,
    INTEGER_PREDICATES,
    MATH,
    Arith,
    Cast,
    Extract,
)
from tilewright.ir.signatures import expect
from tilewright.ir.types import I1, I64, INDEX, TensorType, VectorType, integer
from tilewright.mlir.reading.control import branch
from tilewright.mlir.reading.generics import map_tensors
from tilewright.mlir.reading.literals import element_type, normal_range
from tilewright.mlir.reading.reader import Reader, Rule, Unsupported
from tilewright.mlir.reading.types import get, plain, result_type
from tilewright.mlir.syntax.affine import weight
from tilewright.mlir.syntax.tree import Operation

_EXACT: dict[str, Callable[[Dim, Dim], Dim]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "maxsi": dims.maximum,
    "minsi": dims.minimum,
}
_UNLESS_NEGATIVE: dict[str, Callable[[Dim, Dim], Dim]] = {
    **dict.fromkeys(("divsi", "divui", "floordivsi"), dims.floordiv),
    **dict.fromkeys(("remsi", "remui"), dims.mod),
    **dict.fromkeys(("ceildivsi", "ceildivui"), dims.ceildiv),
    "maxui": dims.maximum,
    "minui": dims.minimum,
}
_SYNONYMS = {
    f"index.{name}": f"{name}i"
    for name in """add sub mul divs divu rems remu ceildivs ceildivu floordivs maxs maxu mins minu
    and or xor shl shrs shru""".split()
}


def arith(r: Reader, name: str, *operands: Value) -> Value:
    """Also works out the result as an expression, in case it serves as a size."""
    result = r.b.select(*operands) if name == "select" else r.b.arith(name, *operands)
    if result.type in (INDEX, I64):
        known = [r.known(operand) for operand in operands]
        match known:
            case [int(choice), a, b] if (chosen := a if choice else b) is not None:
                r.learn(result, chosen)
            case [a, b] if a is not None and b is not None and weight(a) * weight(b) <= 64:
                if name in _EXACT:
                    r.learn(result, _EXACT[name](a, b))
                elif name in _UNLESS_NEGATIVE and dims.at_most(0, a) and dims.at_most(1, b):
                    r.learn(result, _UNLESS_NEGATIVE[name](a, b))
    return result


def _arith(name: str, r: Reader, op: Operation, *operands: Value) -> Value:
    if "tilewright.clamp" in op.attributes and isinstance(operands[0].op, Arith):
        return operands[0].op.operands[0]
    if "tilewright.fallback" in op.attributes and isinstance(read := operands[1].op, Extract):
        return r.b.extract(read.source, read.indices, operands[2])
    return arith(r, name, *operands)


def _cast(name: str, r: Reader, op: Operation, source: Value) -> Value:
    element = element_type(op.results[0].type.element)
    if isinstance(source.type, VectorType) or op.results[0].type.kind == "vector":
        return r.b.value(Cast, (source,), result_type(r, op), name)
    if name == "convertf":
        return r.b.convert(source, element)
    if element is source.element and not r.checked:
        return source
    result = r.b.cast(name, source, element)
    exact = name in ("index_cast", "extsi") and source.element.bits > 1
    known = r.known(source) if exact or source.element.bits == 64 else None
    if known is not None and result.type in (INDEX, I64):
        r.learn(result, known)
    return result


def _compare(r: Reader, op: Operation, left: Value, right: Value) -> Value:
    floats = op.name == "arith.cmpf"
    expect(left.element.is_float == floats, f"cannot compare values of {left.element}")
    predicate = get(op, "predicate")
    if isinstance(predicate, int):
        predicate = (FLOAT_PREDICATES if floats else INTEGER_PREDICATES)[predicate]
    result = r.b.compare(predicate, left, right)
    a, b = r.known(left), r.known(right)
    if a is not None and b is not None and left.type in (INDEX, I64):
        signs = {-1, 0, 1}
        signs -= {1} if dims.at_most(a, b) else set()
        signs -= {-1} if dims.at_most(b, a) else set()
        signs -= {0} if dims.at_most(a + 1, b) or dims.at_most(b + 1, a) else set()
        test = getattr(operator, predicate.removeprefix("s"), None)
        if test is not None and len(outcomes := {test(sign, 0) for sign in signs}) == 1:
            r.learn(result, int(outcomes.pop()))
    return result


def _classify(r: Reader, op: Operation, x: Value) -> Value:
    b, (least, greatest) = r.b, normal_range(x.element)
    if op.name == "math.isnan":
        return b.compare("uno", x, x)
    size = b.arith("absf", x)
    result = b.compare("ogt" if op.name == "math.isinf" else "ole", size, greatest)
    if op.name == "math.isnormal":
        return b.arith("andi", result, b.compare("oge", size, least))
    return result


def _multiply_extended(r: Reader, op: Operation, x: Value, y: Value) -> Sequence[Value]:
    b, bits, signed = r.b, x.element.bits, "mulsi" in op.name
    if bits < 64:
        left, right = (b.cast("extsi" if signed else "extui", v, I64) for v in (x, y))
        high = b.arith("shrui", b.arith("muli", left, right), bits)
        return b.arith("muli", x, y), b.cast("trunci", high, integer(bits))
    return b.arith("muli", x, y), _high_product(b, x, y, signed)


def _high_product(b: Builder, x: Value, y: Value, signed: bool) -> Value:
    """The upper half of a 64-bit product, from the products of 32-bit halves."""

    def halves(value: Value) -> tuple[Value, Value]:
        return b.arith("shrui", value, 32), b.arith("andi", value, 2**32 - 1)

    def multiply_add(p: Value, q: Value, addend: Value) -> Value:
        return b.arith("addi", b.arith("muli", p, q), addend)

    (x1, x0), (y1, y0) = halves(x), halves(y)
    carry, middle = halves(multiply_add(x1, y0, halves(b.arith("muli", x0, y0))[0]))
    high = b.arith("addi", multiply_add(x1, y1, carry), halves(multiply_add(x0, y1, middle))[0])
    for p, q in ((x, y), (y, x)) if signed else ():
        high = b.arith("subi", high, b.arith("andi", b.arith("shrsi", p, 63), q))
    return high


def _carrying(r: Reader, op: Operation, x: Value, y: Value) -> Sequence[Value]:
    result = r.b.arith("addi" if "add" in op.name else "subi", x, y)
    return result, r.b.compare("ult" if "add" in op.name else "ugt", result, x)


def _lifted(rule: Rule) -> Rule:
    def read(r: Reader, op: Operation, *operands: Value) -> Value | Sequence[Value] | None:
        if plain(op.attributes.get("roundingmode", 0)) not in (0, "to_nearest_even"):
            raise Unsupported("the only rounding mode that is supported is to_nearest_even")
        if not any(isinstance(operand.type, TensorType) for operand in operands):
            return rule(r, op, *operands)
        if op.name == "arith.select" and operands[0].type is I1:
            condition, then, otherwise = operands
            if then.shape != otherwise.shape:
                return branch(r, op, condition, lambda: [then], lambda: [otherwise])
        return map_tensors(r, operands, lambda *elements: rule(r, op, *elements) or ())

    return read


_ELEMENTWISE: dict[str, Rule] = {
    **{f"arith.{name}": partial(_arith, name) for name in ARITH},
    **{f"math.{name}": partial(_arith, name) for name in MATH},
    **{written: partial(_arith, name) for written, name in _SYNONYMS.items()},
    **{f"arith.{name}": partial(_cast, name) for name in (*CASTS, "convertf")},
    "tensor.bitcast": partial(_cast, "bitcast"),
    "index.casts": partial(_cast, "index_cast"),
    "index.castu": partial(_cast, "index_castui"),
    **dict.fromkeys(("arith.cmpf", "arith.cmpi", "index.cmp"), _compare),
    **dict.fromkeys(("math.isnan", "math.isinf", "math.isfinite", "math.isnormal"), _classify),
    **dict.fromkeys(("arith.mulsi_extended", "arith.mului_extended"), _multiply_extended),
    **dict.fromkeys(("arith.addui_extended", "arith.subui_extended"), _carrying),
    "math.sincos": lambda r, _, x: (r.b.arith("sin", x), r.b.arith("cos", x)),
    "math.clampf": lambda r, _, x, low, high: r.b.arith(
        "maximumf", r.b.arith("minimumf", x, high), low
    ),
}
RULES: dict[str, Rule] = {name: _lifted(rule) for name, rule in _ELEMENTWISE.items()}
