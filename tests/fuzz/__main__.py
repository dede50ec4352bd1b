"""Runs many random programs, and shrinks one of each kind of failure."""

import argparse
import sys
import time
from collections import defaultdict

from tests.fuzz.cases import Case, build, draw_case, shrink
from tests.fuzz.checking import check, failure
from tilewright import mlir


def report(seed, kind):
    case = shrink(draw_case(seed), lambda case: (failure(case) or [None])[0] == kind)
    module, runs, _ = build(case)
    print(case, mlir.print_module(module), sep="\n")
    print("input shapes:", *([x.shape for x in inputs] for inputs in runs))
    print(*failure(case, blame=True) or ["It passes this time."], sep="\n")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--no-shrink", action="store_true", help="only list the failing seeds")
    options = parser.parse_args()
    check(Case(0, (("source", 0), ("binary", 0))))  # Loads once what each process would.
    deadline, done, failures = time.monotonic() + options.seconds, 0, defaultdict(list)
    while done < options.count and time.monotonic() < deadline:
        if found := failure(draw_case(options.start + done)):
            failures[found[0]].append(options.start + done)
        done += 1
    print(f"{done} cases from seed {options.start}, {sum(map(len, failures.values()))} failed")
    for kind, seeds in failures.items():
        print(f"{kind}: seeds", *seeds[:20], flush=True)
        if not options.no_shrink:
            report(seeds[0], kind)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
