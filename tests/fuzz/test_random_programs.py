"""A quick run, and proof that the comparison notices faults."""

import pytest

from tests.fuzz.cases import Case, check, draw_case, shrink
from tests.fuzz.workers import Worker


@pytest.mark.parametrize("seed", range(40))
def test_native_code_agrees_with_the_interpreter(seed):
    check(draw_case(seed))


@pytest.mark.parametrize(
    ("name", "fault", "steps"),
    [
        ("combiner._identity", lambda *_: 1, ["reduction"]),
        ("canonicalize.generics.invert", sorted, ["transpose", "binary"]),
        ("canonicalize.movement._products", lambda left, _: left, ["slice_", "slice_"]),
        ("loop_splitting.moved_body", lambda op, _: op.body, ["positional", "reshape", "unary"]),
    ],
)
def test_a_planted_fault_is_found(monkeypatch, name, fault, steps):
    cases = (
        Case(seed, tuple((step, 10 * seed + i) for i, step in enumerate(steps)), 33)
        for seed in range(100)
    )
    with monkeypatch.context() as patch, Worker(check) as worker:
        patch.setattr(f"tilewright.transforms.{name}", fault)
        caught = next(case for case in cases if worker.outcome(case).failure)
    check(caught)


def test_shrinking_keeps_only_what_fails():
    case = draw_case(3)
    small = shrink(case, lambda smaller: case.steps[-1] in smaller.steps and smaller.largest > 4)
    assert small == Case(3, case.steps[-1:], largest=5)
