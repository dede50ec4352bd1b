"""The passes that can be run by name, from Python and from `tilewright opt`.

Run this way, a pass rewrites wherever that is legal: no cost model has a say.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from tilewright.codegen.legality import check_kernels
from tilewright.codegen.llvm import emit_llvm
from tilewright.errors import InputError
from tilewright.ir.core import Module, Op
from tilewright.ir.rewrite import Remark
from tilewright.pipeline import Options, lower
from tilewright.targets import find_target
from tilewright.transforms.canonicalize import canonicalize
from tilewright.transforms.cse import cse
from tilewright.transforms.entry import select_entry
from tilewright.transforms.fuse import fuse_elementwise
from tilewright.transforms.img2col import Patches, as_matmul, img2col
from tilewright.transforms.inline import inline_calls
from tilewright.transforms.layout.materialize_encoding import Layouts, materialize_encoding
from tilewright.transforms.layout.mmt4d import mmt4d_layouts
from tilewright.transforms.layout.propagate import When, always, propagate_layout
from tilewright.transforms.layout.set_encoding import fixed_padding, set_encoding
from tilewright.transforms.split_reduction import Outer, fixed_ratios, split_reduction
from tilewright.transforms.tile_reduction import Tiles, fixed_tiles, tile_reduction
from tilewright.transforms.winograd import fixed_tile, winograd

Setting: TypeAlias = bool | int | str | tuple[int, ...]
Control: TypeAlias = Callable[[Any], Any]
Observer: TypeAlias = Callable[[str, Module], None]


@dataclass(frozen=True)
class Pass:
    summary: str
    run: Callable[..., Any]
    options: Mapping[str, Setting] = field(default_factory=dict)
    """The default of each option, which also gives its type."""
    policy: Callable[..., Control] | None = None
    """Makes the control function of `run` from the options."""
    answers: tuple[type, ...] = ()
    """The types of the parameters that a control function may give."""


def _to_llvm(
    module: Module, observe: Observer | None, target: str, fast_math: bool, function: str
) -> str:
    options = Options(find_target(target), fast_math=fast_math)
    module = select_entry(module, function or None)
    check_kernels(module)
    module = lower(module, options, stop="schedule", observe=observe)
    module = lower(replace(module, functions=(module["main"],)), options, observe=observe)
    return emit_llvm(module, options.target)


_TO_LLVM: dict[str, Setting] = {"target": "host", "fast-math": False, "function": ""}

PASSES = {
    "split-reduction": Pass(
        "Split matmuls, top-k (a ratio for each depth) and other reductions into partial ones",
        split_reduction,
        {"matmul": 1, "topk": (), "ratio": 1},
        fixed_ratios,
        (int, tuple, Outer),
    ),
    "set-encoding": Pass(
        "Mark the operands of contractions as free to take a tiled layout",
        set_encoding,
        {"pad-factor": 32},
        fixed_padding,
        (int,),
    ),
    "materialize-encoding": Pass(
        "Turn encodings into pack, an mmt4d-shaped generic and unpack",
        materialize_encoding,
        {"target": "x86-64-v3"},
        lambda target: mmt4d_layouts(find_target(target)),
        (Layouts,),
    ),
    "propagate-layout": Pass(
        "Move packs up and unpacks down, so that they cancel",
        propagate_layout,
        policy=lambda: always,
        answers=(When,),
    ),
    "tile-reduction": Pass(
        "Turn reductions into loops over tiles, with one horizontal step at the end",
        tile_reduction,
        {"vector-size": 8, "tile-1d": 32, "tile-2d": (4, 4)},
        fixed_tiles,
        (Tiles,),
    ),
    "conv-img2col": Pass(
        "Turn convolutions into a gather of patches and a matmul",
        img2col,
        policy=lambda: as_matmul,
        answers=(Patches,),
    ),
    "conv-winograd": Pass(
        "Compute 3x3 convolutions with fewer products, in tiles of 2, 3 or 4 results a side",
        winograd,
        {"tile": 4},
        fixed_tile,
        (int,),
    ),
    "fuse": Pass("Fuse elementwise producers into their consumers", fuse_elementwise),
    "inline": Pass("Inline calls", inline_calls),
    "canonicalize": Pass("Fold constants, sizes and data movement", canonicalize),
    "cse": Pass("Merge ops that compute the same value", cse),
    "linalg-to-llvm": Pass("The whole pipeline from linalg; gives LLVM IR", _to_llvm, _TO_LLVM),
    "hlo-to-llvm": Pass("The whole pipeline from StableHLO; gives LLVM IR", _to_llvm, _TO_LLVM),
}

_STEP = re.compile(r"\s*+([^\s,{}]++)\s*+(?:\{([^{}]*+)\}\s*+)?(,|\Z)")
_NUMBER = re.compile(r"-?\d{1,9}", re.ASCII)


@dataclass(frozen=True)
class Step:
    """A pass, and the options that were given for it."""

    name: str
    options: Mapping[str, Setting]


def parse_passes(text: str) -> list[Step]:
    """Reads `name{option=value option=value},name,...`."""
    steps: list[Step] = []
    position = 0
    while position < len(text.rstrip()):
        found = _STEP.match(text, position)
        if found is None:
            rest = text[position:][:60]
            raise InputError(f"expected passes as name{{option=value ...}},name, found {rest!r}")
        if steps and PASSES[steps[-1].name].run is _to_llvm:
            raise InputError(f"{steps[-1].name} gives LLVM IR, so it must be the last pass")
        entries = (entry.partition("=") for entry in (found[2] or "").split())
        steps.append(
            _step(found[1], {key: value if sign else True for key, sign, value in entries})
        )
        position = found.end()
    return steps


def _step(name: str, given: Mapping[str, Any]) -> Step:
    if name not in PASSES:
        raise InputError(f"unknown pass {name[:60]!r}: expected one of {', '.join(PASSES)}")
    defaults = PASSES[name].options
    for key in given:
        if key not in defaults:
            known = f"expected one of {', '.join(defaults)}" if defaults else "it takes none"
            raise InputError(f"{name} has no option {key[:60]!r}: {known}")
    return Step(name, {k: _setting(f"{name}: {k}", v, defaults[k]) for k, v in given.items()})


def _setting(label: str, value: Any, default: Setting) -> Setting:
    """Text, or a Python value, as an option of the default's type."""
    text = spell(tuple(value) if isinstance(value, list) else value)
    parts = text.split(",") if text else []
    numbers = [int(part) for part in parts if _NUMBER.fullmatch(part)]
    match default:
        case bool():
            if text in ("true", "false", "1", "0"):
                return text in ("true", "1")
            expected = "true or false"
        case int():
            if len(numbers) == len(parts) == 1:
                return numbers[0]
            expected = "an integer of at most 9 digits"
        case tuple():
            if len(numbers) == len(parts):
                return tuple(numbers)
            expected = "integers separated by commas"
        case _:
            return text
    raise InputError(f"{label} takes {expected}, found {text[:60]!r}; spaces separate options")


