"""A compiled model as data, and the .twm file that holds it. docs/artifact.md has the format."""

import json
import mmap
import os
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash

from tilewright.dtypes import dtype_named
from tilewright.errors import ArtifactError
from tilewright.runtime import abi
from tilewright.runtime.files import SNIFFED_BYTES, digest_rest, reading, refuse_impostor, replacing
from tilewright.runtime.memory import Array, Block, prefer_huge_pages
from tilewright.runtime.signature import MAX_RANK, TensorSpec

MAGIC = b"\x89TWM\r\n\x1a\n"
VERSION = 1

_PREFIX = struct.Struct("<8sQ16s")
"""The magic, the version, and the hash of all that follows."""
_SIZES = struct.Struct("<3Q")
"""The lengths of the header, the code and the weights."""
_MAX_SCRATCH = 1 << 20


@dataclass(frozen=True, eq=False, repr=False)
class Artifact:
    target: str
    machine: str
    features: tuple[str, ...]
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    scratch: int
    """How many scratch buffers the context must supply."""
    kernels: tuple[tuple[str, ...], ...]
    """The source locations of each timed call."""
    code: bytes
    offsets: tuple[int, ...] = ()
    """Where each entry of the weights table lies in `weights`."""
    weights: Array = field(default_factory=lambda: np.empty(0, np.uint8))
    metadata: Mapping[str, str] = field(default_factory=dict)
    dependencies: Mapping[str, str] = field(default_factory=dict)
    """The hashes of the files that the source refers to, by their paths from its folder."""
    runtime: Mapping[str, str] = field(default_factory=dict)
    """The `Bridge.saved` of the process that compiled the model. A loader can do without."""

    def weight_arrays(self) -> list[Array]:
        return [self.weights[offset:] for offset in self.offsets]

    def encode(self) -> list[bytes | memoryview]:
        """The pieces of the file, in order."""
        header = json.dumps(_header(self)).encode()
        start = _SIZES.pack(len(header), len(self.code), len(self.weights)) + header + self.code
        padding = bytes(-(_PREFIX.size + len(start)) % abi.ALIGNMENT)
        digest = xxhash.xxh3_128(start + padding)
        digest.update(self.weights.data)
        return [_PREFIX.pack(MAGIC, VERSION, digest.digest()) + start + padding, self.weights.data]


def write_artifact(artifact: Artifact, path: str | os.PathLike[str], private: bool = False) -> None:
    try:
        with replacing(path, private) as file:
            file.writelines(artifact.encode())
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ArtifactError(f"cannot write {os.fspath(path)}: {reason}") from None


def read_artifact(path: str | os.PathLike[str]) -> Artifact:
    """The weights are mapped, so that all processes that load the file share them."""
    name = os.fspath(path)
    with reading(path, ArtifactError) as file:
        expected = _expected_digest(file.read(SNIFFED_BYTES), name)
        file.seek(_PREFIX.size)
        if digest_rest(file) != expected:
            raise ArtifactError(f"{name} is damaged: its contents do not match its checksum")
        pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    prefer_huge_pages(pages)
    return _parse(np.frombuffer(pages, np.uint8), name)


def decode(content: bytes, name: str = "the compiled model") -> Artifact:
    expected = _expected_digest(content[:SNIFFED_BYTES], name)
    if xxhash.xxh3_128_digest(memoryview(content)[_PREFIX.size :]) != expected:
        raise ArtifactError(f"{name} is damaged: its contents do not match its checksum")
    image = Block(len(content)).array((len(content),), np.dtype(np.uint8))
    image[:] = np.frombuffer(content, np.uint8)
    return _parse(image, name)


def _expected_digest(prefix: bytes, name: str) -> bytes:
    refuse_impostor(prefix, name, ArtifactError)
    if len(prefix) < _PREFIX.size or not prefix.startswith(MAGIC):
        raise ArtifactError(f"{name} is not a compiled Tilewright model, or its start is damaged")
    _, version, digest = _PREFIX.unpack_from(prefix)
    if version != VERSION:
        raise ArtifactError(
            f"{name} has format version {version}, but this release reads only version {VERSION}"
        )
    return bytes(digest)


def _header(artifact: Artifact) -> dict[str, Any]:
    def ports(specs: tuple[TensorSpec, ...]) -> list[dict[str, Any]]:
        return [{"name": s.name, "shape": s.shape, "dtype": s.dtype.name} for s in specs]

    plain = "target machine features scratch kernels offsets metadata dependencies runtime".split()
    header = {name: getattr(artifact, name) for name in plain}
    return header | {"inputs": ports(artifact.inputs), "outputs": ports(artifact.outputs)}


def _parse(image: Array, name: str) -> Artifact:
    try:
        header_size, code_size, weights_size = _SIZES.unpack_from(image.data, _PREFIX.size)
        header_start = _PREFIX.size + _SIZES.size
        code_start = header_start + header_size
        code_end = code_start + code_size
        weights_start = code_end + -code_end % abi.ALIGNMENT
        if weights_start + weights_size != len(image):
            raise ValueError("its parts do not add up to its length")
        header = _typed(json.loads(image[header_start:code_start].tobytes()), dict)
        return Artifact(
            target=_typed(header["target"], str),
            machine=_typed(header["machine"], str),
            features=_each(header["features"], str),
            inputs=tuple(map(_spec, _each(header["inputs"], dict))),
            outputs=tuple(map(_spec, _each(header["outputs"], dict))),
            scratch=_count(header["scratch"], _MAX_SCRATCH),
            kernels=tuple(_each(names, str) for names in _each(header["kernels"], list)),
            code=image[code_start:code_end].tobytes(),
            offsets=tuple(_count(at, weights_size) for at in _each(header["offsets"], int)),
            weights=image[weights_start:],
            metadata=_texts(header["metadata"]),
            dependencies=_texts(header["dependencies"]),
            runtime={
                key: bytes.fromhex(code).hex()
                for key, code in _texts(header.get("runtime", {})).items()
            },
        )
    except (KeyError, ValueError, RecursionError, struct.error) as error:
        raise ArtifactError(f"{name} has a damaged header: {error}") from None


def _spec(port: dict[str, Any]) -> TensorSpec:
    shape = _each(port["shape"], int, str)
    _count(len(shape), MAX_RANK)
    return TensorSpec(_typed(port["name"], str), shape, dtype_named(_typed(port["dtype"], str)))


def _typed(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise ValueError(f"expected {kinds[0].__name__}, found {type(value).__name__}")
    return value


def _each(values: Any, *kinds: type) -> tuple[Any, ...]:
    return tuple(_typed(value, *kinds) for value in _typed(values, list))


def _texts(values: Any) -> dict[str, str]:
    return {key: _typed(text, str) for key, text in _typed(values, dict).items()}


def _count(value: Any, limit: int) -> int:
    if not 0 <= _typed(value, int) <= limit:
        raise ValueError(f"expected a number up to {limit}, found {value}")
    return int(value)
