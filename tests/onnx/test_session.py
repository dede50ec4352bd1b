import pickle
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import tilewright
from tests.support.onnx_models import floats, parse
from tilewright.onnx import InferenceSession, OrtValue, RunOptions, SessionOptions, exceptions

X = floats(2, 3)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    model = parse("""g (float[batch, ?] x, float[1] shift)
        => (float[batch, ?] moved, int64[2] shape)
        <float[1] shift = {2}> { moved = Add(x, shift) shape = Shape(x) }""")
    onnx.helper.set_model_props(model, {"author": "someone"})
    path = tmp_path_factory.mktemp("session") / "model.onnx"
    onnx.save(model, path)
    return path


@pytest.fixture(scope="module")
def session(path):
    options = SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return InferenceSession(str(path), options, providers=[("CPUExecutionProvider", {})])


@pytest.mark.parametrize("names", [None, [], ["moved", "shape"]])
def test_all_outputs(session, names):
    moved, shape = session.run(names, {"x": X}, RunOptions())
    np.testing.assert_array_equal(moved, X + 2)
    assert shape.tolist() == [2, 3]


def test_named_outputs_from_bytes(path):
    (shape,) = InferenceSession(path.read_bytes()).run(["shape"], {"x": X})
    assert shape.tolist() == [2, 3]


def test_an_initializer_that_is_an_input_can_be_fed(session):
    np.testing.assert_array_equal(session.run(None, {"x": X, "shift": np.float32([5])})[0], X + 5)
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], X + 2)


def test_sizes_of_one_name_may_differ_as_in_onnx_runtime():
    model = parse("g (float[n, n] x, float[n, 1] y) => (z) { z = Add(x, y) }")
    session = InferenceSession(model.SerializeToString())
    for x in (X[:, :2], X):
        np.testing.assert_array_equal(session.run(None, {"x": x, "y": X[:, :1]})[0], x + X[:, :1])
    with pytest.raises(exceptions.Fail, match="broadcast"):
        session.run(None, {"x": X, "y": floats(3, 1)})


def test_free_dimensions_that_the_model_lacks_are_ignored(path):
    options = SessionOptions()
    for name in ("batch", "other"):
        options.add_free_dimension_override_by_name(name, 2)
    assert InferenceSession(path, options).get_inputs()[0].shape == [2, None]


def test_descriptions_are_those_of_onnx_runtime(session, path):
    def describe(s):
        ports = *s.get_inputs(), *s.get_outputs(), *s.get_overridable_initializers()
        meta = s.get_modelmeta()
        return [(x.name, x.type, x.shape) for x in ports], meta.custom_metadata_map, meta.graph_name

    assert describe(session) == describe(onnxruntime.InferenceSession(path))


def test_io_binding(session):
    binding, place = session.io_binding(), OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32)
    binding.bind_ortvalue_input("x", OrtValue.ortvalue_from_numpy(X))
    binding.bind_output("shape")
    binding.bind_ortvalue_output("moved", place)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(place.numpy(), X + 2)
    assert binding.copy_outputs_to_cpu()[0].tolist() == [2, 3]


def test_a_session_pickles(session):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(session)).run(None, {"x": X})[0], X + 2)


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ((None, {}), ValueError),
        ((["other"], {"x": X}), exceptions.InvalidArgument),
        ((None, {"x": X, "other": X}), exceptions.InvalidArgument),
        ((None, {"x": X[0]}), exceptions.InvalidArgument),
        ((None, {"x": X}, RunOptions(terminate=True)), exceptions.Fail),
    ],
)
def test_bad_calls(session, arguments, kind):
    with pytest.raises(kind) as caught:
        session.run(*arguments)
    assert isinstance(caught.value, tilewright.Error)


def test_bad_files(tmp_path):
    with pytest.raises(exceptions.NoSuchFile):
        InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(exceptions.InvalidProtobuf):
        InferenceSession(b"\x08\xff")


def test_another_provider_warns(path):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = InferenceSession(path, providers=["CUDAExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_install_stands_in_for_the_module(path):
    script = """if True:
        import importlib.util, sys, tilewright.onnx
        tilewright.onnx.install()
        tilewright.onnx.install()
        import onnxruntime as ort
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        assert importlib.util.find_spec("onnxruntime")
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        session = ort.InferenceSession(sys.argv[1], options, ort.get_available_providers())
        print(type(session).__module__, session.run(None, {"x": [[1.0]]})[0])
    """
    printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert printed == "tilewright.onnx.session [[3.]]\n"


def test_install_comes_before_the_real_module():
    with pytest.raises(tilewright.InputError, match="imported already"):
        tilewright.onnx.install()
