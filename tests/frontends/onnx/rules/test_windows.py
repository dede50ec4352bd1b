import numpy as np
import pytest

from tests.support.onnx_models import check, check_op, floats, interpreted, single


@pytest.mark.parametrize(
    ("weights", "attributes"),
    [
        ((6, 6, 3, 1), {}),
        ((4, 3, 3, 2), {"group": 2, "strides": [2, 1], "pads": [1, 0, 2, 1]}),
        ((6, 1, 3, 3), {"group": 6, "dilations": [2, 1]}),
        ((2, 6, 2, 3), {"auto_pad": "SAME_LOWER", "strides": [1, 2]}),
    ],
)
@pytest.mark.parametrize("dynamic", [(), (0, 2, 3)])
def test_convolutions_of_equal_sizes(weights, attributes, dynamic):
    operands = floats(2, 6, 6, 6), floats(*weights), floats(weights[0])
    check_op("Conv", *operands, dynamic=dynamic, **attributes)


def test_automatic_padding_allows_for_dilation():
    case = single(
        "Conv", floats(1, 1, 16, 16), floats(1, 1, 3, 3), dilations=[2, 2], auto_pad="SAME_UPPER"
    )
    assert interpreted(*case)[0].shape == (1, 1, 16, 16)


@pytest.mark.parametrize(
    "attributes",
    [
        {"strides": [2, 3], "pads": [1, 0, 0, 2], "output_padding": [1, 2]},
        {"strides": [5, 1], "dilations": [1, 2], "group": 2},
        {"strides": [2, 2], "dilations": [2, 3], "pads": [3, 3, 3, 3]},
        {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"strides": [2, 2], "output_shape": [8, 11]},
    ],
)
def test_transposed_convolutions(attributes):
    dynamic = () if "output_shape" in attributes else (0, 2)
    check_op("ConvTranspose", floats(2, 4, 4, 5), floats(4, 3, 3, 4), dynamic=dynamic, **attributes)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("MaxPool", {"outputs": 2}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
        ("LpPool", {}),
    ],
)
@pytest.mark.parametrize(("window", "pad"), [(2, 1), (3, 1), (3, 0)])
def test_ceil_mode_at_every_length(op, attributes, window, pad):
    how = {"kernel_shape": [window], "strides": [2], "pads": [pad, pad], "ceil_mode": 1}
    model, _ = single(op, floats(1, 2, 7), dynamic=[2], **how, **attributes)
    check(model, *({"x0": -np.abs(floats(1, 2, n))} for n in (6, 7, 8)))


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_a_window_far_larger_than_the_image(op):
    how = {"kernel_shape": [10**5] * 2, "strides": [10**5] * 2, "ceil_mode": 1}
    check_op(op, floats(1, 2, 7, 7), **how)


def test_max_pool_with_windows_that_overlap_much():
    check_op("MaxPool", floats(1, 2, 9, 12), kernel_shape=[5, 6], strides=[1, 2], pads=[2, 1, 0, 3])


@pytest.mark.parametrize("dilation", [1, 2])
def test_a_transposed_convolution_does_not_spread_a_nan(dilation):
    x = floats(1, 4, 5, 5)
    x[0, 0, 2, 2] = np.nan
    how = {"strides": [2, 2], "dilations": [dilation] * 2, "dynamic": [3], "native": True}
    check_op("ConvTranspose", x, floats(4, 8, 3, 3), **how)


def test_a_transposed_convolution_whose_window_is_whole_strides():
    check_op("ConvTranspose", floats(2, 4, 4, 5), floats(4, 8, 4, 2), strides=[2, 2], group=2)
