import ml_dtypes
import numpy as np
import pytest

from tilewright.cli.literals import parse_literal, show_literal
from tilewright.errors import InputError

F32 = np.dtype(np.float32)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2x2xf32=1 2 3 4", np.float32([[1, 2], [3, 4]])),
        ("2x2xf32=[1, 2][3, 4]", np.float32([[1, 2], [3, 4]])),
        ("2x3xi64=7", np.full((2, 3), 7)),
        ("3xf16", np.zeros(3, np.float16)),
        ("f64=-1e-3", np.array(-1e-3)),
        ("2.5", np.array(2.5, np.float32)),
        ("3xf32=nan -inf 0", np.float32([np.nan, -np.inf, 0])),
        ("2xi1=true 0", np.array([True, False])),
        ("ui64=18446744073709551615", np.array(2**64 - 1, np.uint64)),
        ("2xbf16=1.5 -2", np.array([1.5, -2], ml_dtypes.bfloat16)),
        ("0x3xi32=", np.zeros((0, 3), np.int32)),
    ],
)
def test_reads_and_prints(text, expected):
    for spelling in (text, show_literal(expected)):
        found = parse_literal(spelling, F32)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("2x2xf32=1 2 3", "expected 4 values or one, found 3"),
        ("2xf32=", "found 0"),
        ("2xi32=1 2.5", "'2.5' is not a value of i32"),
        ("i8=128", "out of the range"),
        ("ui8=-1", "out of the range"),
        ("f16=1e9", "out of the range"),
        ("2xf33=1", "a tensor such as"),
        ("x.npy", "@FILE.npy"),
        ("99999999999x99999999999xf32=1", "too large"),
    ],
)
def test_refuses(text, reason):
    with pytest.raises(InputError, match=reason):
        parse_literal(text, F32)


def test_a_signless_type_takes_the_sign_of_the_input():
    assert parse_literal("i8=200", np.dtype(np.uint8)) == 200


def test_raw_bytes(tmp_path):
    np.int16([1, -2]).tofile(tmp_path / "x.bin")
    assert parse_literal(f"2xi16=@{tmp_path}/x.bin", F32).tolist() == [1, -2]
    with pytest.raises(InputError, match="expected 6 raw bytes, found 4"):
        parse_literal(f"3xi16=@{tmp_path}/x.bin", F32)


def test_printed_form():
    assert show_literal(np.float32([[121, 228]])) == "1x2xf32=[121 228]"
    assert show_literal(np.float32([0.1, 1e20])) == "2xf32=0.1 1e+20"
    assert show_literal(np.arange(4, dtype=np.uint8).reshape(2, 1, 2)) == "2x1x2xui8=[[0 1]][[2 3]]"
    long = show_literal(np.zeros((1000, 1000), np.int32))
    assert long.endswith("0 ...")
    assert len(long) < 1000
