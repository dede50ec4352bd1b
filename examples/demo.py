"""Compiles a transformer's feed-forward block once, then checks and times it at several sizes."""

import sys
import time
import timeit
from functools import partial

import numpy as np
import onnx

import tilewright

WIDTH, HIDDEN = 256, 1024
GRAPH = f"""
<ir_version: 10, opset_import: ["": 20]>
block (float[tokens, {WIDTH}] x) => (float[tokens, {WIDTH}] y) {{
    raised = Gemm(x, up, bias)
    active = Gelu<approximate = "tanh">(raised)
    lowered = MatMul(active, down)
    total = Add(x, lowered)
    y = LayerNormalization(total, gain)
}}
"""


def with_numpy(x, up, bias, down, gain):
    h = x @ up + bias
    total = x + 0.5 * h * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h * h * h))) @ down
    centred = total - total.mean(-1, keepdims=True)
    return centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5) * gain


def milliseconds(call):
    return 1e3 * np.median(timeit.repeat(call, number=1, repeat=30))


def main():
    rng = np.random.default_rng(0)
    shapes = {"up": (WIDTH, HIDDEN), "bias": (HIDDEN,), "down": (HIDDEN, WIDTH), "gain": (WIDTH,)}
    weights = {name: rng.standard_normal(shape, np.float32) / 16 for name, shape in shapes.items()}
    source = onnx.parser.parse_model(GRAPH)
    source.graph.initializer.extend(onnx.numpy_helper.from_array(w, k) for k, w in weights.items())

    start = time.perf_counter()
    model = tilewright.compile(source, cache=False)
    print(f"{model}, compiled in {time.perf_counter() - start:.1f} s\n")

    inputs = [rng.standard_normal((tokens, WIDTH), np.float32) for tokens in (1, 53, 512)]
    # NumPy goes last, because its threads keep spinning after a call.
    times = [milliseconds(partial(model, x)) for x in inputs]
    print("tokens   Tilewright        NumPy     error")
    for x, ours in zip(inputs, times, strict=True):
        exact = with_numpy(x.astype(np.float64), **weights)
        error = np.linalg.norm(model(x) - exact) / np.linalg.norm(exact)
        theirs = milliseconds(partial(with_numpy, x, **weights))
        print(f"{len(x):6} {ours:9.3f} ms {theirs:9.3f} ms {error:9.1e}")
        if not error < 1e-4:
            sys.exit("The results differ from NumPy's.")


if __name__ == "__main__":
    main()
