"""A case is a few seeds, which stand for a program, its inputs and a way to compile it."""

import random
from dataclasses import dataclass, replace
from functools import partial

from tests.fuzz import computations, movements, oddities
from tests.fuzz.draft import DoesNotFit, Draft
from tilewright.ir.core import Function, Module, Port
from tilewright.ir.rewrite import prune, rewrite
from tilewright.ir.verifier import verify
from tilewright.pipeline import OPTIONAL

_WEIGHTS = {
    computations.source: 1,
    computations.binary: 8,
    computations.unary: 2,
    computations.function: 2,
    computations.convert: 2,
    computations.select: 2,
    computations.positional: 2,
    computations.reduction: 5,
    computations.arg_extreme: 1.5,
    computations.contraction: 7,
    computations.convolution: 3,
    computations.pooling: 1.5,
    computations.normalize: 2,
    computations.gather: 1.5,
    movements.transpose: 3,
    movements.broadcast: 1.5,
    movements.reshape: 4,
    movements.slice_: 2,
    movements.insert: 1,
    movements.pad: 1,
    movements.concat: 1.5,
    movements.tiled: 1,
    movements.order: 1,
    movements.scan: 0.5,
    movements.scatter: 0.5,
    movements.data_dependent_size: 0.5,
    movements.control_flow: 1,
    oddities.two_results: 1.5,
    oddities.spread: 1,
    oddities.computed_indices: 1.5,
    oddities.control_in_body: 1,
}
_STEPS = {step.__name__: step for step in _WEIGHTS}
_OFF = {"winograd": 0.6}
"""How often a pass is disabled, if not seldom."""
_SHAKEN = {
    "caches": 0.2,
    "splits": 0.2,
    "tiles": 0.2,
    "workgroups": 0.2,
    "joins": 0.3,
    "schedules": 0.3,
}
_LARGEST = (1, 2, 3, 5, 9, 17, 33, 128, 5000)


@dataclass(frozen=True)
class Case:
    seed: int
    steps: tuple[tuple[str, int], ...]
    largest: int = _LARGEST[-1]
    target: str = "host"
    threads: int = 1
    disabled: tuple[str, ...] = ()
    shaken: tuple[str, ...] = ()
    """Which decisions are drawn at random, and not taken from the cost model."""


def draw_case(seed):
    rng = random.Random(seed)
    names = rng.choices(list(_STEPS), list(_WEIGHTS.values()), k=rng.randint(1, 10))
    return Case(
        seed,
        tuple((name, rng.getrandbits(20)) for name in ("source", *names)),
        target=rng.choice(["host", "host", "x86-64-v3", "x86-64-v2"]),
        threads=rng.choice([1, 2, 3]),
        disabled=tuple(name for name in sorted(OPTIONAL) if rng.random() < _OFF.get(name, 0.04)),
        shaken=tuple(name for name, rate in _SHAKEN.items() if rng.random() < rate),
    )


def build(case):
    """The module, its inputs for each run, and how many of its last results may round."""
    d = Draft(case.seed, case.largest, "winograd" not in case.disabled)
    for name, seed in case.steps:
        d.rng = random.Random(seed)
        for _ in range(3):
            used = set(d.used)
            try:
                items = _STEPS[name](d)
            except DoesNotFit:
                d.used = used
                continue
            d.items.update(((seed, position), item) for position, item in enumerate(items))
            break
    # Some results are also used inside, which keeps them from being fused away.
    kept = [x.value for key, x in d.items.items() if key not in d.used or key[0] % 8 == 0]
    body = prune(d.b.finish(d.arguments, [*kept, *d.inexact]))
    inputs = tuple(Port(f"x{i}") for i in range(len(body.arguments)))
    outputs = tuple(Port(f"y{i}") for i in range(len(body.results)))
    module = Module((Function("main", body, inputs, outputs),))
    module = rewrite(module, partial(oddities.with_shuffled_loops, random.Random(case.seed)))
    verify(module)
    return module, d.inputs, len(d.inexact)


def shrink(case, fails):
    """A smaller case for which `fails` still holds, from which no one part can be taken."""
    while smaller := next(filter(fails, _reductions(case)), None):
        case = smaller
    return case


def _reductions(case):
    for name in ("shaken", "disabled", "steps"):
        parts = getattr(case, name)
        for i in reversed(range(len(parts))):
            yield replace(case, **{name: parts[:i] + parts[i + 1 :]})
    yield from (replace(case, largest=n) for n in _LARGEST if n < case.largest)
    if (case.target, case.threads) != ("host", 1):
        yield replace(case, target="host", threads=1)
