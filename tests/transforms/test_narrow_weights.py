import numpy as np
import pytest

import tilewright
from tests.support.contractions import conv, einsum, matmul
from tests.support.emulated import run_linked
from tests.support.kernels import check_model, native, scheduled_kernels
from tests.support.native import RUNNABLE
from tests.support.programs import (
    assert_close,
    build_module,
    check_pass,
    parameter,
    random_array,
    random_inputs,
    tensor,
)
from tilewright.codegen.stages import find_nests
from tilewright.ir import dims
from tilewright.ir.dims import Symbol
from tilewright.ir.interpreter import interpret
from tilewright.ir.maps import identity, projection
from tilewright.ir.types import BF16, F16, F32, I4, I8
from tilewright.pipeline import Options, lower
from tilewright.targets import TARGETS, host


def widened(b, shape, element, scaled_axes=None, unsigned=False):
    """Weights that are converted, and maybe multiplied by a scale that varies on some axes."""
    rng = np.random.default_rng(0)
    inputs = [
        (parameter(b, random_array(rng, shape, element), f"w{shape[0]}"), identity(len(shape)))
    ]
    if scaled_axes is not None:
        scales = rng.random([shape[axis] for axis in scaled_axes], np.float32) / 8
        inputs.append((parameter(b, np.asarray(scales), f"s{shape[0]}"), projection(scaled_axes)))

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


def heads(b, spec, x, shape):
    """A projection of attention, with its weights split into heads along one axis."""
    return einsum(b, spec, x, b.reshape(widened(b, (192, 6, 32), I4, (0, 1)), shape))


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
    "into heads": (
        tensor(Symbol("m"), 192),
        4,
        lambda b, x: heads(b, "mk,hdk->mhd", x, (3, 64, 192)),
    ),
    "heads across blocks": (
        tensor(Symbol("m"), 4, 48),
        4,
        lambda b, x: heads(b, "mhd,nhd->mn", x, (192, 4, 48)),
    ),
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
    assert largest <= 1.3 * count * bits / 8  # The last panel is padded.


@pytest.mark.parametrize("target", [host(), RUNNABLE[0]], ids=lambda target: target.name)
@pytest.mark.parametrize("name", PROGRAMS)
def test_native_code_agrees(name, target):
    """One row widens in registers, and many through scratch memory."""
    type_, _, main = PROGRAMS[name]
    module = build_module([type_], main)
    check_model(native(module, target), module, {"m": 1}, {"m": 3}, {"m": 13}, tolerance=2e-4)


@pytest.mark.parametrize("unsigned", [False, True])
@pytest.mark.parametrize("zero", [None, 3.0, 0.1, "column"])
def test_every_field_widens_exactly(unsigned, zero):
    fields = np.random.default_rng(0).permuted(np.tile(np.arange(-8, 8), (128, 1)), axis=1).T
    zeros = np.arange(-64, 64, dtype=np.int8)

    def dequantize(b, field, whole):
        number = b.convert(field, F32, unsigned)
        if zero is None:
            return number
        return b.arith("subf", number, b.convert(whole, F32) if zero == "column" else zero)

    def main(b, x):
        stored = parameter(b, fields.astype(I4.dtype())), identity(2)
        points = parameter(b, zeros, "zeros"), projection([1])
        return matmul(b, x, b.compute(fields.shape, [stored, points], dequantize)[0])

    wanted = (fields % 16 if unsigned else fields).astype(np.float32)
    wanted -= zeros if zero == "column" else np.float32(zero or 0)
    model = native(build_module([tensor(16, 16)], main))
    np.testing.assert_array_equal(model(np.eye(16, dtype=np.float32)), wanted)


@pytest.mark.parametrize(("rows", "staged"), [(1, 0), (64, 1), (Symbol("m"), 6)])
def test_panels_are_widened_once_for_many_rows(rows, staged):
    (kernel,) = scheduled_kernels(build_module([tensor(rows, 128)], blocked), TARGETS["x86-64-v4"])
    assert [stage.staged for stage in kernel.schedule.stages] == [staged]


@pytest.mark.parametrize("name", ["into heads", "heads across blocks"])
def test_the_lanes_run_along_weights_that_are_split_into_heads(name):
    type_, _, main = PROGRAMS[name]
    (kernel,) = scheduled_kernels(build_module([type_], main), TARGETS["x86-64-v4"])
    plan = kernel.schedule.stages[0]
    assert find_nests(kernel).stages[0].axes[plan.vector].extent in (64, 192)
    assert plan.unroll[plan.vector] == 4


def test_a_deep_product_is_widened_a_pass_at_a_time():
    def main(b, x, start):
        return matmul(b, x, widened(b, (2500, 70), I8, (1,)), init=start)

    module = build_module([tensor(m := Symbol("m"), 2500), tensor(m, 70)], main)
    check_model(native(module), module, {"m": 0}, {"m": 2}, {"m": 15}, tolerance=1e-3)


def test_fields_widen_on_neon(tmp_path):
    module = build_module(
        [tensor(1, 128), tensor(13, 128)], lambda b, x, y: (blocked(b, x), transposed_blocks(b, y))
    )
    inputs = random_inputs(module)
    found = run_linked(tilewright.compile(module, target="aarch64", cache=False), inputs, tmp_path)
    assert_close(found, interpret(module, inputs), atol=2e-4)
