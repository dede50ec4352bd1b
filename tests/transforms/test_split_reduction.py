from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.support.contractions import conv, matmul, reasons
from tests.support.programs import build_module, check_pass, ops_of, random_inputs, tensor
from tests.support.reductions import (
    REGROUPABLE,
    SEQUENTIAL,
    STOPS_AT_NAN,
    draw_reduction,
    jax_argmax,
    reduction_module,
    tied_inputs,
    topk_module,
)
from tilewright.errors import InputError
from tilewright.ir.dims import Symbol
from tilewright.ir.interpreter import interpret
from tilewright.ir.maps import LOOPS
from tilewright.ir.scalar import Extract
from tilewright.ir.tensor import Generic, Pad, TopK
from tilewright.ir.types import I8, I32
from tilewright.transforms.contraction import find_contraction
from tilewright.transforms.layout.set_encoding import fixed_padding, set_encoding
from tilewright.transforms.split_reduction import Outer, fixed_ratios, split_reduction


def split(**ratios):
    return partial(split_reduction, control=fixed_ratios(**ratios))


def matmul_module(depth):
    return build_module([tensor(3, depth), tensor(depth, 5)], matmul)


def test_a_matmul_becomes_a_batch_matmul_and_a_sum():
    partial_op, merge = ops_of(check_pass(split(matmul=4), matmul_module(32)), Generic)
    assert partial_op.extents == (4, 3, 5, 8)
    assert find_contraction(partial_op).batch == (0,)
    assert merge.inputs == partial_op.results


def test_attributes_move_to_the_partial_op():
    def main(b, x, y):
        return b.append(replace(matmul(b, x, y).op, attributes=(("note", "1"),)))

    result = check_pass(split(matmul=2), build_module([tensor(3, 8), tensor(8, 5)], main))
    assert [op.attributes for op in ops_of(result, Generic)] == [(("note", "1"),), ()]


@pytest.mark.parametrize("depth", [0, 1, 3, 4, 30])
def test_a_dynamic_depth_needs_no_padding_and_no_gather(depth):
    result = check_pass(split(matmul=4), matmul_module(Symbol("k")), sizes={"k": depth})
    assert len(ops_of(result, Generic)) == 3
    assert not ops_of(result, Pad | Extract)


@pytest.mark.parametrize("name", REGROUPABLE | STOPS_AT_NAN)
def test_drawn_reductions_keep_their_results(name):
    rng, changed = np.random.default_rng(1), 0
    for _ in range(20):
        module, inputs = draw_reduction((REGROUPABLE | STOPS_AT_NAN)[name], rng)
        result = check_pass(split(ratio=int(rng.integers(2, 6))), module, inputs, atol=1e-4)
        changed += len(ops_of(result, Generic)) > 1
    assert changed >= 10


@pytest.mark.parametrize("name", ["sum", "moments", "jax argmax", "last argmin", "torch argmax"])
@pytest.mark.parametrize("count", [1, 2])
def test_outer_loops_become_parallel(name, count):
    kind, rng, n = (REGROUPABLE | STOPS_AT_NAN)[name], np.random.default_rng(5), Symbol("n")
    module = reduction_module(kind, [n, 2, 3, 4], [0, 2, 3])
    for size in (0, 1, 3, 3):
        transform = partial(split_reduction, control=lambda _: Outer(count))
        result = check_pass(transform, module, tied_inputs(kind, module, rng, {n: size}))
    assert len(ops_of(result, Generic)[0].reductions) == 3 - count
    assert "no loops besides" in reasons(split_reduction, module, lambda _: Outer(3))


def test_the_initial_value_is_applied_once():
    module = reduction_module(REGROUPABLE["product"], [2, 64], [1])
    inputs = [np.ones((2, 64), np.int32), np.full(2, 2, np.int32)]
    assert interpret(split(ratio=4)(module), inputs)[0].tolist() == [2, 2]


def test_an_argmax_of_given_indices_is_split():
    def main(b, x, indices, best, at):
        return b.generic([(x, LOOPS[:1]), (indices, LOOPS[:1])], [(best, ()), (at, ())], jax_argmax)

    types = [tensor(9), tensor(9, element=I32), tensor(), tensor(element=I32)]
    x = np.array([1, 2, np.nan, 3, 0, np.nan, 1, 1, np.nan], np.float32)
    inputs = [x, np.arange(9, 0, -1), 0.0, 0]
    assert len(ops_of(check_pass(split(ratio=2), build_module(types, main), inputs), Generic)) == 3


@pytest.mark.parametrize("width", [7, Symbol("w")])
def test_a_window_can_be_split(width):
    module = build_module([tensor(1, 1, 2, width + 3), tensor(2, 1, 1, width)], conv)
    assert len(ops_of(check_pass(split(ratio=2), module), Generic)) == 3


@pytest.mark.parametrize("name", SEQUENTIAL)
def test_a_body_that_is_not_associative_stays(name):
    module = reduction_module(SEQUENTIAL[name], [16], [0])
    assert "associative" in reasons(split_reduction, module, fixed_ratios(ratio=2))


def test_other_reasons_to_decline():
    assert "ratio of 1" in reasons(split_reduction, matmul_module(8), fixed_ratios(ratio=4))
    assert "two steps" in reasons(split_reduction, matmul_module(1), fixed_ratios(matmul=4))
    assert "two elements" in reasons(
        split_reduction, topk_module([1], 0, 1), fixed_ratios(topk=[2])
    )
    encoded = set_encoding(matmul_module(8), fixed_padding())
    assert "encoding" in reasons(split_reduction, encoded, fixed_ratios(matmul=2))


def test_the_control_decides_op_by_op():
    module = build_module(
        [tensor(4, 8), tensor(8, 4)], lambda b, x, y: matmul(b, matmul(b, x, y), x)
    )
    transform = partial(split_reduction, control=lambda op: 2 if op.extents[2] == 8 else None)
    assert len(ops_of(check_pass(transform, module), Generic)) == 3


def test_bad_ratios_are_refused():
    with pytest.raises(InputError, match="positive"):
        fixed_ratios(topk=[4, 0])
    with pytest.raises(InputError, match="one ratio"):
        split_reduction(matmul_module(8), lambda _: [2, 2])


def test_each_ratio_splits_the_merge_before_it():
    result = check_pass(split(topk=[8, 4]), topk_module([256], 0, 3))
    assert [op.operands[0].shape for op in ops_of(result, TopK)] == [(8, 32), (4, 6), (12,)]


@pytest.mark.parametrize("seed", range(30))
def test_drawn_topks_keep_values_indices_and_ties(seed):
    rng = np.random.default_rng(seed)
    length, axis = int(rng.choice([2, 7, 16, 61])), seed % 2
    shape = [2, 2]
    shape[axis] = Symbol("n") if seed % 3 == 0 else length
    k = int(rng.integers(0, length + 1))
    module = topk_module(shape, axis, k, seed % 5 < 2, I8, "ugt")
    ratios = rng.integers(2, 9, rng.integers(1, 4)).tolist()
    result = check_pass(split(topk=ratios), module, random_inputs(module, {"n": length}, seed))
    assert len(ops_of(result, TopK)) > 1


def test_no_sentinel_wins():
    inputs = [np.full(5, -np.inf, np.float32)]
    assert interpret(split(topk=[2])(topk_module([5], 0, 3)), inputs)[1].tolist() == [0, 1, 2]
