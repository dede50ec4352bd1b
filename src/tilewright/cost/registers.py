"""The shape of a contraction's register tile: rows by vectors of accumulators."""

from functools import cache

from tilewright.ir.dims import Dim
from tilewright.targets import Target

MOST_ROWS = 12
"""Each row needs an address register."""


@cache
def register_tile(
    rows: Dim, vectors: Dim, target: Target, spare: int = 1, width: int | None = None
) -> tuple[int, int]:
    """The tile that covers `rows` by `vectors` in the fewest cycles, its smaller tails included.

    `spare` registers are kept for the body's temporaries. `width` fixes the number of vectors.
    """

    def cycles(height: int, across: int) -> float:
        if not height or not across:
            return 0
        # Rows lie far apart and compete for the same cache sets, so a wide tile beats a tall one.
        pressure = (across + 1.5 * height) / 8
        return (
            max(height * across / target.fma_units, across + height / 2, target.fma_latency)
            + pressure
        )

    def parts(extent: Dim, size: int) -> list[tuple[float, int]]:
        if isinstance(extent, int):
            return [(extent // size, size), (1, extent % size)]
        # An unknown extent leaves half a tile on average, which runs at a lower rate.
        return [(48 / size, size), ((size - 1) / 8, 1)]

    def total(tile: tuple[int, int]) -> float:
        pairs = [(a, b) for a in parts(rows, tile[0]) for b in parts(vectors, tile[1])]
        uneven = 1.04 if isinstance(vectors, int) and vectors % tile[1] else 1
        return uneven * sum(m * n * cycles(height, across) for (m, height), (n, across) in pairs)

    most_rows = min(rows, MOST_ROWS) if isinstance(rows, int) else 8
    most_vectors = min(vectors, 8) if isinstance(vectors, int) else 4
    tiles = [
        (height, across)
        for across in ([width] if width else range(1, max(most_vectors, 1) + 1))
        for height in range(1, max(most_rows, 1) + 1)
        if height == 1 or (height + 1) * across + spare <= target.registers
        if width or across <= 4 or most_rows <= 2
    ]
    return min(tiles, key=total)
