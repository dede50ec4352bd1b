"""Elementwise ops. Operands are promoted as PyTorch says, and 16-bit floats compute in f32."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from tilewright.errors import UnsupportedError
from tilewright.frontends.library import elementwise as functions
from tilewright.frontends.library.dtypes import BOOL, INT64, DType, accumulator, is_float
from tilewright.frontends.library.tensor import Tensor, compare, elementwise, primitive, where
from tilewright.frontends.torch.call import Call, Rules
from tilewright.frontends.torch.metadata import DTYPES, example

rule = Rules()
Function = Callable[..., Tensor]


def pointwise(call: Call, function: Function, *operands: Any, dtype: DType | None = None) -> Tensor:
    """One generic, which converts each operand to `dtype`, by default the result's."""
    wide = accumulator(call.dtype if dtype is None else dtype)
    tensors = [x if isinstance(x, Tensor) else call.tensor(x, wide) for x in operands]
    return elementwise(
        lambda *xs: function(*(x.astype(wide) for x in xs)).astype(call.dtype), *tensors
    )


def _floor_divide(x: Tensor, y: Tensor) -> Tensor:
    if not x.is_float:
        return x / y if x.unsigned else primitive("floordivsi", x, y)
    # As in Python, the quotient agrees with the remainder, which floor(x / y) need not.
    rest = primitive("rem", x, y)
    quotient = (x - rest) / y
    quotient = where(rest.unequal(0) & ((rest < 0) ^ (y < 0)), quotient - 1, quotient)
    return where(y.equal(0), x / y, functions.roundeven(quotient))


def _rounding(name: str) -> Function:
    return lambda x: primitive(name, x) if x.is_float else x


def _ignoring_nan(name: str) -> Function:
    return lambda x, y: primitive(f"{name}numf" if x.is_float else name, x, y)


_MATH = """acos acosh asin asinh atan atan2 atanh cos cosh sin sinh tan tanh exp exp2 expm1 log
    log10 log1p log2 sqrt rsqrt erf erfc copysign"""