def spell(setting: Setting) -> str:
    if isinstance(setting, tuple):
        return ",".join(map(str, setting))
    return str(setting).lower() if isinstance(setting, bool) else str(setting)


def run_pass(
    module: Module,
    name: str,
    control: Callable[[Op], Any] | None = None,
    *,
    remarks: list[Remark] | None = None,
    **options: Any,
) -> Module:
    """Run one pass. An option such as `pad-factor` is written `pad_factor`.

    `control` decides for each op that the pass could rewrite: False or None leaves it alone, True
    applies the options, and anything else is the pass's parameter for that op, such as a ratio.
    Why an op was left alone is appended to `remarks`.
    """
    step = _step(name, {key.replace("_", "-"): value for key, value in options.items()})
    if PASSES[name].run is _to_llvm:
        raise InputError(f"{name} gives LLVM IR and not a module: use run_passes")
    if control is not None and PASSES[name].policy is None:
        controlled = ", ".join(key for key, entry in PASSES.items() if entry.policy)
        raise InputError(f"{name} takes no control function; these do: {controlled}")
    result: Module = _run(module, step, control, remarks, None)
    return result


def run_passes(
    module: Module,
    passes: str | Sequence[Step],
    *,
    remarks: list[Remark] | None = None,
    observe: Observer | None = None,
) -> Module | str:
    """The module after the passes, or LLVM IR if the last is a whole pipeline."""
    result: Any = module
    for step in parse_passes(passes) if isinstance(passes, str) else passes:
        result = _run(result, step, None, remarks, observe)
        if observe is not None and isinstance(result, Module):
            observe(step.name, result)
    return result  # type: ignore[no-any-return]


def _run(
    module: Module,
    step: Step,
    control: Control | None,
    remarks: list[Remark] | None,
    observe: Observer | None,
) -> Any:
    entry = PASSES[step.name]
    options = {key.replace("-", "_"): x for key, x in {**entry.options, **step.options}.items()}
    if entry.run is _to_llvm:
        return _to_llvm(module, observe, **options)  # type: ignore[arg-type]
    if entry.policy is None:
        return entry.run(module)
    policy = entry.policy(**options)

    def decide(op: Op) -> Any:
        choice = True if control is None else _answer(step.name, control(op))
        return policy(op) if choice is True else None if choice is False else choice

    return entry.run(module, decide, remarks)


def _answer(name: str, choice: Any) -> Any:
    """What a user's control function returned, in plain Python types that the pass takes."""
    if isinstance(choice, np.generic | np.ndarray):
        choice = choice.tolist()
    kinds = PASSES[name].answers
    if isinstance(choice, list | tuple):
        if tuple in kinds and all(isinstance(n, int | np.integer) for n in choice):
            return tuple(map(int, choice))
    elif choice is None or isinstance(choice, (bool, *kinds)):
        return choice
    raise InputError(
        f"the control function of {name} must return None, a bool or one of "
        f"{', '.join(kind.__name__ for kind in kinds)}, but returned {choice!r:.60}"
    )
