"""Which computations share a kernel. No test here depends on the size of a tile."""

import numpy as np
import pytest

from tests.support.contractions import conv, elementwise, matmul, max_pool
from tests.support.kernels import V3, library_module, scheduled_kernels, stages_of
from tests.support.programs import build_module, parameter, tensor
from tests.support.structured import apply
from tilewright.api.build import Build
from tilewright.frontends.library import attention, normalization
from tilewright.ir import dims
from tilewright.ir.dims import Symbol
from tilewright.ir.maps import LOOPS
from tilewright.ir.memory import Alloc
from tilewright.pipeline import Options, lower
from tilewright.targets import TARGETS
from tilewright.transforms.fuse.generalize import PACKS

N = Symbol("n")
each_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


def weights(b, *shape):
    array = np.random.default_rng(0).random(shape, np.float32)
    return parameter(b, array, f"weight{len(b.ops)}")


def attending(length):
    return library_module([tensor(12, length, 64)] * 3, attention.attention)


@pytest.mark.parametrize("shape", [(1024, 1000), (N, 768), (8, N, N)], ids=str)
@pytest.mark.parametrize(
    "function",
    [normalization.softmax, lambda x: normalization.layer_norm(x, [x.rank - 1], None, None, 1e-5)],
    ids=["softmax", "layer norm"],
)
def test_a_normalization_is_one_kernel(function, shape):
    assert len(scheduled_kernels(library_module([tensor(*shape)], function))) == 1


@each_target
@pytest.mark.parametrize("length", [128, N], ids=str)
def test_attention_is_one_kernel(length, target):
    assert len(scheduled_kernels(attending(length), target)) == 1


def test_the_memory_of_attention_is_linear_in_the_length():
    found = {}
    lower(attending(N), Options(V3), observe=found.__setitem__)
    ops = [op for function in found["vectorize"].functions for op in function.body.walk()]
    total = dims.total(op.size for op in ops if isinstance(op, Alloc))
    short, long = (dims.evaluate(total, dict.fromkeys(total.symbols, n)) for n in (2048, 32768))
    assert short < long <= 16 * short


@each_target
@pytest.mark.parametrize("rows", [100, N], ids=str)
def test_each_layer_is_at_most_one_kernel_with_nothing_packed_between(rows, target):
    def body(b, x):
        for width in (512, 200, 384):
            x = apply(b, "addf", matmul(b, x, weights(b, x.shape[1], width)), weights(b, width))
            x = apply(b, "maximumf", x, 0)
        return x

    kernels = scheduled_kernels(build_module([tensor(rows, 256)], body), target)
    for kernel in kernels:
        pairs = zip(stages_of(kernel), kernel.schedule.stages, strict=True)
        assert [plan.epilogue for op, plan in pairs if op.reductions].count(False) == 0
    stages = [bool(op.reductions) for kernel in kernels for op in stages_of(kernel)]
    assert stages == [True, False] * 3


@each_target
def test_no_layout_changes_between_convolutions(target):
    def body(b, x):
        for shape in ((32, 3, 3, 3), (32, 3, 3), (48, 32, 1, 1), (64, 48, 3, 3)):
            x = conv(b, x, weights(b, *shape), pad=shape[-1] // 2)
            x = apply(
                b, "maximumf", elementwise(b, "addf", x, (weights(b, shape[0]), LOOPS[1:2])), 0
            )
        return max_pool(b, x)

    module = build_module([tensor(1, 3, 28, 28)], body)
    main = Build(module, Options(target, disabled=frozenset({"winograd"}))).scheduled["main"]
    kernels = [stages_of(op) for op in main.body.ops if op.regions]
    working = [n for n, stages in enumerate(kernels) if any(op.reductions for op in stages)]
    between = [op for stages in kernels[working[0] + 1 : working[-1]] for op in stages]
    assert sum(bool(op.reductions) for op in between) >= 2
    # All that may stand there, but for the layers and their activations, is a border of zeros.
    copies = [op for op in between if any(op.input_maps) and not op.body.ops]
    assert not copies and not any(PACKS in op.attributes for op in between)
