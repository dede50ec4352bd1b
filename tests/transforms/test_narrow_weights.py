import numpy as np
import pytest

import tilewright
from tests.support.contractions import conv, einsum, matmul
from tests.support.programs import (
    assert_close,
    build_module,
    check_pass,
    parameter,
    random_array,
    random_inputs,
    tensor,
)
from tilewright.ir import dims
from tilewright.ir.dims import Symbol
from tilewright.ir.interpreter import interpret
from tilewright.ir.maps import identity, projection
from tilewright.ir.types import BF16, F16, F32, I4, I8
from tilewright.pipeline import Options, lower
from tilewright.targets import TARGETS


def widened(b, shape, element, scaled_axes=None, unsigned=False):
    """Weights that are converted, and maybe multiplied by a scale that varies on some axes."""
    rng = np.random.default_rng(0)
    inputs = [(parameter(b, random_array(rng, shape, element)), identity(len(shape)))]
    if scaled_axes is not None:
        scales = rng.random([shape[axis] for axis in scaled_axes], np.float32) / 8
        inputs.append((parameter(b, np.asarray(scales), "scales"), projection(scaled_axes)))

    def body(b, x, *scale):
        x = b.convert(x, F32, unsigned)
        return b.arith("mulf", x, *scale) if scale else x

    return b.compute(shape, inputs, body)[0]


def blocked(b, x, columns=200, unsigned=False):
    return matmul(
        b, x, b.reshape(widened(b, (4, 32, columns), I4, (0, 2), unsigned), (128, columns))
    )


def transposed_blocks(b, x):
    weights = b.reshape(widened(b, (192, 4, 32), I4, (0, 1), unsigned=True), (192, 128))
    return einsum(b, "mk,nk->mn", x, weights)


ROWS = tensor(Symbol("m"), 128)
PROGRAMS = {
    "f16": (ROWS, 16, lambda b, x: matmul(b, x, widened(b, (128, 192), F16))),
    "bf16 on the left": (
        tensor(128, 3),
        16,
        lambda b, x: matmul(b, widened(b, (192, 128), BF16), x),
    ),
    "i8 by column": (ROWS, 8, lambda b, x: matmul(b, x, widened(b, (128, 200), I8, (1,)))),
    "i8 by tensor": (tensor(1, 128), 8, lambda b, x: matmul(b, x, widened(b, (128, 256), I8, ()))),
    "i4 in blocks": (ROWS, 4, blocked),
    "i4 for one row": (tensor(1, 128), 4, lambda b, x: blocked(b, x, 256)),
    "transposed u4": (ROWS, 4, transposed_blocks),
    "plain i4": (ROWS, 4, lambda b, x: matmul(b, x, widened(b, (128, 192), I4))),
    "convolution": (
        tensor(1, 32, 9, 9),
        8,
        lambda b, x: conv(b, x, widened(b, (64, 32, 3, 3), I8, (0,))),
    ),
}


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_weights_stay_narrow_and_results_are_kept(name, target):
    type_, bits, main = PROGRAMS[name]
    module = build_module([type_], main)
    count = max(dims.product(op.result.shape) for op in module["main"].body.ops if not op.operands)
    options = Options(TARGETS[target])
    result = check_pass(lambda m: lower(m, options, stop="layout"), module, atol=1e-4)
    tensors = [r.tensor for op in result["main"].body.ops for r in op.results if r.shape]
    largest = max(t.size * t.element.bytes for t in tensors if isinstance(t.size, int))
    # The last panel is padded, and three 4-bit fields take a word of 16 bits.
    assert largest <= 1.5 * count * bits / 8


@pytest.mark.parametrize("name", PROGRAMS)
def test_native_code_agrees(name):
    type_, _, main = PROGRAMS[name]
    module = build_module([type_], main)
    model = tilewright.compile(module, cache=False)
    for rows in (1, 13):
        inputs = random_inputs(module, {"m": rows})
        assert_close(model.run(inputs), interpret(module, inputs), atol=2e-4)
