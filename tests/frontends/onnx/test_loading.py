import numpy as np
import onnx
import pytest

from tests.support.onnx_models import floats, interpreted, single
from tilewright.errors import ParseError
from tilewright.frontends.onnx import import_onnx

WEIGHTS = floats(2000)


def save(path, location, **entries):
    model, feed = single("Add", floats(2000, seed=1), WEIGHTS)
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return feed


def test_external_data_beyond_two_gigabytes(tmp_path):
    offset = 2**31 + 2
    feed = save(tmp_path / "model.onnx", "weights", offset=offset, length=WEIGHTS.nbytes)
    with open(tmp_path / "weights", "wb") as file:
        file.seek(offset)
        file.write(WEIGHTS.tobytes())
    np.testing.assert_array_equal(
        interpreted(tmp_path / "model.onnx", feed)[0], feed["x0"] + WEIGHTS
    )


@pytest.mark.parametrize("location", ["../secret", "{root}/secret", "link", "door/secret"])
def test_external_data_stays_inside_the_folder(tmp_path, location):
    (tmp_path / "secret").write_bytes(WEIGHTS.tobytes())
    path = tmp_path / "model" / "model.onnx"
    save(path, location.format(root=tmp_path))
    (path.parent / "link").symlink_to(tmp_path / "secret")
    (path.parent / "door").symlink_to(tmp_path)
    with pytest.raises(ParseError, match="outside the model's folder"):
        import_onnx(path)


@pytest.mark.parametrize("store", ["models--a--b/blobs", "blobs/7f"])
def test_the_hugging_face_cache(tmp_path, store):
    blob, data = tmp_path / "models--a--b/blobs/1", tmp_path / store / "2"
    feed = save(blob, "model.data")
    data.parent.mkdir(parents=True, exist_ok=True)
    data.write_bytes(WEIGHTS.tobytes())
    snapshot = tmp_path / "models--a--b/snapshots/main/onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to(blob)
    (snapshot / "model.data").symlink_to(data)
    np.testing.assert_array_equal(
        interpreted(snapshot / "model.onnx", feed)[0], feed["x0"] + WEIGHTS
    )


@pytest.mark.parametrize(
    ("location", "entries"),
    [
        ("absent", {}),
        ("short", {}),
        ("data", {"offset": -4}),
        ("data", {"offset": "x"}),
        ("data", {"length": 8}),
        (".", {}),
    ],
)
def test_damaged_external_data(tmp_path, location, entries):
    save(tmp_path / "model.onnx", location, **entries)
    (tmp_path / "short").write_bytes(b"1234")
    (tmp_path / "data").write_bytes(WEIGHTS.tobytes())
    with pytest.raises(ParseError, match="tensor 'x1'"):
        import_onnx(tmp_path / "model.onnx")


def test_bytes_have_no_folder(tmp_path):
    save(tmp_path / "model.onnx", "data")
    with pytest.raises(ParseError, match="pass the model's path"):
        import_onnx((tmp_path / "model.onnx").read_bytes())


@pytest.mark.parametrize("kept", [0, 40, 4000])
def test_a_truncated_file(kept):
    with pytest.raises(ParseError):
        import_onnx(single("Add", WEIGHTS, WEIGHTS)[0].SerializeToString()[:kept])


def test_a_tensor_with_too_few_bytes():
    model, _ = single("Add", WEIGHTS, WEIGHTS)
    model.graph.initializer[0].raw_data = b"1234"
    with pytest.raises(ParseError, match="tensor 'x1' is damaged"):
        import_onnx(model)
