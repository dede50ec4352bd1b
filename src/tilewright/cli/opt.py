"""`tilewright opt`: run named passes on MLIR, and print the result."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tilewright.cli.terminal import printable, write_output
from tilewright.errors import Error, InputError

if TYPE_CHECKING:
    from tilewright.api.sources import Source
    from tilewright.ir.core import Module

_SEPARATOR = "// -----"


def opt(
    file: Annotated[str | None, typer.Argument(help="An MLIR file, or - for stdin.")] = None,
    passes: Annotated[
        str, typer.Option("--passes", "-p", help='As in "split-reduction{matmul=4},canonicalize".')
    ] = "",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write here instead of to stdout.")
    ] = None,
    split_input_file: Annotated[
        bool,
        typer.Option("--split-input-file", help=f"Treat each part between {_SEPARATOR} alone."),
    ] = False,
    remarks: Annotated[
        bool, typer.Option("--remarks", help="Say on stderr why a pass left an op alone.")
    ] = False,
    list_: Annotated[
        bool, typer.Option("--list", help="Show the passes and their options.")
    ] = False,
    print_ir_after_all: Annotated[
        bool, typer.Option("--print-ir-after-all", help="Print the IR on stderr after each step.")
    ] = False,
    locations: Annotated[
        bool, typer.Option("--print-locations", help="Print where each op came from.")
    ] = False,
    elide_weights: Annotated[
        bool, typer.Option("--elide-weights", help="Leave out the data of large constants.")
    ] = False,
) -> None:
    """Run passes on MLIR, and print the result."""
    from tilewright.api.importing import parse_text
    from tilewright.ir.rewrite import Remark
    from tilewright.mlir import print_module
    from tilewright.passes import parse_passes, run_passes

    if list_:
        typer.echo("\n".join(_describe_passes()))
        return
    if file is None:
        raise typer.BadParameter("give an MLIR file, or - for stdin", param_hint="FILE")
    try:
        steps = parse_passes(passes)
    except InputError as error:
        raise typer.BadParameter(str(error), param_hint="--passes") from None

    def observe(name: str, module: Module) -> None:
        typer.echo(
            f"// -----// IR after {name} //----- //\n{print_module(module, locations=locations)}",
            err=True,
        )

    def transform(source: Source) -> str:
        found: list[Remark] = []
        observer = observe if print_ir_after_all else None
        result = run_passes(parse_text(source), steps, remarks=found, observe=observer)
        for remark in dict.fromkeys(found) if remarks else ():
            place = remark.origin[0] if remark.origin else source.name
            typer.echo(printable(f"{place}: remark: {remark.reason}"), err=True)
        return (
            result
            if isinstance(result, str)
            else print_module(result, not elide_weights, locations)
        )

    texts, errors = [], []
    for part in _parts(file, split_input_file):
        try:
            texts.append(transform(part))
        except Error as error:
            texts.append("")
            errors.append(error)
    if not errors or (split_input_file and output is None):
        write_output(output, f"{_SEPARATOR}\n".join(texts))
    if errors:
        raise type(errors[0])("\n".join(map(str, errors)))


def _parts(file: str, split: bool) -> Iterator[Source]:
    from tilewright.api.sources import Format, Source, open_source

    source = (
        Source(Format.MLIR, "<stdin>", sys.stdin.buffer.read())
        if file == "-"
        else open_source(file)
    )
    if source.format is not Format.MLIR:
        raise InputError(
            f"{source.name} is not MLIR: `compile --compile-to import` prints it as such"
        )
    if not split:
        yield source
        return
    lines = 0
    for part in re.split(rb"(?m)^[ \t]*// -----[ \t\r]*$", source.read()):
        # Blank lines stand in for the parts before, so that errors give the line in the file.
        yield Source(Format.MLIR, source.name, b"\n" * lines + part)
        lines += part.count(b"\n")


def _describe_passes() -> Iterator[str]:
    from tilewright.passes import PASSES, spell

    width = max(map(len, PASSES))
    for name, entry in PASSES.items():
        yield f"{name:{width}}  {entry.summary}"
        if entry.options:
            options = " ".join(f"{key}={spell(value)}" for key, value in entry.options.items())
            yield f"{'':{width}}    {{{options}}}"
