"""Steps for JAX's reductions, contractions and windows, and for their gradients."""

import jax
import jax.numpy as jnp
from jax import lax

from tests.fuzz.drafting import is_float, need
from tests.fuzz.graph import BLEND, CHOICE, EXACT, INTEGERS, MEAN, SUM
from tests.fuzz.jax.movements import RANKS
from tests.fuzz.jax.pointwise import ALL, NUMBERS

_WIDE = ("float32", "float32", "float32", "float64")
_SUMMABLE = _WIDE * 3 + INTEGERS
"""XLA may round each partial sum of narrower floats."""


def reduction(d):
    function, dtypes, accuracy = d.one_of(
        (jnp.sum, NUMBERS, SUM),
        (lax.reduce_sum, _SUMMABLE, SUM),
        (lax.reduce_prod, INTEGERS, EXACT),
        (lax.reduce_max, NUMBERS, EXACT),
        (lax.reduce_min, NUMBERS, EXACT),
        (d.one_of(lax.reduce_and, lax.reduce_or, lax.reduce_xor), (*INTEGERS, "bool"), EXACT),
        (d.one_of(jnp.mean, jnp.var, jax.nn.logsumexp), _WIDE, MEAN),
        (d.one_of(jax.nn.softmax, jax.nn.log_softmax), _WIDE, MEAN),
    )
    x = d.tensor(dtypes, accuracy=accuracy)
    key = "axes" if function.__name__.startswith("reduce_") else "axis"
    return d.op(function, x, accuracy=accuracy, **{key: tuple(d.axes(x))})


def _sorted(*operands, axis, keys):
    return lax.sort(operands, axis, num_keys=keys)


def order(d):
    x = d.tensor(ALL, RANKS)
    axis = d.rng.randrange(x.rank)
    match d.one_of(jnp.argmax, jnp.argmin, lax.top_k, _sorted, jnp.argsort):
        case lax.top_k:
            # It tells the signs of zeros and NaNs apart, and those of computed ones may differ.
            need(x in d.inputs or not is_float(x.dtype))
            return d.op(lax.top_k, x, k=d.rng.randint(0, x.least[-1]))
        case jnp.argsort:
            return d.op(jnp.argsort, x, axis=axis, descending=d.chance(0.5))
        case function if function is not _sorted:
            return d.op(function, x, axis=axis)
    return d.op(_sorted, x, d.operand(x.shape, d.rng.choice(ALL)), axis=axis, keys=d.one_of(1, 2))


def cumulative(d):
    function, dtypes, accuracy = d.one_of(
        (lax.cumsum, _SUMMABLE, SUM),
        (lax.cumprod, INTEGERS, EXACT),
        (d.one_of(lax.cummax, lax.cummin), NUMBERS, EXACT),
    )
    x = d.tensor(dtypes, RANKS, accuracy)
    return d.op(function, x, axis=d.rng.randrange(x.rank), reverse=d.chance(0.5), accuracy=accuracy)


def contraction(d):
    x = d.tensor(ALL, RANKS, SUM)
    shared = d.axes(x)
    cut = d.one_of(len(shared), d.rng.randint(0, len(shared)))
    sizes = [*(x.shape[axis] for axis in shared), *(d.size() for _ in range(d.one_of(0, 1, 1, 2)))]
    places = d.rng.sample(range(len(sizes)), len(sizes))
    y = d.operand([size for _, size in sorted(zip(places, sizes, strict=True))], x.dtype, SUM)
    numbers = (shared[:cut], places[:cut]), (shared[cut:], places[cut : len(shared)])
    wider = {"int8": "int32", "uint8": "int32", "float16": "float32", "bfloat16": "float32"}
    result = d.one_of(None, wider.get(x.dtype.name))
    settings = {"dimension_numbers": numbers, "preferred_element_type": result}
    return d.op(lax.dot_general, x, y, accuracy=SUM, **settings)


def _gradient(*operands, of, **settings):
    result, pull_back = jax.vjp(lambda *xs: of(*xs, **settings), *operands)
    return pull_back((jnp.arange(result.size) % 5 - 2).reshape(result.shape).astype(result.dtype))


def _each(d, count, *choices):
    return tuple(d.rng.choice(choices) for _ in range(count))


def _padding(d, count):
    return tuple(_each(d, 2, 0, 0, 1, 2, 3, -1) for _ in range(count))


def convolution(d):
    x = d.tensor(("float32",) * 5 + ("int32", "int8"), [2, 3, 3, 4, 4, 4], BLEND)
    count = x.rank - 2
    image, kernel, result = (tuple(d.rng.sample(range(x.rank), x.rank)) for _ in range(3))
    batch, channels = x.shape[image[0]], x.shape[image[1]]
    need(isinstance(channels, int))
    features = d.rng.choice([n for n in (1, 1, 2, 3, channels or 1) if channels % n == 0])
    batches = 2 if features == 1 and batch in (2, 4, 6, 8) and d.chance(0.4) else 1
    sizes = features * batches * d.one_of(1, 2, 5), channels // features, *_each(d, count, 1, 2, 3)
    weights = d.operand([n for _, n in sorted(zip(kernel, sizes, strict=True))], x.dtype, BLEND)
    settings = {
        "window_strides": _each(d, count, 1, 1, 2, 3),
        "padding": _padding(d, count),
        "lhs_dilation": _each(d, count, 1, 1, 1, 2, 3),
        "rhs_dilation": _each(d, count, 1, 1, 2),
        "dimension_numbers": lax.ConvDimensionNumbers(image, kernel, result),
        "feature_group_count": features,
        "batch_group_count": batches,
    }
    if is_float(x.dtype) and d.chance(0.3):
        return d.op(_gradient, x, weights, of=lax.conv_general_dilated, accuracy=BLEND, **settings)
    return d.op(lax.conv_general_dilated, x, weights, accuracy=BLEND, **settings)


def _pooled(x, combine, **settings):
    low, high = -jnp.inf, jnp.inf
    if not is_float(x.dtype):
        low, high = jnp.iinfo(x.dtype).min, jnp.iinfo(x.dtype).max
    start = {lax.max: low, lax.min: high, lax.add: 0}[combine]
    return lax.reduce_window(x, x.dtype.type(start), combine, **settings)


def pooling(d):
    combine = d.one_of(lax.max, lax.min, lax.add)
    backward = d.chance(0.3)
    accuracy = CHOICE if backward else SUM if combine is lax.add else EXACT
    x = d.tensor(_WIDE if backward else _SUMMABLE, RANKS, accuracy)
    settings = {
        "combine": combine,
        "window_dimensions": _each(d, x.rank, 1, 1, 2, 3),
        "window_strides": _each(d, x.rank, 1, 1, 2, 3),
        "padding": d.one_of("SAME", "VALID", _padding(d, x.rank)),
    }
    if backward:
        return d.op(_gradient, x, of=_pooled, **settings)
    if d.chance(0.4):
        settings |= {f"{key}_dilation": _each(d, x.rank, 1, 1, 2) for key in ("base", "window")}
    return d.op(_pooled, x, accuracy=accuracy, **settings)
