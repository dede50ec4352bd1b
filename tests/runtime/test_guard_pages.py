"""No kernel touches a byte outside its inputs, its outputs and the arena."""

import numpy as np
import pytest

import tilewright
from tests.support.guards import run_guarded
from tests.support.programs import assert_close, build_module, random_inputs, tensor
from tilewright.frontends.library import contractions, normalization, reductions, sorting
from tilewright.frontends.library.tensor import Tensor
from tilewright.ir.dims import Symbol
from tilewright.ir.interpreter import interpret
from tilewright.ir.types import I8, Scalar

PROGRAMS = {
    "elementwise": lambda x: [x * x + x],
    "transpose": lambda x: [x.with_value(x.builder.transpose(x.value, [1, 0]))],
    "row sums": lambda x: [reductions.reduce(x, "add", [1])],
    "column maxima": lambda x: [reductions.reduce(x, "max", [0])],
    "softmax": lambda x: [normalization.softmax(x, 1)],
    "matmul": lambda x: [
        contractions.matmul(x, x.with_value(x.builder.transpose(x.value, [1, 0])))
    ],
    "concat": lambda x: [x.with_value(x.builder.concat([x.value] * 2, 1))],
    "top-k": lambda x: sorting.top_k(x, 1),
    "sort": lambda x: sorting.sort(x, 0),
    "scan": lambda x: [sorting.scan(x, "max", 0)],
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("shape", [(Symbol("m"), Symbol("n")), (13, 67)], ids=str)
@pytest.mark.parametrize("name", PROGRAMS)
def test_odd_sizes_stay_in_bounds(name, shape, dtype, monkeypatch):
    def body(b, x):
        return [y.value for y in PROGRAMS[name](Tensor(b, x, np.dtype(dtype)))]

    module = build_module([tensor(*shape, element=Scalar.of(np.dtype(dtype)))], body)
    model = tilewright.compile(module, threads=2)
    for m, n in ((1, 1), (7, 3), (37, 131)):
        inputs = random_inputs(module, {"m": m, "n": n})
        tolerance = 1e-4 if dtype == "float32" else 1e-2
        results = run_guarded(model, inputs, monkeypatch)
        assert_close(results, interpret(module, inputs), tolerance, tolerance)


def test_a_tensor_may_have_more_than_two_billion_elements():
    def body(b, x):
        return reductions.reduce(Tensor(b, x, np.dtype("int8")), "max", [1]).value

    model = tilewright.compile(build_module([tensor(2, Symbol("n"), element=I8)], body))
    # Pages that are never written all map to the same one, so this takes no memory.
    x = np.zeros((2, 2**30 + 5), np.int8)
    x[1, -1] = 9
    assert model(x).tolist() == [0, 9]
