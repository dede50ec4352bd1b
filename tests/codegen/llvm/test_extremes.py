import numpy as np
import pytest

import tilewright
from tests.support.programs import build_module, tensor
from tilewright.ir.maps import identity

VALUES = np.array([0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan], np.float32)


def expected(name, a, b):
    """IEEE 754's maximum and minimum: NaN wins, and -0 lies below +0."""
    pick, sign = (np.maximum, np.logical_and) if name == "maximumf" else (np.minimum, np.logical_or)
    zeros = np.where(sign(np.signbit(a), np.signbit(b)), -0.0, 0.0)
    return np.where((a == 0) & (b == 0), zeros, pick(a, b)).astype(np.float32)


@pytest.mark.parametrize("name", ["maximumf", "minimumf"])
def test_zeros_are_ordered_and_nan_wins(name):
    a, b = (grid.ravel() for grid in np.meshgrid(VALUES, VALUES))

    def body(builder, x, y):
        return [builder.arith(name, x, other) for other in (y, 0.0, -0.0, 1.0)]

    def program(builder, x, y):
        return builder.compute(x.shape, [(x, identity(1)), (y, identity(1))], body)

    module = build_module([tensor(a.size), tensor(a.size)], program)
    results = tilewright.compile(module, cache=False).run([a, b])
    for result, other in zip(results, (b, 0.0, -0.0, 1.0), strict=True):
        want = expected(name, a, np.float32(other))
        np.testing.assert_array_equal(result, want)
        numbers = ~np.isnan(want)
        np.testing.assert_array_equal(np.signbit(result[numbers]), np.signbit(want[numbers]))
