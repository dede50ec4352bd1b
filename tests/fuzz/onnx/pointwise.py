"""Steps for ONNX's elementwise ops. Each takes an `OnnxGraph` and returns its new tensors."""

import numpy as np

from tests.fuzz.drafting import is_float, need
from tests.fuzz.graph import (
    ALL,
    ARITHMETIC,
    BLEND,
    CHOICE,
    EXACT,
    FLOATS,
    FUNCTION,
    INTEGERS,
    MEAN,
    SUM,
)
from tests.fuzz.onnx.graph import code_of

_UNARY = "Abs Neg Floor Ceil Round Sign Relu Not BitwiseNot IsNaN IsInf Identity Dropout".split()
_FUNCTIONS = (
    "Exp Log Sqrt Reciprocal Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Erf "
    "Sigmoid Softplus"
).split()
_ACTIVATIONS = (
    "Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Selu Shrink Softsign Swish ThresholdedRelu"
).split()
_LOGIC = (
    "Equal Less Greater LessOrEqual GreaterOrEqual And Or Xor BitwiseAnd BitwiseOr BitwiseXor"
).split()


def unary(d):
    name, flags = d.rng.choice(_UNARY), ("detect_negative", "detect_positive")
    return d.op(name, d.first(name), **{flag: d.maybe(d.one_of(0, 1)) for flag in flags})


def function(d):
    name = d.rng.choice(_FUNCTIONS)
    x = d.first(name, FLOATS, accuracy=FUNCTION)
    # The sign of a computed zero is not compared, so nothing may depend on it.
    need(name != "Reciprocal" or x in d.inputs)
    return d.op(name, x, accuracy=FUNCTION)


def activation(d):
    name = d.rng.choice(_ACTIVATIONS)
    settings = {key: d.maybe(d.one_of(0.25, 1.0, 2.5)) for key in "alpha beta gamma lambd".split()}
    settings |= {"bias": d.maybe(1.5), "approximate": d.maybe("tanh")}
    return d.op(name, d.first(name, FLOATS, accuracy=BLEND), accuracy=BLEND, **settings)


def _pair(d, name, accuracy=EXACT):
    x = d.first(name, accuracy=accuracy)
    return d.rng.sample([x, d.partner(x, accuracy)], 2)


def arithmetic(d):
    name = d.one_of("Add", "Sub", "Mul")
    return d.op(name, *_pair(d, name), accuracy=ARITHMETIC)


def logic(d):
    name = d.rng.choice(_LOGIC)
    return d.op(name, *_pair(d, name))


def variadic(d):
    name, accuracy = d.one_of(("Max", EXACT), ("Min", EXACT), ("Sum", SUM), ("Mean", MEAN))
    x = d.first(name, accuracy=accuracy)
    others = [d.partner(x, accuracy) for _ in range(d.rng.randint(0, 2))]
    return d.op(name, x, *others, accuracy=accuracy)


def division(d):
    name = d.one_of("Div", "Mod")
    x = d.first(name)
    shape = x.shape[d.rng.randint(0, x.rank) :]
    if is_float(x.dtype):
        return d.op(name, x, d.operand(shape, x.dtype), accuracy=FUNCTION, fmod=1)
    # Division by zero and its overflow are not specified, and stop ONNX Runtime with a signal.
    choices = [1, 2, 3, 7, 100] + [-2, -3, -100] * (x.dtype.kind == "i")
    y = d.drawn(shape, lambda sizes: d.numbers().choice(choices, sizes).astype(x.dtype))
    return d.op(name, x, y, fmod=d.maybe(1))


def power(d):
    x = d.first("Pow", accuracy=BLEND)
    if is_float(x.dtype):
        need(x in d.inputs)
        y = d.partner(x, BLEND, d.one_of(x.dtype, x.dtype, "int64", "float32"))
    else:
        y = d.between(0, 4, x.shape[1:], d.one_of(x.dtype, "int32", "float32"))
    return d.op("Pow", x, y, accuracy=FUNCTION)


def shift(d):
    x = d.first("BitShift")
    y = d.between(0, 8 * x.dtype.itemsize, x.shape[1:], x.dtype)
    return d.op("BitShift", x, y, direction=d.one_of("LEFT", "RIGHT"))


def where(d):
    x = d.tensor()
    return d.op("Where", d.partner(x, dtype="bool"), *d.rng.sample([x, d.partner(x)], 2))


def clip(d):
    if d.chance(0.2):
        x = d.first("PRelu", accuracy=BLEND)
        return d.op("PRelu", x, d.partner(x, BLEND), accuracy=ARITHMETIC)
    x = d.first("Clip")
    dtype = x.dtype if d.opset >= 11 else np.float32
    low, high = (d.maybe(d.data((), dtype, "quarters")) for _ in range(2))
    need(d.opset >= 11 or (CHOICE.admits(x) and (low is None or high is None or low <= high)))
    return d.op("Clip", x, min=low, max=high)


def cast(d):
    x, dtype = d.tensor(), np.dtype(d.rng.choice(ALL))
    if is_float(x.dtype) and dtype.name in INTEGERS:
        need(CHOICE.admits(x) and (dtype.kind == "i" or x.holds(lambda array: array >= 0)))
    if d.chance(0.2):
        return d.op("CastLike", x, d.operand((1,), dtype))
    return d.op("Cast", x, to=code_of(dtype))
