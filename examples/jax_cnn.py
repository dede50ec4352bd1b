"""Trains a small CNN twice, with `jax.jit` and with `tilewright.jax.jit`, and compares the losses.

    python examples/jax_cnn.py

The task is to tell ten noisy gratings apart by their angle and their spacing.
"""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np

import tilewright.jax

SIDE, CLASSES, BATCH = 28, 10, 64
RATE, MOMENTUM = 0.005, 0.9


def make_batch(rng, size=BATCH):
    labels = rng.integers(0, CLASSES, size, np.int32)
    angle = (labels % 5 * np.pi / 5 + rng.normal(0, 0.1, size))[:, None, None]
    frequency = (0.6 + 0.4 * (labels // 5))[:, None, None]
    y, x = np.mgrid[:SIDE, :SIDE]
    phase = frequency * (x * np.cos(angle) + y * np.sin(angle)) + rng.uniform(0, 7, (size, 1, 1))
    images = np.sin(phase) + rng.normal(0, 1, phase.shape)
    return images[..., None].astype(np.float32), labels


def initial_state(rng):
    """The weights and bias of each layer, and their velocities."""
    shapes = [(3, 3, 1, 16), (3, 3, 16, 32), (32 * (SIDE // 4) ** 2, 128), (128, CLASSES)]
    layers = [
        (rng.normal(0, np.prod(shape[:-1]) ** -0.5, shape), np.zeros(shape[-1])) for shape in shapes
    ]
    layers = jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), layers)
    return layers, jax.tree.map(jnp.zeros_like, layers)


def predict(layers, x):
    for weights, bias in layers[:2]:
        x = jax.lax.conv_general_dilated(
            x, weights, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        x = jax.nn.relu(x + bias)
        x = jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    (hidden, hidden_bias), (last, last_bias) = layers[2:]
    return jax.nn.relu(x.reshape(len(x), -1) @ hidden + hidden_bias) @ last + last_bias


def cross_entropy(layers, images, labels):
    logits = jax.nn.log_softmax(predict(layers, images))
    return -jnp.take_along_axis(logits, labels[:, None], axis=1).mean()


def train_step(state, images, labels):
    layers, velocities = state
    loss, gradients = jax.value_and_grad(cross_entropy)(layers, images, labels)
    velocities = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocities, gradients)
    return (jax.tree.map(lambda w, v: w - RATE * v, layers, velocities), velocities), loss


def train(jit, steps):
    """The loss at each step, and the median time of one."""
    rng = np.random.default_rng(0)
    state, step = initial_state(rng), jit(train_step)
    losses, seconds = [], []
    for _ in range(steps):
        batch = make_batch(rng)
        start = time.perf_counter()
        state, loss = step(state, *batch)
        losses.append(float(loss))
        seconds.append(time.perf_counter() - start)
    return np.array(losses), np.median(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200)
    steps = parser.parse_args().steps
    theirs, their_time = train(jax.jit, steps)
    ours, our_time = train(tilewright.jax.jit, steps)
    print("step   jax.jit  tilewright")
    for step in sorted({*range(0, steps, 20), steps - 1}):
        print(f"{step + 1:4}  {theirs[step]:8.5f}  {ours[step]:10.5f}")
    print(f"  ms  {their_time * 1e3:8.2f}  {our_time * 1e3:10.2f}")
    print(f"The losses differ by at most {abs(ours - theirs).max():.1e}.")


if __name__ == "__main__":
    main()
