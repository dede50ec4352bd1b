import ml_dtypes
import numpy as np
import pytest

import tilewright
from tests.support.models import doubling, ramp
from tilewright import InputError, TensorSpec
from tilewright.runtime.inputs import as_array

BF16 = ml_dtypes.bfloat16


def convert(value, dtype):
    return as_array(TensorSpec("x", (), np.dtype(dtype)), value)


def test_any_layout_gives_the_same_result():
    model, x = tilewright.compile(doubling(4, 6)), ramp(4, 6)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(4, 6)
    layouts = [
        np.asfortranarray(x),
        x.repeat(2, axis=1)[:, ::2],
        x[::-1].copy()[::-1],
        x.astype(">f4"),
        x.astype(np.dtype("f4", metadata={"unit": "m"})),
        np.ma.masked_array(x),
        memoryview(x),
        x.tolist(),
        unaligned,
    ]
    for value in layouts:
        np.testing.assert_array_equal(model(value), 2 * x)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ([1, -128], np.int8),
        ([0, 1], np.bool_),
        ([True], np.float16),
        ([2**24], np.float32),
        (np.uint64([2**63 - 1]), np.int64),
        (np.int64([-(2**63)]), np.float32),
        ([0.5, np.inf, np.nan], np.float16),
        (np.array([1.5], BF16), np.float16),
        (np.float16([1.5]), BF16),
        ([-8, 7], ml_dtypes.int4),
        ([], np.int32),
    ],
)
def test_a_conversion_that_loses_no_integer_and_no_range_is_made(value, dtype):
    result = convert(value, dtype)
    assert result.dtype == dtype
    np.testing.assert_array_equal(result.astype(np.float64), np.asarray(value, np.float64))


@pytest.mark.parametrize(
    ("value", "dtype", "message"),
    [
        ([1.0], np.int64, "expected int64, found float64, and floats"),
        (np.array([1], BF16), np.bool_, "floats"),
        ([128], np.int8, "value 128 would change"),
        ([-1], np.uint64, "would change"),
        (np.uint64([2**63]), np.int64, "would change"),
        (np.int8([-1]), np.uint8, "would change"),
        ([2], np.bool_, "would change"),
        ([2**24 + 1], np.float32, "would change"),
        ([2**53 + 1], np.float64, "would change"),
        ([2**63 - 1], np.float64, "would change"),
        (np.uint64([2**64 - 1]), np.float32, "would change"),
        ([257], BF16, "would change"),
        ([70_000], np.float16, "would change"),
        ([8], ml_dtypes.int4, "would change"),
        ([1e39], np.float32, "would change"),
        (np.array([1e6], BF16), np.float16, "would change"),
        ([1j], np.float32, "found complex128"),
        (["1"], np.float32, "expected float32"),
        (None, np.float32, "found object"),
        ([[1], [1, 2]], np.float32, "cannot read a list"),
    ],
)
def test_any_other_is_refused(value, dtype, message):
    with pytest.raises(InputError, match=f"input 'x'.*{message}"):
        convert(value, dtype)


def test_dlpack_tensors_are_read():
    torch = pytest.importorskip("torch")
    x = torch.arange(6.0).reshape(2, 3)
    for tensor in (x.T, x.T.bfloat16(), x.T.clone().requires_grad_(), (x.T * -1j).conj().imag):
        np.testing.assert_array_equal(convert(tensor, np.float32), ramp(2, 3).T)
    with pytest.raises(InputError, match="cannot read a Tensor"):
        convert(x.to("meta"), np.float32)
