"""`compile`, `load` and `parse`. The compiler is imported only when there is something to do."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tilewright.api.request import Request
from tilewright.api.sources import Format, Source, open_source
from tilewright.errors import InputError
from tilewright.runtime.artifact import decode, read_artifact
from tilewright.runtime.host import choose_threads, require_supported_system
from tilewright.runtime.memory import out_of_memory
from tilewright.runtime.model import Model
from tilewright.runtime.signature import TensorSpec

if TYPE_CHECKING:
    from tilewright.ir.core import Module

__all__ = ["Model", "TensorSpec", "compile", "load", "parse"]


def compile(
    source: object,
    *,
    shapes: Mapping[str, Any] | None = None,
    function: str | None = None,
    target: str = "host",
    threads: int | None = None,
    fast_math: bool = False,
    precision: str = "highest",
    cache: bool = True,
) -> Model:
    """Compile a model to native code.

    Args:
        source: A path (.onnx, .mlir or .mlirbc), the bytes of such a file, an `onnx.ModelProto`, a
            module from `parse`, a JAX `Lowered` or `Exported`, or a torch `ExportedProgram` or the
            path of its .pt2 file.
        shapes: Sizes to fix, by input (`{"x": (1, 128)}`) or by symbol (`{"batch_size": 1}`).
        function: The entry of an MLIR module; by default `main`, or the only public function.
        target: "host", "x86-64-v2", "x86-64-v3", "x86-64-v4" or "aarch64".
        threads: By default `TILEWRIGHT_THREADS`, or as many as the process may use.
        fast_math: Use cheaper, less exact versions of exp and its relatives.
        precision: "high" allows contractions at the accuracy of TF32.
        cache: Whether to use the compile cache.
    """
    request = Request(open_source(source), shapes, function, target, fast_math, precision, cache)
    return compile_request(request, threads)


def compile_request(request: Request, threads: int | None = None) -> Model:
    require_supported_system()
    choose_threads(threads)
    if request.source.format is Format.ARTIFACT:
        return _precompiled(request, threads)
    try:
        if artifact := request.fetch():
            return Model(artifact, threads)
        from tilewright.api.specializing import compile_or_defer

        return compile_or_defer(request, threads)
    except MemoryError as error:
        raise out_of_memory(error) from None


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Model:
    """Open a .twm file. It holds native code: trust it as you would a shared library."""
    require_supported_system()
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a .twm file, found {type(path).__name__}")
    model = Model(read_artifact(path), threads)
    model.link()
    return model


def parse(text: str | bytes, filename: str = "<string>") -> Module:
    """Read linalg or StableHLO text."""
    from tilewright.api.importing import parse_text

    if not isinstance(text, str | bytes):
        raise InputError(f"expected MLIR text, found {type(text).__name__}")
    content = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return parse_text(Source(Format.MLIR, filename, content))


def _precompiled(request: Request, threads: int | None) -> Model:
    source = request.source
    if request.options() != Request(source).options():
        raise InputError(f"{source.name} is compiled already, so its options cannot change")
    return (
        load(source.path, threads=threads) if source.path else Model(decode(source.read()), threads)
    )
