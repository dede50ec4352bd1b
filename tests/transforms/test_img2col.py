from functools import partial

import numpy as np
import pytest

from tests.support.contractions import conv, multiply_add, reasons, zeros
from tests.support.kernels import scheduled_kernels
from tests.support.programs import build_module, check_pass, ops_of, tensor
from tilewright.ir.dims import Symbol
from tilewright.ir.maps import LOOPS, as_projection
from tilewright.ir.tensor import Generic
from tilewright.ir.types import F32
from tilewright.transforms.img2col import Patches, as_matmul, img2col
from tilewright.transforms.layout.set_encoding import fixed_padding, set_encoding


def converted(module, form=Patches.MATMUL):
    gather, product = ops_of(
        check_pass(partial(img2col, control=lambda _: form), module, sizes={"h": 10}), Generic
    )
    assert not gather.reductions
    assert all(as_projection(indices) is not None for indices in product.maps)
    return product


def test_channels_first_give_a_matmul_with_positions_innermost():
    product = converted(build_module([tensor(2, 3, 6, 7), tensor(4, 3, 3, 2)], conv))
    assert [value.shape for value in product.operands] == [(2, 18, 24), (4, 18), (2, 4, 24)]


def test_channels_last_give_a_matmul_with_the_patch_innermost():
    main = partial(conv, channels_last=True)
    product = converted(build_module([tensor(2, 6, 7, 3), tensor(4, 3, 3, 2)], main))
    assert [value.shape for value in product.operands] == [(48, 18), (4, 18), (48, 4)]


@pytest.mark.parametrize("form", Patches)
@pytest.mark.parametrize("seed", range(12))
def test_drawn_convolutions_keep_their_results(seed, form):
    rng = np.random.default_rng(seed)
    stride, dilation, height, width, channels = rng.integers(1, 4, 5).tolist()
    last = seed % 2 == 0
    image = [Symbol("h") if seed % 4 < 2 else 8, 9]
    image = [Symbol("n"), *([*image, channels] if last else [channels, *image])]
    weights = [5, channels, height, width][seed % 3 == 0 :]
    main = partial(conv, stride=stride, dilation=dilation, channels_last=last)
    converted(build_module([tensor(*image), tensor(*weights)], main), form)


@pytest.mark.parametrize("last", [False, True])
def test_the_patches_of_a_compiled_convolution_exist_one_workgroup_at_a_time(last):
    image = tensor(2, 30, 30, 16) if last else tensor(2, 16, 30, 30)
    module = build_module([image, tensor(64, 16, 3, 3)], partial(conv, channels_last=last))
    kernels = scheduled_kernels(img2col(module, as_matmul))
    patches = 2 * 28 * 28 * 16 * 9
    assert all(type_.size < patches for kernel in kernels for type_ in kernel.types)
    (product,) = (k for k in kernels if any(getattr(op, "reductions", ()) for op in k.body.ops))
    assert any(
        isinstance(op, Generic) and op.result.tensor.size >= patches for op in product.body.ops
    )
    assert any(loop is not None for loop in product.shared[0])


def sliding(second, body):
    def main(b, x):
        inputs = [(x, (LOOPS[0] + LOOPS[1],)), (x, (second,))]
        return b.generic(inputs, [(zeros(b, [4], F32), LOOPS[:1])], body, [4, 3])

    return build_module([tensor(6)], main)


def test_reasons_to_decline():
    pooling = sliding(LOOPS[1], lambda b, x, _, acc: b.arith("addf", acc, x))
    encoded = set_encoding(sliding(LOOPS[1], multiply_add), fixed_padding())
    assert "ignores an input" in reasons(img2col, pooling, as_matmul)
    assert "both inputs" in reasons(img2col, sliding(LOOPS[0] + LOOPS[1], multiply_add), as_matmul)
    assert "encoding" in reasons(img2col, encoded, as_matmul)
