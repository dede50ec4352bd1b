"""`tilewright profile`."""

import shutil
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilewright.api import Model, compile_request
from tilewright.api.request import Request
from tilewright.api.sources import Format
from tilewright.cli import options
from tilewright.cli.literals import show_type
from tilewright.cli.tensors import make_up, read_tensors
from tilewright.cli.terminal import (
    check_destination,
    duration,
    print_json,
    printable,
    progress,
    write_output,
)
from tilewright.errors import UnsupportedError
from tilewright.runtime.inputs import conform

if TYPE_CHECKING:
    from tilewright.profiling.profile import KernelProfile, Profile
    from tilewright.profiling.trace import Trace


def profile(
    model: options.ModelPath,
    inputs: options.Inputs = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", readable=False, help="Also write a report page.")
    ] = None,
    as_json: options.Json = False,
    top: Annotated[
        int, typer.Option(min=0, metavar="N", help="How many kernels the table has; 0 for all.")
    ] = 20,
    seconds: options.Seconds = 1.0,
    shape: options.Shapes = None,
    function: options.Function = None,
    threads: options.Threads = None,
    fast_math: options.FastMath = False,
    precision: options.Precision = options.Level.highest,
    disable_pass: options.Disabled = None,
) -> None:
    """Time each kernel against this machine's limits. Inputs that are not given are made up."""
    from tilewright.api.specializing import SpecializingModel
    from tilewright.profiling.profile import profile as measure

    request = options.make_request(model, shape, function, fast_math, precision, disable_pass)
    if html:
        check_destination(html, model)
    with progress(f"Profiling {model}") as step:
        compiled, trace = _compile(replace(request, observe=step), threads, html is not None)
        specs = compiled.inputs
        arrays = conform(specs, make_up(read_tensors(inputs, specs), specs))
        if isinstance(compiled, SpecializingModel):
            compiled = compiled.specialize(arrays)
        step("timing")
        result = measure(compiled, arrays, trace, seconds)
        types = {spec.name: show_type(x) for spec, x in zip(specs, arrays, strict=True)}
        if html:
            from tilewright.cli.report import render

            step("writing the report")
            page = render(model.name, types, result, trace)
    if html:
        write_output(html, page)
    if as_json:
        print_json(_as_json(result, types))
    else:
        _print_table(result, top or len(result.kernels))


def _compile(request: Request, threads: int | None, explain: bool) -> tuple[Model, "Trace | None"]:
    from tilewright.profiling.trace import Trace

    if request.source.format is not Format.ARTIFACT:
        try:
            trace = Trace(request, threads, explain)
            return trace.model, trace
        except UnsupportedError:
            # The model may compile once it has inputs. If not, the same error follows.
            pass
    return compile_request(request, threads), None


def _as_json(result: "Profile", inputs: dict[str, str]) -> dict[str, Any]:
    return {
        "inputs": inputs,
        "median_ms": result.seconds * 1e3,
        "share_of_limit": result.share_of_limit,
        "limits": asdict(result.limits),
        "speed_up_on_cores": result.speed_ups(),
        "kernels": [
            {
                "name": kernel.name,
                "summary": kernel.summary,
                "nodes": [nodes for nodes, _ in kernel.sources],
                "schedule": kernel.schedule,
                "workgroups": kernel.workgroups,
                "calls": kernel.calls,
                "ms": kernel.seconds * 1e3,
                "gflops": kernel.gflops,
                "gbytes_per_second": kernel.gbytes,
                "share_of_limit": kernel.share_of_limit,
                "bound": None if kernel.bytes is None else kernel.bound,
                "cause": kernel.cause(result.limits.threads).label,
            }
            for kernel in result.kernels
        ],
    }


def _print_table(result: "Profile", count: int) -> None:
    limits, total = result.limits, result.kernel_seconds
    share = f", {result.share_of_limit:.0%} of the limit" if result.share_of_limit else ""
    print(f"{duration(result.seconds)} a run{share}. {limits}")
    if gains := [f"{gain:.1f}× on {cores} cores" for cores, gain in result.speed_ups().items()]:
        print(f"The workgroups allow {' and '.join(gains)}.")
    print(
        f"\n{'time':>9} {'share':>6} {'calls':>5} {'GFLOP/s':>7} {'GB/s':>6} {'limit':>5}  kernel"
    )
    for kernel in result.kernels[:count]:
        print(
            f"{duration(kernel.seconds):>9} {kernel.seconds / total:6.1%} {kernel.calls:5} "
            f"{_cell(kernel.gflops, '.1f'):>7} {_cell(kernel.gbytes, '.1f'):>6} "
            f"{_cell(kernel.share_of_limit, '.0%'):>5}  {kernel.name}"
            + (f": {kernel.summary} ({kernel.cause(limits.threads)})" if kernel.summary else "")
        )
        _print_details(kernel)
    if rest := result.kernels[count:]:
        seconds = sum(kernel.seconds for kernel in rest)
        print(f"{duration(seconds):>9} {seconds / total:6.1%} in {len(rest)} more kernels")


def _print_details(kernel: "KernelProfile") -> None:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 160
    nodes = printable(", ".join(kernel.sources[0][0]))
    lines = [f"nodes: {nodes if len(nodes) < width - 20 else nodes[: width - 23] + '...'}"]
    pieces = [f"{kernel.workgroups} workgroups"] if (kernel.workgroups or 1) > 1 else []
    if pieces or kernel.schedule:
        lines.append(f"schedule: {' | '.join([*pieces, *kernel.schedule])}")
    for line in lines:
        print(" " * 11 + line)


def _cell(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)
