import numpy as np
import pytest

from tests.support.programs import assert_close, build_module, ops_of, tensor
from tests.support.reductions import (
    REGROUPABLE,
    SEQUENTIAL,
    STOPS_AT_NAN,
    jax_argmax,
    reduction_module,
    tied_inputs,
)
from tilewright.ir.clone import inline, inline_body
from tilewright.ir.interpreter import interpret
from tilewright.ir.maps import LOOPS
from tilewright.ir.tensor import Generic
from tilewright.ir.types import F32, I8, I32, I64
from tilewright.transforms.combiner import find_combiner


def only_generic(module):
    return ops_of(module, Generic)[-1]


def by_subsets(op, combiner, subsets):
    """The reduction, from the partial results of `subsets` merged in the order given."""

    def main(b, x, *inits):
        total = None
        for subset in subsets:
            part = [
                b.constant(n, v.element) for n, v in zip(combiner.identities, inits, strict=True)
            ]
            for point in subset:
                part = inline_body(b, op, [b.extract(x, [point]), *part], [point])
            total = part if total is None else inline(b, combiner.merge, [*total, *part])
        final = inline(b, combiner.apply, [*(b.extract(init, []) for init in inits), *total])
        return [b.fill((), value) for value in final]

    return build_module([operand.type for operand in op.operands], main)


@pytest.mark.parametrize("name", REGROUPABLE)
def test_any_subsets_in_any_order_give_the_sequential_result(name):
    kind, rng = REGROUPABLE[name], np.random.default_rng(0)
    for length in (0, 1, 6, 6):
        module = reduction_module(kind, [length], [0])
        op, owners = only_generic(module), rng.integers(0, 3, length)
        subsets = [np.flatnonzero(owners == owner).tolist() for owner in range(3)]
        regrouped = by_subsets(op, find_combiner(op), subsets)
        for _ in range(15):
            inputs = tied_inputs(kind, module, rng, {})
            assert_close(interpret(regrouped, inputs), interpret(module, inputs))


@pytest.mark.parametrize("name", SEQUENTIAL | STOPS_AT_NAN)
def test_a_body_whose_result_depends_on_the_grouping_has_none(name):
    module = reduction_module((SEQUENTIAL | STOPS_AT_NAN)[name], [8], [0])
    assert find_combiner(only_generic(module)) is None


@pytest.mark.parametrize(
    ("name", "names"),
    [("moments", ("addf", "addf")), ("select min", ("minui",)), ("jax argmax", (None, None))],
)
def test_plain_operations_are_named(name, names):
    module = reduction_module(REGROUPABLE[name], [8], [0])
    assert find_combiner(only_generic(module)).names == names


def argmax_with(indices, length=8, element=I32):
    def main(b, x, given):
        inits = [(b.empty((), F32), ()), (b.empty((), element), ())]
        return b.generic([(x, LOOPS[:1]), (indices(b, given), LOOPS[:1])], inits, jax_argmax)

    return only_generic(build_module([tensor(length), tensor(length, element=element)], main))


def iota(b, like):
    return b.compute(like.shape, [], lambda b: b.convert(b.dim(LOOPS[0]), like.element))[0]


def test_an_index_from_an_iota_tells_which_nan_came_first():
    assert find_combiner(argmax_with(iota)) is not None


def test_indices_that_are_data_can_only_be_regrouped_in_order():
    op = argmax_with(lambda b, given: given, element=I64)
    assert find_combiner(op) is None
    assert find_combiner(op, in_order=True) is not None


def test_an_index_that_wraps_around_does_not_tell_the_order():
    assert find_combiner(argmax_with(iota, 300, I8)) is None
