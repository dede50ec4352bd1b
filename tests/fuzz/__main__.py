"""Runs many random programs, and shrinks one of each kind of failure."""

import argparse
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from functools import partial
from itertools import takewhile

from tests.fuzz.cases import LANGUAGES, check, draw_case, shrink
from tests.fuzz.workers import Worker, outcomes

_PROGRESS_EVERY = 500


def report(case, failure):
    with Worker(check) as worker:
        case = shrink(case, lambda smaller: worker.outcome(smaller).failure == failure)
    # A peer that has run in this process would not survive a fork.
    with Worker(lambda case: [LANGUAGES[case.language].describe(case)]) as worker:
        print(f"\n{case}", *worker.outcome(case).remarks, sep="\n")
    with Worker(partial(check, blame=True)) as worker:
        print(worker.outcome(case).details or failure)


def peer_crashes(case):
    """Building a program runs the peer, and nothing of Tilewright's."""

    def build(case):
        LANGUAGES[case.language].build(case)

    with Worker(build) as worker:
        return case.language != "ir" and worker.outcome(case).crashed


def hunt(cases, jobs):
    """The cases that fail, by kind of failure."""
    start, done, failures, remarks = time.monotonic(), 0, defaultdict(list), Counter()

    def summary():
        failed, seconds = sum(map(len, failures.values())), time.monotonic() - start
        return f"{done} programs, {failed} failed, {seconds:.0f} s"

    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(check)) for _ in range(jobs)]
        for done, (case, found) in enumerate(outcomes(workers, cases), 1):
            remarks.update(found.remarks)
            if found.crashed and peer_crashes(case):
                remarks[f"The peer crashes on a program in {case.language}"] += 1
            elif found.failure:
                failures[found.failure].append(case)
                print(f"seed {case.seed} ({case.language}) fails: {found.failure}")
            if done % _PROGRESS_EVERY == 0:
                print(summary())
    for remark, count in remarks.most_common():
        print(f"{remark} ({count})")
    print(f"In all: {summary()}")
    return failures


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=1, help="how many programs to run at once")
    parser.add_argument("--only", choices=LANGUAGES, help="draw every program in this language")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--no-shrink", action="store_true", help="only list the failing seeds")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    deadline = time.monotonic() + options.seconds
    seeds = range(options.start, options.start + options.count)
    cases = (draw_case(seed, options.only) for seed in seeds)
    cases = takewhile(lambda _: time.monotonic() < deadline, cases)
    failures = hunt(cases, options.jobs)
    if not options.no_shrink:
        for failure, (first, *_) in failures.items():
            report(first, failure)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
