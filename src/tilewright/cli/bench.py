"""`tilewright bench`."""

import os
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import partial
from typing import Annotated, Any

import typer

from tilewright.api import Model
from tilewright.api.sources import Format, Source
from tilewright.cli import options
from tilewright.cli.literals import show_type
from tilewright.cli.tensors import make_up, read_tensors
from tilewright.cli.terminal import duration, print_json, printable, progress
from tilewright.errors import InputError, UnsupportedError
from tilewright.profiling.timing import relative_error, time_calls
from tilewright.runtime.inputs import conform
from tilewright.runtime.memory import Array

ROUNDS = 5


class Peer(StrEnum):
    onnxruntime = "onnxruntime"


def bench(
    model: options.ModelPath,
    inputs: options.Inputs = None,
    against: Annotated[Peer | None, typer.Option(help="Time another engine beside it.")] = None,
    seconds: options.Seconds = 2.0,
    as_json: options.Json = False,
    shape: options.Shapes = None,
    function: options.Function = None,
    threads: options.Threads = None,
    fast_math: options.FastMath = False,
    precision: options.Precision = options.Level.highest,
    disable_pass: options.Disabled = None,
    no_cache: options.NoCache = False,
) -> None:
    """Time a model. Inputs that are not given are made up."""
    request = options.make_request(
        model, shape, function, fast_math, precision, disable_pass, no_cache
    )
    if against and request.source.format is not Format.ONNX:
        raise InputError(f"--against {against} needs an ONNX file, which {model} is not")
    start = time.perf_counter()
    compiled = options.compile_with_progress(request, threads)
    report: dict[str, Any] = {"compile_ms": (time.perf_counter() - start) * 1e3}
    specs = compiled.inputs
    arrays = conform(specs, make_up(read_tensors(inputs, specs), specs))
    report["threads"] = compiled.threads
    report["inputs"] = {spec.name: show_type(x) for spec, x in zip(specs, arrays, strict=True)}
    results = compiled.run(arrays)
    calls: dict[str, Callable[[], Any]] = {"tilewright": partial(compiled.run, arrays)}
    if fast_math or precision is options.Level.high:
        exact = replace(request, fast_math=False, precision="highest")
        calls["default"] = partial(options.compile_with_progress(exact, threads).run, arrays)
    if against:
        calls[against.value] = _onnxruntime(request.source, compiled, arrays)
    errors = {name: _error(results, call()) for name, call in list(calls.items())[1:]}
    times = _take_turns(calls, seconds)
    report |= _summary(times["tilewright"])
    report["against"] = {
        name: _summary(times[name])
        | {"speed_up": statistics.median(times[name]) * 1e3 / report["median_ms"], "error": error}
        for name, error in errors.items()
    }
    if as_json:
        print_json(report)
    else:
        _print_report(report)


def _take_turns(calls: dict[str, Callable[[], Any]], seconds: float) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in calls}
    with progress("Timing") as step:
        for name, call in list(calls.items()) * ROUNDS:
            step(name)
            times[name] += time_calls(call, seconds / ROUNDS / len(calls))
    return times


def _onnxruntime(source: Source, model: Model, arrays: Sequence[Array]) -> Callable[[], Any]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ImportError:
        raise UnsupportedError("--against onnxruntime needs `pip install onnxruntime`") from None
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = model.threads
    settings.log_severity_level = 4
    feeds = {spec.name: array for spec, array in zip(model.inputs, arrays, strict=True)}
    try:
        session = onnxruntime.InferenceSession(source.content, settings, ["CPUExecutionProvider"])
        session.run(None, feeds)
    except Exception as error:
        # Its exceptions have no base class of their own.
        raise UnsupportedError(f"ONNX Runtime cannot run {source.name}: {error}") from None
    return partial(session.run, None, feeds)


def _error(found: Sequence[Array], expected: Sequence[Array]) -> float:
    return max(map(relative_error, found, expected), default=0.0)


def _summary(times: list[float]) -> dict[str, float]:
    ordered = sorted(seconds * 1e3 for seconds in times)
    return {
        "median_ms": statistics.median(ordered),
        "min_ms": ordered[0],
        "p90_ms": ordered[len(ordered) * 9 // 10],
        "runs": len(ordered),
    }


def _print_report(report: dict[str, Any]) -> None:
    def timing(summary: dict[str, float]) -> str:
        median, least, most = (duration(summary[f"{x}_ms"] / 1e3) for x in ("median", "min", "p90"))
        return f"{median} median  (min {least}, p90 {most}, {summary['runs']} runs)"

    lines = [("input", f"{name}: {type_}") for name, type_ in report["inputs"].items()]
    lines += [("threads", report["threads"]), ("ready in", duration(report["compile_ms"] / 1e3))]
    lines += [("tilewright", timing(report))]
    lines += [(name, timing(peer)) for name, peer in report["against"].items()]
    for name, peer in report["against"].items():
        lines += [("speed-up", f"{peer['speed_up']:.2f}× over {name}")]
        lines += [("error", f"{peer['error']:.1e} against {name} (relative 2-norm)")]
    for label, text in lines:
        print(f"{label:13}{printable(str(text))}")
