"""The passes, from imported tensors to the ops that the LLVM emitter translates."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

from tilewright.codegen.arena import plan_arena
from tilewright.codegen.block_scales import factor_block_scales
from tilewright.codegen.bufferize import bufferize
from tilewright.codegen.distribute import distribute
from tilewright.codegen.dots import lower_dots
from tilewright.codegen.driver.split import split_drivers
from tilewright.codegen.math import expand_math
from tilewright.codegen.narrow import legalize_narrow
from tilewright.codegen.schedule import schedule
from tilewright.codegen.scratch import place_scratch
from tilewright.codegen.tile import tile
from tilewright.codegen.vectorize import vectorize
from tilewright.cost.grouping import should_join
from tilewright.cost.layouts import PAD_FACTOR, LayoutPolicy
from tilewright.cost.precision import fixed_side, flipped_side
from tilewright.cost.splits import split_ratio
from tilewright.cost.winograd import winograd_tile
from tilewright.cost.workgroups import choose_schedule
from tilewright.errors import InputError
from tilewright.ir.core import Module
from tilewright.ir.rewrite import Remark
from tilewright.targets import Target
from tilewright.transforms.canonicalize import canonicalize
from tilewright.transforms.cse import cse
from tilewright.transforms.fuse import form_kernels, fuse_elementwise, generalize
from tilewright.transforms.inline import inline_calls
from tilewright.transforms.layout.materialize_encoding import materialize_encoding
from tilewright.transforms.layout.propagate import no_worse, propagate_layout
from tilewright.transforms.layout.set_encoding import fixed_padding, set_encoding
from tilewright.transforms.narrow_weights import absorb_narrow_weights
from tilewright.transforms.prepare import hoist_prepare
from tilewright.transforms.reciprocals import use_reciprocals
from tilewright.transforms.reshapes import propagate_reshapes
from tilewright.transforms.scaled_integers import scale_to_integers
from tilewright.transforms.scales import fold_scales
from tilewright.transforms.sibling_contractions import merge_sibling_contractions
from tilewright.transforms.sibling_reductions import merge_sibling_reductions
from tilewright.transforms.signs import flip_signs
from tilewright.transforms.split_reduction import split_reduction
from tilewright.transforms.sums import normalize_sums
from tilewright.transforms.tile_reduction import tile_reduction
from tilewright.transforms.unit_dims import fold_unit_dims
from tilewright.transforms.winograd import winograd


@dataclass(frozen=True)
class Options:
    target: Target
    fast_math: bool = False
    precision: str = "highest"
    disabled: frozenset[str] = frozenset()
    remarks: list[Remark] | None = field(default=None, compare=False)
    """If given, it collects the transforms' reasons for leaving an op alone."""


Pass: TypeAlias = Callable[[Module, Options], Module]


def _absorb_narrow_weights(module: Module, options: Options) -> Module:
    return absorb_narrow_weights(module, LayoutPolicy.of(module, options.target).storage)


def _scale_to_integers(module: Module, options: Options) -> Module:
    if options.precision != "high":
        return module
    return scale_to_integers(module, partial(fixed_side, options.target), options.remarks)


def _set_encoding(module: Module, options: Options) -> Module:
    return set_encoding(module, fixed_padding(PAD_FACTOR), options.remarks, any_body=True)


def _materialize_encoding(module: Module, options: Options) -> Module:
    return materialize_encoding(module, LayoutPolicy.of(module, options.target), options.remarks)


def _form_kernels(module: Module, options: Options) -> Module:
    control = None if "fuse" in options.disabled else partial(should_join, options.target)
    return form_kernels(module, control)


def _schedule(module: Module, options: Options) -> Module:
    across_lanes = "tile-reduction" not in options.disabled
    return schedule(module, partial(choose_schedule, options.target, across_lanes))


