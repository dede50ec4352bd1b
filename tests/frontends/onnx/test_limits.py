import numpy as np
import onnx
import pytest
from onnx import helper

from tests.support.onnx_models import check, compiled, floats, parse
from tilewright.errors import UnsupportedError
from tilewright.frontends.library.sizes import is_unwieldy
from tilewright.frontends.onnx import import_onnx, limits

HEADER = '<domain: "local", opset_import: ["" : 20, "local" : 1]>'


def calling(depth, calls):
    """Each function calls the next one so many times."""
    functions = [f"{HEADER} F{depth} (v0) => (w) {{ w = Neg(v0) }}"]
    for i in range(1, depth):
        steps = " ".join(f"v{j + 1} = local.F{i + 1}(v{j})" for j in range(calls))
        functions.append(f"{HEADER} F{i} (v0) => (v{calls}) {{ {steps} }}")
    return parse("g (float[2] x) => (y) { y = local.F1(x) }" + " ".join(functions))


def nested_loops(depth, innermost="Neg(v0)"):
    model = parse(f"g (int64 n, float[2] v{depth}) => (w{depth}) {{ w0 = {innermost} }}")
    graph, last = model.graph, onnx.NodeProto()
    last.CopyFrom(graph.node.pop())
    for i in reversed(range(depth)):
        node = graph.node.add(op_type="Loop", input=["n", "", f"v{i + 1}"], output=[f"w{i + 1}"])
        graph = node.attribute.add(name="body", type=onnx.AttributeProto.GRAPH).g
        graph.input.extend(helper.make_empty_tensor_value_info(f"{x}{i}") for x in "icv")
        graph.output.extend(helper.make_empty_tensor_value_info(f"{x}{i}") for x in "cw")
    graph.node.append(last)
    return model


def test_the_deepest_nesting_compiles():
    x = floats(2)
    np.testing.assert_array_equal(compiled(calling(limits.DEEPEST, 1), [x])[0], -x)
    np.testing.assert_array_equal(compiled(nested_loops(limits.DEEPEST), [1, x])[0], -x)


@pytest.mark.parametrize("depth", [limits.DEEPEST + 1, 2000])
@pytest.mark.parametrize("make", [nested_loops, lambda depth: calling(depth, 1)])
def test_deeper_nesting_is_refused(make, depth):
    with pytest.raises(UnsupportedError, match="nesting"):
        import_onnx(make(depth))


def test_calls_that_multiply_are_refused():
    with pytest.raises(UnsupportedError, match="nodes that calls add"):
        import_onnx(calling(30, 2))


def test_trials_that_multiply_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "_SPARE_VISITS", 0)
    with pytest.raises(UnsupportedError, match="too often"):
        import_onnx(nested_loops(30, "Concat<axis = 0>(v0, v0)"))


@pytest.mark.parametrize(
    ("shape", "body", "message"),
    [
        ([1] * 33, "y = Neg(x)", "input 'x': the rank is 33"),
        ([1] * 32, "k = Constant<value_ints = [0]>() y = Unsqueeze(x, k)", "'y'.*the rank is 33"),
        ([2**40] * 2, "y = Neg(x)", "number of elements"),
        ([2**40], "k = Constant<value_ints = [9999999]>() y = Tile(x, k)", "number of elements"),
        ([2**40], "s = SplitToSequence(x) y = SequenceLength(s)", "length of a sequence"),
        ([2**40], "k = Cast<to = 7>(x) y = ConstantOfShape(k)", "length of a shape"),
    ],
)
def test_shapes_past_the_limits(shape, body, message):
    with pytest.raises(UnsupportedError, match=message):
        import_onnx(parse(f"g (float{shape} x) => (y) {{ {body} }}"))


def test_a_huge_sparse_tensor_is_refused():
    model = parse("g () => (y) { y = Neg(w) }")
    parts = (onnx.numpy_helper.from_array(np.ones(1, t), "w") for t in (np.float32, np.int64))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2**20, 2**20]))
    with pytest.raises(UnsupportedError, match="sparse"):
        import_onnx(model)


def test_sizes_stay_short_along_a_chain():
    steps = " ".join(f"c{i} = Slice(v{i}, one, end) v{i + 1} = Pad(c{i}, pads)" for i in range(40))
    weights = "int64[1] one = {2}, int64[1] end = {-1}, int64[2] pads = {1, 1}"
    model = parse(f"g (float[n] v0) => (v40) <{weights}> {{ {steps} }}")
    assert not is_unwieldy(import_onnx(model)["main"].body.results[0].shape[0])
    check(model, {"v0": floats(50)}, {"v0": floats(9)}, native=True)


def test_shape_arithmetic_that_explodes_is_left_to_the_run():
    steps = " ".join(f"p{i} = Mul(s{i}, s{i}) s{i + 1} = Sub(p{i}, s{i})" for i in range(40))
    model = parse(f"g (float[n] x) => (y) {{ s0 = Shape(x) {steps} y = Reshape(x, s40) }}")
    check(model, {"x": floats(2)})


def test_a_size_may_be_halved_more_often_than_it_has_bits():
    how = 'kernel_shape = [2], strides = [2], auto_pad = "SAME_UPPER"'
    steps = " ".join(f"v{i + 1} = MaxPool<{how}>(v{i})" for i in range(70))
    check(parse(f"g (float[1, 1, n] v0) => (v70) {{ {steps} }}"), {"v0": floats(1, 1, 9)})


def test_many_symbols_broadcast_together():
    names = [f"x{i}" for i in range(20)]
    inputs = ", ".join(f"float[n{name}] {name}" for name in names)
    feed = {name: floats(3 if i in (4, 18) else 1, seed=i) for i, name in enumerate(names)}
    check(parse(f"g ({inputs}) => (y) {{ y = Sum({', '.join(names)}) }}"), feed)
