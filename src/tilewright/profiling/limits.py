"""Measures this machine's arithmetic peak and its bandwidth at each size of working set.

The two loops are written in LLVM text, so that the limits do not depend on the passes they judge.
"""

import ctypes
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from tilewright.codegen.link import compile_object
from tilewright.runtime.loader import load_object
from tilewright.targets import CACHE_LINE, Target, host

TRIALS = 4
FMA_STEPS = 400_000
BYTES_READ = 128 << 20
"""By one thread in one trial."""
READ_VECTORS = 8

_Loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


@dataclass(frozen=True)
class Limits:
    threads: int
    flops: float
    """In f32, each second, on all the threads."""
    bandwidths: tuple[tuple[int, float], ...]
    """For rising sizes of a working set that the threads share out, the bytes read each second."""

    def bandwidth(self, working_set: int) -> float:
        sizes, rates = np.log(self.bandwidths).T
        return float(np.exp(np.interp(np.log(max(working_set, 1)), sizes, rates)))

    def least_time(self, flops: int, moved: int) -> float:
        return max(flops / self.flops, moved / self.bandwidth(moved))

    def __str__(self) -> str:
        (_, nearest), *_, (_, farthest) = self.bandwidths
        return (
            f"Limits on {self.threads} thread{'s' * (self.threads > 1)}: "
            f"{self.flops / 1e9:.0f} GFLOP/s, {nearest / 1e9:.0f} GB/s from the nearest cache, "
            f"{farthest / 1e9:.0f} GB/s from memory."
        )


def measure_limits(threads: int) -> Limits:
    target = host()
    text = _fma_loop(target) + _read_loop(target)
    library = load_object(compile_object(text, target), ["peak", "stream"])
    fma, read = _Loop(library["peak"]), _Loop(library["stream"])
    beyond_caches = max(BYTES_READ, 4 * target.l3) // min(threads, 2)
    shares = {target.l1 // 2, target.l1 * 2, target.l2 // 2, target.l2 * 2, beyond_caches}
    shares |= {target.l3 // part // threads for part in (4, 2, 1)}
    memory = np.ones((threads, max(shares) + CACHE_LINE), np.uint8)
    starts = [row.ctypes.data + -row.ctypes.data % CACHE_LINE for row in memory]

    def bandwidth(share: int) -> tuple[int, float]:
        steps = share // (READ_VECTORS * target.vector_bytes)
        passes = max(BYTES_READ // share, 1)
        seconds = _best_time(threads, lambda i: read(starts[i], steps, passes))
        return threads * share, threads * share * passes / seconds

    bandwidths = tuple(map(bandwidth, sorted(shares)))
    seconds = _best_time(threads, lambda i: fma(starts[i], FMA_STEPS, 1))
    flops = 2 * _accumulators(target) * target.vector_bytes // 4 * FMA_STEPS * threads
    return Limits(threads, flops / seconds, bandwidths)


def _best_time(threads: int, work: Callable[[int], object]) -> float:
    """How long `work` takes on one thread while the others run it too."""
    barrier = threading.Barrier(threads)
    cores = sorted(os.sched_getaffinity(0))

    def run(thread: int) -> list[float]:
        os.sched_setaffinity(0, [cores[thread % len(cores)]])
        times = []
        for _ in range(TRIALS):
            barrier.wait()
            start = time.perf_counter()
            work(thread)
            times.append(time.perf_counter() - start)
        return times

    with ThreadPoolExecutor(threads) as pool:
        times = np.array(list(pool.map(run, range(threads))))
    return float(times.max(axis=0).min()) * max(1, threads / len(cores))


def _accumulators(target: Target) -> int:
    return target.registers * 3 // 4


def _fma_loop(target: Target) -> str:
    lanes = target.vector_bytes // 4
    vector, chains = f"<{lanes} x float>", range(_accumulators(target))
    each = "\n".join
    return f"""
define void @peak(ptr %data, i64 %steps, i64 %unused) "min-legal-vector-width"="512" {{
entry:
  %x = load volatile {vector}, ptr %data
  {each(f"%start{i} = load volatile {vector}, ptr %data" for i in chains)}
  br label %loop
loop:
  %step = phi i64 [0, %entry], [%next, %loop]
  {each(f"%a{i} = phi {vector} [%start{i}, %entry], [%b{i}, %loop]" for i in chains)}
  {each(f"%p{i} = fmul contract {vector} %a{i}, splat (float 0.5)" for i in chains)}
  {each(f"%b{i} = fadd contract {vector} %p{i}, %x" for i in chains)}
  %next = add i64 %step, 1
  %more = icmp ult i64 %next, %steps
  br i1 %more, label %loop, label %done
done:
  {each(f"store volatile {vector} %b{i}, ptr %data" for i in chains)}
  ret void
}}"""


def _read_loop(target: Target) -> str:
    vector = f"<{target.vector_bytes // 4} x float>"
    loads = "\n".join(
        f"%at{i} = getelementptr {vector}, ptr %block, i64 {i}\n"
        f"%x{i} = load volatile {vector}, ptr %at{i}"
        for i in range(READ_VECTORS)
    )
    return f"""
define void @stream(ptr %data, i64 %steps, i64 %passes) "min-legal-vector-width"="512" {{
entry:
  br label %outer
outer:
  %pass = phi i64 [0, %entry], [%next_pass, %latch]
  br label %inner
inner:
  %step = phi i64 [0, %outer], [%next, %inner]
  %block = getelementptr [{READ_VECTORS} x {vector}], ptr %data, i64 %step
  {loads}
  %next = add i64 %step, 1
  %more = icmp ult i64 %next, %steps
  br i1 %more, label %inner, label %latch
latch:
  %next_pass = add i64 %pass, 1
  %again = icmp ult i64 %next_pass, %passes
  br i1 %again, label %outer, label %done
done:
  ret void
}}"""
