import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.support.commands import PAIR, command, succeed, write_onnx
from tilewright import InputError, TensorSpec
from tilewright.cli.tensors import read_tensors

X, Y = "2x2xf32=1 2 4 3", "2x2xf32=10"
PRINTED = "2x2xf32=[11 12][14 13]\n2xi64=1 0\n"
ARRAY = np.float32([[1, 2], [4, 3]])


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_onnx("pair.onnx", PAIR)


def arguments(*inputs):
    return ["run", "pair.onnx", *(part for text in inputs for part in ("--input", text))]


@pytest.mark.parametrize("inputs", [(X, Y), (f"y={Y}", f"x={X}"), (f"y={Y}", X)])
def test_inputs_in_order_or_by_name(inputs):
    assert succeed(*arguments(*inputs)) == PRINTED


@pytest.mark.parametrize(
    "array",
    [ARRAY, ARRAY.astype(">f4"), np.asfortranarray(ARRAY), np.float64(ARRAY), np.int64(ARRAY)],
)
def test_npy_files_as_people_save_them(array):
    np.save("a=b.npy", array)
    assert succeed(*arguments("@a=b.npy", Y)) == PRINTED


def test_npz_files_by_name_or_in_order():
    tens = np.full((2, 2), 10)
    np.savez_compressed("named.npz", y=tens, x=ARRAY)
    np.savez("plain.npz", ARRAY, tens)
    for inputs in (["@named.npz"], ["@plain.npz"], ["x=@named.npz", Y]):
        assert succeed(*arguments(*inputs)) == PRINTED


def test_bfloat16_passes_through_npy_files():
    write_onnx("pair.onnx", "g (bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }")
    np.save("x.npy", np.array([1.5, -2], ml_dtypes.bfloat16))
    succeed(*arguments("@x.npy"), "--output", "@y.npy")
    assert succeed(*arguments("@y.npy"), "--expected-output", "@x.npy") == "2xbf16=1.5 -2\n"


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ([X], "missing input 'y'"),
        ([X, Y, Y], "has 2 input(s)"),
        ([X, f"z={Y}"], "unknown input 'z'"),
        ([f"x={X}", f"x={Y}"], "given twice"),
        ([X, "2x3xf32=1"], "expected shape"),
        ([X, "2x2xf32=1 2"], "input 'y': expected 4 values"),
        ([X, "@missing.npy"], "cannot read missing.npy"),
        ([X, "@short.npy"], "cannot read short.npy"),
        ([X, "@objects.npy"], "holds Python objects"),
        ([X, "@pickle.npy"], "not an .npy or .npz file"),
        ([X, "@text.npy"], "input 'y'"),
    ],
)
def test_bad_inputs(inputs, reason):
    np.save("short.npy", ARRAY)
    Path("short.npy").write_bytes(Path("short.npy").read_bytes()[:-3])
    np.save("objects.npy", np.array([Touch()]))
    np.save("text.npy", np.full((2, 2), "a"))
    Path("pickle.npy").write_bytes(pickle.dumps(Touch()))
    status, out, err = command(*arguments(*inputs))
    assert (status, out) == (1, "")
    assert reason in err
    assert not Path("unpickled").exists()


def mutated(content, alphabet, rng):
    content = list(content)
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(len(content) + 1)
        content[at : at + rng.integers(3)] = [alphabet[rng.integers(len(alphabet))]]
    return content


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["text", "npy", "npz"])
def test_a_mutated_input_is_read_or_refused(kind):
    rng, specs = np.random.default_rng(0), [TensorSpec("x", ("n", 2), ARRAY.dtype)]
    np.save("x.npy", ARRAY)
    np.savez_compressed("x.npz", x=ARRAY)
    texts = X, "x=2xui4=1 0xf", "0xi1=@/dev/null", "bf16=-inf", "@x.npy", "1e3"
    words = [*"x=@~[],.-e0\0\n٣\udc80", "", "9" * 18 + "x", "1x" * 70, "9" * 5000, "f16", "i64"]
    refused = 0
    for case in range(600):
        if kind == "text":
            text = "".join(mutated(texts[case % len(texts)], words, rng))
        else:
            text = f"@mutant.{kind}"
            alphabet = [*range(256), *b"(),'[]{}09-" * 20]
            Path(text[1:]).write_bytes(
                bytes(mutated(Path(f"x.{kind}").read_bytes(), alphabet, rng))
            )
        try:
            read_tensors([text], specs)
        except InputError:
            refused += 1
    assert 0 < refused < 600


def test_outputs():
    assert succeed(*arguments(X, Y), "--output", "@sum.out", "--output", "-") == "2xi64=1 0\n"
    assert succeed(*arguments(X, Y), "--output", "best=@best.npy", "--output", "@all.npz") == ""
    assert np.array_equal(np.load("sum.out"), ARRAY + 10)
    assert np.load("best.npy").tolist() == np.load("all.npz")["best"].tolist() == [1, 0]
    succeed(*arguments(X, Y), "--expected-output", "@all.npz")
    assert command(*arguments(X, Y), "--output", "@no/folder.npy").status == 1
    assert command(*arguments(X, Y), "--output", "@a.npy", "--output", "@a.npy").status == 2


@pytest.mark.parametrize(
    ("x", "expected", "reason"),
    [
        (X, "2x2xf32=11.0002 12 14 13", None),
        (X, "2x2xf32=11 12 14.001 13", "1 of 4 elements differ; at [1, 0], expected 14.001"),
        (X, "4xf32=11 12 14 13", "expected 4xf32, found 2x2xf32"),
        (X, "best=2xi64=1 1", "output 'best'"),
        (X, "2x2xf32=nan", "4 of 4"),
        ("2x2xf32=nan inf 1 1", "2x2xf32=nan inf 11 11", None),
    ],
)
def test_expected_output(x, expected, reason):
    status, _, err = command(*arguments(x, Y), "--expected-output", expected)
    assert status == (reason is not None)
    assert (reason or "") in err
