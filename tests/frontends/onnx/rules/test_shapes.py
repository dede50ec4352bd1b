import itertools

import numpy as np
import pytest

from tests.support.onnx_models import check, check_op, compiled, floats, interpreted, parse, single
from tilewright.errors import RunError

END = 2**63 - 1


@pytest.mark.parametrize("step", [1, 2, -1, -3])
@pytest.mark.parametrize(("start", "end"), [(0, END), (1, -1), (-2, 3), (-9, 9), (4, -END), (9, 1)])
def test_slices_clamp_at_every_length(start, end, step):
    if step < 0 and end == END:
        end = 9
    model, _ = single("Slice", floats(1), [start], [end], [0], [step], dynamic=[0])
    check(model, *({"x0": floats(n)} for n in (1, 2, 7)))


def test_slice_bounds_and_steps_may_be_data():
    model = parse(
        "g (float[n] x, int64[1] a, int64[1] b, int64[1] s) => (y) { y = Slice(x, a, b, , s) }"
    )
    cases = itertools.product([-9, -2, 0, 3, 9], [-END, -1, 2, 9], [-2, 1, 3])
    feeds = [
        {"x": floats(6), "a": np.array([a]), "b": np.array([b]), "s": np.array([s])}
        for a, b, s in cases
    ]
    check(model, *feeds, native=True)


def test_a_shape_that_is_data_may_hold_zero_and_minus_one():
    model, feed = single("Reshape", floats(2, 3, 4), [0, 0, 0], fed=2)
    shapes = [0, -1, 2], [-1, 0, 1], [4, 3, 2]
    check(model, *({**feed, "x1": np.array(shape)} for shape in shapes), native=True)


def test_a_computed_size_of_zero_is_refused_where_it_stands_for_another():
    model = parse(
        """g (float[b, n, 3] x) => (y) <int64[1] rest = {-1}> {
            n = Shape<start = 1, end = 2>(x)
            shape = Concat<axis = 0>(n, rest)
            y = Reshape(x, shape)
        }"""
    )
    check(model, {"x": floats(2, 4, 3)}, native=True)
    with pytest.raises(RunError, match="stands for another"):
        compiled(model, {"x": floats(2, 0, 3)})


@pytest.mark.parametrize("shape", [[5, 5], [-1, -1], [-2, -12], [2**62, 4]])
def test_a_shape_that_does_not_fit_stops_the_run(shape):
    with pytest.raises(RunError, match="y0"):
        compiled(*single("Reshape", floats(2, 3, 4), shape, fed=2))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("fed", [1, 2])
def test_pads(mode, fed):
    check_op("Pad", floats(4, 5), [2, 0, 1, 3], mode=mode, fed=fed, dynamic=[1])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("fed", [1, 2])
def test_negative_pads_crop_first(mode, fed):
    x = floats(4, 6)
    (found,) = interpreted(*single("Pad", x, [-1, 2, 1, -3], mode=mode, fed=fed))
    np.testing.assert_array_equal(found, np.pad(x[1:, :3], [(0, 1), (2, 0)], mode))


@pytest.mark.parametrize(
    ("op", "opset", "attributes"),
    [
        ("Slice", 9, {"starts": [1], "ends": [-1], "axes": [2]}),
        ("Pad", 7, {"pads": [0, 0, 1, 0, 0, 2], "value": 1.5}),
        ("Squeeze", 11, {"axes": [1]}),
        ("Unsqueeze", 11, {"axes": [-1, 0]}),
        ("Split", 11, {"split": [1, 4], "axis": 2, "outputs": 2}),
        ("Clip", 7, {"min": -0.5}),
        ("TopK", 9, {"k": 2, "outputs": 2}),
        ("ReduceL1", 11, {"axes": [0]}),
        ("ReduceSum", 11, {"axes": [-1], "keepdims": 0}),
        ("Softmax", 11, {"axis": 0}),
        ("LogSoftmax", 7, {}),
        ("Hardmax", 11, {}),
        ("Selu", 7, {}),
        ("LeakyRelu", 7, {"alpha": 0.3}),
        ("Dropout", 7, {"ratio": 0.3}),
        ("Upsample", 7, {"scales": [1.0, 2.0, 3.0]}),
    ],
)
def test_each_version_has_its_own_rules(op, opset, attributes):
    check_op(op, floats(3, 1, 5), opset=opset, **attributes)


def test_celu_keeps_a_scalar():
    check_op("Celu", np.float32(-3), alpha=0.25)
