import numpy as np

from tests.support.programs import build_module, check_pass, ops_of, parameter, tensor
from tests.support.structured import apply, matmul
from tilewright.ir.maps import LOOPS
from tilewright.ir.tensor import Generic, Layout, Pack, Parameter
from tilewright.ir.types import F32
from tilewright.transforms.prepare import hoist_prepare

WEIGHTS = np.linspace(-1, 1, 64 * 64, dtype=np.float32).reshape(64, 64)


def test_work_on_weights_leaves_loops_and_main():
    def step(b, _, x):
        return matmul(b, x, apply(b, "mulf", b.transpose(parameter(b, WEIGHTS), (1, 0)), 0.1))

    module = build_module([tensor(3, 64)], lambda b, x: b.loop(0, 2, [x], step))
    result = check_pass(hoist_prepare, module)
    assert len(ops_of(result, Generic)) == 1
    (weight,) = ops_of(result, Parameter)
    assert weight.array is None
    assert [port.name for port in result["prepare"].outputs] == [weight.name]


def test_a_padded_pack_is_hoisted():
    def program(b):
        return b.pack(parameter(b, WEIGHTS), Layout((0,), (256,), (0, 1)), b.constant(0, F32))

    assert ops_of(check_pass(hoist_prepare, build_module([], program)), Pack, "prepare")


def test_what_would_grow_or_is_free_stays():
    def program(b):
        weights, narrow = parameter(b, WEIGHTS), parameter(b, WEIGHTS.astype(np.float16), "half")
        return (
            *b.compute((64, 64, 8), [(weights, LOOPS[:2])], lambda _, x: x),
            *b.compute((64, 64), [(narrow, LOOPS[:2])], lambda b, x: b.convert(x, F32)),
            b.reshape(weights, [64 * 64]),
        )

    assert len(check_pass(hoist_prepare, build_module([], program)).functions) == 1
