"""Checks kernels and schedules that come from a file, where a person may have changed them.

The rules are those that `ir/kernel.py` states. Distribution takes them for granted.
"""

import math
from collections.abc import Iterator

from tilewright.codegen.stages import Nests, Stage, find_nests, may_take_epilogue
from tilewright.errors import InputError
from tilewright.ir import dims
from tilewright.ir.core import Block, Module, Op
from tilewright.ir.kernel import Kernel, Schedule, StageSchedule
from tilewright.ir.maps import LOOPS
from tilewright.ir.scalar import Constant
from tilewright.ir.signatures import Violation, expect
from tilewright.ir.tensor import Concat, Empty, Fill, Generic, Insert, Pack, Pad, Unpack
from tilewright.transforms.fuse.kernels import is_regular
from tilewright.transforms.work import has_control_flow

MAX_UNROLLED = 1024
MAX_LANES = 1024
MAX_TILE = 2**40


def check_kernels(module: Module) -> None:
    phase = module.metadata.get("phase")
    for op in (op for function in module.functions for op in _outside_kernels(function.body)):
        try:
            if phase in ("fuse", "schedule"):
                loose = isinstance(op, Generic | Pad | Concat | Pack | Unpack)
                expect(not loose, f"after the {phase} phase, such an op must stand in a kernel")
            if type(op) is Kernel:
                _check_shared(op)
                expect(op.schedule or phase != "schedule", "the kernel has no schedule")
                if op.schedule is not None:
                    _check_schedule(find_nests(op), op.schedule)
        except Violation as violation:
            place = f"{op.origin[0]}: " if op.origin else ""
            raise InputError(f"{place}illegal schedule: {violation}") from None


def _outside_kernels(block: Block) -> Iterator[Op]:
    for op in block.ops:
        yield op
        for region in () if op.isolated else op.regions:
            yield from _outside_kernels(region)


def _check_shared(kernel: Kernel) -> None:
    """Each workgroup must compute every element of a stage's results that it goes on to read."""
    expect(
        all(isinstance(op, Generic | Empty | Fill | Constant | Insert) for op in kernel.body.ops),
        "a kernel holds only generics, constants, fills, empty tensors and inserts",
    )
    stages = [op for op in kernel.body.ops if isinstance(op, Generic)]
    expect(
        len(kernel.shared) == len(stages) and len(set(map(len, kernel.shared))) == 1,
        f"shared needs a list for each of the {len(stages)} stages, all of one length",
    )
    loops = dict(zip(stages, kernel.shared, strict=True))
    for number, (stage, own) in enumerate(loops.items()):
        named = [loop for loop in own if loop is not None]
        allowed = stage.parallel if is_regular(stage) else ()
        expect(
            len(set(named) & set(allowed)) == len(named),
            f"stage {number} can share its loops {list(allowed)}, each once, but not {named}",
        )
    for position in range(len(kernel.shared[0])):
        _check_shared_loop(kernel, {stage: own[position] for stage, own in loops.items()}, position)


def _check_shared_loop(kernel: Kernel, loops: dict[Generic, int | None], position: int) -> None:
    extents = {stage.extents[loop] for stage, loop in loops.items() if loop is not None}
    expect(len(extents) == 1, f"shared loop {position} needs one extent, in at least one stage")
    inserted = (op.operands[0] for op in kernel.body.ops if isinstance(op, Insert))
    stored = {value.op for value in (*kernel.body.results, *inserted)}
    for number, (stage, loop) in enumerate(loops.items()):
        expect(
            loop is not None or stage not in stored,
            f"stage {number} gives a result of the kernel, so it needs shared loop {position}",
        )
        for value, indices in zip(stage.operands, stage.maps, strict=True):
            if isinstance(value.op, Generic) and (tiled := loops[value.op]) is not None:
                axis = value.op.result_maps[value.position].index(LOOPS[tiled])
                expect(
                    loop is not None and indices is not None and indices[axis] == LOOPS[loop],
                    f"stage {number} reads outside its own tile of shared loop {position}",
                )


def _check_schedule(nests: Nests, schedule: Schedule) -> None:
    count = len(nests.shared)
    expect(len(schedule.workgroup) == count, f"workgroup needs {count} tiles")
    expect(sorted(schedule.grid) == list(range(count)), f"grid must order {list(range(count))}")
    expect(len(schedule.stages) == len(nests.stages), f"stages needs {len(nests.stages)} entries")
    expect(count or schedule.strip == 0, "strip needs a shared loop")
    for tile in (*schedule.workgroup, *[schedule.strip] * (schedule.strip != 0)):
        modest = all(abs(factor) <= MAX_TILE for _, factor in dims.terms_of(tile))
        expect(dims.at_most(1, tile) and modest, f"a tile must be from 1 to 2^40, but is {tile}")
    for number, (stage, plan) in enumerate(zip(nests.stages, schedule.stages, strict=True)):
        try:
            expect(
                not plan.epilogue or may_take_epilogue(nests, number),
                "epilogue needs an elementwise next stage that alone reads this reduction",
            )
            if is_regular(stage.op) and not (number and schedule.stages[number - 1].epilogue):
                _check_stage(stage, plan)
        except Violation as violation:
            raise Violation(f"stage {number}: {violation}") from None


def _check_stage(stage: Stage, plan: StageSchedule) -> None:
    loops = list(range(len(stage.axes)))
    parallel = [loop for loop in loops if not stage.axes[loop].reduction]
    reductions = [loop for loop in loops if stage.axes[loop].reduction]
    inner = list(plan.order[len(parallel) :])
    expect(sorted(plan.order) == loops, f"order must list each of the loops {loops} once")
    expect(sorted(inner) == reductions, f"order must end with the reduction loops {reductions}")
    expect(inner == reductions or stage.reorderable, "this reduction must keep its order")
    expect(len(plan.unroll) == len(loops), f"unroll needs {len(loops)} factors")
    expect(
        min((*plan.unroll, plan.parts)) > 0
        and max(math.prod(plan.unroll), plan.parts) <= MAX_UNROLLED,
        f"unroll and parts must be positive, and at most {MAX_UNROLLED} in all",
    )
    expect(
        0 < plan.lanes <= MAX_LANES and plan.lanes.bit_count() == 1,
        f"lanes must be a power of two up to {MAX_LANES}, but is {plan.lanes}",
    )
    expect(plan.vector is not None or plan.lanes == 1, "lanes needs a vector")
    for name in ("block", "depth", "staged"):
        expect(0 <= getattr(plan, name) <= MAX_TILE, f"{name} must be from 0 to 2^40")
    expect(plan.block != 1, "block must be 0 or at least 2")
    expect(0 <= plan.panel <= len(parallel), f"panel must be from 0 to {len(parallel)}")

    regroups = plan.parts > 1 or plan.block or plan.depth or plan.vector in reductions
    if has_control_flow(stage.op):
        plain = plan.vector is None and math.prod(plan.unroll) == 1 and not plan.staged
        expect(plain and not regroups, "a body with control flow runs one point at a time")
    expect(
        not regroups or (reductions and stage.combiner is not None),
        "parts, block, depth and a vector along the reduction need an associative reduction",
    )
    candidates = parallel + inner[-1:]
    expect(plan.vector in (None, *candidates), f"vector must be one of the loops {candidates}")
    if plan.prefetch is not None:
        mapped = [position for position, indices in enumerate(stage.op.input_maps) if indices]
        expect(plan.prefetch in mapped, f"prefetch must be one of the inputs {mapped}")
        expect(
            reductions and plan.vector in parallel,
            "prefetch needs a reduction and a parallel vector",
        )
