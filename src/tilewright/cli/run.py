"""`tilewright run`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from tilewright.cli import options
from tilewright.cli.literals import is_float, show_literal, show_number, show_type
from tilewright.cli.tensors import SKIPPED, assign, by_name, is_archive, read_tensors, save_archive
from tilewright.cli.terminal import check_destination, writing
from tilewright.errors import Error
from tilewright.runtime.memory import Array
from tilewright.runtime.signature import TensorSpec


def run(
    model: options.ModelPath,
    inputs: options.Inputs = None,
    outputs: Annotated[
        list[str] | None,
        typer.Option(
            "--output", metavar="[NAME=]@FILE", help="Save a result (@y.npy), or all (@y.npz)."
        ),
    ] = None,
    expected: Annotated[
        list[str] | None,
        typer.Option(
            "--expected-output", metavar="[NAME=]VALUE", help="Check a result. As for --input."
        ),
    ] = None,
    atol: Annotated[float, typer.Option(min=0, help="The check's absolute tolerance.")] = 1e-4,
    rtol: Annotated[float, typer.Option(min=0, help="The check's relative tolerance.")] = 1e-5,
    shape: options.Shapes = None,
    function: options.Function = None,
    threads: options.Threads = None,
    fast_math: options.FastMath = False,
    precision: options.Precision = options.Level.highest,
    disable_pass: options.Disabled = None,
    no_cache: options.NoCache = False,
) -> None:
    """Run a model once, and print, save or check its results."""
    request = options.make_request(
        model, shape, function, fast_math, precision, disable_pass, no_cache
    )
    compiled = options.compile_with_progress(request, threads)
    specs = compiled.outputs
    archives = [Path(os.path.expanduser(text[1:])) for text in outputs or () if is_archive(text)]
    places = _places([text for text in outputs or () if not is_archive(text)], specs)
    for path in (*archives, *filter(None, places.values())):
        check_destination(path, model)
    wanted = read_tensors(expected, specs, "output")
    results = compiled.run(by_name(read_tensors(inputs, compiled.inputs), compiled.inputs))

    for path in archives:
        save_archive(path, by_name(dict(enumerate(results)), specs))
    for position, place in sorted(places.items()) if outputs else enumerate([None] * len(specs)):
        if place is None:
            print(show_literal(results[position]))
        else:
            with writing(place) as file:
                np.save(file, results[position], allow_pickle=False)
    mismatches = [
        f"output {specs[position].name!r}: {difference}"
        for position, array in sorted(wanted.items())
        if (difference := compare(results[position], array, atol, rtol))
    ]
    if mismatches:
        raise Error("\n".join(mismatches))


def _places(texts: Sequence[str], specs: Sequence[TensorSpec]) -> Mapping[int, Path | None]:
    """Where each result goes. None is standard output."""
    places = {}
    for position, text in assign(texts, specs, "output").items():
        if text not in ("-", *SKIPPED) and not text.startswith("@"):
            raise typer.BadParameter(f"expected @FILE.npy, found {text!r}", param_hint="--output")
        if text not in SKIPPED:
            places[position] = None if text == "-" else Path(os.path.expanduser(text[1:]))
    paths = [path.resolve() for path in places.values() if path]
    if len(set(paths)) < len(paths):
        raise typer.BadParameter("two results cannot share an .npy file", param_hint="--output")
    return places


def compare(found: Array, expected: Array, atol: float, rtol: float) -> str | None:
    """How they differ, if they do. NaN equals NaN, and integers must be equal."""
    is_number = is_float(expected.dtype) or expected.dtype.name.startswith(("int", "uint", "bool"))
    if found.shape != expected.shape or not is_number:
        return f"expected {show_type(expected)}, found {show_type(found)}"
    if is_float(found.dtype):
        wide = found.astype(np.float64), expected.astype(np.float64)
        wrong = ~np.isclose(*wide, rtol=rtol, atol=atol, equal_nan=True)
    else:
        wrong = np.asarray(found != expected)
    if not wrong.any():
        return None
    first = np.unravel_index(wrong.argmax(), wrong.shape)
    return (
        f"{wrong.sum()} of {wrong.size} elements differ; at {list(map(int, first))}, "
        f"expected {show_number(expected[first])}, found {show_number(found[first])}"
    )
