"""The meaning of each scalar op, element by element on arrays of the signed dtype."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tilewright.ir.types import BF16, F32, F64, I1, I4, Array, Scalar

Rule: TypeAlias = Callable[..., Any]


def signed(x: Array, element: Scalar) -> Array:
    """The number in a dtype that NumPy computes with. A true `i1` is -1."""
    if element is I1:
        return np.asarray(-x.astype(np.int8))
    return x.astype(np.int8) if element is I4 else x


def unsigned(x: Array, element: Scalar) -> Array:
    if element.bits < 8:
        return np.asarray(x.astype(np.int8).view(np.uint8) & (2**element.bits - 1))
    return x.view(element.dtype(unsigned=True))


def narrow(x: Any, element: Scalar) -> Array:
    """Round a float, or keep the low bits of an integer."""
    x = np.asarray(x)
    if element is I1 and x.dtype != np.bool_:
        x = x & 1
    elif element is I4:
        x = (x.astype(np.int8) << 4) >> 4
    elif element is BF16 and x.dtype.itemsize > 2 and x.dtype != np.float32:
        x = _round_to_odd(x.astype(np.longdouble))
    return np.asarray(x).astype(element.dtype(), copy=False)


def widened(x: Array) -> Array:
    """A float in at least f32, which holds any result of 16-bit arithmetic well enough."""
    return x.astype(np.float32) if x.dtype.itemsize < 4 else x


def _round_to_odd(x: Array) -> Array:
    """To f32, such that rounding once more gives what rounding only once would."""
    near = x.astype(np.float32)
    toward_zero = np.where(np.abs(near) > np.abs(x), np.nextafter(near, np.float32(0)), near)
    return np.asarray(toward_zero.view(np.uint32) | (near != x)).view(np.float32)


def _extreme(pick: Rule, zero_sign: Rule) -> Rule:
    """NumPy does not order -0 before +0."""

    def rule(a: Array, b: Array) -> Array:
        zero = np.where(zero_sign(np.signbit(a), np.signbit(b)), -0.0, 0.0).astype(a.dtype)
        return np.where((a == 0) & (b == 0), zero, pick(a, b))

    return rule


def _round_half_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _powf(x: Array, y: Array) -> Any:
    # With a lone exponent of 0.5 NumPy takes a square root, which differs at -0 and -inf.
    return np.where((y == 0.5) & ((x == 0) | np.isinf(x)), np.abs(x), np.power(x, y))


_EXACT: dict[str, Rule] = {
    "negf": np.negative,
    "absf": np.abs,
    "addf": np.add,
    "subf": np.subtract,
    "mulf": np.multiply,
    "divf": np.divide,
    "remf": np.fmod,
    "maximumf": _extreme(np.maximum, np.logical_and),
    "minimumf": _extreme(np.minimum, np.logical_or),
    "maxnumf": _extreme(np.fmax, np.logical_and),
    "minnumf": _extreme(np.fmin, np.logical_or),
    "round": _round_half_away,
    "roundeven": np.rint,
    **{name: getattr(np, name) for name in "ceil floor trunc sqrt copysign".split()},
}
# These are computed in f64 and then rounded.
_INEXACT: dict[str, Rule] = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "erfc": np.vectorize(math.erfc, otypes=[np.float64]),
    "powf": _powf,
    "fpowi": lambda x, n: np.power(np.abs(x), n) * np.where(np.signbit(x) & (n % 2 == 1), -1, 1),
    "fma": lambda a, b, c: a.astype(np.longdouble) * b + c,
    **{
        name: getattr(np, name)
        for name in "cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh".split()
    },
    **{f"a{name}": getattr(np, f"arc{name}") for name in "sin cos tan sinh cosh tanh tan2".split()},
}


def _divide(round_up: Rule) -> Rule:
    """`round_up(a, b)` says where an inexact quotient is one more than its floor."""

    def rule(a: Array, b: Array) -> Array:
        quotient = a // b + ((a % b != 0) & round_up(a, b))
        return np.where(b == 0, ~np.zeros_like(a), quotient)

    return rule


def _remainder(a: Array, b: Array) -> Array:
    return np.where(b == 0, a, np.fmod(a, b))


def _ipowi(a: Array, n: Array) -> Array:
    """A negative power is a division: zero, but for bases of 1 and -1 and a division by zero."""
    inverse = np.where(np.abs(a) == 1, np.where(n % 2 == 0, 1, a), np.where(a == 0, -1, 0))
    return np.where(n < 0, inverse.astype(a.dtype), np.power(a, np.maximum(n, 0)))


_SIGNED: dict[str, Rule] = {
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "absi": np.abs,
    "maxsi": np.maximum,
    "minsi": np.minimum,
    "divsi": _divide(lambda a, b: (a < 0) != (b < 0)),
    "floordivsi": _divide(lambda a, b: False),
    "ceildivsi": _divide(lambda a, b: True),
    "remsi": _remainder,
    "shrsi": np.right_shift,
    "ipowi": _ipowi,
}
_UNSIGNED: dict[str, Rule] = {
    "maxui": np.maximum,
    "minui": np.minimum,
    "divui": _SIGNED["floordivsi"],
    "ceildivui": _SIGNED["ceildivsi"],
    "remui": _remainder,
    "shli": np.left_shift,
    "shrui": np.right_shift,
}
_COUNTS: dict[str, Callable[[int, int], int]] = {
    "ctpop": lambda x, _: x.bit_count(),
    "ctlz": lambda x, bits: bits - x.bit_length(),
    "cttz": lambda x, bits: (x & -x).bit_length() - 1 if x else bits,
}


def arith(name: str, operands: Sequence[Array], element: Scalar) -> Array:
    """`element` is the type of the result."""
    if name == "select":
        result: Any = np.where(*operands)
    elif name in _EXACT:
        result = _EXACT[name](*map(widened, operands))
    elif name in _INEXACT:
        wide = (x if x.dtype.kind == "i" else x.astype(np.float64) for x in operands)
        result = _INEXACT[name](*wide)
    elif name in _SIGNED:
        result = _SIGNED[name](*(signed(x, element) for x in operands))
    elif name in _UNSIGNED:
        result = _UNSIGNED[name](*(unsigned(x, element) for x in operands))
    else:
        count = np.vectorize(lambda x: _COUNTS[name](int(x), element.bits), otypes=[np.int64])
        result = count(unsigned(operands[0], element))
    return narrow(result, element)


def cast(name: str, x: Array, source: Scalar, element: Scalar) -> Array:
    match name:
        case "bitcast":
            return x.view(element.dtype())
        case "extf" | "truncf":
            return narrow(widened(x), element)
        case "fptosi" | "fptoui":
            return _saturate(x.astype(F64.dtype()), element, name == "fptoui")
        case "extui" | "uitofp" | "index_castui":
            x = unsigned(x, source)
        case _:
            x = signed(x, source)
    return narrow(x.astype(F32.dtype()) if element.is_float and source.bits <= 16 else x, element)


def _saturate(x: Array, element: Scalar, to_unsigned: bool) -> Array:
    low = 0 if to_unsigned else -(2 ** (element.bits - 1))
    limit = low + 2**element.bits
    wide = np.uint64 if to_unsigned else np.int64
    inside = np.where(np.isnan(x) | (x >= float(limit)), 0, np.maximum(x, float(low))).astype(wide)
    return narrow(np.where(x >= float(limit), wide(limit - 1), inside), element)


_ORDERS: dict[str, Rule] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def compare(predicate: str, a: Array, b: Array, element: Scalar) -> Array:
    """`element` is the type of the operands."""
    if not element.is_float:
        read = unsigned if predicate[0] == "u" else signed
        return np.asarray(_ORDERS[predicate[-2:]](read(a, element), read(b, element)))
    a, b = widened(a), widened(b)
    unordered = np.isnan(a) | np.isnan(b)
    match predicate:
        case "true" | "false":
            return np.full_like(unordered, predicate == "true")
        case "ord" | "uno":
            return np.asarray(unordered == (predicate == "uno"))
    return np.where(unordered, predicate[0] == "u", _ORDERS[predicate[1:]](a, b))
