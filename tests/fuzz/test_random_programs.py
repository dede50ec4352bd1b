"""A quick run, and proof that the comparisons notice faults."""

import os
import signal
import time
from dataclasses import replace

import pytest

from tests.fuzz import workers
from tests.fuzz.cases import Case, check, draw_case, shrink
from tests.fuzz.workers import Worker
from tilewright.frontends.onnx.rules import RULES as ONNX_RULES
from tilewright.frontends.stablehlo.rules import RULES as STABLEHLO_RULES

# No worker of these tests uses JAX, whose threads a fork leaves behind.
pytestmark = pytest.mark.filterwarnings("ignore:os.fork")


@pytest.mark.parametrize(
    ("language", "seed"),
    [(name, seed) for name, n in [("ir", 30), ("onnx", 40), ("jax", 10)] for seed in range(n)],
)
def test_a_random_program_is_right(language, seed):
    check(draw_case(seed, language))


def cases_of(steps, **settings):
    for seed in range(200):
        yield Case(seed, tuple((step, 10 * seed + i) for i, step in enumerate(steps)), **settings)


@pytest.mark.parametrize(
    ("name", "fault", "steps"),
    [
        ("combiner._identity", lambda *_: 1, ["reduction"]),
        ("canonicalize.generics.invert", sorted, ["transpose", "binary"]),
        ("canonicalize.movement._products", lambda left, _: left, ["slice_", "slice_"]),
        ("loop_splitting.moved_body", lambda op, _: op.body, ["positional", "reshape", "unary"]),
    ],
)
def test_a_fault_in_a_pass_is_found(monkeypatch, name, fault, steps):
    with monkeypatch.context() as patch, Worker(check) as worker:
        patch.setattr(f"tilewright.transforms.{name}", fault)
        caught = next(case for case in cases_of(steps, largest=33) if worker.outcome(case).failure)
    check(caught)


def ignoring(attribute):
    def plant(rule):
        return lambda node: rule(replace(node, attributes={**node.attributes, attribute: 0}))

    return plant


@pytest.mark.parametrize(
    ("language", "op", "plant", "step"),
    [
        ("onnx", "ArgMax", ignoring("select_last_index"), "order"),
        ("onnx", "AveragePool", ignoring("count_include_pad"), "pooling"),
        ("jax", "stablehlo.reverse", lambda _: lambda site: site.tensors, "rearrangement"),
        ("jax", "stablehlo.sort", lambda _: lambda site: site.tensors, "order"),
    ],
)
def test_a_fault_in_a_front_end_is_found_and_shrunk(monkeypatch, language, op, plant, step):
    def fails(case):
        try:
            check(case)
        except AssertionError:
            return True
        return False

    rules = ONNX_RULES[""] if language == "onnx" else STABLEHLO_RULES
    with monkeypatch.context() as patch:
        patch.setitem(rules, op, plant(rules[op]))
        caught = next(filter(fails, cases_of([step], largest=5, language=language, native=False)))
        caught = shrink(replace(caught, steps=(*caught.steps, ("arithmetic", 1))), fails)
    assert [name for name, _ in caught.steps] == [step]
    check(caught)


def test_shrinking_keeps_only_what_fails():
    case = draw_case(3)
    small = shrink(case, lambda smaller: case.steps[-1] in smaller.steps and smaller.largest > 4)
    assert small == Case(3, case.steps[-1:], largest=5)


def misbehave(how):
    if how == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "sleep":
        time.sleep(60)
    while how == "spin":
        pass
    return [how]


@pytest.mark.parametrize("how", ["crash", "spin", "sleep"])
def test_a_worker_goes_on_after_a_crash_or_a_hang(monkeypatch, how):
    with Worker(misbehave) as worker:
        with monkeypatch.context() as patch:
            patch.setattr(workers, "CPU_SECONDS", 0.05)
            if how == "sleep":
                patch.setattr(workers, "SILENT_SECONDS", 1)
            assert worker.outcome(how).failure
        assert worker.outcome("well").remarks == ("well",)
