"""Hands a source to its front end."""

import codecs
import json
import os
from dataclasses import dataclass, field, replace

import numpy as np
import xxhash

from tilewright import mlir
from tilewright.api.request import Request
from tilewright.api.sources import Format, Source, digest_file
from tilewright.codegen.legality import check_kernels
from tilewright.errors import InputError, ParseError
from tilewright.frontends.stablehlo import import_stablehlo, is_stablehlo
from tilewright.ir.core import Module
from tilewright.ir.scalar import Constant
from tilewright.ir.tensor import Parameter
from tilewright.mlir.bytecode import refuse_linalg_bytecode
from tilewright.transforms.entry import fix_shapes, select_entry

SNAPSHOT = "artifact"
"""The function that lets a module on buffers compile on: see `Build.snapshot`."""
_EXTERNAL_DATA = "external_data"


@dataclass(frozen=True, eq=False)
class ParsedModule(Module):
    """Remembers its text, from which any entry can be compiled. A changed copy does not."""

    source: Source | None = field(default=None, init=False, repr=False)

    def __str__(self) -> str:
        return mlir.print_module(self, weights=True, locations=False)


def import_module(request: Request) -> Module:
    """The source as a module whose one public function is `main`."""
    source, shapes, function = request.source, request.fixed_shapes(), request.function
    if source.format is Format.ARTIFACT:
        raise InputError(f"{source.name} is compiled already: give the model's source")
    if source.format is Format.ONNX:
        from tilewright.frontends.onnx import import_onnx

        module = import_onnx(source.content, shapes, request.values, request.overridden)
        return select_entry(module, function)
    if source.format is Format.MODULE:
        module = source.content
    elif is_stablehlo(content := _read_mlir(source)):
        module, function = import_stablehlo(content, source.name, function), None
    else:
        module = _parse_linalg(content, source.name, function)
    if is_snapshot(module):
        if shapes or function or SNAPSHOT not in (f.name for f in module.functions):
            raise InputError(
                f"{source.name} is lowered to loops: only the output of `--compile-to loops` can "
                "go on from there, and its entry and shapes cannot change"
            )
        return module
    module = select_entry(module, function)
    module = fix_shapes(module, shapes) if shapes else module
    if "phase" in module.metadata:
        check_kernels(module)
    return module


def is_snapshot(module: Module) -> bool:
    return module.metadata.get("phase") == "loops"


def parse_text(source: Source) -> Module:
    content = _read_mlir(source)
    if not is_stablehlo(content):
        module = _parse_linalg(content, source.name)
    else:
        try:
            module = import_stablehlo(content, source.name)
        except InputError:
            # The front end imports one entry at a time, and `compile` has yet to say which.
            module = Module(())
    parsed = ParsedModule(module.functions, module.metadata)
    object.__setattr__(parsed, "source", source)
    return parsed


def detach_dependencies(module: Module, source: Source) -> tuple[Module, dict[str, str]]:
    """Take the absolute paths of external data out of the module, and hash those files."""
    if source.format is not Format.ONNX:
        return module, {}
    metadata, hashes = dict(module.metadata), {}
    for path in json.loads(metadata.pop(_EXTERNAL_DATA)):
        folder = source.content.parent
        name = os.path.relpath(path, folder)
        hashes[name] = digest_file(folder / name).hex()
    return replace(module, metadata=metadata), hashes


def digest_module(module: Module) -> bytes:
    digest = xxhash.xxh3_128(mlir.print_module(module).encode(errors="surrogatepass"))
    for function in module.functions:
        for op in function.body.walk():
            match op:
                case Constant(value=array) | Parameter(array=np.ndarray() as array):
                    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.digest()


def _read_mlir(source: Source) -> bytes:
    """StableHLO's bytecode, or text in UTF-8."""
    content = source.read()
    refuse_linalg_bytecode(content, source.name)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace").encode()
    return content.removeprefix(codecs.BOM_UTF8)


def _parse_linalg(content: bytes, name: str, function: str | None = None) -> Module:
    try:
        text = content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ParseError(f"{name}:{line}: expected MLIR text in UTF-8, found binary data") from None
    return mlir.parse(text, name, function)
