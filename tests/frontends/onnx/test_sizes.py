import numpy as np
import pytest

import tilewright
from tests.support.onnx_models import check, floats, parse
from tests.support.programs import ops_of
from tilewright.errors import InputError, RunError
from tilewright.frontends.onnx import NeedsInputs, import_onnx
from tilewright.ir.scalar import Bind, Extract

ADD = "g (float[a, 3] x, float[b, 3] y) => (z) { s = Add(x, y) z = Mul(s, x) }"


def output_shape(module):
    return [str(size) for size in module["main"].body.results[0].shape]


def test_shape_arithmetic_folds_into_symbols():
    module = import_onnx(
        parse("""g (float[b, n, 12] x) => (y)
        <int64[1] i = {1}, int64[2] rest = {-1, 3}, float k = {2}> {
            shape = Shape(x)
            n = Gather(shape, i)
            real = Cast<to = 1>(n)
            twice = Mul(real, k)
            rows = Cast<to = 7>(twice)
            wanted = Concat<axis = 0>(rows, rest)
            y = Reshape(x, wanted)
        }""")
    )
    assert output_shape(module) == ["2*n", "2*b", "3"]
    kinds = [type(op).__name__ for op in module["main"].body.ops]
    # All but the reshape checks that a size of 0 does not stand for another.
    assert kinds == ["DimValue", "DimValue", "Compare", "Assert", "Reshape"]


def test_either_of_two_symbols_may_be_one():
    sizes = (4, 4), (1, 4), (4, 1), (1, 1), (1, 0), (0, 1)
    check(
        parse(ADD), *({"x": floats(a, 3), "y": floats(b, 3, seed=1)} for a, b in sizes), native=True
    )


def test_sizes_that_do_not_broadcast_stop_the_run():
    with pytest.raises(RunError, match="do not broadcast"):
        tilewright.compile(parse(ADD))(floats(2, 3), floats(4, 3))


def test_sizes_that_must_be_equal_meet_through_plain_maps():
    model = parse("""g (float[a, 3] x, float[b, 3] y) => (z) {
        s = Add(x, y)
        z = Concat<axis = 1>(s, x, y)
    }""")
    module = import_onnx(model)
    assert not ops_of(module, Extract) and not ops_of(module, Bind)
    check(model, {"x": floats(2, 3), "y": floats(2, 3, seed=1)})


def test_a_slice_of_positions_bounds_the_length():
    model = parse("""g (float[n] x) => (y)
    <float[4] positions = {1, 2, 3, 4}, int64[1] zero = {0}> {
        n = Shape(x)
        used = Slice(positions, zero, n)
        y = Add(x, used)
    }""")
    module = import_onnx(model)
    assert output_shape(module) == ["n"] and not ops_of(module, Extract)
    check(model, {"x": floats(1)}, {"x": floats(4)})
    with pytest.raises(InputError, match="4"):
        tilewright.compile(model)(floats(5))


@pytest.mark.parametrize("shapes", [{"a": 2, "b": 2}, {"x": (2, 3), "y": [2, 3]}])
def test_fixing_sizes(shapes):
    assert output_shape(import_onnx(parse(ADD), shapes)) == ["2", "3"]


@pytest.mark.parametrize(
    "shapes", [{"c": 1}, {"x": (2, 4)}, {"x": (2,)}, {"a": -1}, {"a": 1.5}, {"a": 1, "x": (2, 3)}]
)
def test_sizes_that_cannot_be_fixed(shapes):
    with pytest.raises(InputError, match=r"'[acx]'"):
        import_onnx(parse(ADD), shapes)


@pytest.mark.parametrize(
    ("text", "values", "shapes"),
    [
        ("g (float[2, 3] x, int64[1] a) => (y) { b = Neg(a) y = ReduceSum(x, b) }", ("a",), ()),
        ("g (float[n, 3] x, float[m] u) => (y) { y = Squeeze(x) }", (), ("x",)),
        ("g (float[] x) => (y) { y = Neg(x) }", (), ("x",)),
        ("g (float[6] x, int64[2] s) => (y) { r = Reshape(x, s) y = Squeeze(r) }", ("s",), ()),
    ],
)
def test_a_rank_or_an_axis_asks_for_the_inputs_that_decide_it(text, values, shapes):
    with pytest.raises(NeedsInputs) as caught:
        import_onnx(parse(text))
    assert (caught.value.values, caught.value.shapes) == (values, shapes)


def test_a_model_specialises_on_an_axis():
    model = parse("g (float[2, n] x, int64[1] a) => (y) { y = ReduceSum(x, a) }")
    check(model, *({"x": floats(2, 3), "a": np.array([a])} for a in (0, 1, 0)), native=True)
