import dataclasses
import gc
import inspect
import pickle
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import tilewright
from tests.support.programs import assert_close
from tests.support.stablehlo import normal
from tilewright.jax import FallbackWarning, jit

pytestmark = pytest.mark.filterwarnings("error::tilewright.jax.FallbackWarning")

X = jnp.asarray(normal(5, 7))


def assert_same(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    found, expected = jax.tree.leaves(found), jax.tree.leaves(expected)
    assert list(map(type, found)) == list(map(type, expected))
    assert list(map(jax.typeof, found)) == list(map(jax.typeof, expected))
    assert_close(list(map(np.asarray, found)), list(map(np.asarray, expected)), 1e-4, 1e-4)


def check(function, *args, options=None, **kwargs):
    ours, theirs = (make(function, **options or {}) for make in (jit, jax.jit))
    assert_same(ours(*args, **kwargs), theirs(*args, **kwargs))


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: jax.Array
    name: str = dataclasses.field(metadata={"static": True})


def test_pytrees_keywords_and_unused_arguments():
    def function(tree, unused, *, scale):
        return {"layer": Layer(tree["a"].weight * scale, "new"), "rest": (None, tree["b"], 3)}

    check(function, {"a": Layer(X, "old"), "b": [X[0] > 0]}, X, scale=2)


def test_python_scalars_stay_weak_and_numpy_is_narrowed():
    check(lambda a, b, c, d: (a * 2, b + a, c, d.sum()), 1.5, 3, True, normal(4, 2, dtype="f8").T)
    check(lambda x, a: x * a, X.astype(jnp.bfloat16), 0.5)


def test_closed_over_arrays():
    table = jnp.asarray(normal(7, 300))
    check(lambda x: x @ table + np.arange(300), X)


def test_one_compilation_for_each_signature():
    traces = []

    @jit(static_argnames="power")
    def function(x, power):
        traces.append((x.shape, power))
        return x**power

    for x, power in [(X, 2), (X + 1, 2), (np.asarray(X), 2), (X, 3), (X[0], 3), (X, 2)]:
        assert_same(function(x, power), jnp.asarray(x) ** power)
    assert traces == [((5, 7), 2), ((5, 7), 3), ((7,), 3)]
    assert len(function._programs) == 3


def test_the_configuration_is_part_of_the_signature():
    function = jit(lambda x: x + jnp.arange(7.0))
    assert function(X).dtype == "float32"
    with jax.enable_x64():
        assert function(normal(7, dtype="f8")).dtype == "float64"


def test_control_flow_and_transformations_inside():
    def loss(x):
        _, rows = lax.scan(lambda c, row: (jnp.tanh(c + row), c * row), x[0], x)
        return lax.cond(x.sum() > 0, jnp.sum, jnp.max, jax.vmap(jax.nn.softmax)(rows) * x)

    def function(x):
        return jax.grad(loss)(x), lax.while_loop(lambda y: abs(y).sum() < 999, lambda y: y * 2, x)

    check(function, X)


def test_random_bits_are_the_same():
    def draw(key):
        first, second = jax.random.split(key)
        return first, jax.random.uniform(second, (3, 11)), jax.random.permutation(second, 9)

    key = jax.random.key(7)
    for found, expected in zip(jit(draw)(key), jax.jit(draw)(key), strict=True):
        assert found.dtype == expected.dtype
        assert (found == expected).all()


def test_gradients_of_integers():
    gradient = jit(jax.grad(lambda i, x: x[i].sum(), argnums=(0, 1), allow_int=True))(1, X)
    assert gradient[0].dtype == jax.dtypes.float0
    assert_same(gradient[1], jnp.zeros_like(X).at[1].set(1))


def test_under_other_transformations():
    function = jit(lambda x: jnp.sin(x).sum())
    assert_same(jax.grad(function)(X), jnp.cos(X))
    assert_same(jax.jit(jax.vmap(function))(X), jnp.sin(X).sum(1))
    assert_same(jax.grad(lambda x: jit(lambda: (x * x).sum())())(X), 2 * X)


@pytest.mark.parametrize(
    ("function", "name"),
    [(jnp.fft.rfft, "stablehlo.fft"), (lambda x: jnp.linalg.solve(x @ x.T, x), "lapack_sgetrf")],
)
def test_a_refused_op_runs_through_jax_with_one_warning(function, name):
    ours = jit(function)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for x in (X, X, X[:3]):
            np.testing.assert_array_equal(ours(x), jax.jit(function)(x))
    assert [(w.category, name in str(w.message), w.filename) for w in caught] == [
        (FallbackWarning, True, __file__)
    ]


def test_effects_are_not_lost():
    seen, cell = [], jax.new_ref(jnp.zeros(7))

    def accumulate(x):
        cell[...] += x

    with pytest.warns(FallbackWarning):
        jit(lambda x: jax.debug.callback(seen.append, x))(1.0)
    with pytest.warns(FallbackWarning):
        jit(accumulate)(X[0])
    jax.effects_barrier()
    assert seen == [1.0]
    assert_same(cell[...], X[0])


def test_large_arrays_are_not_copied(monkeypatch):
    function, x, addresses = jit(lambda x: x + 1), jnp.ones(3_000_000), []
    first, run = function(x), tilewright.Model.run

    def recording(model, inputs):
        results = run(model, inputs)
        addresses.extend(array.ctypes.data for array in (*inputs, *results))
        return results

    monkeypatch.setattr(tilewright.Model, "run", recording)
    second = function(first)
    assert addresses == [first.unsafe_buffer_pointer(), second.unsafe_buffer_pointer()]
    assert [float(y[-1]) for y in (function(second), second, first)] == [4, 3, 2]


@pytest.fixture
def runs_from_python(monkeypatch):
    """Every run counts as brief."""
    monkeypatch.setattr("tilewright.jax.executable.BRIEF_SECONDS", float("inf"))
    runs, run = [], tilewright.Model.run
    monkeypatch.setattr(tilewright.Model, "run", lambda *given: runs.append(1) or run(*given))
    return runs


def test_brief_calls_need_no_python(runs_from_python):
    def function(unused, x, scale, *, key, a):
        return {"y": jax.nn.softmax(x @ x.T) * scale + a, "key": jax.random.bits(key), "x": x}

    ours, theirs = jit(function), jax.jit(function)
    for i in range(3):
        for x in (X + i, np.asarray(X) * i):
            given = {"key": jax.random.key(i), "a": i}
            assert_same(ours(X, x, i / 2, **given), theirs(X, x, i / 2, **given))
    assert len(runs_from_python) == 1


def test_a_loop_that_may_not_end_runs_where_it_can_be_interrupted(runs_from_python):
    function = jit(lambda x: lax.while_loop(lambda y: y < 9, lambda y: y + 2, x))
    assert [int(function(i)) for i in range(3)] == [10, 9, 10]
    assert len(runs_from_python) == 3


def test_a_warm_function_is_still_traced_by_transformations(runs_from_python):
    function = jit(lambda x: jnp.sin(x).sum())
    function(X), function(X)
    assert "sin" in str(jax.make_jaxpr(lambda: function(X))())
    assert_same(jax.grad(function)(X), jnp.cos(X))
    assert list(inspect.signature(function).parameters) == ["x"]


def test_disable_jit_runs_the_python_function():
    function = jit(lambda x: x if x > 0 else -x)
    with jax.disable_jit():
        assert function(jnp.asarray(-2)) == 2


def test_threads_share_a_brief_function(runs_from_python):
    function, x = jit(lambda x: (jnp.tanh(x @ x) @ x).sum(0)), normal(96, 96) / 9
    inputs = [jnp.asarray(x * i) for i in range(8)] * 25
    expected = list(map(function, inputs))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(function, inputs)), expected)


