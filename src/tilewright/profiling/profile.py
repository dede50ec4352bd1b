"""Times each kernel within whole runs of a model, and sets it beside the machine's limits."""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import partial

from tilewright.ir import dims
from tilewright.ir.core import Function, Op
from tilewright.ir.memory import Forall
from tilewright.profiling.describe import describe_schedule, is_vectorized, summarize
from tilewright.profiling.limits import Limits, measure_limits
from tilewright.profiling.timing import time_calls
from tilewright.profiling.trace import Trace
from tilewright.profiling.work import Sizes, Work, bind_sizes, measure_work
from tilewright.runtime.memory import Array
from tilewright.runtime.model import KernelTime, Model

BATCHES = 5
MOST_RUNS = 10_000
MANY_CORES = (16, 64)
NEAR_LIMIT = 0.7
BRIEF_SECONDS = 3e-6


class Cause(Enum):
    """Why a kernel takes as long as it does: in a few words, and for a newcomer."""

    UNKNOWN = "its work is not known", "No limit can be computed for it."
    ARITHMETIC = (
        "arithmetic, near the peak",
        "The cores are busy. Only less arithmetic, narrower types or more cores help.",
    )
    TRAFFIC = (
        "memory traffic",
        "Its data comes nearly as fast as it can. Only fewer bytes or narrower types help.",
    )
    BOTH = (
        "arithmetic and memory traffic",
        "Each takes much of its time, and the two do not fully overlap.",
    )
    BRIEF = "too brief to reach a limit", "Starting it takes as long as its work."
    SCALAR = "not vectorized", "Its heaviest loop takes one element at a time."
    SERIAL = (
        "runs on one thread",
        "It is too small to share out, or its steps depend on each other.",
    )
    UNEVEN = "idle threads", "Its workgroups do not divide evenly among the threads."
    LOOP = (
        "slow inner loop",
        "Its instructions are not all multiply-adds, or they wait for each other.",
    )
    ACCESS = (
        "slow memory access",
        "Its data comes slowly: in strides, from another core, or in several passes.",
    )

    def __init__(self, label: str, explanation: str) -> None:
        self.label, self.explanation = label, explanation

    def __str__(self) -> str:
        return self.label


@dataclass(frozen=True)
class KernelProfile:
    """All the calls of one piece of code. Times and counts are totals for one run of the model."""

    name: str
    seconds: float
    calls: float
    sources: tuple[tuple[tuple[str, ...], float], ...]
    """The nodes of each place that calls it, and the seconds spent there."""
    summary: str = ""
    schedule: tuple[str, ...] = ()
    workgroups: int | None = None
    """How many pieces the threads share out; 1 if it stays on the calling thread."""
    vectorized: bool = True
    flops: float | None = None
    bytes: float | None = None
    arithmetic_seconds: float = 0
    """How long its arithmetic would take at the peak."""
    memory_seconds: float = 0
    op: Op | None = field(default=None, repr=False)

    @property
    def bound(self) -> str:
        return "arithmetic" if self.arithmetic_seconds >= self.memory_seconds else "bandwidth"

    @property
    def least_seconds(self) -> float:
        return max(self.arithmetic_seconds, self.memory_seconds)

    @property
    def share_of_limit(self) -> float | None:
        return None if self.bytes is None else self.least_seconds / self.seconds

    @property
    def gflops(self) -> float | None:
        return self.flops and self.flops / self.seconds / 1e9

    @property
    def gbytes(self) -> float | None:
        return self.bytes and self.bytes / self.seconds / 1e9

    def cause(self, threads: int) -> Cause:
        """The likeliest one."""
        share, pieces = self.share_of_limit, self.workgroups or threads
        if share is None:
            return Cause.UNKNOWN
        if share >= NEAR_LIMIT:
            return Cause.ARITHMETIC if self.bound == "arithmetic" else Cause.TRAFFIC
        if self.seconds / self.calls < BRIEF_SECONDS:
            return Cause.BRIEF
        if self.arithmetic_seconds + self.memory_seconds >= self.seconds:
            return Cause.BOTH
        if not self.vectorized:
            return Cause.SCALAR
        if pieces == 1 < threads:
            return Cause.SERIAL
        if pieces / (math.ceil(pieces / threads) * threads) < 0.8:
            return Cause.UNEVEN
        return Cause.LOOP if self.bound == "arithmetic" else Cause.ACCESS


