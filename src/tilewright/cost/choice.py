"""A stage's schedule while it is being chosen, and the steps that several kinds of stage share."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tilewright.codegen.stages import Access, Axis, Stage
from tilewright.cost.traffic import distance
from tilewright.ir import dims
from tilewright.ir.dims import Apply
from tilewright.ir.kernel import StageSchedule

SUM_BLOCK = 16
STREAMS = 8
"""How many rows the hardware's prefetcher follows at once."""


@dataclass(eq=False)
class Choice:
    """A stage's schedule while it is being made, with loops named by their axes."""

    stage: Stage
    vector: Axis | None
    lanes: int
    parallel: list[Axis]
    reductions: list[Axis]
    unroll: dict[Axis, int] = field(default_factory=dict)
    rows: Axis | None = None
    """The loop over which a contraction reuses each vector that it loads."""
    parts: int = 1
    block: int = 0
    depth: int = 0
    panel: int = 0
    prefetch: int | None = None
    epilogue: bool = False
    warms: bool = False
    streaming: bool = False
    staged: int = 0

    def step(self, axis: Axis) -> int:
        return self.unroll.get(axis, 1) * (self.lanes if axis == self.vector else 1)

    def steps(self, axis: Axis) -> dims.Dim:
        """The extent, in vectors if the loop runs across the lanes."""
        return dims.ceildiv(axis.extent, self.lanes if axis == self.vector else 1)

    def freeze(self) -> StageSchedule:
        axes = self.stage.axes
        return StageSchedule(
            order=tuple(axes.index(axis) for axis in (*self.parallel, *self.reductions)),
            unroll=tuple(self.unroll.get(axis, 1) for axis in axes),
            vector=None if self.vector is None else axes.index(self.vector),
            lanes=self.lanes,
            parts=self.parts,
            block=self.block,
            depth=self.depth,
            panel=self.panel,
            prefetch=self.prefetch,
            epilogue=self.epilogue,
            warms=self.warms,
            streaming=self.streaming,
            staged=self.staged,
        )


def even_share(extent: dims.Dim, most: int) -> int:
    """An unroll factor of up to `most` that leaves a small tail, or none."""
    most = max(most, 1)
    if not isinstance(extent, int):
        return 1 << most.bit_length() - 1
    if extent <= most:
        return max(extent, 1)
    exact = [size for size in range(most, most // 2, -1) if extent % size == 0]
    return exact[0] if exact else 1 << most.bit_length() - 1


def sums_floats(choice: Choice) -> bool:
    combiner = choice.stage.combiner
    return combiner is not None and "addf" in combiner.names


def stream_rows(choice: Choice, reads: Sequence[Access]) -> None:
    """Rows that are wider than the tile are read a few at a time, each from end to end."""
    vector, first = choice.vector, choice.reductions[0]
    if vector is None or choice.stage.combiner is None or len(choice.reductions) > 1:
        return
    wide = not dims.at_most(vector.extent, choice.step(vector))
    apart = any(a.uses(vector) and distance(a, first) > choice.step(vector) for a in reads)
    if wide and apart and not dims.at_most(first.extent, 2 * STREAMS):
        choice.parallel.sort(key=lambda axis: axis == vector)
        choice.depth, choice.panel = STREAMS, len(choice.parallel) - 1
        choice.unroll[first] = choice.parts = 1
        choice.block = 0


def panel_width(access: Access, axis: Axis) -> int:
    """The width of the panels in which `access` stores `axis`, or 0."""
    widths = {"mod": 0, "floordiv": 0}
    for atoms, _ in dims.terms_of(access.offset):
        match atoms:
            case (Apply("mod" | "floordiv" as part, left, int(width)),) if left == axis.index:
                widths[part] = width
    # Where one word holds several columns, the remainder runs over only part of a panel.
    return widths["mod"] and max(widths.values())
