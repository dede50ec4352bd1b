"""Draws each row's speed-up over its fastest peer, as the SVG that the README shows."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from benchmarks.contest import Result
from benchmarks.tables import mean_speed_up

WIDTH, LEFT, RIGHT, LINE = 820, 290, 150, 19
WIN, LOSS, INK, FAINT = "#1f6feb", "#d1242f", "#1f2328", "#656d76"


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y + 4}" {style}>{escape(words)}</text>'


def draw(suites: Mapping[str, Sequence[Result]]) -> str:
    """Bars start at a tie and have a log scale, so a loss is as long as the equal win."""
    ratios = [ratio for rows in suites.values() for row in rows if (ratio := row.speed_up())]
    low, high = math.log2(min([0.8, *ratios])), math.log2(max([2, *ratios]))

    def place(ratio: float) -> float:
        return LEFT + (math.log2(ratio) - low) / (high - low) * (WIDTH - LEFT - RIGHT)

    marks, y = [], 20
    for title, rows in suites.items():
        y += LINE + 10
        mean = mean_speed_up(rows)
        heading = f"{title}: {mean:.2f}×" if mean else title
        marks.append(_text(12, y, heading, 'font-weight="600"'))
        for row in rows:
            y += LINE
            marks.append(_text(LEFT - 10, y, row.title, 'text-anchor="end"'))
            ratio = row.speed_up()
            if ratio is None:
                marks.append(_text(place(1) + 6, y, "no result", f'fill="{LOSS}"'))
                continue
            start, end = sorted((place(1), place(ratio)))
            peer = min(
                row.seconds.keys() - {row.subject, *row.no_rivals}, key=row.seconds.__getitem__
            )
            marks += [
                f'<rect x="{start:.1f}" y="{y - 7}" width="{end - start:.1f}" height="14" '
                f'fill="{WIN if ratio >= 1 else LOSS}"/>',
                _text(end + 6, y, f"{ratio:.2f}× {peer}"),
            ]
    axis = [_text(12, 20, "Speed-up over the fastest peer", f'fill="{FAINT}"')]
    for power in range(math.ceil(low), math.floor(high) + 1):
        x = place(2.0**power)
        colour = INK if power == 0 else "#d8dee4"
        axis.append(f'<path d="M{x:.1f} {20 + 2 * LINE}V{y + 10}" stroke="{colour}"/>')
        axis.append(_text(x, 20, f"{2.0**power:g}×", f'text-anchor="middle" fill="{FAINT}"'))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 22}" '
            f'font-family="system-ui, sans-serif" font-size="13" fill="{INK}">',
            '<rect width="100%" height="100%" rx="6" fill="white"/>',
            *axis,
            *marks,
            "</svg>\n",
        ]
    )
