from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.support.contractions import conv, multiply_add, reasons
from tests.support.programs import (
    build_module,
    check_pass,
    ops_of,
    parameter,
    random_inputs,
    tensor,
)
from tilewright.errors import InputError
from tilewright.ir.dims import Symbol
from tilewright.ir.interpreter import interpret
from tilewright.ir.maps import LOOPS
from tilewright.ir.tensor import Generic, Pad
from tilewright.ir.types import F64
from tilewright.transforms.contraction import find_contraction
from tilewright.transforms.prepare import hoist_prepare
from tilewright.transforms.winograd import fixed_tile, winograd


def rewritten(module, tile=4, **options):
    transform = partial(winograd, control=fixed_tile(tile))
    result = check_pass(transform, module, atol=2e-4, rtol=1e-4, **options)
    assert len(ops_of(result, Generic)) > 5
    return result


def padded_conv(*shape, features=4):
    return build_module([tensor(*shape), tensor(features, shape[1], 3, 3)], partial(conv, pad=1))


@pytest.mark.parametrize("tile", [2, 3, 4])
@pytest.mark.parametrize(
    "shape",
    [(1, 3, 12, 12), (2, 5, 7, 9), (0, 2, 1, 1), (Symbol("n"), 2, Symbol("h"), Symbol("w"))],
)
def test_results_agree_with_the_direct_form(shape, tile):
    assert len(ops_of(rewritten(padded_conv(*shape), tile), Pad)) == 1


def test_channels_last_groups_swapped_inputs_and_an_initial_value():
    h, w, g, o, c, i, j = LOOPS[:7]

    def main(b, weights, x, init):
        inputs = [(weights, (j, i, c, g, o)), (x, (h + i, w + j, g, c))]
        return b.generic(inputs, [(init, (g, h, w, o))], multiply_add)

    rewritten(build_module([tensor(3, 3, 4, 2, 5), tensor(8, 9, 2, 4), tensor(2, 6, 7, 5)], main))


def test_the_products_are_one_batched_contraction():
    ops = rewritten(padded_conv(2, 5, 8, 12))["main"].body.ops
    (product,) = [op for op in ops if isinstance(op, Generic) and find_contraction(op)]
    assert product.extents == (6, 6, 12, 4, 5)


def test_the_weights_are_transformed_at_load():
    weights = np.ones((32, 32, 3, 3), np.float32)
    module = build_module([tensor(1, 32, 6, 6)], lambda b, x: conv(b, x, parameter(b, weights)))
    (prepared,) = hoist_prepare(winograd(module, fixed_tile()))["prepare"].body.results
    assert prepared.shape == (6, 6, 32, 32)


@pytest.mark.parametrize("tile", [2, 3, 4])
def test_the_error_is_far_below_the_promise(tile):
    module = padded_conv(1, 64, 12, 12, features=8)
    x, weights = random_inputs(module)
    inputs = [np.maximum(x, 0), weights]
    (found,), (wanted,) = (
        interpret(m, inputs) for m in (winograd(module, fixed_tile(tile)), module)
    )
    assert np.linalg.norm(found - wanted) < 5e-6 * np.linalg.norm(wanted)


@pytest.mark.parametrize("special", [np.inf, np.nan])
@pytest.mark.parametrize("operand", [0, 1])
def test_a_value_that_is_not_finite_does_not_spread(special, operand):
    module = padded_conv(2, 2, 9, 9)
    inputs = random_inputs(module)
    inputs[operand][0, 1, 2, 2] = special
    rewritten(module, inputs=inputs)


def test_one_image_does_not_change_the_bits_of_another():
    module = winograd(padded_conv(2, 2, 9, 9), fixed_tile())
    inputs = random_inputs(module)
    (clean,) = interpret(module, inputs)
    inputs[0][0, 0, 4, 4] = np.nan
    np.testing.assert_array_equal(interpret(module, inputs)[0][1], clean[1])


def test_nothing_overflows_that_the_direct_form_keeps_finite():
    module = padded_conv(1, 2, 8, 8)
    inputs = [np.full((1, 2, 8, 8), 3e38, np.float32), np.full((4, 2, 3, 3), 1e-3, np.float32)]
    assert np.isfinite(interpret(rewritten(module, inputs=inputs), inputs)[0]).all()


def partial_image(b, x, w):
    op = conv(b, b.slice(x, (0,) * 4, (1, 2, 6, 6)), w).op
    return b.append(replace(op, operands=(x, *op.operands[1:])))


@pytest.mark.parametrize(
    ("weights", "main", "reason"),
    [
        (tensor(2, 2, 3, 3), partial(conv, stride=2), "unit strides"),
        (tensor(2, 2, 3, 3), partial(conv, dilation=2), "unit strides"),
        (tensor(2, 2, 3, 5), conv, "3x3"),
        (tensor(2, 3, 3), conv, "depthwise"),
        (tensor(2, 2, 3, 3, element=F64), conv, "f32"),
        (tensor(2, 2, 3, 3), partial_image, "axes besides"),
    ],
)
def test_reasons_to_decline(weights, main, reason):
    module = build_module([tensor(1, 2, 8, 8), weights], main)
    assert reason in reasons(winograd, module, fixed_tile())


def test_an_unknown_tile_is_refused():
    with pytest.raises(InputError, match="2, 3 or 4"):
        winograd(padded_conv(1, 2, 8, 8), fixed_tile(5))
