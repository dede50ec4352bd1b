"""Results as the Markdown tables of docs/performance.md."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import TypeVar

from benchmarks.contest import Result
from benchmarks.kernels import CALL

T = TypeVar("T")


@dataclass(frozen=True)
class Column:
    heading: str
    template: str
    value: Callable[[Result, Sequence[Result]], float | None]
    """Takes a row, and all the rows."""


def _share(row: Result, _: Sequence[Result]) -> float | None:
    seconds = row.seconds.get(row.subject)
    return row.limit / seconds if row.limit and seconds else None


def _over_limit(row: Result, rows: Sequence[Result]) -> float | None:
    call = next((r.seconds.get(r.subject) for r in rows if r.key == CALL.key), None)
    seconds = row.seconds.get(row.subject)
    if not (call and seconds and row.limit) or row.key == CALL.key:
        return None
    return max(seconds - call, 0) / row.limit


def _over_own_path(row: Result, _: Sequence[Result]) -> float | None:
    ratio = row.speed_up(row.no_rivals[0]) if row.no_rivals else None
    return ratio and 1 / ratio


def _of_peer(row: Result, values: Mapping[str, T]) -> T | None:
    return next((value for label, value in values.items() if label != row.subject), None)


def _megabytes(count: int | None) -> float | None:
    return count and count / 1e6


SHARE = Column("Share of limit", "{:.0%}", _share)
OVER_LIMIT = Column("Time less the call, over the limit", "{:.2f}×", _over_limit)
OVER_ONNX = Column("Time over ONNX's", "{:.2f}×", _over_own_path)
ERROR = Column("Error", "{:.1e}", lambda row, _: row.errors.get(row.subject))
PEER_ERROR = Column("Peer's error", "{:.1e}", lambda row, _: _of_peer(row, row.errors))
MEMORY = Column("Peak MB", "{:.0f}", lambda row, _: _megabytes(row.peak_bytes.get(row.subject)))
PEER_MEMORY = Column(
    "Peer's MB", "{:.0f}", lambda row, _: _megabytes(_of_peer(row, row.peak_bytes))
)


def mean_speed_up(rows: Iterable[Result], peer: str | None = None) -> float | None:
    ratios = [ratio for row in rows if (ratio := row.speed_up(peer))]
    return geometric_mean(ratios) if ratios else None


def markdown(rows: Sequence[Result], labels: Sequence[str], columns: Sequence[Column]) -> str:
    """Each row's fastest time is bold. The last line has the mean speed-up over each peer."""
    lines = [
        ["Median ms", *labels, "Speed-up", *(column.heading for column in columns)],
        ["---", *["--:"] * (len(labels) + 1 + len(columns))],
    ]
    for row in rows:
        times = [_time(row, label) for label in labels]
        extras = [_cell(column.template, column.value(row, rows)) for column in columns]
        lines.append([row.title, *times, _cell("{:.2f}×", row.speed_up()), *extras])
    if mean := mean_speed_up(rows):
        subject = rows[0].subject
        means = [None if label == subject else mean_speed_up(rows, label) for label in labels]
        cells = [_cell("{:.2f}×", value) for value in means]
        lines.append(["Geometric mean", *cells, f"**{mean:.2f}×**", *[""] * len(columns)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _time(row: Result, label: str) -> str:
    if label in row.failures:
        return "wrong" if row.failures[label].startswith("wrong") else "fails"
    if label not in row.seconds:
        return ""
    seconds = row.seconds[label]
    text = f"{seconds * 1e3:.0f}" if seconds >= 0.09995 else f"{seconds * 1e3:#.3g}"
    return f"**{text}**" if seconds == min(row.seconds.values()) else text


def _cell(template: str, value: float | None) -> str:
    return "" if value is None else template.format(value)