PHASES: dict[str, list[tuple[str, Pass]]] = {
    "import": [("inline", lambda m, _: inline_calls(m))],
    "simplify": [
        ("normalize-sums", lambda m, _: normalize_sums(m)),
        ("canonicalize", lambda m, _: canonicalize(m)),
        ("fold-unit-dims", lambda m, _: fold_unit_dims(m)),
        ("canonicalize", lambda m, _: canonicalize(m)),
        ("cse", lambda m, _: cse(m)),
        ("propagate-reshapes", lambda m, _: propagate_reshapes(m)),
        ("fold-scales", lambda m, _: fold_scales(m)),
        ("canonicalize", lambda m, _: canonicalize(m)),
        ("cse", lambda m, _: cse(m)),
    ],
    "restructure": [
        ("merge-siblings", lambda m, _: merge_sibling_contractions(m)),
        ("narrow-weights", _absorb_narrow_weights),
        ("flip-signs", lambda m, o: flip_signs(m, partial(flipped_side, o.target))),
        ("use-reciprocals", lambda m, _: use_reciprocals(m)),
        ("fuse", lambda m, _: fuse_elementwise(m, reductions_only=True)),
        ("merge-siblings", lambda m, _: merge_sibling_reductions(m)),
        ("split-reduction", lambda m, o: split_reduction(m, split_ratio, o.remarks)),
        ("winograd", lambda m, o: winograd(m, partial(winograd_tile, o.target), o.remarks)),
        ("scale-to-integers", _scale_to_integers),
    ],
    "layout": [
        ("set-encoding", _set_encoding),
        ("materialize-encoding", _materialize_encoding),
        ("propagate-layout", lambda m, o: propagate_layout(m, no_worse, o.remarks)),
        ("cse", lambda m, _: cse(m)),
        ("hoist-prepare", lambda m, _: hoist_prepare(m)),
    ],
    "fuse": [
        ("generalize", lambda m, _: generalize(m)),
        ("fuse", lambda m, _: fuse_elementwise(m)),
        ("form-kernels", _form_kernels),
    ],
    "schedule": [("schedule", _schedule)],
    "loops": [
        ("bufferize", lambda m, o: bufferize(m, o.target)),
        ("distribute", lambda m, _: distribute(m)),
        ("tile", lambda m, _: tile(m)),
        ("factor-block-scales", lambda m, _: factor_block_scales(m)),
        ("tile-reduction", lambda m, _: tile_reduction(m)),
        ("vectorize", lambda m, _: vectorize(m)),
        ("lower-dots", lambda m, o: lower_dots(m, o.target)),
        ("place-scratch", lambda m, _: place_scratch(m)),
        ("expand-math", lambda m, o: expand_math(m, o.fast_math, o.target)),
        ("legalize-narrow", lambda m, o: legalize_narrow(m, o.target)),
        ("plan-arena", lambda m, _: plan_arena(m)),
        ("split-driver", lambda m, _: split_drivers(m)),
    ],
}

OPTIONAL = frozenset(
    "canonicalize fold-unit-dims propagate-reshapes fold-scales cse split-reduction set-encoding "
    "propagate-layout hoist-prepare use-reciprocals fuse tile-reduction winograd "
    "narrow-weights merge-siblings flip-signs".split()
)
"""What can be disabled. The program is correct without these, only slower."""


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """Passes make many small objects that live long, which the collector would scan in vain."""
    before, seldom = gc.get_threshold(), 1_000_000
    if not 0 < before[0] < seldom:
        # Whoever raised it, in this thread or another, puts it back.
        yield
        return
    gc.set_threshold(seldom)
    try:
        yield
    finally:
        gc.set_threshold(*before)


@seldom_collecting()
def lower(
    module: Module,
    options: Options,
    *,
    start: str | None = None,
    stop: str | None = None,
    observe: Callable[[str, Module], None] | None = None,
) -> Module:
    """Run the phases from `start` to `stop`, both included.

    By default it starts after the phase that the module has already been through.
    """
    names = list(PHASES)
    for name in sorted(options.disabled - OPTIONAL):
        raise InputError(f"cannot disable {name!r}: expected one of {', '.join(sorted(OPTIONAL))}")
    done = module.metadata.get("phase")
    for phase in (start, stop, done):
        if phase not in (None, *names):
            raise InputError(f"unknown phase {phase!r}: expected one of {', '.join(names)}")
    first = names.index(start) if start else names.index(done) + 1 if done else 0
    for phase in names[first : names.index(stop) + 1 if stop else None]:
        for name, run in PHASES[phase]:
            # Without tile-reduction the schedules ask for no tiles, and it writes plain loops.
            if name not in options.disabled or name == "tile-reduction":
                module = run(module, options)
                if observe:
                    observe(name, module)
        module = replace(module, metadata={**module.metadata, "phase": phase})
    return module
