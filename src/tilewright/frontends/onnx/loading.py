"""Reads ONNX files and their tensors, external data included."""

import math
import os
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from tilewright.errors import ParseError, UnsupportedError
from tilewright.frontends.library.dtypes import DType
from tilewright.frontends.onnx.limits import check_shape
from tilewright.ir.types import Array, Scalar

Source: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto


def load_model(source: Source) -> onnx.ModelProto:
    """The model without its external data."""
    name = "the model" if isinstance(source, bytes | onnx.ModelProto) else os.fspath(source)
    try:
        if isinstance(source, onnx.ModelProto):
            model = source
        else:
            model = onnx.ModelProto()
            model.ParseFromString(source if isinstance(source, bytes) else Path(name).read_bytes())
    except OSError as error:
        raise ParseError(f"cannot read {name}: {error.strerror}") from None
    except DecodeError:
        raise ParseError(f"{name} is damaged, or is not an ONNX file") from None
    if not model.graph.output or not model.opset_import:
        raise ParseError(f"{name} is not a whole ONNX model: it has no outputs or no opset")
    return model


def dtype_of(code: int) -> DType:
    """The dtype for one of ONNX's element types."""
    if not code or code not in onnx.TensorProto.DataType.values():
        raise ParseError(f"{code} is not an ONNX element type")
    try:
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code))
        Scalar.of(dtype)
    except KeyError:
        name = onnx.TensorProto.DataType.Name(code).lower()
        raise UnsupportedError(f"the element type {name} is not supported") from None
    return dtype


class TensorReader:
    """Turns tensors into arrays. External data is mapped, and only from the model's folder."""

    def __init__(self, source: Source) -> None:
        self._model = None if isinstance(source, bytes | onnx.ModelProto) else Path(source)
        self.files: dict[Path, Array] = {}

    def read(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        sparse = isinstance(tensor, onnx.SparseTensorProto)
        name = tensor.values.name if isinstance(tensor, onnx.SparseTensorProto) else tensor.name
        try:
            check_shape(tensor.dims)
            if min(tensor.dims, default=0) < 0:
                raise ValueError("a size is negative")
            if isinstance(tensor, onnx.SparseTensorProto):
                return self._densify(tensor)
            dtype = dtype_of(tensor.data_type)
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                return self._read_external(tensor, dtype)
            return numpy_helper.to_array(tensor)
        except (ValueError, IndexError, MemoryError) as error:
            raise ParseError(f"{'sparse ' * sparse}tensor {name!r} is damaged: {error}") from None
        except UnsupportedError as error:
            raise UnsupportedError(f"tensor {name!r}: {error}") from None

    def _densify(self, tensor: onnx.SparseTensorProto) -> Array:
        values, indices = self.read(tensor.values), self.read(tensor.indices)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        if indices.ndim == 2:
            dense[tuple(indices.T)] = values
        else:
            dense.flat[indices] = values
        return dense

    def _read_external(self, tensor: onnx.TensorProto, dtype: DType) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        data = self._map(entries.get("location", ""), tensor.name)
        bits = 4 if Scalar.of(dtype) is Scalar.I4 else 8 * dtype.itemsize
        start, length = int(entries.get("offset", 0)), (math.prod(tensor.dims) * bits + 7) // 8
        if start < 0 or start + length > data.size or int(entries.get("length", length)) < length:
            raise ValueError(f"its {length} bytes at {start} are not in {entries['location']!r}")
        raw = data[start : start + length]
        if bits == 4:
            packed = helper.make_tensor("", tensor.data_type, tensor.dims, raw.tobytes(), raw=True)
            return numpy_helper.to_array(packed)
        return raw.view(dtype).reshape(tensor.dims)

    def _map(self, location: str, name: str) -> Array:
        place = f"tensor {name!r} has its data in {location!r}"
        if self._model is None:
            raise ParseError(f"{place}: pass the model's path, so that the file can be found")
        try:
            named = (self._model.parent / location).absolute()
            path = named.resolve()
            inside = any(path.is_relative_to(folder) for folder in _data_folders(self._model))
            if os.path.isabs(location) or ".." in Path(location).parts or not inside:
                raise ParseError(f"{place}, which is outside the model's folder")
            if not path.is_file():
                raise ParseError(f"{place}, but there is no such file")
            if named not in self.files:
                empty = path.stat().st_size == 0
                data = np.empty(0, np.uint8) if empty else np.memmap(path, np.uint8, "r")
                self.files[named] = np.asarray(data)
        except (OSError, RuntimeError) as error:
            raise ParseError(f"{place}, which cannot be read: {error}") from None
        return self.files[named]


def _data_folders(model: Path) -> list[Path]:
    """The model's folder. In the Hugging Face cache, also the stores that its links lead to."""
    folders = [model.parent.resolve(), model.resolve().parent]
    for ancestor in folders[0].parents:
        repository = ancestor.parent
        if ancestor.name == "snapshots" and repository.name.startswith("models--"):
            folders += [repository / "blobs", repository.parent / "blobs"]
    return folders
