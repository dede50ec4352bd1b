"""Compiles a case, runs it, and compares its results with the interpreter's."""

import multiprocessing
import random
import re
import signal
import traceback
from dataclasses import replace

import numpy as np
import pytest

from tests.fuzz.cases import build
from tests.support.guarded import guarded
from tests.support.guards import run_guarded
from tests.support.programs import assert_close
from tests.support.schedules import random_decisions
from tilewright import pipeline, targets
from tilewright.api.build import Build
from tilewright.ir.interpreter import interpret
from tilewright.ir.kernel import Kernel
from tilewright.ir.rewrite import rewrite
from tilewright.ir.tensor import TopK
from tilewright.ir.verifier import verify
from tilewright.runtime.model import Model
from tilewright.transforms.split_reduction import split_reduction
from tilewright.transforms.tile_reduction import Tiles, tile_reduction

_SECONDS_PER_CASE = 20


def failure(case, blame=False):
    """None, or what kind of failure the case has and its details.

    It runs in a process of its own, so that a crash is only a failure.
    """
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def child():
        signal.alarm(_SECONDS_PER_CASE)
        try:
            check(case, blame)
            sender.send(None)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            message = re.sub(r"\d+", "N", str(error).strip().partition("\n")[0])[:40]
            kind = f"{type(error).__name__} in {place.name}: {message}"
            sender.send((kind, "".join(traceback.format_exception(error, limit=-4))))

    process = context.Process(target=child)
    process.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        process.join()
        return f"exit status {process.exitcode}", ""
    finally:
        process.join()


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
            if blame:
                compare(lambda inputs: interpret(module, inputs))
        except Exception as error:
            error.add_note(f"after {name}")
            raise

    rng = random.Random(case.seed)
    options = pipeline.Options(_target(case), disabled=frozenset(case.disabled))
    module = pipeline.lower(module, options, stop="simplify", observe=observe)
    if "splits" in case.shaken:
        observe("random splits", module := split_reduction(module, lambda op: _ratio(rng, op)))
    if "tiles" in case.shaken:
        observe("random tiles", module := tile_reduction(module, lambda op: _tiles(rng, op)))
    with random_decisions(case.seed, case.shaken):
        module = pipeline.lower(module, options, stop="schedule", observe=observe)
    if "workgroups" in case.shaken:
        module = rewrite(module, lambda b, op: _with_random_workgroups(rng, b, op))
    compiled = Build(module, options, (lambda _, lowered: verify(lowered)) if blame else None)
    verify(compiled.lowered)
    model = Model(compiled.artifact(), case.threads)

    def run(inputs):
        return model.run([guarded(x, at_end=case.seed % 4 > 0) for x in inputs])

    compare(run)
    if "schedules" in case.shaken:
        # These always use the threads, and their scratch is the likeliest to stray.
        bits = [x.tobytes() for x in run(runs[0])]
        for model.threads in (1, 2, 5):
            assert [x.tobytes() for x in run_guarded(model, runs[0], pytest.MonkeyPatch())] == bits


def _target(case):
    target = targets.find_target(case.target)
    if not target.features <= targets.host().features:
        target = targets.host()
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
