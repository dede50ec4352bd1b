"""Steps for JAX's ops that move elements, and for its control flow."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from tests.fuzz.drafting import need
from tests.fuzz.graph import CHOICE, EXACT, SUM
from tests.fuzz.jax.pointwise import ALL, NUMBERS

RANKS = (1, 1, 2, 2, 2, 3, 3, 4)
_INDICES = ("int32", "int32", "int64", "int8", "uint8", "uint32", "uint64")


def _sliced(x, slices):
    return x[slices]


def _reshaped(x, axis, order):
    return lax.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])), order)


def _positions(x, axis, dtype):
    return lax.broadcasted_iota(dtype, x.shape, axis)


def rearrangement(d):
    x = d.tensor(ALL, RANKS)
    order, axis = tuple(d.rng.sample(range(x.rank), x.rank)), d.rng.randrange(x.rank)
    function, settings = d.one_of(
        (lax.transpose, {"permutation": order}),
        (lax.rev, {"dimensions": tuple(d.axes(x))}),
        (_reshaped, {"axis": axis, "order": d.one_of(None, order)}),
        (jnp.expand_dims, {"axis": axis}),
        (jnp.tile, {"reps": tuple(d.one_of(0, 1, 1, 2, 3) for _ in order)}),
        (jnp.repeat, {"repeats": 2, "axis": axis}),
        (jnp.roll, {"shift": d.rng.randint(-5, 5), "axis": axis}),
        (jnp.tril, {"k": d.rng.randint(-2, 2)}),
        (jnp.diagonal, {"offset": d.rng.randint(-2, 2)}),
        (_positions, {"axis": axis, "dtype": d.rng.choice(NUMBERS) if x.least[axis] < 99 else int}),
    )
    return d.op(function, x, **settings)


def slice_(d):
    x = d.tensor(ALL, RANKS)
    ends = (None, None, None, 1, 2, 5, -1, -3)
    steps = (1, 1, 2, 3, -1, -2)
    slices = (slice(d.rng.choice(ends), d.rng.choice(ends), d.rng.choice(steps)) for _ in x.shape)
    return d.op(_sliced, x, slices=tuple(slices))


def _joined(*parts, axis):
    return lax.concatenate(parts, axis)


def concat(d):
    x = d.tensor(ALL, RANKS)
    axis, sizes = d.rng.randrange(x.rank), list(x.shape)
    sizes[axis] = d.size()
    parts = d.rng.choices([x, d.operand(sizes, x.dtype)], k=d.rng.randint(1, 3))
    return d.op(_joined, *parts, axis=axis)


def pad(d):
    x = d.tensor(ALL, RANKS)
    if d.chance(0.2):
        widths = tuple((d.rng.randint(0, 4), d.rng.randint(0, 4)) for _ in x.shape)
        return d.op(jnp.pad, x, pad_width=widths, mode=d.one_of("edge", "reflect", "wrap"))
    edges = (0, 0, 1, 3, -1, -2)
    config = [(d.rng.choice(edges), d.rng.choice(edges), d.one_of(0, 0, 1, 2)) for _ in x.shape]
    return d.op(lax.pad, x, d.operand((), x.dtype), padding_config=config)


def _dynamic_slice(x, starts, sizes):
    return lax.dynamic_slice(x, list(starts), sizes, allow_negative_indices=False)


def _dynamic_update(x, update, starts):
    return lax.dynamic_update_slice(x, update, list(starts), allow_negative_indices=False)


def dynamic_slice(d):
    x = d.tensor(ALL, RANKS)
    starts, sizes = d.operand([x.rank], d.rng.choice(_INDICES)), _part(d, x)
    if d.chance(0.5):
        return d.op(_dynamic_slice, x, starts, sizes=sizes)
    return d.op(_dynamic_update, x, d.operand(sizes, x.dtype), starts)


def _part(d, x):
    return [d.one_of(size, d.rng.randint(min(size, 1), size)) for size in x.least]


def _indexing(d, x, count=None):
    """Indices, the shape of a slice, that of all the slices, and the dimension numbers."""
    batched = [axis for axis in range(x.rank) if d.chance(0.15)]
    free = [axis for axis in range(x.rank) if axis not in batched]
    need(free)
    indexed = d.rng.sample(free, d.rng.randint(1, len(free)))
    collapsed = [axis for axis in free if d.chance(0.5)]
    sizes = [1 if axis in batched + collapsed else n for axis, n in enumerate(_part(d, x))]
    window = [n for axis, n in enumerate(sizes) if axis not in batched + collapsed]
    batch = [count or d.size() for _ in range(d.rng.randint(0, 2))]
    places = d.rng.sample(range(len(batch) + len(batched)), len(batched))
    for place, axis in sorted(zip(places, batched, strict=True)):
        batch.insert(place, x.shape[axis])
    offsets = sorted(d.rng.sample(range(len(batch) + len(window)), len(window)))
    shape = list(batch)
    for offset, size in zip(offsets, window, strict=True):
        shape.insert(offset, size)
    # JAX converts the indices to int64, and what that makes of larger ones is not specified.
    dtype = d.rng.choice(_INDICES)
    at = d.operand([*batch, len(indexed)], dtype, CHOICE if dtype == "uint64" else EXACT)
    return at, sizes, shape, map(tuple, (offsets, collapsed, indexed, batched, places))


def gather(d):
    x = d.tensor(ALL, RANKS, empty=False)
    at, sizes, _, numbers = _indexing(d, x)
    settings = {"slice_sizes": sizes, "mode": d.one_of("clip", "clip", "fill")}
    return d.op(
        lax.gather, x, at, dimension_numbers=lax.GatherDimensionNumbers(*numbers), **settings
    )


def scatter(d):
    function, accuracy = d.one_of(
        (lax.scatter, EXACT),
        (lax.scatter_add, SUM),
        (lax.scatter_sub, SUM),
        (lax.scatter_max, EXACT),
        (lax.scatter_min, EXACT),
    )
    x = d.tensor(NUMBERS, RANKS, accuracy, empty=False)
    # Of two writes to one place, either may win.
    at, _, shape, numbers = _indexing(d, x, 1 if function is lax.scatter else None)
    return d.op(
        function,
        x,
        at,
        d.operand(shape, x.dtype, accuracy),
        dimension_numbers=lax.ScatterDimensionNumbers(*numbers),
        mode=d.one_of("drop", "drop", "clip"),
        accuracy=accuracy,
    )


def _scanned(x, reverse, unroll):
    def step(carry, row):
        return jnp.maximum(carry, row), carry - row

    return lax.scan(step, jnp.zeros(x.shape[1:], x.dtype), x, reverse=reverse, unroll=unroll)


def _looped(x, y, count):
    return lax.fori_loop(0, count, lambda i, xs: (xs[1], xs[0] - i.astype(x.dtype)), (x, y))


def _switched(x, y, which):
    return lax.switch(which, [lambda: (x, x), lambda: (y, x - y), lambda: (jnp.flip(x), y)])


def _looped_in_rows(x, y, count):
    return jax.vmap(_looped)(x, y, count + jnp.arange(x.shape[0]) % 3)


def control_flow(d):
    x = d.tensor(("float32", "int32", "int8", "float64"), RANKS, CHOICE)
    if d.chance(0.4):
        return d.op(_scanned, x, reverse=d.chance(0.5), unroll=d.one_of(1, 1, 2))
    function = d.one_of(_looped, _switched, _looped_in_rows)
    return d.op(function, x, d.operand(x.shape, x.dtype, CHOICE), d.operand((), "int32", CHOICE))