def test_a_dropped_function_frees_its_code(runs_from_python):
    function = jit(lambda x: x - 5)
    function(X)
    model = weakref.ref(next(iter(function._programs.values())).model)
    del function
    for _ in range(3):
        gc.collect()
    assert model() is None


def test_bad_arguments_raise_as_in_jax():
    with pytest.raises(TypeError, match="abstract array"):
        jit(lambda x: x)("text")
    with pytest.raises(ValueError, match="hashable"):
        jit(lambda x: 1, static_argnums=0)([])


def test_methods_threads_and_pickles():
    class Scaler:
        @jit(static_argnums=0, threads=1)
        def double(self, x):
            return 2 * x

    with ThreadPoolExecutor(3) as pool:
        assert_same(list(pool.map(Scaler().double, X)), list(2 * X))
    assert_same(pickle.loads(pickle.dumps(jit(abs)))(X), abs(X))


def test_compile_takes_lowered_and_exported():
    function = jax.jit(lambda unused, x: x.sum(0))
    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 7"), "f4")
    assert_close(tilewright.compile(function.lower(1.0, X)).run([1.0, X]), [normal(5, 7).sum(0)])
    model = tilewright.compile(jax.export.export(function)(1.0, symbolic))
    assert model.inputs[1].shape == ("rows", 7)
    assert_close(model.run([1.0, X[:2]]), [normal(5, 7)[:2].sum(0)])
