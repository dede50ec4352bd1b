"""Kinds of fault that other tensor compilers have had, as native code from each front end."""

from dataclasses import replace

import numpy as np
import pytest

from tests.hazards import pointwise, reductions, windows
from tests.hazards.front_ends import FRONT_ENDS, floats, normal, through_mlir
from tests.support.native import RUNNABLE
from tilewright import RunError

INF, NAN = np.inf, np.nan
TILED = {
    "padding leaks through a fused op": reductions.padding_leak(),
    "an index changes meaning in a tiled layout": reductions.index_in_a_layout(),
}
REGROUPED = {
    "an index changes meaning in a split": reductions.index_in_a_split(),
    "the initial value is applied once per part": reductions.initial_value(),
    "a body that does not commute is regrouped": reductions.no_commuting(floats(50, 30, 10, 5)),
    "a tail is padded with zero": reductions.row_maximum(-1 - np.abs(normal(3, 1178))),
    "ties": reductions.top(floats(0, 1, 2, 2), 1),
    "integers are compared as signed": reductions.top(np.array([0, 255, 1], np.uint8), 2),
    "a sentinel wins": reductions.top(floats(*[-INF] * 5), 3),
}
BYTES = {
    "int8 saturates": reductions.byte_product(zero=0),
    "int8 saturates with zero points": reductions.byte_product(zero=3),
}
HAZARDS = {
    **TILED,
    **REGROUPED,
    "an empty dimension": reductions.product(normal(4, 0), normal(0, 4)),
    "a long sum drifts": reductions.long_sum([62_500]),
    "long columns drift": replace(reductions.long_sum([62_500, 40]), dynamic=((0,), ())),
    "a running sum drifts": reductions.running_sum(62_500),
    "argmax loses NaN": reductions.argmax(floats(NAN, 4.6)),
    "max loses NaN": reductions.row_maximum(floats(1, NAN)),
    "exp loses NaN": pointwise.function("exp", floats(NAN)),
    "an index is held in a narrow type": reductions.argmax(np.eye(1, 151_936, 151_935, "f2")[0]),
    "sigmoid fails in its tail": pointwise.sigmoid(floats(-18)),
    "a mask makes NaN": pointwise.softmax(floats(0, -INF)),
    "a mask makes NaN in attention": pointwise.attention(),
    "f16 intermediates overflow": pointwise.power(np.float16([10000]), np.float16([0.9])),
    "equal sizes hide swapped axes": windows.convolution(6, (3, 3)),
    "a 3x1 filter": windows.convolution(6, (3, 1)),
    "groups with a stride": windows.convolution(6, (3, 3), stride=2, groups=2),
    "automatic padding": windows.same_padding(),
    "odd automatic padding": windows.same_padding(7, taps=2, dilation=1, stride=2, mode="LOWER"),
    "ceil_mode in a maximum": windows.ceil_mode("Max"),
    "ceil_mode in an average": windows.ceil_mode("Average"),
    "a dynamic buffer on the stack": windows.long_signal(),
    "integer division traps": pointwise.division(),
}


def each_spelling(hazards):
    return pytest.mark.parametrize(
        ("hazard", "through"),
        [
            pytest.param(hazard, through, id=f"{name}, {front_end}")
            for name, hazard in hazards.items()
            for front_end, through in FRONT_ENDS.items()
            if getattr(hazard, front_end)
        ],
    )


def check(hazard, through, **options):
    found = through(hazard, **options)
    np.testing.assert_allclose(found, hazard.expected(), hazard.rtol, hazard.atol, strict=True)


@each_spelling(HAZARDS)
def test_the_answer_is_right(hazard, through):
    check(hazard, through)


@pytest.mark.parametrize("front_end", ["onnx", "mlir"])
def test_a_dynamic_dimension_may_be_empty(front_end):
    """JAX and PyTorch take a dynamic size to be at least 1."""
    check(replace(HAZARDS["an empty dimension"], dynamic=((1,), (0,), ())), FRONT_ENDS[front_end])


@pytest.mark.parametrize("name", TILED)
def test_tiled_layouts_keep_the_answer(name):
    check(TILED[name], through_mlir, passes="set-encoding,materialize-encoding,propagate-layout")


@pytest.mark.parametrize("name", REGROUPED)
@pytest.mark.parametrize(
    "passes", ["split-reduction{ratio=4 topk=4}", "tile-reduction{vector-size=2 tile-1d=4}"]
)
def test_regrouping_keeps_the_answer(name, passes):
    check(REGROUPED[name], through_mlir, passes=passes)


@each_spelling(BYTES)
def test_int8_products_are_exact_on_every_target(hazard, through):
    for target in ("host", *(t.name for t in RUNNABLE if t.name in ("x86-64-v2", "x86-64-v3"))):
        check(hazard, through, target=target)


@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_tanh_does_not_pass_one(front_end):
    assert 0.999999 < FRONT_ENDS[front_end](pointwise.function("tanh", floats(8.51089))) <= 1


@pytest.mark.parametrize("front_end", ["jax", "mlir"])
def test_an_index_out_of_range_is_clamped(front_end):
    check(pointwise.gather(10), FRONT_ENDS[front_end])


@pytest.mark.parametrize("front_end", ["onnx", "torch"])
def test_an_index_out_of_range_is_refused(front_end):
    with pytest.raises(RunError, match="out of range"):
        FRONT_ENDS[front_end](pointwise.gather(10))
