"""The onnx package's node tests. TILEWRIGHT_NODE_TESTS=all runs every one, not just a sample."""

import os
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from tests.support.onnx_models import floats, single
from tilewright.errors import UnsupportedError
from tilewright.onnx import backend

STRIDE = 1 if os.environ.get("TILEWRIGHT_NODE_TESTS") == "all" else 50
SHARDS = 8

DRAWS_FROM_NUMPY = r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?"
ASKS_FOR_LESS_THAN_ROUNDING = (
    r"test_logsoftmax_small_log_probability_float(32|64)_.*_expanded(_ver18)?"
    r"|test_dft_inverse(_opset19)?"
)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        found = load_model_tests(kind="node")
    excused = re.compile(f"{DRAWS_FROM_NUMPY}|{ASKS_FOR_LESS_THAN_ROUNDING}")
    return [case for case in found if not excused.fullmatch(case.name)]


def as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def check_case(case):
    prepared = backend.prepare(case.model, cache=False)
    for inputs, outputs in case.data_sets:
        found = prepared.run([as_array(x) for x in inputs])
        Runner.assert_similar_outputs([*map(as_array, outputs)], found, case.rtol, case.atol)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_node_tests(cases, shard, subtests):
    for case in [c for c in cases if backend.is_compatible(c.model)][
        shard * STRIDE :: SHARDS * STRIDE
    ]:
        with subtests.test(case.name):
            check_case(case)


def test_cases_that_depend_on_where_results_are_rounded(cases):
    names = r"test_(attention_4d_causal_fp16.*|logsoftmax_small_.*16_axis_1_expanded|stft)"
    chosen = [case for case in cases if re.fullmatch(names, case.name)]
    assert len(chosen) == 4
    for case in chosen:
        check_case(case)


def test_run_node_and_results_by_name():
    x = floats(3)
    results = backend.run_node(onnx.helper.make_node("Sub", ["a", "b"], ["c"]), [x, x * 2])
    np.testing.assert_array_equal(results["c"], -x)


def test_only_the_cpu_is_a_device():
    model, _ = single("Neg", floats(3))
    assert backend.is_compatible(model) and not backend.is_compatible(model, "CUDA")
    with pytest.raises(UnsupportedError, match="CUDA"):
        backend.prepare(model, "CUDA")
