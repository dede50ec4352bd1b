"""Ops that work on each element alone."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from tilewright.errors import ParseError, UnsupportedError
from tilewright.frontends.library import elementwise as math_ops
from tilewright.frontends.library.creation import full_like
from tilewright.frontends.library.dtypes import BOOL, FLOAT64, INT32, INT64, is_float, limits
from tilewright.frontends.library.tensor import Tensor, elementwise, primitive, where
from tilewright.frontends.onnx.loading import dtype_of
from tilewright.frontends.onnx.node import Node, Rule, Rules

RULES = Rules()

_PRIMITIVES = "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Exp Expm1 Log1p Sin Sinh Tan Tanh"
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{op: partial(primitive, op.lower()) for op in _PRIMITIVES.split()},
    **dict.fromkeys(("And", "BitwiseAnd"), operator.and_),
    **dict.fromkeys(("Or", "BitwiseOr"), operator.or_),
    **dict.fromkeys(("Xor", "BitwiseXor"), operator.xor),
    **dict.fromkeys(("Not", "BitwiseNot"), operator.invert),
    "Abs": abs,
    "Neg": operator.neg,
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Equal": Tensor.equal,
    "Less": operator.lt,
    "Greater": operator.gt,
    "Where": where,
    "Reciprocal": lambda x: 1 / x,
    "Erf": lambda x: (
        math_ops.erf(x) if x.is_float else math_ops.erf(x.astype(FLOAT64)).astype(x.dtype)
    ),
    "Ceil": lambda x: math_ops.ceil(x) if x.is_float else x,
    "Floor": lambda x: math_ops.floor(x) if x.is_float else x,
    "Round": math_ops.roundeven,
    "Sign": math_ops.sign,
    "IsNaN": math_ops.is_nan,
    "Sigmoid": math_ops.sigmoid,
    "Softplus": math_ops.softplus,
    "Max": lambda *xs: reduce(math_ops.maximum, xs),
    "Min": lambda *xs: reduce(math_ops.minimum, xs),
    "Sum": lambda *xs: reduce(operator.add, map(Tensor.widened, xs)).astype(xs[0].dtype),
    "Mean": lambda *xs: (reduce(operator.add, map(Tensor.widened, xs)) / len(xs)).astype(
        xs[0].dtype
    ),
}


def _on_inputs(function: Callable[..., Tensor]) -> Rule:
    return lambda node: function(*node.tensors())


RULES.update({op: _on_inputs(function) for op, function in _FUNCTIONS.items()})
RULES["Identity"] = lambda node: node.inputs[0]


@RULES.add("Log", "Sqrt")
def log_or_root(node: Node) -> Tensor:
    """Of a sum, these are ReduceLogSum or ReduceL2 written out, and likewise round only once."""
    x = node[0]
    exact = node.scope.context.unrounded.get(x.value, x).within(node.builder)
    return primitive(node.op.lower(), exact).astype(x.dtype)


class CastToHalf(Tensor):
    """The output of a Cast to f16."""


@RULES.add("Cast", "CastLike")
def cast(node: Node) -> Tensor:
    x, dtype = node[0], dtype_of(node.get("to")) if node.op == "Cast" else node[1].dtype
    if dtype == np.float16:
        return CastToHalf(x.builder, x.astype(dtype).value, dtype)
    if not x.is_float or is_float(dtype) or dtype == BOOL or dtype.itemsize >= 4:
        return x.astype(dtype)
    # Out of range, the standard leaves the result open. Its reference wraps, or in 4 bits gives 0.
    whole, (low, high) = x.astype(INT32), limits(dtype)
    if high < 16:
        whole = where((whole >= low) & (whole <= high), whole, 0)
    return whole.astype(dtype)


@RULES.add("BitCast")
def bit_cast(node: Node) -> Tensor:
    x, dtype = node[0], dtype_of(node.get("to"))
    if x.dtype.itemsize != dtype.itemsize:
        raise ParseError(f"{x.dtype} and {dtype} differ in width")
    if BOOL in (x.dtype, dtype):
        return x.astype(dtype)
    return math_ops.bitcast(x, dtype)


@RULES.add("Clip")
def clip(node: Node) -> Tensor:
    # The standard's body compares and selects, which no later pass can read as a range.
    x = node[0]
    for position, limit in ((1, math_ops.maximum), (2, math_ops.minimum)):
        if (bound := node.optional(position)) is not None:
            x = limit(x, bound.reshape(()) if bound.size == 1 else bound)
    return x


@RULES.add("Celu")
def celu(node: Node) -> Tensor:
    # The standard's body would give a scalar one axis.
    x, alpha = node[0].widened(), node.get("alpha")
    return where(x > 0, x, alpha * math_ops.expm1(x / alpha)).astype(node[0].dtype)


@RULES.add("Pow")
def power(node: Node) -> Tensor:
    x, y = node[0], node[1]
    known = node.scope.known(y) if y.size == 1 and y.rank <= x.rank else None
    if known is not None and known.item() in (1, 2, 3):
        factors = int(known.item())
        return elementwise(
            lambda x: reduce(operator.mul, [x.widened()] * factors).astype(x.dtype), x
        )
    if x.is_float:
        dtype = x.widened().dtype if y.is_float and y.dtype != FLOAT64 else FLOAT64
    else:
        dtype = FLOAT64 if y.is_float else INT64
    return elementwise(
        lambda x, y: primitive("pow", x.astype(dtype), y.astype(dtype)).astype(x.dtype), x, y
    )


@RULES.add("Mod")
def mod(node: Node) -> Tensor:
    x, y = node[0], node[1]
    if node.get("fmod"):
        return primitive("rem", x, y)
    rest = math_ops.floor_mod(x, y)
    return primitive("copysign", rest, y) if x.is_float else rest


@RULES.add("BitShift")
def bit_shift(node: Node) -> Tensor:
    return primitive(node.choice("direction", {"LEFT": "shl", "RIGHT": "shr"}), node[0], node[1])


@RULES.add("IsInf")
def is_inf(node: Node) -> Tensor:
    x = node[0]
    tests = [
        x.equal(infinity)
        for infinity, name in ((math.inf, "detect_positive"), (-math.inf, "detect_negative"))
        if node.get(name)
    ]
    return reduce(operator.or_, tests) if tests else full_like(x, 0).astype(BOOL)


@RULES.add("Constant")
def constant(node: Node) -> Tensor:
    ((name, value),) = node.attributes.items()
    if "string" in name:
        raise UnsupportedError("the element type string is not supported")
    dtype = np.float32 if "float" in name else np.int64 if "int" in name else None
    return node.scope.constant(np.asarray(value, dtype), node.outputs[0])
