"""Training steps in JAX, and the engines that take and return JAX's arrays."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.engines import Call
from benchmarks.namespaces import for_jax
from benchmarks.workload import Workload, random_inputs
from tilewright.ir.types import Array

_WORDS, _WIDTH, _HEADS, _LAYERS, _BATCH, _LENGTH = 512, 128, 4, 2, 16, 64


def jitted(workload: Workload, threads: int, ours: bool) -> Call:
    """XLA uses every core that the process may, and the worker is confined to `threads`."""
    import jax

    import tilewright.jax

    assert workload.formula
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # type: ignore[no-untyped-call]
    jit = partial(tilewright.jax.jit, threads=threads) if ours else jax.jit
    function: Callable[..., Any] = jit(partial(workload.formula, for_jax()))
    inputs = [jax.numpy.array(array) for array in workload.inputs().values()]
    return lambda: [np.asarray(result) for result in jax.tree.leaves(function(*inputs))]


def _cnn_inputs() -> dict[str, Array]:
    import jax

    example, rng = import_module("examples.jax_cnn"), np.random.default_rng(0)
    leaves = jax.tree.leaves((example.make_batch(rng), example.initial_state(rng)))
    return {f"x{i}": np.asarray(leaf) for i, leaf in enumerate(leaves)}


def _cnn_step(_: Any, images: Any, labels: Any, *state: Any) -> Any:
    pairs = list(zip(state[::2], state[1::2], strict=True))
    return import_module("examples.jax_cnn").train_step((pairs[:4], pairs[4:]), images, labels)


def _transformer_inputs() -> dict[str, Array]:
    n = _WIDTH
    layer = [(n,), (n,), (n, 3 * n), (n, n), (n,), (n,), (n, 4 * n), (4 * n,), (4 * n, n), (n,)]
    shapes = [(_WORDS, n), (_LENGTH, n), *layer * _LAYERS]
    drawn = random_inputs({f"w{i}": shape for i, shape in enumerate(shapes)})
    weights = {name: x * np.float32(len(x) ** -0.5) for name, x in drawn.items()}
    tokens = np.random.default_rng(0).integers(0, _WORDS, (_BATCH, _LENGTH + 1), np.int32)
    velocities = {f"v{name}": np.zeros_like(x) for name, x in weights.items()}
    return {"tokens": tokens, **weights, **velocities}


def _language_loss(weights: Any, tokens: Any) -> Any:
    import jax
    import jax.numpy as jnp

    def normalize(x: Any, gain: Any, bias: Any) -> Any:
        centred = x - x.mean(-1, keepdims=True)
        return (
            centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * (1 + gain) + bias
        )

    embedding, positions, *rest = weights
    x = embedding[tokens[:, :-1]] + positions
    for start in range(0, len(rest), 10):
        g1, b1, qkv, out, g2, b2, up, up_bias, down, down_bias = rest[start : start + 10]
        heads = (normalize(x, g1, b1) @ qkv).reshape(_BATCH, _LENGTH, 3 * _HEADS, -1)
        q, k, v = jnp.split(heads, 3, axis=2)
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5
        scores = jnp.where(jnp.tri(_LENGTH, dtype=bool), scores, -1e9)
        x += jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v).reshape(x.shape) @ out
        x += jax.nn.gelu(normalize(x, g2, b2) @ up + up_bias) @ down + down_bias
    logits = jax.nn.log_softmax(x @ embedding.T)
    return -jnp.take_along_axis(logits, tokens[:, 1:, None], axis=2).mean()


def _transformer_step(_: Any, tokens: Any, *state: Any) -> Any:
    import jax

    weights, velocities = state[: len(state) // 2], state[len(state) // 2 :]
    loss, gradients = jax.value_and_grad(_language_loss)(weights, tokens)
    moved = [0.9 * v + g for v, g in zip(velocities, gradients, strict=True)]
    return loss, [w - 0.01 * v for w, v in zip(weights, moved, strict=True)], moved


STEPS = (
    Workload("jax/cnn", "CNN of examples/jax_cnn.py, batch 64", _cnn_inputs, formula=_cnn_step),
    Workload(
        "jax/transformer",
        "Transformer, 2 layers of 128, 16×64 tokens",
        _transformer_inputs,
        formula=_transformer_step,
    ),
)
