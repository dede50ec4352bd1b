"""Engines take turns on a workload, after their results have been checked against each other."""

import math
import statistics
import sys
from collections.abc import Callable, Sequence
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


@dataclass(frozen=True)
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

    def speed_up(self, peer: str | None = None) -> float | None:
        """Over `peer`, or else over the fastest one."""
        peers = [peer] if peer else self.seconds.keys() - {self.subject}
        times = [self.seconds[label] for label in peers if label in self.seconds]
        if not times or self.subject not in self.seconds:
            return None
        return min(times) / self.seconds[self.subject]

    def fail(self, label: str, reason: str) -> None:
        self.failures[label] = reason
        print(f"{self.key}: {label}: {reason[:300]}", file=sys.stderr)


def distance(found: Sequence[Sample], expected: Sequence[Sample]) -> float:
    """The worst relative 2-norm error of any result. Integers must be equal."""
    if [x.shape for x in found] != [x.shape for x in expected]:
        return math.inf
    pairs = [(x.elements, y.elements) for x, y in zip(found, expected, strict=True)]
    if any(y.dtype.kind in "iub" and not np.array_equal(x, y) for x, y in pairs):
        return math.inf
    return max(relative_error(x, y) for x, y in pairs)


def _measure_work(workload: Workload) -> tuple[int, int]:
    if workload.module or workload.source:
        workload.onnx()
    return workload.count_flops(), sum(array.nbytes for array in workload.inputs().values())


class Contest(ExitStack):
    """Keeps one process for each engine, from row to row."""

    def __init__(self, threads: int, rounds: int, seconds: float) -> None:
        super().__init__()
        self.threads, self.rounds, self.seconds = threads, rounds, seconds
        self._workers: dict[str, Worker] = {}

    def _worker(self, label: str, threads: int | None = None) -> Worker:
        if label not in self._workers:
            self._workers[label] = Worker(threads or self.threads)
            self.callback(self._workers[label].close)
        return self._workers[label]

    def aside(self, function: Callable[[], Any]) -> Any:
        """Calls `function` in a process that is never timed, so that this one stays small."""
        return self._worker("aside").ask("apply", function)

    def _load(self, engine: Engine, workload: Workload) -> list[Sample]:
        worker = self._worker(engine.label, engine.threads)
        samples: list[Sample] = worker.ask("load", engine.load, workload, worker.threads)
        return samples

    def run(self, row: Row, entrants: Sequence[Engine]) -> Result:
        result = Result(row.workload.key, row.workload.title, row.subject.label)
        result.flops, result.bytes = self.aside(partial(_measure_work, row.workload))
        turns: dict[str, list[float]] = {label: [] for label in self._check(row, entrants, result)}
        for _ in range(self.rounds):
            for label in list(turns):
                try:
                    turns[label].append(self._workers[label].ask("turn", self.seconds))
                except EngineError as error:
                    result.fail(label, str(error))
                    del turns[label]
        result.seconds = {label: statistics.median(t) for label, t in turns.items() if t}
        return result

    def _check(self, row: Row, entrants: Sequence[Engine], result: Result) -> list[str]:
        """Loads the engines, and gives the labels of those whose results are right."""
        samples = {}
        for engine in entrants:
            try:
                samples[engine.label] = self._load(engine, row.workload)
            except EngineError as error:
                result.fail(engine.label, str(error))
        if not samples:
            return []
        first = next((peer.label for peer in row.peers if peer.label in samples), None)
        if first is None or row.original:
            oracle = Engine("aside", engines.onnxruntime)
            expected = self._load(oracle, row.original or row.workload)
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
