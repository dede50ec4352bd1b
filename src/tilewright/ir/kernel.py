"""A kernel is a group of generics that run as one parallel loop. Its schedule is pure data."""

from dataclasses import dataclass

from tilewright.ir.core import Block, Op
from tilewright.ir.dims import Dim


@dataclass(frozen=True, slots=True)
class StageSchedule:
    """How one generic of a kernel runs within a workgroup. Loops are named by position."""

    order: tuple[int, ...]
    """The parallel loops, outermost first."""
    registers: tuple[int, ...]
    """For each loop, how many of its points one register tile holds."""
    vector: int | None = None
    """The loop that runs across the lanes."""
    lanes: int = 1
    depth: int = 0
    """How many steps of the outermost reduction loop run per pass over the result; 0 for all."""
    prefetch: int | None = None
    """The input whose next panel is fetched while this one is used."""


@dataclass(frozen=True, slots=True)
class Schedule:
    workgroup: tuple[Dim, ...]
    """The tile of each of the kernel's shared loops."""
    stages: tuple[StageSchedule, ...]
    threaded: bool = True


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
