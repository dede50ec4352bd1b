"""A kernel and its schedule in a few words."""

from collections.abc import Iterable
from dataclasses import fields

from tilewright.codegen.stages import Stage, find_nests
from tilewright.ir import dims
from tilewright.ir.core import Op
from tilewright.ir.dims import Dim
from tilewright.ir.kernel import Kernel, StageSchedule
from tilewright.ir.maps import identity, loops_in
from tilewright.ir.tensor import Generic
from tilewright.profiling.work import Sizes, arithmetic, stages_of
from tilewright.transforms.contraction import find_contraction
from tilewright.transforms.work import estimate

_IN_LOOPS = ("order", "unroll", "vector", "lanes")


def summarize(op: Op, sizes: Sizes) -> str:
    """Its heaviest stage, and how many others it has."""
    stages = stages_of(op)
    if not stages:
        return f"{type(op).__name__.lower()} {_shape(op.operands[0].shape, sizes)}"
    others = f" + {len(stages) - 1} fused" if len(stages) > 1 else ""
    return _summarize_stage(stages[_heaviest(op, sizes)], sizes) + others


def is_vectorized(op: Op, sizes: Sizes) -> bool:
    if not isinstance(op, Kernel) or not op.schedule or not op.schedule.stages:
        return True
    position, plans = _heaviest(op, sizes), op.schedule.stages
    if position and plans[position - 1].epilogue:
        position -= 1
    return plans[position].lanes > 1


def describe_schedule(op: Op, sizes: Sizes) -> list[str]:
    """The workgroup tile, and then each stage's loops, outermost first.

    `Σ384:4` is a reduction of 384 points that is unrolled by 4. `32:2v16` takes 2 vectors of 16.
    """
    if not isinstance(op, Kernel) or op.schedule is None:
        return []
    nests, schedule = find_nests(op), op.schedule
    whole = _shape((axis.extent for axis in nests.shared), sizes)
    lines = [f"tile {_shape(schedule.workgroup, sizes)} of {whole}"] if nests.shared else []
    for position, (stage, plan) in enumerate(zip(nests.stages, schedule.stages, strict=True)):
        if not (position and schedule.stages[position - 1].epilogue):
            lines.append(_describe_stage(stage, plan, sizes))
    return lines


def _describe_stage(stage: Stage, plan: StageSchedule, sizes: Sizes) -> str:
    words = []
    for loop in plan.order:
        axis, unroll = stage.axes[loop], plan.unroll[loop]
        step = f"{unroll}v{plan.lanes}" if loop == plan.vector else str(unroll)
        extent = "Σ" * axis.reduction + _shape([axis.extent], sizes)
        if extent != "1":
            words.append(extent if step == "1" else f"{extent}:{step}")
    for field in fields(plan):
        value = getattr(plan, field.name)
        if field.name not in _IN_LOOPS and value != field.default:
            words.append(field.name if value is True else f"{field.name}={value}")
    return " ".join(words) or "scalar"


def _heaviest(op: Op, sizes: Sizes) -> int:
    costs = [
        estimate(dims.substitute(dims.product(stage.extents), sizes)) * (arithmetic(stage) + 1)
        for stage in stages_of(op)
    ]
    return costs.index(max(costs))


def _summarize_stage(stage: Generic, sizes: Sizes) -> str:
    def size(loops: Iterable[int]) -> Dim:
        return dims.product(stage.extents[loop] for loop in loops)

    found = find_contraction(stage)
    if found and (found.windowed or (found.m and found.n) or found.multiply_add):
        # Attention's heads also share an axis with a reduction, but they are a batch.
        mixed = [loops_in(index) for indices in stage.input_maps for index in indices or ()]
        slides = any(loops & stage.reductions and loops & set(found.m) for loops in mixed)
        kind = "conv" if slides else "matmul" if found.multiply_add else "contraction"
        batch = [size(found.batch)] * (size(found.batch) != 1)
        return f"{kind} {_shape([*batch, size(found.m), size(found.k), size(found.n)], sizes)}"
    if stage.reductions:
        return f"reduce {_shape([size(stage.parallel), size(stage.reductions)], sizes)}"
    if None in stage.maps:
        kind = "gather"
    elif arithmetic(stage):
        kind = "elementwise"
    else:
        kind = "copy" if set(stage.maps) <= {(), identity(len(stage.extents))} else "reorder"
    return f"{kind} {_shape(stage.extents, sizes)}"


def _shape(shape: Iterable[Dim], sizes: Sizes) -> str:
    known = (dims.substitute(size, sizes) for size in shape)
    return "×".join(str(size) if isinstance(size, int) else "?" for size in known) or "1"
