"""Compiles a case, runs it, and compares its results with the interpreter's."""

import random
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np

from tests.fuzz.ir.program import STEPS, build
from tests.fuzz.running import runnable_target, suspiciously
from tests.support.programs import assert_close
from tests.support.schedules import random_decisions
from tilewright import mlir, pipeline, targets
from tilewright.api.build import Build
from tilewright.codegen import arena
from tilewright.ir.interpreter import interpret
from tilewright.ir.kernel import Kernel
from tilewright.ir.memory import Alloc
from tilewright.ir.rewrite import rewrite
from tilewright.ir.tensor import TopK
from tilewright.ir.verifier import verify
from tilewright.runtime.model import Model
from tilewright.transforms.split_reduction import split_reduction
from tilewright.transforms.tile_reduction import Tiles, tile_reduction

__all__ = ["STEPS", "build", "check", "describe"]


def describe(case):
    module, runs, _ = build(case)
    shapes = ([x.shape for x in inputs] for inputs in runs)
    return f"{mlir.print_module(module)}\ninput shapes: {' and '.join(map(str, shapes))}"


def check(case, blame=False):
    """Raises if the case fails. With `blame`, the error names the first pass that is wrong."""
    module, runs, inexact = build(case)
    if not module["main"].outputs:
        return
    expected = [interpret(module, inputs) for inputs in runs]

    def compare(run):
        for inputs, wanted in zip(runs, expected, strict=True):
            found, exact = run(inputs), len(wanted) - inexact
            assert_close(found[:exact], wanted[:exact], rtol=0, atol=0)
            for rounded, true in zip(found[exact:], wanted[exact:], strict=True):
                scale = np.abs(true[np.isfinite(true)]).max(initial=1)
                assert_close([rounded], [true], rtol=0, atol=1e-4 * scale)

    def observe(name, module):
        try:
            verify(module)
            if module.metadata.get("phase") != "schedule":
                compare(lambda inputs: interpret(module, inputs))
        except Exception as error:
            error.add_note(f"after {name}")
            raise

    model = _compile(case, module, observe if blame else None)
    with suspiciously(model, case) as run:
        compare(run)
        if "schedules" in case.shaken:
            # These always use the threads, and their scratch is the likeliest to stray.
            bits = [x.tobytes() for x in run(runs[0])]
            for model.threads in (1, 2, 5):
                assert [x.tobytes() for x in run(runs[0])] == bits, "threads change the result"


def _compile(case, module, observe):
    rng = random.Random(case.seed)
    options = pipeline.Options(_target(case), disabled=frozenset(case.disabled))

    def through(phase, module):
        module = pipeline.lower(module, options, stop=phase, observe=observe)
        verify(module)
        return module

    module = through("simplify", module)
    for name, transform, draw in (
        ("splits", split_reduction, _ratio),
        ("tiles", tile_reduction, _tiles),
    ):
        if name in case.shaken:
            module = transform(module, partial(draw, rng))
            if observe:
                observe(f"random {name}", module)
    with random_decisions(case.seed, case.shaken):
        module = through("schedule", through("layout", module))
    if "workgroups" in case.shaken:
        module = rewrite(module, partial(_with_random_workgroups, rng))
    compiled = Build(module, options, observe)
    with patch.object(arena, "_split_stages", _apart) if "arena" in case.shaken else nullcontext():
        verify(compiled.lowered)
    return Model(compiled.artifact(), case.threads)


def _apart(block):
    """A reservation for each buffer, which so has guard pages of its own."""
    return [[op] for op in block.ops if isinstance(op, Alloc) and op.space == "arena"]


def _target(case):
    target = targets.find_target(runnable_target(case))
    # With tiny caches, small programs are blocked as large ones would be.
    return replace(target, l1=512, l2=4096, l3=16384) if "caches" in case.shaken else target


def _ratio(rng, op):
    ratio = rng.choice([2, 3, 4, 7, 16])
    return [ratio, 2][: rng.randint(1, 2)] if isinstance(op, TopK) else ratio


def _tiles(rng, op):
    lanes = rng.choice([2, 4, 8])
    return Tiles(lanes, lanes * rng.randint(1, 4), (rng.randint(1, 5), rng.randint(1, 5)))


def _with_random_workgroups(rng, b, op):
    if not isinstance(op, Kernel):
        return None
    count = len(op.schedule.workgroup)
    tiles = tuple(rng.choice([1, 2, 3, 5, 8, 16, 24, 64]) for _ in range(count))
    grid = tuple(rng.sample(range(count), count))
    return b.append(
        replace(op, schedule=replace(op.schedule, workgroup=tiles, grid=grid, threaded=1))
    )
