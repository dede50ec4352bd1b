"""All that decides what a compilation produces, and so the key of its entry in the cache."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
import xxhash

import tilewright
from tilewright.api.lazy import lazy
from tilewright.api.sources import Format, Source, digest_file
from tilewright.errors import InputError, ParseError
from tilewright.runtime.artifact import Artifact
from tilewright.runtime.cache import Cache
from tilewright.runtime.cpu import cpu_features, cpu_model
from tilewright.runtime.memory import Array

PRECISIONS = ("highest", "high")


@dataclass(frozen=True, eq=False)
class Request:
    source: Source
    shapes: Mapping[str, Any] | None = None
    function: str | None = None
    target: str = "host"
    fast_math: bool = False
    precision: str = "highest"
    cache: bool = True
    disabled: frozenset[str] = frozenset()
    """The names of passes to skip."""
    observe: Callable[[str, Any], None] | None = None
    """Called with each pass's name and the module after it, unless the cache has the result."""
    values: Mapping[str, Array] = field(default_factory=dict)
    """The inputs that the model is specialised to."""
    overridden: frozenset[str] = frozenset()
    """The ONNX inputs that the caller supplies although they have initializers."""

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise InputError(f"precision: expected one of {PRECISIONS}, found {self.precision!r}")
        if not isinstance(self.target, str):
            raise InputError(f"target: expected a name, found {self.target!r}")
        if not isinstance(self.shapes, Mapping | None):
            raise InputError(f"shapes: expected a mapping by name, found {self.shapes!r}")

    def options(self) -> str:
        shapes = sorted(repr(item) for item in self.fixed_shapes().items())
        values = [(name, x.shape, x.dtype, x.tobytes()) for name, x in self.values.items()]
        settings = self.function, self.target, bool(self.fast_math), self.precision
        return repr((shapes, settings, sorted(self.disabled), sorted(self.overridden), values))

    def fixed_shapes(self) -> dict[str, Any]:
        def plain(size: Any) -> Any:
            return size.tolist() if isinstance(size, np.ndarray | np.generic) else size

        shapes = {name: plain(given) for name, given in (self.shapes or {}).items()}
        return {
            k: tuple(map(plain, v)) if isinstance(v, list | tuple) else v for k, v in shapes.items()
        }

    @lazy
    def digest(self) -> bytes | None:
        return self.source.digest() if self.cache else None

    @lazy
    def key(self) -> str | None:
        """None if the result is not to be cached."""
        if self.digest is None:
            return None
        cpu = (cpu_model(), sorted(cpu_features())) if self.target == "host" else None
        # The messages of run-time checks may hold the name of an MLIR file.
        name = Path(self.source.name).name if self.source.format is Format.MLIR else None
        parts = self.digest, name, self.options(), platform.machine(), cpu, compiler_identity()
        return xxhash.xxh3_128_hexdigest(repr(parts).encode())

    def fetch(self) -> Artifact | None:
        artifact = Cache.from_environment().fetch(self.key) if self.key else None
        return artifact if artifact and self.has_files(artifact.dependencies) else None

    def has_files(self, dependencies: Mapping[str, str]) -> bool:
        """Whether the files beside the source still have these hashes."""
        path = self.source.path
        try:
            return all(
                path is not None and digest_file(path.parent / name).hex() == digest
                for name, digest in dependencies.items()
            )
        except ParseError:
            return False


def compiler_identity() -> str:
    return f"{tilewright.__version__} {llvmlite.__version__} {sys.version} {_package_digest()}"


@cache
def _package_digest() -> str:
    """Changes with any edit to the package, since a checkout's version does not."""
    digest, chunk = xxhash.xxh3_128(), memoryview(bytearray(1 << 16))
    folders = [os.path.dirname(tilewright.__file__)]
    # Every start waits for this, and `os.walk` and file objects would double its time.
    for folder in folders:
        for name in sorted(os.listdir(folder)):
            if name.endswith((".py", ".ll")):
                descriptor, count = os.open(f"{folder}/{name}", os.O_RDONLY), len(chunk)
                while count == len(chunk):
                    count = os.readv(descriptor, [chunk])
                    digest.update(chunk[:count])
                os.close(descriptor)
            elif name != "__pycache__" and os.path.isdir(path := f"{folder}/{name}"):
                folders.append(path)
    return digest.hexdigest()