_FUNCTIONS: dict[str, Function] = {
    **{name: partial(primitive, name) for name in _MATH.split()},
    **{name: _rounding(name) for name in ("floor", "ceil", "trunc")},
    "round.default": _rounding("roundeven"),
    "abs": abs,
    "neg": operator.neg,
    "mul": operator.mul,
    "reciprocal": lambda x: 1 / x,
    "prims.fma": lambda a, b, c: a * b + c,
    "sign sgn": lambda x: where(x.equal(x), functions.sign(x), 0),
    "maximum max.other clamp_min": functions.maximum,
    "minimum min.other clamp_max": functions.minimum,
    "fmax": _ignoring_nan("max"),
    "fmin": _ignoring_nan("min"),
    "fmod": partial(primitive, "rem"),
    "remainder": functions.floor_mod,
    "floor_divide": _floor_divide,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
    "bitwise_left_shift __lshift__": operator.lshift,
    "bitwise_right_shift __rshift__": operator.rshift,
    "relu": functions.relu,
    "leaky_relu": functions.leaky_relu,
    "hardtanh": functions.clip,
    "sigmoid": functions.sigmoid,
    "silu": functions.silu,
    "mish": functions.mish,
    "elu": lambda x, alpha, scale, rate: scale * where(x > 0, x, alpha * functions.expm1(x * rate)),
}
_LOGICAL: dict[str, Function] = {
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "logical_not": operator.invert,
}
_TESTS: dict[str, Function] = {
    **{name: partial(compare, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "isnan": functions.is_nan,
    "isinf": lambda x: abs(x).equal(np.inf) if x.is_float else x.unequal(x),
}


def _plain(function: Function, dtype: DType | None, call: Call, *operands: Any) -> Tensor:
    return pointwise(call, function, *operands, dtype=dtype)


def _test(function: Function, call: Call, *operands: Any) -> Tensor:
    """Unlike arithmetic, a comparison first rounds a number to the tensor's type."""
    fakes = [example(x) if isinstance(x, Node) else x for x in call.node.args]
    stand_ins: list[Any] = [
        torch.empty((1,) * x.ndim, dtype=x.dtype, device="meta")
        if isinstance(x, torch.Tensor)
        else {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}.get(type(x), x)
        for x in (fakes[0], fakes[-1])
    ]
    dtype = DTYPES[torch.result_type(*stand_ins)]
    if not is_float(dtype) and any(
        type(x) is int and x != np.array(x).astype(dtype) for x in operands
    ):
        dtype = INT64
    return pointwise(call, function, *(call.tensor(x, dtype) for x in operands), dtype=dtype)


for _names, _function in _FUNCTIONS.items():
    rule(_names)(partial(_plain, _function, None))
rule.update({name: partial(_plain, function, BOOL) for name, function in _LOGICAL.items()})
rule.update({name: partial(_test, function) for name, function in _TESTS.items()})


def _scaled(combine: Function, call: Call, x: Any, y: Any, alpha: Any = None) -> Tensor:
    alpha = call.keywords.get("alpha", 1) if alpha is None else alpha
    if alpha == 1:
        return pointwise(call, combine, x, y)
    return pointwise(call, lambda a, b, factor: combine(a, factor * b), x, y, alpha)


rule["add"], rule["sub"] = partial(_scaled, operator.add), partial(_scaled, operator.sub)


@rule("div prims.div")
def _divide(call: Call, x: Any, y: Any) -> Tensor:
    modes: dict[str | None, Function] = {
        None: operator.truediv,
        "floor": _floor_divide,
        "trunc": lambda a, b: _rounding("trunc")(a / b),
    }
    return pointwise(call, modes[call.keywords.get("rounding_mode")], x, y)


@rule("pow")
def _power(call: Call, x: Any, exponent: Any) -> Tensor:
    """PyTorch itself treats these exponents so."""
    shortcuts: dict[float, Function] = {
        2: lambda a: a * a,
        3: lambda a: a * a * a,
        0.5: functions.sqrt,
        -0.5: functions.rsqrt,
        -1: lambda a: 1 / a,
        -2: lambda a: 1 / (a * a),
        1: lambda a: a,
    }
    if isinstance(exponent, int | float) and exponent in shortcuts:
        return pointwise(call, shortcuts[exponent], x)
    return pointwise(call, partial(primitive, "pow"), x, exponent)


@rule("round.decimals")
def _round(call: Call, x: Tensor) -> Tensor:
    decimals = call.keywords["decimals"]
    there, back = (operator.mul, operator.truediv)[:: 1 if decimals >= 0 else -1]
    unit = 10.0 ** abs(decimals)
    return pointwise(call, lambda a: back(functions.roundeven(there(a, unit)), unit), x)


@rule("clamp")
def _clamp(call: Call, x: Tensor, low: Any, high: Any) -> Tensor:
    if low is None:
        return pointwise(call, functions.minimum, x, high)
    if high is None:
        return pointwise(call, functions.maximum, x, low)
    return pointwise(call, functions.clip, x, low, high)


@rule("gelu")
def _gelu(call: Call, x: Tensor) -> Tensor:
    return functions.gelu_tanh(x) if call.keywords["approximate"] == "tanh" else functions.gelu(x)


@rule("where.self")
def _where(call: Call, condition: Tensor, x: Any, y: Any) -> Tensor:
    return where(condition, call.tensor(x, call.dtype), call.tensor(y, call.dtype))


@rule("view.dtype")
def _reinterpret(call: Call, x: Tensor, _: object) -> Tensor:
    if x.dtype.itemsize != call.dtype.itemsize or BOOL in (x.dtype, call.dtype):
        raise UnsupportedError("between types of different widths")
    return functions.bitcast(x, call.dtype)


@rule("_to_copy prims.convert_element_type")
def _convert(call: Call, x: Tensor, *_: object) -> Tensor:
    """PyTorch takes a float to a narrow integer by way of a wide one, so that it wraps around."""
    if x.is_float and call.dtype.kind in "iu" and call.dtype.itemsize < 4:
        return elementwise(lambda e: e.astype(INT64).astype(call.dtype), x)
    return x
