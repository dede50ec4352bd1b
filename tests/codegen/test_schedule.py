"""Every legal schedule of every grouping into kernels gives the interpreter's results."""

from dataclasses import replace

import pytest

from tests.support.contractions import conv, einsum, matmul, max_pool
from tests.support.guards import run_guarded
from tests.support.kernels import check_model, library_module, native
from tests.support.native import RUNNABLE
from tests.support.programs import build_module, random_inputs, tensor
from tests.support.schedules import random_decisions
from tests.support.structured import apply, reduce
from tilewright import pipeline
from tilewright.codegen.schedule import schedule
from tilewright.cost.workgroups import choose_schedule
from tilewright.frontends.library import attention, normalization, reductions
from tilewright.ir.dims import Symbol
from tilewright.ir.maps import LOOPS
from tilewright.ir.types import F16, I1, I8, I32
from tilewright.targets import host

M, N = Symbol("m"), Symbol("n")
SIZES = {"m": 19, "n": 37}, {"m": 1, "n": 2}, {"m": 0, "n": 3}, {"m": 3, "n": 0}
TARGETS = [*RUNNABLE[:2], host()]


def _layer(b, x, w, bias):
    return apply(b, "maximumf", apply(b, "addf", matmul(b, x, w), bias), 0)


def _reversed_and_strided(b, x):
    return apply(b, "negf", b.slice(x, [M - 1, 20, 1], [M, 7, 4], [-1, -3, 2]))


PROGRAMS = {
    "attention": library_module(
        [tensor(2, M, 8), tensor(2, N, 8), tensor(2, N, 12)], attention.attention
    ),
    "layer norm": library_module(
        [tensor(M, 3, 21)], lambda x: normalization.layer_norm(x, [2], None, None, 1e-3)
    ),
    "argmax": library_module(
        [tensor(M, 45, element=F16)], lambda x: reductions.arg_extreme(x, 1, True)
    ),
    "layer": build_module([tensor(M, N), tensor(N, 29), tensor(29)], _layer),
    "bytes": build_module(
        [tensor(M, 24, element=I8), tensor(N, 24, element=I8)],
        lambda b, x, y: einsum(b, "mk,nk->mn", x, y, element=I32),
    ),
    "convolution": build_module(
        [tensor(M, 3, 7, 6), tensor(10, 3, 3, 3)], lambda b, x, w: max_pool(b, conv(b, x, w, pad=1))
    ),
    "booleans": build_module(
        [tensor(M, 5, N, element=I1)],
        lambda b, x: (reduce(b, "xori", x, [0, 2]), b.transpose(x, [2, 1, 0])),
    ),
    "negative strides": build_module([tensor(M, 21, 8)], _reversed_and_strided),
}


@pytest.mark.parametrize(("seed", "name"), list(enumerate([*PROGRAMS] * len(TARGETS))))
def test_drawn_schedules_are_right_and_do_not_depend_on_the_threads(seed, name, monkeypatch):
    module = PROGRAMS[name]
    with random_decisions(seed):
        model = native(module, TARGETS[seed // len(PROGRAMS)])
    check_model(model, module, *SIZES)
    inputs, bits = random_inputs(module, SIZES[0]), set()
    for model.threads in (1, 2, 5):
        bits.add(tuple(y.tobytes() for y in run_guarded(model, inputs, monkeypatch)))
    assert len(bits) == 1


def with_first_stages(module, **changes):
    """Scheduled by the cost model, but for these choices in the first stage of each kernel."""

    def control(nests):
        chosen = choose_schedule(host(), True, nests)
        return replace(chosen, stages=(replace(chosen.stages[0], **changes), *chosen.stages[1:]))

    disabled = frozenset({"split-reduction"})
    fused = pipeline.lower(module, pipeline.Options(host(), disabled=disabled), stop="fuse")
    return native(schedule(fused, control))


def test_an_empty_reduction_whose_length_is_a_multiple_of_the_depth_reads_nothing():
    module = build_module([tensor(N, 8, 5)], lambda b, x: reduce(b, "addf", x, [0, 1], start=3))
    check_model(with_first_stages(module, depth=8), module, {"n": 0}, {"n": 3})


def test_an_epilogue_does_not_read_an_empty_table_after_an_empty_reduction():
    def body(b, x, table):
        def add(b, total, table):
            return b.arith("addf", total, b.extract(table, [LOOPS[0]]))

        return b.compute([5], [(reduce(b, "addf", x, [1]), LOOPS[:1]), (table, None)], add)

    module = build_module([tensor(5, N), tensor(N)], body)
    check_model(with_first_stages(module, epilogue=True), module, {"n": 0}, {"n": 3})


@pytest.mark.parametrize(("workgroup", "strip"), [(5, 3), (5, 16), (64, 3), (64, 16)])
def test_strips_need_not_divide_a_workgroup(workgroup, strip):
    def control(nests):
        return replace(choose_schedule(host(), True, nests), workgroup=(workgroup,), strip=strip)

    module = library_module([tensor(M, 9)], normalization.softmax)
    fused = pipeline.lower(module, pipeline.Options(host()), stop="fuse")
    check_model(native(schedule(fused, control)), module, {"m": 1}, {"m": 71})
