"""Draws schedules and kernels at random, from all that `ir/kernel.py` calls legal."""

import math
import random
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from tilewright import pipeline
from tilewright.codegen.stages import may_take_epilogue
from tilewright.ir import dims
from tilewright.ir.kernel import Schedule, StageSchedule
from tilewright.transforms.fuse.kernels import is_regular
from tilewright.transforms.work import body_cost, has_control_flow

_TILES = (1, 2, 3, 4, 5, 8, 12, 16, 24, 48, 64, 10_000)
_UNROLLED = 400
"""About how many instructions a nest may unroll to, tails included, so that it compiles quickly."""


@contextmanager
def random_decisions(seed, kinds=("joins", "schedules")):
    """Within it, the pipeline draws these decisions and does not ask the cost model."""
    rng = random.Random(seed)
    eagerness = rng.choice([0.5, 0.9, 1])
    with ExitStack() as stack:
        for kind, name, control in (
            ("joins", "should_join", lambda *_: rng.random() < eagerness),
            ("schedules", "choose_schedule", lambda *given: draw_schedule(rng, given[-1])),
        ):
            if kind in kinds:
                stack.enter_context(patch.object(pipeline, name, control))
        yield


def draw_schedule(rng, nests):
    count = len(nests.shared)
    return Schedule(
        workgroup=tuple(_tile(rng, axis.extent) for axis in nests.shared),
        grid=tuple(rng.sample(range(count), count)),
        stages=tuple(_draw_stage(rng, nests, position) for position in range(len(nests.stages))),
        threaded=1,
        strip=rng.choice(_TILES) if count and rng.random() < 0.4 else 0,
    )


def _tile(rng, extent):
    size = rng.choice(_TILES)
    if isinstance(extent, int) or rng.random() < 0.7:
        return size
    return dims.maximum(extent // rng.choice([2, 3, 50]), 1) * size


def _draw_stage(rng, nests, position):
    stage = nests.stages[position]
    loops = range(len(stage.axes))
    parallel = [loop for loop in loops if not stage.axes[loop].reduction]
    reductions = [loop for loop in loops if stage.axes[loop].reduction]
    rng.shuffle(parallel)
    if stage.reorderable:
        rng.shuffle(reductions)
    order, unroll = (*parallel, *reductions), [1] * len(loops)
    if not is_regular(stage.op):
        return StageSchedule(order, tuple(unroll))
    epilogue = may_take_epilogue(nests, position) and rng.random() < 0.7
    if has_control_flow(stage.op):
        return StageSchedule(order, tuple(unroll), epilogue=epilogue)
    regroups = bool(reductions) and stage.combiner is not None
    candidates = parallel + reductions[-1:] * regroups
    vector = rng.choice(candidates) if candidates and rng.random() < 0.85 else None
    cost = sum(2 + body_cost(s.op.body) for s in nests.stages[position : position + 1 + epilogue])
    for loop in rng.sample(loops, min(len(loops), rng.randint(0, 3))):
        unroll[loop] = rng.choice([2, 2, 3, 4, 5, 8])
        if cost * math.prod(2 * n - 1 for n in unroll) > _UNROLLED:
            unroll[loop] = 1
    mapped = [n for n, indices in enumerate(stage.op.input_maps) if indices]
    prefetches = mapped and reductions and vector in parallel and rng.random() < 0.2
    return StageSchedule(
        order,
        tuple(unroll),
        vector,
        lanes=1 if vector is None else rng.choice([2, 4, 4, 8, 8, 16]),
        parts=rng.randint(1, unroll[reductions[-1]]) if regroups else 1,
        block=rng.choice([0, 0, 2, 3, 16]) if regroups else 0,
        depth=rng.choice([0, 0, 0, 1, 2, 3, 8, 16, 20]) if regroups else 0,
        panel=rng.randint(0, len(parallel)),
        prefetch=rng.choice(mapped) if prefetches else None,
        epilogue=epilogue,
        warms=rng.random() < 0.3,
        streaming=rng.random() < 0.3,
        staged=rng.choice([0, 0, 0, 1, 3]),
    )
