"""Steps for JAX's elementwise ops. Each takes a `JaxGraph` and returns its new tensors."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.fuzz import graph
from tests.fuzz.drafting import is_float, need
from tests.fuzz.graph import ARITHMETIC, BLEND, CHOICE, FUNCTION, INTEGERS, SIGNED

FLOATS = (*graph.FLOATS, "bfloat16")
NUMBERS = FLOATS * 2 + INTEGERS
ALL = (*NUMBERS, "bool", "bool")
_UNARY = {
    **dict.fromkeys([lax.floor, lax.ceil, lax.round, jnp.round, jnp.trunc, lax.is_finite], FLOATS),
    **dict.fromkeys([lax.abs, lax.sign], FLOATS + SIGNED),
    **dict.fromkeys([lax.clz, lax.population_count], INTEGERS),
    lax.neg: NUMBERS,
    lax.bitwise_not: (*INTEGERS, "bool"),
}
_BINARY = {
    **dict.fromkeys([lax.max, lax.min, lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge], ALL),
    **dict.fromkeys([lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor], (*INTEGERS, "bool")),
    **dict.fromkeys(
        [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic], INTEGERS
    ),
    **dict.fromkeys([lax.div, lax.rem, jnp.floor_divide, jnp.mod], INTEGERS),
}
_FUNCTIONS = (
    "exp expm1 log log1p sqrt rsqrt cbrt sin cos tan tanh logistic erf erfc asin acos atan sinh "
    "cosh asinh acosh atanh"
).split()
_ACTIVATIONS = "gelu silu softplus elu log_sigmoid hard_swish".split()


def unary(d):
    function, dtypes = d.rng.choice(list(_UNARY.items()))
    return d.op(function, d.tensor(dtypes))


def binary(d):
    function, dtypes = d.rng.choice(list(_BINARY.items()))
    x = d.tensor(dtypes)
    return d.op(function, *d.rng.sample([x, d.operand(x.shape, x.dtype)], 2))


def arithmetic(d):
    x, function = d.tensor(NUMBERS), d.one_of(jnp.add, jnp.subtract, jnp.multiply)
    return d.op(function, *d.rng.sample([x, d.partner(x)], 2), accuracy=ARITHMETIC)


def function(d):
    if d.chance(0.2):
        x = d.tensor(FLOATS, accuracy=BLEND)
        return d.op(getattr(jax.nn, d.rng.choice(_ACTIVATIONS)), x, accuracy=BLEND)
    # New operands, since the sign of a computed zero is not compared.
    shape, dtype = [d.size()], d.rng.choice(FLOATS)
    x, y = (d.operand(shape, dtype, FUNCTION) for _ in range(2))
    if d.chance(0.3):
        return d.op(d.one_of(lax.div, lax.rem, lax.pow, lax.atan2), x, y, accuracy=FUNCTION)
    return d.op(getattr(lax, d.rng.choice(_FUNCTIONS)), x, accuracy=FUNCTION)


def select(d):
    x = d.tensor(ALL)
    match d.one_of(jnp.where, lax.clamp, lax.select_n):
        case jnp.where:
            return d.op(jnp.where, d.partner(x, dtype="bool"), x, d.partner(x))
        case lax.clamp:
            need(x.dtype != bool)
            low, high = (d.operand(d.one_of((), x.shape), x.dtype) for _ in range(2))
            return d.op(lax.clamp, low, x, high)
    which = d.between(0, 3, d.one_of((), x.shape), "int32")
    return d.op(lax.select_n, which, x, d.operand(x.shape, x.dtype), d.operand(x.shape, x.dtype))


def convert(d):
    x, dtype = d.tensor(ALL), np.dtype(d.rng.choice(ALL))
    # XLA rounds twice on the way to 16 bits.
    need(not is_float(dtype) or dtype.itemsize > 2 or x.dtype == "float32" or CHOICE.admits(x))
    return d.op(lax.convert_element_type, x, new_dtype=dtype)


def bits(d):
    if d.chance(0.3):
        widths = {"exponent_bits": d.one_of(2, 5, 8), "mantissa_bits": d.one_of(0, 1, 7, 10, 23)}
        return d.op(lax.reduce_precision, d.tensor(FLOATS), **widths)
    # The bits of a computed NaN or zero are not specified.
    x = d.tensor(INTEGERS) if d.chance(0.7) else d.operand([d.size()], d.rng.choice(FLOATS))
    return d.op(lax.bitcast_convert_type, x, new_dtype=d.rng.choice(INTEGERS))


def _random_bits(key, like, dtype, impl):
    words = jnp.tile(key, 1 if impl == "threefry2x32" else 2)
    return jax.random.bits(jax.random.wrap_key_data(words, impl=impl), like.shape, dtype)


def random_bits(d):
    settings = {"dtype": d.rng.choice(graph.UNSIGNED), "impl": d.one_of("threefry2x32", "rbg")}
    return d.op(_random_bits, d.operand([2], "uint32"), d.tensor(ALL), **settings)
