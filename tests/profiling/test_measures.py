import math

import numpy as np
import pytest

from tests.support.commands import write_onnx
from tilewright.api.request import Request
from tilewright.api.sources import open_source
from tilewright.profiling.limits import Limits
from tilewright.profiling.profile import KernelProfile, Profile, profile
from tilewright.profiling.timing import relative_error
from tilewright.profiling.trace import Trace

LIMITS = Limits(2, 100e9, ((2**10, 400e9), (2**20, 100e9), (2**30, 10e9)))


def test_the_limit_is_the_slower_of_arithmetic_and_traffic():
    assert LIMITS.bandwidth(1) == pytest.approx(400e9)
    assert LIMITS.bandwidth(2**15) == pytest.approx(200e9)
    assert LIMITS.least_time(10**9, 2**20) == pytest.approx(0.01)
    assert LIMITS.least_time(10**9, 10**11) == pytest.approx(10)


def test_a_serial_kernel_bounds_the_speed_up():
    serial = KernelProfile("serial", 1.0, 1, (), workgroups=1)
    parallel = KernelProfile("parallel", 16.0, 1, (), workgroups=32)
    assert Profile(17.0, LIMITS, (parallel, serial)).speed_ups() == {16: 33 / 3, 64: 33 / 2}


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"arithmetic_seconds": 0.9}, "arithmetic, near the peak"),
        ({"memory_seconds": 0.9}, "memory traffic"),
        ({"arithmetic_seconds": 0.6, "memory_seconds": 0.5}, "arithmetic and memory traffic"),
        ({"vectorized": False}, "not vectorized"),
        ({"workgroups": 1}, "runs on one thread"),
        ({"workgroups": 3}, "idle threads"),
        ({"workgroups": 64, "memory_seconds": 0.1}, "slow memory access"),
    ],
)
def test_causes(facts, cause):
    assert KernelProfile("kernel", 1.0, 1, (), bytes=1, **facts).cause(threads=2).label == cause


def test_identical_kernels_are_one_row(tmp_path):
    graph = "g (float[n] a, float[n] b) => (float[n] x, float[n] y) { x = Mul(a, a) y = Mul(b, b) }"
    path = write_onnx(tmp_path / "twins.onnx", graph, ["left", "right"])
    trace = Trace(Request(open_source(path)), threads=1)
    (kernel,) = profile(trace.model, [np.ones(1000, np.float32)] * 2, trace, seconds=0).kernels
    assert [nodes for nodes, _ in kernel.sources] == [("left",), ("right",)]
    assert (kernel.calls, kernel.flops, kernel.bytes) == (2, 2000, 16000)


@pytest.mark.parametrize(
    ("found", "expected", "error"),
    [
        ([3, 4.5], [3, 4], 0.1),
        ([np.nan, np.inf, 0], [np.nan, np.inf, 0], 0),
        ([np.nan, 1], [1, 1], math.inf),
        ([1], [0], math.inf),
        ([1, 1], [1], math.inf),
    ],
)
def test_relative_error(found, expected, error):
    assert relative_error(np.array(found), np.array(expected)) == pytest.approx(error)
