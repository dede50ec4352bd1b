"""Chooses a kernel's schedule: its stages' nests, and how its shared loops are cut and ordered.

Nothing here depends on the number of threads, so neither do the results' bits.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from tilewright.codegen.stages import Axis, Nests
from tilewright.cost.choice import Choice
from tilewright.cost.grouping import ROWS, SERIAL_WORK
from tilewright.cost.nests import choose_nest
from tilewright.ir import dims
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim
from tilewright.ir.kernel import Schedule
from tilewright.targets import CACHE_LINE, Target
from tilewright.transforms.work import estimate, point_work, volume, work

WORKGROUPS = 64
"""A kernel with enough work is cut into at least this many, to keep large machines busy."""
LEAST_WORK = SERIAL_WORK // 4
MOST_WORK = 40_000_000
DYNAMIC_WORK = 2 * SERIAL_WORK
"""The work of one workgroup, when the kernel's total is not known."""


def choose_schedule(target: Target, tile_reductions: bool, nests: Nests) -> Schedule:
    choices = [choose_nest(nests, n, target, tile_reductions) for n in range(len(nests.stages))]
    running = [c for n, c in enumerate(choices) if n == 0 or not choices[n - 1].epilogue]
    main = max(running, key=lambda choice: estimate(work(choice.stage.op)))
    order = [axis for axis in main.parallel if axis in nests.shared]
    order = [axis for axis in nests.shared if axis not in order] + order
    total = dims.total(work(stage.op) for stage in nests.stages)
    _agree_on_rows(running, main, target)
    _warm_result(nests, running, main, target)
    strip = _strip(nests, running, main, order, target)
    tiles = _grow(nests, running, main, order, total, target, strip)
    return Schedule(
        workgroup=tuple(tiles[axis] for axis in nests.shared),
        grid=tuple(nests.shared.index(axis) for axis in order),
        stages=tuple(choice.freeze() for choice in choices),
        threaded=total // SERIAL_WORK,
        strip=0 if not order or dims.at_most(tiles[order[-1]], strip) else strip,
    )


