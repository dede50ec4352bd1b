import numpy as np
import pytest

from tests.support.contractions import matmul
from tests.support.kernels import V3, native
from tests.support.native import inner_loops
from tests.support.programs import build_module, parameter, tensor
from tilewright.api.build import Build
from tilewright.ir.dims import Symbol
from tilewright.ir.maps import identity, projection
from tilewright.ir.types import F32, I4
from tilewright.pipeline import Options

FIELDS = np.random.default_rng(0).integers(-8, 8, (3, 32, 64))


def product(scale, blocks=3, rows=1):
    """The program, and its weights in f64."""
    scales = (scale * np.linspace(-1, 1, blocks * 64)).astype(np.float32).reshape(blocks, 64)
    scales[-1, 5] = 0

    def dequantize(b, field, scale):
        return b.arith("mulf", b.arith("subf", b.convert(field, F32), 2), scale)

    def main(b, x):
        fields = parameter(b, FIELDS[:blocks].astype(I4.dtype())), identity(3)
        inputs = [fields, (parameter(b, scales, "scales"), projection([0, 2]))]
        (wide,) = b.compute(fields[0].shape, inputs, dequantize)
        return matmul(b, x, b.reshape(wide, (blocks * 32, 64)))

    weights = (FIELDS[:blocks] - 2) * scales[:, None].astype(np.float64)
    return build_module([tensor(rows, blocks * 32)], main), weights.reshape(-1, 64)


@pytest.mark.parametrize(("blocks", "rows"), [(3, Symbol("m")), (1, 1)])
@pytest.mark.parametrize(
    ("size", "scale"), [(1, 0.01), (5e37, 1e-36), (1e-41, 1e36), (1e30, 1e-41)]
)
def test_sums_keep_their_accuracy_at_any_magnitude(size, scale, blocks, rows):
    module, weights = product(scale, blocks, rows)
    x = (np.random.default_rng(1).standard_normal((1, len(weights))) * size).astype(np.float32)
    wanted = x @ weights
    np.testing.assert_allclose(native(module)(x), wanted, atol=1e-6 * abs(wanted).max())


def test_the_inner_loop_multiplies_by_no_scale():
    loops = inner_loops(Build(product(1)[0], Options(V3)).lowered, V3)
    summing = [loop for loop in loops if any("vpand" in line for line in loop)]
    assert summing and not any("vmulps" in line for loop in summing for line in loop)
