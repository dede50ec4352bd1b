"""What JAX lowers to, against what XLA computes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

from tests.support.programs import assert_close, ops_of
from tests.support.stablehlo import check_against_jax, imported, normal, run
from tilewright.errors import RunError
from tilewright.ir.control import While
from tilewright.ir.tensor import Generic, Scan, TopK

X, IMAGE = normal(5, 7), normal(2, 7, 6, 4)
ROWS = np.array([3, -1, 9, 0, 3], np.int32)
SPECIAL = np.array([[1, np.nan, -0.0, 0, np.inf, 1, -np.inf], [2, 2, -1, -1, 0, 2, -1]], "f4")
INTEGERS = np.array([0, 1, -1, 7, -(2**31), 2**31 - 1, 33], np.int32)
LAYOUT = ("NHWC", "HWIO", "NHWC")


def gradient(function):
    return jax.grad(lambda *xs: jnp.sum(function(*xs) ** 2), argnums=(0, 1))


def pool(window, strides, padding):
    shape, steps = (1, *window, 1), (1, *strides, 1)
    return jax.grad(
        lambda x: (lax.reduce_window(x, -np.inf, lax.max, shape, steps, padding) ** 2).sum()
    )


def convolve(**options):
    options = {"window_strides": (1, 1), "padding": "SAME", "dimension_numbers": LAYOUT} | options
    return gradient(lambda x, w: lax.conv_general_dilated(x, w, **options))


def counted(x):
    return lax.while_loop(lambda s: s[0] < 9, lambda s: (s[0] + 1, s[1] * x), (0, x))


CASES = {
    "softmax": (jax.nn.log_softmax, X),
    "integer division": (lambda a: (lax.div(a[:, None], a[None]), a[:, None] % a), INTEGERS),
    "shifts": (lambda a: (a[:, None] >> a, lax.shift_right_logical(a, a[::-1]), a << a), INTEGERS),
    "bit counts": (lambda a: (lax.clz(a), lax.population_count(a), ~a, jnp.sign(a)), INTEGERS),
    "unsigned power": (lambda a: a[:, None] ** a[:3], INTEGERS.astype("u1")[[0, 1, 3, 6]]),
    "special functions": (lambda x: (special.gammaln(x), special.erfinv(x / 4), special.i1e(x)), X),
    "zeta": (lambda x: (special.zeta(2 + x * x, 1.5), jnp.nextafter(x, 0)), X),
    "argmax": (lambda x: (x.argmax(1), x.argmin(1), x.argmax(0)), SPECIAL),
    "sort": (lambda x: (jnp.sort(x), jnp.argsort(x, 0, descending=True)), SPECIAL),
    "top-k": (lambda x: (lax.top_k(x, 3), lax.approx_min_k(x, 2)), X),
    "scans": (lambda x: (x.cumsum(1), lax.cummax(x, 0, reverse=True), lax.cumlogsumexp(x)), X),
    "gather": (lambda x, i: (x[i], x[i, i], jnp.take_along_axis(x, i[:, None], 1)), X, ROWS),
    "gather of windows": (jax.vmap(lambda r, i: lax.dynamic_slice(r, (i,), (3,))), X, ROWS),
    "scatter": (lambda x, i: (x.at[i].add(x), x.at[i, 2:4].max(0.5), x.at[:, i].mul(2)), X, ROWS),
    "batched scatter": (jax.vmap(lambda r, i: r.at[i].set(9)), X, ROWS),
    "update": (lambda x, i: lax.dynamic_update_slice(x, x[:2, :3], (i[2], i[1])), X, ROWS),
    "pad": (lambda x: lax.pad(x, 2.0, [(-1, 2, 1), (3, -4, 2)]), X),
    "einsum": (lambda x: jnp.einsum("bhwc,bvwc->hbv", x, x), IMAGE),
    "window over the edge": (
        lambda x, i: lax.scatter_add(
            x[0], i, x[:2, :3], lax.ScatterDimensionNumbers((1,), (), (0,)), mode="drop"
        ),
        X,
        np.array([[5], [1]], "i4"),
    ),
    "top-k in total order": (
        lambda x: lax.top_k(x, 5),
        np.array([-0.0, 0.0, -np.nan, np.nan, 1, -0.0], "f4"),
    ),
    "running logsumexp": (lambda x: (lax.cumlogsumexp(x, 1), lax.cumlogsumexp(x, 0, True)), X),
    "cropped away": (
        lambda x: lax.reduce_window(x, 0.0, lax.add, (2, 2), (1, 1), ((-3, -3), (3, 0))),
        X,
    ),
    "long concatenation": (lambda x: jnp.concatenate([x + i for i in range(40)], 1), X),
    "convolution": (convolve(), IMAGE, normal(3, 2, 4, 5)),
    "strided": (convolve(window_strides=(2, 3), rhs_dilation=(2, 1)), IMAGE, normal(3, 2, 4, 5)),
    "grouped": (convolve(feature_group_count=2), IMAGE, normal(3, 1, 2, 6)),
    "cropped": (
        convolve(padding=[(-1, 2), (0, -1)], lhs_dilation=(2, 1)),
        IMAGE,
        normal(2, 2, 4, 3),
    ),
    "pool": (pool((2, 2), (2, 2), "VALID"), IMAGE),
    "overlapping pool": (pool((3, 4), (2, 1), "SAME"), IMAGE.round()),
    "sparse pool": (pool((1, 2), (3, 3), "SAME"), IMAGE),
    "while": (counted, X),
    "scan": (jax.grad(lambda x: lax.scan(lambda c, r: (jnp.tanh(c + r), c), x[0], x)[1].sum()), X),
    "switch": (
        lambda i, x: lax.map(lambda j: lax.switch(j, [jnp.sin, abs, jnp.exp], x), i),
        ROWS,
        X,
    ),
    "bitcast": (lambda x: lax.bitcast_convert_type(x.view("u1").reshape(5, 14, 2), "i2"), X),
    "precision": (lambda x: lax.reduce_precision(x * 10.0 ** jnp.arange(-9, 12, 3), 5, 10), X),
    "bfloat16": (lambda x: x + jnp.arange(7.0).astype("bfloat16") * np.ones(7, "bfloat16"), X),
    "empty": (lambda x: (x[:, :0] @ x[:0], x[:0].sum(0)), X),
    "unused argument": (lambda x, y: y + 1, X, ROWS),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_xla(name):
    check_against_jax(*CASES[name], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "algorithm", [lax.RandomAlgorithm.RNG_THREE_FRY, lax.RandomAlgorithm.RNG_PHILOX]
)
def test_bit_generators_give_the_bits_of_xla(algorithm):
    def draw(key):
        cases = [((), "u4"), ((3, 5), "u4"), ((3, 4, 2), "u2"), ((7,), "u1"), ((5,), "u8")]
        return [lax.rng_bit_generator(key, shape, dtype, algorithm) for shape, dtype in cases]

    with jax.enable_x64():
        check_against_jax(draw, np.array([1, 2, 2**32 - 2, 2**32 - 1], "u4"))


def test_common_idioms_become_the_ops_that_the_passes_know():
    def lowered(function):
        return imported(jax.jit(function).lower(X))

    assert ops_of(lowered(jnp.cumsum), Scan)
    assert ops_of(lowered(lambda x: lax.top_k(x, 2)), TopK)
    assert [op.input_count for op in ops_of(lowered(lambda x: x.argmax(1)), Generic)] == [1]
    assert [len(op.operands) for op in ops_of(lowered(counted), While)] == [2]
    assert not ops_of(lowered(lambda x: x + jax.random.normal(jax.random.key(0), x.shape)), While)


SYMBOLIC = {
    "reshape": lambda x: (x.reshape(-1)[1:], x.T @ x, x.mean(0)),
    "halves": lambda x: x[: x.shape[0] // 2] + x[::2][: x.shape[0] // 2],
    "creation": lambda x: (
        jnp.pad(x, ((x.shape[0], 1), (0, 0))) + jnp.arange(2 * x.shape[0] + 1)[:, None]
    ),
    "chlo": lambda x: (lax.top_k(x.T, x.shape[0]), special.erf(x), x.cumsum(0), x.argmax(0)),
    "control": lambda x: (counted(x), lax.cond(x.sum() > 0, jnp.sin, jnp.cos, x)),
    "scan": lambda x: lax.scan(lambda c, row: (c + row, c), x[0], x),
    "convolution": lambda x: lax.conv(x.T[None], jnp.ones((2, 4, 3)), (2,), "SAME"),
    "random": lambda x: jax.random.bits(jax.random.key(1, impl="rbg"), x.shape),
}


def export(function, *shapes, **options):
    scope = jax.export.SymbolicScope()
    types = [jax.ShapeDtypeStruct(jax.export.symbolic_shape(s, scope=scope), "f4") for s in shapes]
    return jax.export.export(jax.jit(function), **options)(*types)


@pytest.mark.parametrize("name", SYMBOLIC)
def test_symbolic_shapes(name):
    exported = export(SYMBOLIC[name], "rows, 4")
    for x in (normal(2, 4), normal(7, 4)):
        expected = [np.asarray(y) for y in jax.tree.leaves(jax.jit(SYMBOLIC[name])(x))]
        assert_close(run(exported, x), expected)


def test_exported_symbols_keep_their_names_and_constraints():
    exported = export(lambda x, y: x.sum() + y, "2*n", "n", platforms=("tpu", "cpu"))
    assert [str(x.shape) for x in imported(exported)["main"].body.arguments] == ["(2*n,)", "(n,)"]
    assert_close(run(exported, normal(6), normal(3)), [normal(6).sum() + normal(3)])
    with pytest.raises(RunError, match="polymorphic shapes"):
        run(exported, normal(6), normal(4))