def _agree_on_rows(running: Sequence[Choice], main: Choice, target: Target) -> None:
    """Stages that follow each other over the same rows take them in tiles that nest."""
    leader = max(
        (c for c in running if c.rows is not None),
        key=lambda c: estimate(work(c.stage.op)),
        default=main,
    )
    rows = leader.rows
    if rows is None:
        return
    height = leader.step(rows)
    for choice in running:
        if choice.vector != rows and choice.step(rows) > 1 and choice is not leader:
            most = choice.step(rows)
            if choice.rows == rows and choice.vector is not None:
                most = max(
                    most, min(height, (target.registers - 2) // choice.unroll[choice.vector] - 1)
                )
            choice.unroll[rows] = max(n for n in range(1, most + 1) if 2 * height % n == 0)


def _warm_result(nests: Nests, running: Sequence[Choice], main: Choice, target: Target) -> None:
    """A last stage that mostly stores would wait for memory, while a busy one has time to spare."""
    last, result, own = running[-1], nests.kernel.body.results[0], main.stage.op.results[0]
    if main is last or main.reductions or last.streaming or result.op is not last.stage.op:
        return
    if result.shape == own.shape and result.shape and nests.is_scratch(own):
        size = volume(result.shape) * result.element.bytes
        row = estimate(result.shape[-1]) * result.element.bytes
        main.warms = size > target.l2 and row <= target.l2 // 4


def _strip(
    nests: Nests, running: Sequence[Choice], main: Choice, order: Sequence[Axis], target: Target
) -> int:
    """As many rows as keep what passes between the stages in the first-level cache, or 0."""
    if not order or any(c.staged or (c.rows and c.vector in nests.shared) for c in running):
        return 0
    sizes = {axis: _granule(axis, running, main) for axis in order}
    _, scratch = _footprint(nests, running, order[-1], sizes)
    if scratch == 0:
        return 0
    fitting = target.l1 // estimate(scratch) if isinstance(scratch, int) else 1
    return sizes[order[-1]] * max(fitting, 1)


def _granule(axis: Axis, running: Sequence[Choice], main: Choice) -> int:
    """The least tile that cuts no register tile of the main stage, and no vector of any."""
    # A stage with one result for each of the main stage's rows is not worth a larger tile.
    large = [c for c in running if 32 * estimate(work(c.stage.op)) > estimate(work(main.stage.op))]
    panels = (c.step(axis) for c in running if c.vector == axis and (c in large or c.rows))
    size = math.lcm(main.step(axis), *panels)
    every = math.lcm(size, *(choice.step(axis) for choice in large))
    return every if every <= max(ROWS, size) else size


def _grow(
    nests: Nests,
    running: Sequence[Choice],
    main: Choice,
    order: Sequence[Axis],
    total: Dim,
    target: Target,
    strip: int,
) -> dict[Axis, Dim]:
    """From one granule of each loop, widen the innermost first, until work or scratch suffice."""
    tiles: dict[Axis, Dim] = {}
    contracts = any(choice.rows is not None for choice in running)
    room = target.l2 // 2 if contracts else target.l1
    budget = DYNAMIC_WORK
    if isinstance(total, int):
        budget = min(max(total // WORKGROUPS, LEAST_WORK), MOST_WORK)
        budget = total if total <= SERIAL_WORK else budget
    # A loop is widened only once those inside it are whole, so they count with their extents.
    sizes = {axis: _granule(axis, running, main) for axis in order}
    for axis in reversed(order):
        granule = sizes[axis]
        effort, scratch = _footprint(nests, running, axis, sizes)
        count = dims.maximum(
            budget // dims.maximum(effort, 1), -(-_least(axis, nests, running, main) // granule)
        )
        if scratch != 0 and not (strip and axis == order[-1]):
            count = dims.maximum(dims.minimum(count, room // scratch), 1)
        if isinstance(axis.extent, int) and isinstance(count, int) and axis.extent:
            available = -(-axis.extent // granule)
            count = -(-available // _pieces(available, count))
        elif contracts and not isinstance(count, int) and all(c.rows != axis for c in running):
            count = 1
        tiles[axis] = granule * count
        if strip and axis == order[-1] and isinstance(count, int) and granule * count > 2 * strip:
            tiles[axis] = dims.round_up(granule * count, strip)
        del sizes[axis]
    return tiles


def _footprint(
    nests: Nests, running: Sequence[Choice], axis: Axis, sizes: Mapping[Axis, int]
) -> tuple[Dim, Dim]:
    """In a tile of `sizes`: the work of the stages over `axis`, and the bytes that they share."""

    def points(axes: Iterable[Axis]) -> Dim:
        return dims.product(
            min(sizes[x], x.extent)
            if x in sizes and isinstance(x.extent, int)
            else sizes.get(x, x.extent)
            for x in axes
        )

    effort = dims.total(points(s.axes) * point_work(s.op) for s in nests.stages if axis in s.axes)
    scratch: Dim = 0
    for choice in (choice for choice in running if axis in choice.stage.axes):
        stage = nests.stages[nests.stages.index(choice.stage) + choice.epilogue]
        kept = sum(result.element.bytes for result in stage.op.results if nests.is_scratch(result))
        scratch += points(x for x in stage.axes if not x.reduction) * kept
    readers: dict[Value, list[Dim]] = defaultdict(list)
    for stage in (s for s in nests.stages if axis in s.axes):
        for access in nests.accesses(stage.op, stage.point):
            if access.value.op is None and access.uses(axis):
                size = points(x for x in stage.axes if access.uses(x)) * access.value.element.bytes
                readers[access.value].append(size)
    scratch += dims.total(sizes[0] for sizes in readers.values() if len(sizes) > 1)
    return effort, scratch


def _pieces(available: int, most: int) -> int:
    """Into how many nearly equal pieces to cut a loop. Two threads like an even number."""
    pieces = max(1, round(available / most))
    return pieces + 1 if 1 < pieces < 16 and pieces % 2 and pieces < available else pieces


def _least(axis: Axis, nests: Nests, running: Sequence[Choice], main: Choice) -> int:
    """The least tile at which what a workgroup fetches or recomputes is used enough."""
    others = volume(dims.ceildiv(x.extent, main.step(x)) for x in nests.shared if x != axis)
    least = 1
    if any(choice.rows == axis for choice in running):
        blocked = any((c.depth or c.staged) and c.rows == axis for c in running)
        least = 4 * ROWS if blocked else ROWS
    if any(axis not in choice.stage.axes for choice in running):
        least = 10 * ROWS if isinstance(axis.extent, int) else 4 * ROWS
    if main.vector == axis and main.rows is None:
        # Neighbouring workgroups should not share cache lines, and streamed rows should be long.
        least = max(least, 16 * CACHE_LINE if main.depth else CACHE_LINE)
    if isinstance(axis.extent, int):
        least = min(least, max(axis.extent * others // 8, 1))
    return least
