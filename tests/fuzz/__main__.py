"""Runs many random programs, and shrinks one of each kind of failure."""

import argparse
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from itertools import takewhile

from tests.fuzz.cases import build, draw_case, shrink
from tests.fuzz.checking import check
from tests.fuzz.workers import Worker, outcomes
from tilewright import mlir

_PROGRESS_EVERY = 500


def report(case, kind):
    with Worker(check) as worker:
        case = shrink(case, lambda smaller: (worker.failure(smaller) or [None])[0] == kind)
    module, runs, _ = build(case)
    print(case, mlir.print_module(module), sep="\n")
    print("input shapes:", *([x.shape for x in inputs] for inputs in runs))
    with Worker(partial(check, blame=True)) as worker:
        print(*worker.failure(case) or ["It passes this time."], sep="\n")


def hunt(cases, jobs):
    """The cases that fail, by kind of failure."""
    start, done, failures = time.monotonic(), 0, defaultdict(list)

    def summary():
        failed, seconds = sum(map(len, failures.values())), time.monotonic() - start
        return f"{done} programs, {failed} failed, {seconds:.0f} s"

    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(check)) for _ in range(jobs)]
        for done, (case, found) in enumerate(outcomes(workers, cases), 1):
            if found:
                failures[found.kind].append(case)
                print(f"seed {case.seed} fails: {found.kind}")
            if done % _PROGRESS_EVERY == 0:
                print(summary())
    print(f"In all: {summary()}")
    return failures


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=1, help="how many programs to run at once")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--no-shrink", action="store_true", help="only list the failing seeds")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    deadline = time.monotonic() + options.seconds
    seeds = range(options.start, options.start + options.count)
    cases = takewhile(lambda _: time.monotonic() < deadline, map(draw_case, seeds))
    failures = hunt(cases, options.jobs)
    if not options.no_shrink:
        for kind, (first, *_) in failures.items():
            report(first, kind)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