@dataclass(frozen=True)
class Profile:
    seconds: float
    """The median run, without timers."""
    limits: Limits
    kernels: tuple[KernelProfile, ...]
    """From the slowest down."""

    @property
    def kernel_seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    @property
    def share_of_limit(self) -> float | None:
        return sum(kernel.least_seconds for kernel in self.kernels) / self.seconds or None

    def speed_ups(self) -> dict[int, float]:
        """What the workgroups allow on many cores, over one. It assumes bandwidth to match."""
        pieces = [(k.seconds, k.workgroups) for k in self.kernels if k.workgroups]

        def time_on(cores: int) -> float:
            threads = self.limits.threads
            return sum(t * math.ceil(n / cores) / math.ceil(n / threads) for t, n in pieces)

        return {cores: time_on(1) / time_on(cores) for cores in MANY_CORES if pieces}

    def by_node(self) -> list[tuple[str, float, list[KernelProfile]]]:
        """Nodes that share a kernel cannot be timed apart, so each has the whole kernel's time."""
        seconds: dict[str, float] = defaultdict(float)
        kernels: dict[str, dict[str, KernelProfile]] = defaultdict(dict)
        for kernel in self.kernels:
            for nodes, spent in kernel.sources:
                for node in nodes:
                    seconds[node] += spent
                    kernels[node][kernel.name] = kernel
        order = sorted(seconds, key=seconds.__getitem__, reverse=True)
        return [(node, seconds[node], list(kernels[node].values())) for node in order]


def profile(model: Model, inputs: Sequence[Array], trace: Trace | None, seconds: float) -> Profile:
    """Without a `trace`, a kernel has only its nodes and its time."""
    limits = measure_limits(model.threads)
    model.run(inputs)
    median = statistics.median(time_calls(partial(model.run, inputs), seconds / 3))
    times = _time_kernels(model, inputs, int(seconds / 2 / BATCHES / median))
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for position in (position for position, time in enumerate(times) if time.calls):
        groups[trace.functions[trace.kernels[position]] if trace else position].append(position)
    sizes = bind_sizes(trace.main, inputs) if trace else {}
    work = [measure_work(op, sizes) for op in trace.kernels] if trace else []
    # Weights come from wherever all of them fit, since each is used once in a run.
    weights = sum(each.weight_bytes for each in work if each)

    def describe(positions: list[int]) -> KernelProfile:
        spent = sum(times[i].seconds for i in positions)
        calls = sum(times[i].calls for i in positions)
        sources = tuple((model.artifact.kernels[i], times[i].seconds) for i in positions)
        if trace is None:
            return KernelProfile(f"kernel{positions[0]}", spent, calls, sources)
        op = trace.kernels[positions[0]]
        counted = [(each, times[i].calls) for i in positions if (each := work[i])]
        return KernelProfile(
            trace.functions[op].name,
            spent,
            calls,
            sources,
            summarize(op, sizes),
            tuple(describe_schedule(op, sizes)),
            _workgroups(trace.functions[op], sizes),
            is_vectorized(op, sizes),
            sum(each.flops * n for each, n in counted) if counted else None,
            sum(each.bytes * n for each, n in counted) if counted else None,
            sum(each.f32_flops * n for each, n in counted) / limits.flops,
            sum(_memory_seconds(each, weights, limits) * n for each, n in counted),
            op,
        )

    kernels = sorted(map(describe, groups.values()), key=lambda kernel: -kernel.seconds)
    return Profile(median, limits, tuple(kernels))


def _time_kernels(model: Model, inputs: Sequence[Array], runs: int) -> list[KernelTime]:
    """Each kernel's time in one run, as the median of several batches of runs."""
    runs = min(max(runs, 1), MOST_RUNS)
    batches = [model.time_kernels(inputs, runs) for _ in range(BATCHES)]

    def typical(times: Iterable[KernelTime]) -> KernelTime:
        seconds, calls = sorted(times)[BATCHES // 2]
        return KernelTime(max(seconds, 1e-9) / runs, math.ceil(calls / runs))

    return [typical(times) for times in zip(*batches, strict=True)]


def _memory_seconds(work: Work, all_weights: int, limits: Limits) -> float:
    others = work.bytes - work.weight_bytes
    return others / limits.bandwidth(others) + work.weight_bytes / limits.bandwidth(all_weights)


def _workgroups(function: Function, sizes: Sizes) -> int | None:
    counts = [1]
    for op in function.body.walk():
        if isinstance(op, Forall):
            count, threaded = (dims.substitute(dim, sizes) for dim in (op.count, op.threaded))
            if not isinstance(count, int) or not isinstance(threaded, int):
                return None
            counts.append(count if threaded > 0 else 1)
    return max(counts)
