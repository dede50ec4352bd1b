import numpy as np
import pytest

from tests.support.onnx_models import check_op, compiled, floats, integers, interpreted, single
from tilewright.errors import RunError


@pytest.mark.parametrize("fed", [1, 2])
@pytest.mark.parametrize("dynamic", [(), (0,)])
@pytest.mark.parametrize("index", [10, 4, -5])
def test_an_index_out_of_range_stops_the_run(index, dynamic, fed):
    with pytest.raises(RunError, match="out of range"):
        interpreted(*single("Gather", floats(4), index, fed=fed, dynamic=dynamic))


def test_a_scatter_out_of_range_stops_the_run():
    with pytest.raises(RunError, match="out of range"):
        compiled(*single("ScatterND", floats(4), [[1], [4]], floats(2), fed=3))


@pytest.mark.parametrize("sort", [0, 1])
def test_unique(sort):
    check_op("Unique", integers(0, 6, 30), outputs=4, sorted=sort, dynamic=[0])
    check_op("Unique", integers(0, 2, 3, 12), outputs=4, sorted=sort, axis=1)


def test_non_zero():
    check_op("NonZero", integers(0, 2, 3, 4, 5), dynamic=[0, 2], native=True)
    check_op("NonZero", np.zeros((2, 3), np.float32))


@pytest.mark.parametrize(
    ("values", "k", "expected"),
    [
        (np.float32([0, 1, 2, 2]), 1, [2]),
        (np.uint8([0, 255, 1]), 2, [1, 2]),
        (np.full(5, -np.inf, np.float32), 3, [0, 1, 2]),
    ],
)
def test_top_k_ties_signs_and_sentinels(values, k, expected):
    assert interpreted(*single("TopK", values, [k], outputs=2))[1].tolist() == expected


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
def test_nan_wins_an_argmax(op):
    x = np.float32([[np.nan, 4.6, np.nan], [1, np.nan, 7]])
    assert interpreted(*single(op, x, axis=1, keepdims=0))[0].tolist() == [0, 1]
