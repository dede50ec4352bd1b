"""A case is a few seeds, which stand for a program, its inputs and a way to compile it."""

import random
from dataclasses import dataclass, replace

from tests.fuzz.ir import checking as ir
from tests.fuzz.jax import checking as jax
from tests.fuzz.onnx import checking as onnx
from tilewright.pipeline import OPTIONAL

LANGUAGES = {"ir": ir, "onnx": onnx, "jax": jax}
"""Each has weighted `STEPS`, and can `build`, `describe` and `check` a case."""
_TURNS = (*["ir"] * 12, "onnx", "onnx", "jax")
_MOST = {"ir": 10, "onnx": 8, "jax": 4}
"""Steps in a program. XLA takes long to compile each."""
_OFF = {"winograd": 0.6}
"""How often a pass is disabled, if not seldom."""
_SHAKEN = {
    "caches": 0.2,
    "splits": 0.2,
    "tiles": 0.2,
    "workgroups": 0.2,
    "joins": 0.3,
    "schedules": 0.3,
    "arena": 0.4,
}
_LARGEST = (1, 2, 3, 5, 9, 17, 33, 128, 5000)


@dataclass(frozen=True)
class Case:
    seed: int
    steps: tuple[tuple[str, int], ...]
    largest: int = _LARGEST[-1]
    language: str = "ir"
    native: bool = True
    """If not, the interpreter runs what the front end makes, which is much quicker."""
    target: str = "host"
    threads: int = 1
    disabled: tuple[str, ...] = ()
    shaken: tuple[str, ...] = ()
    """Which decisions are drawn at random, and not taken from the cost model."""


def draw_case(seed, language=None):
    rng, language = random.Random(seed), language or _TURNS[seed % len(_TURNS)]
    weights = LANGUAGES[language].STEPS
    steps = rng.choices(list(weights), list(weights.values()), k=rng.randint(1, _MOST[language]))
    case = Case(
        seed,
        tuple((step.__name__, rng.getrandbits(20)) for step in steps),
        language=language,
        target=rng.choice(["host", "host", "x86-64-v3", "x86-64-v2"]),
        threads=rng.choice([1, 2, 3]),
    )
    if language != "ir":
        return replace(case, native=rng.random() < 0.4)
    return replace(
        case,
        disabled=tuple(name for name in sorted(OPTIONAL) if rng.random() < _OFF.get(name, 0.04)),
        shaken=tuple(name for name, rate in _SHAKEN.items() if rng.random() < rate),
    )


def check(case, blame=False):
    """Raises if the case fails, and otherwise returns remarks on the peer."""
    return LANGUAGES[case.language].check(case, blame)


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
    if case.native and case.language != "ir":
        yield replace(case, native=False)
