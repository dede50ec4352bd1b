"""`tilewright compile`."""

import sys
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tilewright.api import compile_request
from tilewright.api.request import Request
from tilewright.cli import options
from tilewright.cli.terminal import check_destination, progress, write_output

if TYPE_CHECKING:
    from tilewright.ir.core import Module


class Emit(StrEnum):
    twm = "twm"
    llvm = "llvm"
    asm = "asm"
    library = "library"


_SUFFIXES = {".ll": Emit.llvm, ".s": Emit.asm, ".so": Emit.library}


def compile_model(
    model: options.ModelPath,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            readable=False,
            help="By default NAME.twm or libNAME.so, and standard output for text.",
        ),
    ] = None,
    shape: options.Shapes = None,
    function: options.Function = None,
    target: Annotated[
        str, typer.Option(metavar="CPU", help="host, x86-64-v2, x86-64-v3, x86-64-v4 or aarch64.")
    ] = "host",
    fast_math: options.FastMath = False,
    precision: options.Precision = options.Level.highest,
    emit: Annotated[
        Emit | None, typer.Option(help="By default twm, unless the output ends in .ll, .s or .so.")
    ] = None,
    compile_to: Annotated[
        str | None,
        typer.Option(metavar="PHASE", help="Stop after a phase, and print MLIR that compiles on."),
    ] = None,
    print_ir_after_all: Annotated[
        bool, typer.Option("--print-ir-after-all", help="Print each pass's IR to standard error.")
    ] = False,
    disable_pass: options.Disabled = None,
    no_cache: options.NoCache = False,
) -> None:
    """Compile a model to a .twm file, a C library, LLVM IR or assembly."""
    from tilewright.pipeline import PHASES
    from tilewright.targets import TARGETS

    options.require_choice("--target", target, ("host", *TARGETS))
    if compile_to is not None:
        options.require_choice("--compile-to", compile_to, (*PHASES, "llvm"))
        if emit:
            raise typer.BadParameter("it cannot go with --emit", param_hint="--compile-to")
    elif emit is None:
        emit = _SUFFIXES.get(output.suffix if output else "", Emit.twm)
    if emit in (Emit.twm, Emit.library):
        output = output or Path(f"{model.stem}.twm" if emit is Emit.twm else f"lib{model.stem}.so")
        if str(output) == "-":
            raise typer.BadParameter(f"--emit {emit} needs a file", param_hint="--output")
    fresh = no_cache or print_ir_after_all
    request = options.make_request(
        model, shape, function, fast_math, precision, disable_pass, fresh, target
    )
    if output:
        check_destination(output, model)
    with progress(f"Compiling {model}", shown=not print_ir_after_all) as step:
        request = replace(request, observe=_print_ir if print_ir_after_all else step)
        if output and emit is Emit.twm:
            return compile_request(request).save(output)
        if output and emit is Emit.library:
            return _write_library(request, output)
        text = _as_text(request, emit, compile_to)
    return write_output(output, text)


def _write_library(request: Request, output: Path) -> None:
    from tilewright.codegen.library import require_linker, write_library

    require_linker()
    write_library(compile_request(request).artifact, output)


def _as_text(request: Request, emit: Emit | None, phase: str | None) -> str:
    from tilewright import mlir, pipeline
    from tilewright.api.build import Build, options_of
    from tilewright.api.importing import detach_dependencies, import_module
    from tilewright.codegen.link import assembly

    module, _ = detach_dependencies(import_module(request), request.source)
    settings = options_of(request)
    if phase == "loops":
        return mlir.print_module(Build(module, settings, request.observe).snapshot(), weights=True)
    if phase in pipeline.PHASES:
        lowered = pipeline.lower(module, settings, stop=phase, observe=request.observe)
        return mlir.print_module(lowered, weights=True)
    text = Build(module, settings, request.observe).llvm
    return assembly(text, settings.target) if emit is Emit.asm else text


def _print_ir(name: str, module: "Module") -> None:
    from tilewright.mlir import print_module

    print(f"// -----// IR after {name} //----- //\n{print_module(module)}", file=sys.stderr)
