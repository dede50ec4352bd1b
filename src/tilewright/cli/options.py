"""The options that several commands share, and the compilation that they ask for."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tilewright.api import Model, compile_request
from tilewright.api.request import Request
from tilewright.api.sources import open_source
from tilewright.cli.terminal import progress


class Level(StrEnum):
    highest = "highest"
    high = "high"


ModelPath = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL", readable=False, help="An .onnx, .mlir, .mlirbc, .pt2 or .twm file."
    ),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape", metavar="NAME=SIZES", help="Fix an input (x=1x128) or a symbol (batch_size=1)."
    ),
]
Function = Annotated[
    str | None, typer.Option("--function", metavar="NAME", help="The entry of an MLIR module.")
]
FastMath = Annotated[bool, typer.Option("--fast-math", help="Use a cheaper exp and its relatives.")]
Precision = Annotated[
    Level, typer.Option("--precision", help="high allows contractions at the accuracy of TF32.")
]
Disabled = Annotated[
    list[str] | None, typer.Option("--disable-pass", metavar="PASS", help="Skip an optional pass.")
]
NoCache = Annotated[bool, typer.Option("--no-cache", help="Leave the compile cache alone.")]
Threads = Annotated[
    int | None,
    typer.Option("--threads", min=1, metavar="N", help="By default, all that the process may use."),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        metavar="[NAME=]VALUE",
        help='An input: "2x2xf32=1 2 3 4", one value for all elements, @x.npy, or @all.npz.',
    ),
]
Seconds = Annotated[
    float, typer.Option("--seconds", min=0, max=3600, metavar="S", help="How long to time for.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def make_request(
    model: Path,
    shapes: Sequence[str] | None,
    function: str | None,
    fast_math: bool,
    precision: Level,
    disabled: Sequence[str] | None,
    no_cache: bool = False,
    target: str = "host",
) -> Request:
    sizes = dict(map(_parse_shape, shapes or ()))
    skipped = frozenset(name for names in disabled or () for name in names.split(","))
    if skipped:
        from tilewright.pipeline import OPTIONAL

        for name in sorted(skipped):
            require_choice("--disable-pass", name, sorted(OPTIONAL))
    return Request(
        open_source(model),
        shapes=sizes or None,
        function=function,
        target=target,
        fast_math=fast_math,
        precision=precision.value,
        cache=not no_cache,
        disabled=skipped,
    )


def compile_with_progress(request: Request, threads: int | None) -> Model:
    with progress(f"Compiling {request.source.name}") as step:
        return compile_request(replace(request, observe=step), threads)


def require_choice(option: str, given: str, choices: Collection[str]) -> None:
    if given not in choices:
        message = f"{given!r} is not one of {', '.join(choices)}"
        raise typer.BadParameter(message, param_hint=option)


def _parse_shape(text: str) -> tuple[str, int | tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    if not name or not re.fullmatch(r"[0-9]{1,18}([x,][0-9]{1,18})*", sizes):
        message = f"expected NAME=1x128 or SYMBOL=1, found {text!r}"
        raise typer.BadParameter(message, param_hint="--shape")
    shape = tuple(map(int, re.split("[x,]", sizes)))
    return name, shape if len(shape) > 1 else shape[0]
