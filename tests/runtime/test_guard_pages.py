"""No kernel touches a byte outside its inputs, its outputs, its weights and its temporaries."""

import numpy as np
import onnx
import pytest

import tilewright
from tests.support.encoder import encoder
from tests.support.guards import guarded, run_guarded
from tests.support.native import RUNNABLE
from tests.support.onnx_models import floats, integers, oracle, parse
from tests.support.programs import assert_close, build_module, random_inputs, tensor
from tilewright.codegen import arena
from tilewright.frontends.library import contractions, normalization, reductions, sorting
from tilewright.frontends.library.tensor import Tensor
from tilewright.ir.dims import Symbol
from tilewright.ir.interpreter import interpret
from tilewright.ir.memory import Alloc
from tilewright.ir.types import Scalar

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


def convolutions():
    model = parse("""g (float[n, 19, 29, 27] x) => (float[n, 11] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, dense)  r = Relu(a)
        b = Conv<pads = [1, 1, 1, 1]>(r, square)
        c = Conv<group = 35, strides = [2, 2], pads = [2, 2, 2, 2]>(b, depthwise)
        p = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(c)
        d = Conv(p, pointwise)  m = GlobalAveragePool(d)  y = Flatten(m)
    }""")
    shapes = {"dense": (35, 19, 3, 3), "square": (35, 35, 3, 3)}
    shapes |= {"depthwise": (35, 1, 5, 5), "pointwise": (11, 35, 1, 1)}
    for name, shape in shapes.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(floats(*shape) / 8, name))
    return model, {"x": floats(3, 19, 29, 27)}


def attention():
    return encoder(), dict.fromkeys(("input_ids", "attention_mask"), integers(0, 9, 3, 37))


@pytest.mark.parametrize("target", [target.name for target in RUNNABLE])
@pytest.mark.parametrize("network", [convolutions, attention])
def test_each_temporary_and_weight_has_guards_of_its_own(network, target, monkeypatch):
    def apart(block):
        return [[op] for op in block.ops if isinstance(op, Alloc) and op.space == "arena"]

    monkeypatch.setattr(arena, "_split_stages", apart)
    source, feed = network()
    model = tilewright.compile(source, target=target, cache=False)
    assert model.artifact.scratch > 2
    weights = np.split(model.artifact.weights, model.artifact.offsets[1:])
    for at_end in (False, True):
        moved = model.with_weights([guarded(weight, at_end) for weight in weights], threads=2)
        results = run_guarded(moved, list(feed.values()), monkeypatch)
        assert_close(results, oracle(source, feed), 1e-3, 1e-3)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("m = ReduceMax(x)  y = Cast<to = 7>(m)", 9),
        ("y = ArgMax(x)", 2**31 + 7),
        ("m, y = TopK(x, one)", 2**31 + 7),
        ("i = Mul(one, back)  m = Gather(x, i)  y = Cast<to = 7>(m)", 9),
    ],
)
def test_a_tensor_may_have_more_than_two_billion_elements(nodes, expected):
    ports = "(int8[n] x) => (int64[1] y) <int64[1] one = {1}, int64[1] back = {-3}>"
    model = tilewright.compile(parse(f"g {ports} {{ {nodes} }}"))
    # Pages that are never written all map to the same one, so this takes no memory.
    x = np.zeros(2**31 + 10, np.int8)
    x[-3] = 9
    assert model(x).tolist() == [expected]
