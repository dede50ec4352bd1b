"""Engines take turns on a workload, after their results have been checked against each other."""

import math
import statistics
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from benchmarks import engines
from benchmarks.worker import EngineError, Sample, Worker
from benchmarks.workload import Workload
from tilewright.profiling.timing import relative_error


@dataclass(frozen=True)
class Engine:
    label: str
    load: Callable[..., Any]
    threads: int | None = None
    """If not the run's own count."""
    rival: bool = True
    """False for a column that is only shown, and has no part in the speed-up."""


@dataclass(frozen=True, eq=False)
class Row:
    workload: Workload
    subject: Engine
    peers: tuple[Engine, ...]
    """The first one that runs gives the reference result."""
    tolerance: float = 1e-4
    original: Workload | None = None
    """The float model that this one approximates. Errors are then measured from its result."""


@dataclass
class Result:
    key: str
    title: str
    subject: str
    seconds: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    flops: int = 0
    bytes: int = 0
    limit: float | None = None
    """The least time that the hardware allows."""
    peak_bytes: dict[str, int] = field(default_factory=dict)
    no_rivals: list[str] = field(default_factory=list)

    def speed_up(self, peer: str | None = None) -> float | None:
        """Over `peer`, or else over the fastest one."""
        peers = [peer] if peer else self.seconds.keys() - {self.subject, *self.no_rivals}
        times = [self.seconds[label] for label in peers if label in self.seconds]
        if not times or self.subject not in self.seconds:
            return None
        return min(times) / self.seconds[self.subject]

    def fail(self, label: str, reason: str) -> None:
        self.failures[label] = reason
        print(f"{self.key}: {label}: {reason[:300]}", file=sys.stderr)

    def ask(self, label: str, worker: Worker, *request: Any) -> Any:
        """The worker's reply, or None if it fails."""
        return self.of({label: _attempt(partial(worker.ask, *request))}).get(label)

    def of(self, replies: Mapping[str, Any]) -> dict[str, Any]:
        """Notes the engines that have failed, and gives the replies of the rest."""
        for label, reply in replies.items():
            if isinstance(reply, EngineError):
                self.fail(label, str(reply))
        return {label: reply for label, reply in replies.items() if label not in self.failures}


def distance(found: Sequence[Sample], expected: Sequence[Sample]) -> float:
    """The worst relative 2-norm error of any result. Integers must be equal."""
    if [x.shape for x in found] != [x.shape for x in expected]:
        return math.inf
    pairs = [(x.elements, y.elements) for x, y in zip(found, expected, strict=True)]
    if any(y.dtype.kind in "iub" and not np.array_equal(x, y) for x, y in pairs):
        return math.inf
    return max(relative_error(x, y) for x, y in pairs)


def _export(workload: Workload) -> None:
    if workload.module or workload.source:
        workload.onnx()


def _measure_work(workload: Workload) -> tuple[int, int]:
    return workload.count_flops(), sum(array.nbytes for array in workload.inputs().values())


def _attempt(task: Callable[[], Any]) -> Any:
    try:
        return task()
    except EngineError as error:
        return error


def two_at_a_time(tasks: Iterable[Callable[[], Any]]) -> list[Any]:
    """Each task's result or `EngineError`. Loading is untimed, and seldom uses a second core."""
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(_attempt, tasks))


class Contest(ExitStack):
    """Keeps each engine's processes from row to row, and from suite to suite."""

    def __init__(self, threads: int, rounds: int, seconds: float = 0) -> None:
        super().__init__()
        self.threads, self.rounds, self.seconds = threads, rounds, seconds
        self._workers: dict[object, Worker] = {}
        self._loaded: dict[Row, dict[str, Worker | EngineError]] = {}

    def _worker(self, key: object, threads: int | None = None) -> Worker:
        if key not in self._workers:
            self._workers[key] = Worker(threads or self.threads)
            self.callback(self._workers[key].close)
        return self._workers[key]

    def aside(self, function: Callable[[], Any]) -> Any:
        """Calls `function` in a process that is never timed, so that this one stays small."""
        return self._worker("aside").ask("apply", function)

    def load(self, fields: Sequence[tuple[Row, Sequence[Engine]]]) -> None:
        """Loads the engines of some rows side by side, ahead of `run`."""

        def load_one(worker: Worker, engine: Engine, workload: Workload) -> Worker:
            worker.ask("load", engine.load, workload, worker.threads)
            return worker

        tasks = {}
        for lane, (row, entrants) in enumerate(fields):
            self.aside(partial(_export, row.workload))
            for position, engine in enumerate(entrants):
                # Loaders set global state, so a process serves only one of them.
                key = lane, engine.label, getattr(engine.load, "func", engine.load), engine.threads
                worker = self._worker(key, engine.threads)
                tasks[position, lane] = partial(load_one, worker, engine, row.workload)
        order = sorted(tasks)
        replies = dict(zip(order, two_at_a_time(tasks[key] for key in order), strict=True))
        for lane, (row, entrants) in enumerate(fields):
            self._loaded[row] = {e.label: replies[i, lane] for i, e in enumerate(entrants)}

    def unload(self) -> None:
        two_at_a_time(partial(worker.ask, "unload") for worker in self._workers.values())

    def run(self, row: Row, entrants: Sequence[Engine]) -> Result:
        if row not in self._loaded:
            self.load([(row, entrants)])
        result = Result(row.workload.key, row.workload.title, row.subject.label)
        result.no_rivals = [engine.label for engine in entrants if not engine.rival]
        result.flops, result.bytes = self.aside(partial(_measure_work, row.workload))
        workers = result.of(self._loaded.pop(row))
        turns: dict[str, list[float]] = {label: [] for label in self.check(row, workers, result)}
        for _ in range(self.rounds):
            for label in result.of(turns):
                turns[label].append(result.ask(label, workers[label], "turn", self.seconds))
        result.seconds = {label: statistics.median(t) for label, t in result.of(turns).items() if t}
        return result

    def check(self, row: Row, workers: Mapping[str, Worker], result: Result) -> list[str]:
        """The labels of the engines whose results are right."""
        samples = result.of({label: result.ask(label, w, "sample") for label, w in workers.items()})
        if not samples:
            return []
        first = next((peer.label for peer in row.peers if peer.label in samples), None)
        if first is None or row.original:
            oracle = self._worker("aside")
            oracle.ask("load", engines.onnxruntime, row.original or row.workload, self.threads)
            expected = oracle.ask("sample")
        else:
            expected = samples[first]
        result.bytes += sum(sample.bytes for sample in expected)
        result.errors = {label: distance(found, expected) for label, found in samples.items()}
        allowed = row.tolerance
        if row.original and first:
            allowed = 1.1 * result.errors[first]
        for label, gap in result.errors.items():
            if gap > allowed:
                result.fail(label, f"wrong result: error {gap:.1e}, allowed {allowed:.1e}")
        return [label for label in samples if label not in result.failures]
