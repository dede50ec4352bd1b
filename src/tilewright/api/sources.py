"""Tells what a source is, and hashes it, without importing a front end."""

from __future__ import annotations

import codecs
import os
import sys
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

import xxhash

from tilewright.errors import InputError, ParseError
from tilewright.runtime.artifact import MAGIC
from tilewright.runtime.files import SNIFFED_BYTES, digest_rest, reading, refuse_impostor

_BYTECODE = b"ML\xefR"


class Format(Enum):
    ONNX = auto()
    MLIR = auto()
    """Linalg or StableHLO, as text or bytecode."""
    MODULE = auto()
    ARTIFACT = auto()


_SUFFIXES = {
    ".onnx": Format.ONNX,
    ".mlir": Format.MLIR,
    ".mlirbc": Format.MLIR,
    ".twm": Format.ARTIFACT,
}


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    format: Format
    name: str
    content: Any
    """A `Path`, bytes, an `onnx.ModelProto` or a `Module`."""

    @property
    def path(self) -> Path | None:
        return self.content if isinstance(self.content, Path) else None

    def read(self) -> bytes:
        if self.path is None:
            return bytes(self.content)
        with reading(self.path, ParseError) as file:
            return file.read()

    def digest(self) -> bytes | None:
        """A hash of the contents, or None if they cannot be hashed."""
        if self.path is not None:
            return digest_file(self.path)
        if isinstance(self.content, bytes):
            return xxhash.xxh3_128_digest(self.content)
        if self.format is Format.MODULE:
            from tilewright.api.importing import digest_module

            return digest_module(self.content)
        from google.protobuf.message import EncodeError

        try:
            return xxhash.xxh3_128_digest(self.content.SerializeToString(deterministic=True))
        except (EncodeError, ValueError):
            # A message of more than 2 GB cannot be written out.
            return None


def open_source(source: Any) -> Source:
    if isinstance(source, str | os.PathLike):
        return _open_path(os.fsdecode(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return _open_bytes(bytes(source), "<bytes>")
    if _is_instance(source, "onnx", "ModelProto"):
        return Source(Format.ONNX, "<ModelProto>", source)
    if _is_instance(source, "tilewright.ir.core", "Module"):
        return getattr(source, "source", None) or Source(Format.MODULE, "<module>", source)
    if _is_instance(source, "torch.export", "ExportedProgram"):
        from tilewright.frontends.torch.exported import import_exported

        return Source(Format.MODULE, "<ExportedProgram>", import_exported(source))
    from tilewright.frontends.stablehlo import jax_bytecode

    if (bytecode := jax_bytecode(source)) is not None:
        return Source(Format.MLIR, "<jax>", bytecode)
    raise InputError(
        f"cannot compile a {type(source).__name__}: expected a path, bytes, an onnx.ModelProto, "
        "a module from tilewright.parse, a JAX Lowered or Exported, or a torch ExportedProgram"
    )


def digest_file(path: Path) -> bytes:
    with reading(path, ParseError) as file:
        return digest_rest(file)


def _open_path(name: str) -> Source:
    if "func.func" in name and not os.path.exists(name):
        raise ParseError("a str is always a path: compile MLIR text as tilewright.parse(text)")
    with reading(name, ParseError) as file:
        if not file.seekable():
            return _open_bytes(file.read(), name)
        start = file.read(SNIFFED_BYTES)
        if name.lower().endswith(".pt2") and start.startswith(b"PK"):
            from tilewright.frontends.torch.archive import import_archive

            return Source(Format.MODULE, name, import_archive(file, name))
    return Source(_identify(start, name), name, Path(name).absolute())


def _open_bytes(content: bytes, name: str) -> Source:
    return Source(_identify(content[:SNIFFED_BYTES], name), name, content)


def _identify(start: bytes, name: str) -> Format:
    refuse_impostor(start, name, ParseError)
    if start.startswith(MAGIC):
        return Format.ARTIFACT
    if start.startswith((_BYTECODE, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return Format.MLIR
    is_text = all(byte >= 32 or byte in b"\t\n\r" for byte in start)
    return _SUFFIXES.get(Path(name).suffix.lower(), Format.MLIR if is_text else Format.ONNX)


def _is_instance(value: object, module: str, name: str) -> bool:
    """An instance can exist only if its module has been imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
