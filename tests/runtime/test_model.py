import pickle

import numpy as np
import pytest

import tilewright
from tests.support.models import doubling, elementwise, ramp, shifted
from tests.support.programs import build_module, tensor
from tilewright import InputError
from tilewright.ir.dims import Symbol

N = Symbol("n")


@pytest.fixture(scope="module")
def model():
    def body(b, x, y):
        return elementwise(b, "addf", x, y), elementwise(b, "subf", x, y)

    return tilewright.compile(build_module([tensor(N, 3)] * 2, body))


def test_inputs_go_by_position_or_by_name(model):
    x, y = ramp(2, 3), np.ones((2, 3), np.float32)
    for results in (
        model.run([x, y]),
        model.run((x, y)),
        model.run({"input1": y, "input0": x}),
        model(x, y),
        model(x, input1=y),
        model.run_unchecked([x.ctypes.data, y.ctypes.data], [x.shape, y.shape]),
    ):
        np.testing.assert_array_equal(results, [x + y, x - y])


def test_the_signature_is_listed(model):
    assert model.inputs[1] == tilewright.TensorSpec("input1", ("n", 3), np.dtype("float32"))
    assert [spec.name for spec in model.outputs] == ["output0", "output1"]
    assert "'input0': float32[n, 3]" in repr(model)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([ramp(2, 3)], "expected 2 input.*found 1"),
        (ramp(2, 3), "a list of inputs.*found ndarray"),
        ({"input0": 0, "y": 0}, "unknown input 'y', missing input 'input1'"),
        ([ramp(2, 3), ramp(3)], r"'input1': expected shape \[n, 3\], found \[3\] \(rank 1, not 2"),
        ([ramp(2, 4), ramp(2, 3)], r"'input0': expected shape \[n, 3\], found \[2, 4\]"),
        ([ramp(2, 3), ramp(5, 3)], r"'input1'.*\[5, 3\], but n is 2 on axis 0 of 'input0'"),
    ],
)
def test_wrong_inputs_are_named(model, inputs, message):
    with pytest.raises(InputError, match=message):
        model.run(inputs)


def test_an_input_cannot_be_given_twice(model):
    with pytest.raises(InputError, match="twice"):
        model(ramp(2, 3), input0=ramp(2, 3))


@pytest.mark.parametrize("size", [0, 5, 20_000, 1_000_000])
def test_results_belong_to_the_caller(size):
    model = tilewright.compile(doubling(N))
    kept = [model(np.full(size, value, np.float32))[::2] for value in range(6)]
    del model
    for value, result in enumerate(kept):
        assert result.flags.writeable
        assert (result == 2 * value).all()


def test_the_memory_of_a_dropped_result_is_used_again():
    model, x = tilewright.compile(doubling(N)), ramp(1_000_000)
    addresses = set()
    for _ in range(10):
        result = model(x)
        addresses.add(result.ctypes.data)
    assert len(addresses) == 2


def test_a_pickle_holds_the_code_the_weights_and_the_choice_of_threads():
    weights = ramp(3000)
    model = pickle.loads(pickle.dumps(tilewright.compile(shifted(weights), threads=3)))
    assert model.threads == 3
    np.testing.assert_array_equal(model(np.ones((1, 3000))), [weights + 1])


def test_a_model_keeps_its_own_copy_of_the_weights():
    weights = np.ones(3000, np.float32)
    model = tilewright.compile(shifted(weights), cache=False)
    weights[:] = 7
    assert (model(np.zeros((1, 3000))) == 1).all()


def test_each_kernel_is_timed(model):
    times = model.time_kernels([ramp(1000, 3)] * 2, runs=3)
    assert len(times) == len(model.artifact.kernels) > 0
    assert all(time.calls == 3 and time.seconds > 0 for time in times)
