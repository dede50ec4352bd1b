"""Runs the command line in this process, on small ONNX files."""

import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import numpy as np
import onnx
import pytest

from tilewright.cli.main import main

PAIR = """pair (float[n, 2] x, float[n, 2] y) => (float[n, 2] sum, int64[n] best) {
    sum = Add(x, y)
    best = ArgMax<axis = 1, keepdims = 0>(sum)
}"""


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def command(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return Outcome(stop.value.code, out.getvalue(), err.getvalue())


def succeed(*arguments):
    outcome = command(*arguments)
    assert (outcome.status, outcome.err) == (0, "")
    return outcome.out


def write_onnx(path, graph, names=(), **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, k) for k, w in weights.items())
    for node, name in zip(model.graph.node, names, strict=False):
        node.name = name
    onnx.save(model, path)
    return path


def write_layers(path, names=("first", "relu", "second", "softmax")):
    """Two dense layers, 96 to 256 to 32 wide, for any number of rows."""
    rng = np.random.default_rng(0)
    graph = """layers (float[rows, 96] x) => (float[rows, 32] y) {
        h = MatMul(x, a)  r = Relu(h)  z = MatMul(r, b)  y = Softmax(z)
    }"""
    a, b = (rng.standard_normal(shape, np.float32) / 16 for shape in ((96, 256), (256, 32)))
    return write_onnx(path, graph, names, a=a, b=b)
