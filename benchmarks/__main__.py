"""The benchmark's one command."""

import argparse
import json
import os
import sys
from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path

from benchmarks import chart, tables
from benchmarks.contest import Contest, Result
from benchmarks.suites import SUITES, Suite
from benchmarks.workload import cache_folder
from tilewright.profiling.limits import Limits, measure_limits

CHARTED = {"models": "Models", "dynamic": "One compilation, any shape", "kernels": "Kernels"}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Times Tilewright beside its peers, and prints Markdown tables. Workloads and "
        f"compiled peers are kept in {cache_folder()}, which TILEWRIGHT_BENCH_DIR moves.",
        epilog="suites:\n" + "\n".join(f"  {name:21}{s.about}" for name, s in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suites", nargs="+", choices=SUITES, metavar="SUITE")
    add("--rows", nargs="+", default=["*"], help="only these rows; * and ? match")
    add("--engines", nargs="+", default=["*"], help="only these columns, such as tilewright ort")
    add("--rounds", type=int, default=5, help="turns for each engine; 0 only builds and checks")
    add("--threads", type=int, default=min(2, len(os.sched_getaffinity(0))))
    add("--list", action="store_true", help="print the names of the rows")
    add("--json", action="store_true", help="print JSON in place of the tables")
    add("--record", type=Path, help="keep results in this file, and print those it has with them")
    add("--replay", action="store_true", help="time nothing, and print what --record has")
    add("--chart", type=Path, help="also draw the speed-ups in this SVG file")
    return parser


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatch(name.lower(), pattern.lower()) for pattern in patterns)


def _run(suite: Suite, contest: Contest, options: argparse.Namespace) -> list[Result]:
    fields = [
        (row, [e for e in (row.subject, *row.peers) if _matches(e.label, options.engines)])
        for row in suite.rows
        if _matches(row.workload.key, options.rows)
    ]
    contest.seconds, results = suite.seconds, []
    for position, (row, entrants) in enumerate(fields):
        if sys.stderr.isatty():
            print(row.workload.title, file=sys.stderr)
        if suite.run is Contest.run and position % 2 == 0:
            contest.load(fields[position : position + 2])
        results.append(suite.run(contest, row, entrants))
    contest.unload()
    return results


def _table(suite: Suite, results: list[Result]) -> str:
    entered = {label for row in results for label in (*row.errors, *row.seconds, *row.failures)}
    labels = dict.fromkeys(e.label for row in suite.rows for e in (row.subject, *row.peers))
    return tables.markdown(results, [label for label in labels if label in entered], suite.columns)


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    keys = [row.workload.key for name in options.suites for row in SUITES[name].rows]
    if options.list:
        print("\n".join(dict.fromkeys(keys)))
        return 0
    if not any(_matches(key, options.rows) for key in keys):
        parser.error(f"--rows matches none of: {' '.join(keys)}")
    has_record = options.record and options.record.exists()
    if options.replay and not has_record:
        parser.error("--replay needs a --record that exists")
    record = json.loads(options.record.read_text()) if has_record else {}
    # A busy host lowers the measured limits, so a record keeps the best that it has seen.
    seen = [Limits(**record["limits"])] if has_record else []
    seen += [] if options.replay else [measure_limits(options.threads)]
    limits = min(seen, key=lambda found: found.least_time(1 << 40, 0))
    record["limits"] = asdict(limits)
    shown = {}
    with Contest(options.threads, options.rounds) as contest:
        for name in options.suites:
            suite, kept = SUITES[name], record.setdefault(name, {})
            for result in [] if options.replay else _run(suite, contest, options):
                kept[result.title] = asdict(result)
            titles = [row.workload.title for row in suite.rows]
            shown[name] = [Result(**kept[title]) for title in titles if title in kept]
            for result in shown[name]:
                result.limit = limits.least_time(result.flops, result.bytes)
            if options.record:
                options.record.write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n")
            if not options.json:
                print(f"### {suite.about}\n\n{_table(suite, shown[name])}\n", flush=True)
    if options.json:
        suites = {name: [asdict(row) for row in rows] for name, rows in shown.items()}
        print(json.dumps({"limits": asdict(limits), "suites": suites}, indent=1))
    else:
        print(limits)
    if options.chart:
        charted = {CHARTED.get(name, SUITES[name].about): rows for name, rows in shown.items()}
        options.chart.write_text(chart.draw(charted))
    return int(any(row.subject in row.failures for rows in shown.values() for row in rows))


if __name__ == "__main__":
    sys.exit(main())
