import codecs
import pickle
import platform

import numpy as np
import onnx
import pytest

import tilewright
from tests.support.models import adding_onnx, onnx_model, ramp
from tilewright import InputError, ParseError, mlir, pipeline, targets
from tilewright.api.build import Build
from tilewright.frontends.onnx import import_onnx

TEXT = """
func.func @square(%x: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %y = arith.mulf %x, %x : tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}
"""
TWO_ENTRIES = TEXT + TEXT.replace("square", "prepare").replace("mulf", "addf")
WEIGHTS = np.random.default_rng(0).standard_normal((48, 40)).astype(np.float32)
MATMUL = onnx_model([("MatMul", "xw", "y")], {"x": ("float32", ["n", 48])}, "y", {"w": WEIGHTS})


def test_onnx_comes_as_a_path_as_bytes_or_as_a_message(tmp_path):
    proto = adding_onnx(3)
    content = proto.SerializeToString()
    for name in ("Mein Modell ä.ONNX", "no_extension"):
        (tmp_path / name).write_bytes(content)
    for source in (proto, content, bytearray(content), *tmp_path.iterdir(), str(tmp_path / name)):
        assert tilewright.compile(source)(np.zeros((2, 2000))).max() == 3


@pytest.mark.parametrize(
    "content",
    [TEXT.encode(), codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode(), TEXT.encode("utf-16")],
    ids=["plain", "windows", "utf-16"],
)
def test_mlir_comes_as_a_path_as_bytes_or_parsed(tmp_path, content):
    (tmp_path / "f.MLIR").write_bytes(content)
    for source in (tmp_path / "f.MLIR", content, tilewright.parse(content)):
        assert tilewright.compile(source)([[2, 3]]).tolist() == [[4, 9]]


def test_the_entry_is_chosen_by_name():
    module = tilewright.parse(TWO_ENTRIES)
    assert tilewright.compile(module, function="square")([[1, 3]]).tolist() == [[1, 9]]
    assert tilewright.compile(module, function="prepare")([[1, 3]]).tolist() == [[2, 6]]
    for function in (None, "cube"):
        with pytest.raises(InputError, match="'square', 'prepare'"):
            tilewright.compile(module, function=function)


def test_shapes_are_fixed_by_input_or_by_symbol():
    module = tilewright.parse(TEXT)
    (spec,) = tilewright.compile(module).inputs
    for shapes in ({spec.name: np.array([5, 2])}, {spec.shape[0]: 5}):
        assert tilewright.compile(module, shapes=shapes).outputs[0].shape == (5, 2)
    for shapes in ({"z": 1}, {spec.name: (5,)}, {spec.name: (5, 3)}, {spec.name: (-1, 2)}, [5]):
        with pytest.raises(InputError):
            tilewright.compile(module, shapes=shapes)


@pytest.mark.parametrize("option", ["target", "precision", "threads"])
def test_a_wrong_option_is_named(option):
    with pytest.raises(InputError, match=rf"{option}.*'best'"):
        tilewright.compile(TEXT.encode(), **{option: "best"})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf" + b"\n" * 40 + b"<!DOCTYPE html><html>", "HTML page"),
        (b"PK\x03\x04", "zip archive"),
        (pickle.dumps({"weight": 1}), "a Python pickle"),
        (b"<!-- saved from url -->\n<html>", "HTML page"),
        (b"\x08\x09\xff\xff", "model"),
    ],
)
@pytest.mark.parametrize("suffix", [".onnx", ".mlir", ".twm"])
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, content, message, suffix):
    path = tmp_path / f"model{suffix}"
    path.write_bytes(content)
    with pytest.raises(tilewright.Error, match=message):
        (tilewright.load if suffix == ".twm" else tilewright.compile)(path)


def test_other_sources_are_refused(tmp_path):
    for source, message in (
        (tmp_path / "absent", "No such"),
        (tmp_path, "directory"),
        (TEXT, "parse"),
    ):
        with pytest.raises(ParseError, match=message):
            tilewright.compile(source)
    with pytest.raises(InputError, match="cannot compile a list"):
        tilewright.compile([])


def test_a_model_for_another_cpu_is_packed_here_but_does_not_run(tmp_path):
    target = "aarch64" if platform.machine() == "x86_64" else "x86-64-v3"
    model = tilewright.compile(MATMUL, target=target)
    assert set(WEIGHTS.flat) <= set(model.artifact.weights.view(np.float32))
    model.save(tmp_path / "model.twm")
    for use in (lambda: model(ramp(1, 48)), lambda: tilewright.load(tmp_path / "model.twm")):
        with pytest.raises(tilewright.ArtifactError, match="this CPU is"):
            use()


@pytest.mark.parametrize("phase", pipeline.PHASES)
def test_compilation_resumes_after_any_phase(phase):
    module, options = import_onnx(MATMUL), pipeline.Options(targets.host())
    if phase == "loops":
        module = Build(module, options).snapshot()
    else:
        module = pipeline.lower(module, options, stop=phase)
    model = tilewright.compile(mlir.print_module(module, weights=True).encode())
    np.testing.assert_array_equal(model(x=np.eye(48)), WEIGHTS)


def test_a_rank_that_depends_on_a_value_is_compiled_at_the_call(tmp_path):
    inputs = {"x": ("float32", None), "a": ("int64", [1])}
    onnx.save(onnx_model([("Unsqueeze", "xa", "y")], inputs, "y"), tmp_path / "model.onnx")
    model = tilewright.compile(tmp_path / "model.onnx")
    (tmp_path / "model.onnx").unlink()
    for copy in (model, pickle.loads(pickle.dumps(model))):
        for shape, axis in (((2, 3), 0), ((2, 3), 2), ((4,), 1), ((2, 3), 0)):
            x = ramp(*shape)
            np.testing.assert_array_equal(copy(x, a=[axis]), np.expand_dims(x, axis), strict=True)
    with pytest.raises(tilewright.UnsupportedError, match="specialize"):
        model.save(tmp_path / "model.twm")
    model.specialize([x, [0]]).save(tmp_path / "model.twm")
