"""A kernel is a group of generics that run as one parallel loop. Its schedule is pure data."""

from dataclasses import dataclass

from tilewright.ir.core import Block, Op
from tilewright.ir.dims import Dim


@dataclass(frozen=True, slots=True)
class StageSchedule:
    """How one generic of a kernel runs within a workgroup.

    Loops are named by position, after those that run through memory as one are merged.

    Every choice within the rules below is legal, whatever the sizes. A stage *regroups* if it has
    a reduction loop and a combiner; `parts`, `block` and `depth` need that. A stage with control
    flow has no unrolling, no vector and no regrouping. One whose results are indexed irregularly
    runs in its own order, whatever is said here.
    """

    order: tuple[int, ...]
    """Outermost first. The reduction loops run inside the parallel ones, and keep their order
    unless the stage is `reorderable`."""
    unroll: tuple[int, ...]
    """For each loop, how many points or vectors of it one register tile holds."""
    vector: int | None = None
    """The loop across the lanes: a parallel one, or the innermost if the stage regroups."""
    lanes: int = 1
    """A power of two, which may be wider than the target's registers. 1 without a `vector`."""
    parts: int = 1
    """How many accumulators share the unrolled steps of the innermost reduction loop."""
    block: int = 0
    """After how many steps, at least 2, a sum starts afresh to bound its error; 0 for never."""
    depth: int = 0
    """How many points of the first reduction loop one pass over the results takes; 0 for all."""
    panel: int = 0
    """How many parallel loops stay outside those passes."""
    prefetch: int | None = None
    """The input whose next panel or pass is fetched while this one is in use. It is only a hint,
    but needs a reduction loop and a parallel `vector`."""
    epilogue: bool = False
    """Whether the next stage runs on this one's results while they are in registers, where
    `may_take_epilogue` allows it. That stage's own schedule is then not used."""
    warms: bool = False
    """Whether it fetches the kernel's first result at its own places, for a later stage to write.
    It is only a hint, and is ignored in a reduction or where the shapes differ."""
    streaming: bool = False
    """Whether the results go past the caches, where whole vectors are known to be aligned."""
    staged: int = 0
    """From how many rows on, what they share is computed once into scratch; 0 for never. The rows
    are the points of the parallel loops from number `panel` on."""


@dataclass(frozen=True, slots=True)
class Schedule:
    workgroup: tuple[Dim, ...]
    """The tile of each of the kernel's shared loops: any positive size, static or not."""
    grid: tuple[int, ...]
    """The order of the shared loops, outermost first."""
    stages: tuple[StageSchedule, ...]
    threaded: Dim = 1
    """The workgroups stay on the calling thread unless this is positive."""
    strip: Dim = 0
    """How much of its innermost shared loop a workgroup takes through all the stages at a time,
    or 0 for all of it. It need not divide the tile. Stages that lack the loop run once, first."""


@dataclass(frozen=True, eq=False, repr=False)
class Kernel(Op):
    """Computes `body` from its operands, one tile of the shared loops at a time.

    The body holds generics, the *stages*, and ops that only name data: `Empty`, `Fill`,
    `Constant`, and an `Insert` of a stage's result into an argument, an `Empty` or another
    `Insert`. Here a map may hold symbols. An operand is a tensor or a scalar; a result, a tensor.
    """

    body: Block
    shared: tuple[tuple[int | None, ...], ...] = ()
    """For each stage, its loop for each shared loop. A stage that lacks one is recomputed."""
    schedule: Schedule | None = None

    region_names = ("body",)
    isolated = True


@dataclass(frozen=True, eq=False, repr=False)
class Launch(Kernel):
    """A kernel on row-major buffers: its operands, then one buffer for each value that it yields.

    The body is unchanged, so its types give the shapes. A result overlaps no operand, with one
    exception: where it is an `Insert` into an argument, its buffer already holds that argument.
    """

    has_effects = True
