from functools import partial

import numpy as np
import pytest

from tests.support.contractions import conv, einsum, max_pool, reasons, zeros
from tests.support.programs import build_module, check_pass, ops_of, tensor
from tests.support.reductions import (
    REGROUPABLE,
    SEQUENTIAL,
    STOPS_AT_NAN,
    draw_reduction,
    reduction_module,
)
from tilewright.errors import InputError
from tilewright.ir.control import For
from tilewright.ir.dims import Symbol
from tilewright.ir.fingerprint import block_fingerprint
from tilewright.ir.interpreter import interpret
from tilewright.ir.maps import LOOPS, identity
from tilewright.ir.nest import Across, Reduce
from tilewright.ir.tensor import Generic
from tilewright.ir.types import F32
from tilewright.pipeline import Options, lower
from tilewright.targets import host
from tilewright.transforms.layout.set_encoding import fixed_padding, set_encoding
from tilewright.transforms.tile_reduction import Tiles, fixed_tiles, tile_reduction

SUM = REGROUPABLE["sum"]


def tile(*sizes):
    return partial(tile_reduction, control=fixed_tiles(*sizes))


def test_a_long_sum_accumulates_into_a_vector():
    result = check_pass(tile(), reduction_module(SUM, [96], [0]))
    (loop,) = ops_of(result, For)
    assert (loop.upper, loop.result.shape) == (3, (8,))
    assert [op.extents for op in ops_of(result, Generic)] == [(4, 8), (8,)]


def test_the_tail_is_masked_and_keeps_whole_vectors():
    result = check_pass(tile(), reduction_module(SUM, [75], [0]))
    assert [op.extents for op in ops_of(result, Generic)] == [(4, 8), (2, 8), (8,)]


@pytest.mark.parametrize("name", REGROUPABLE | STOPS_AT_NAN)
def test_blocks_keep_the_results(name):
    rng = np.random.default_rng(3)
    for _ in range(4):
        module, inputs = draw_reduction((REGROUPABLE | STOPS_AT_NAN)[name], rng)
        transform = partial(tile_reduction, control=lambda _: Tiles(2, 2, block=2))
        check_pass(transform, module, inputs, atol=1e-4)


def test_the_default_pipeline_runs_this_pass_on_register_tiles():
    seen = {}
    lower(reduction_module(SUM, [5, 999], [1]), Options(host()), observe=seen.setdefault)

    def kinds(module):
        return {type(op) for function in module.functions for op in function.body.walk()}

    assert Reduce in kinds(seen["tile"]) - kinds(seen["tile-reduction"])
    assert kinds(tile_reduction(seen["tile"])) == kinds(seen["tile-reduction"]) >= {Across}


@pytest.mark.parametrize("length", [0, 5, 32, 75])
def test_a_dot_product_of_dynamic_length(length):
    types = [tensor(Symbol("n"))] * 2
    module = build_module(types, lambda b, x, y: einsum(b, "k,k->", x, y))
    assert ops_of(check_pass(tile(), module, sizes={"n": length}), For)


@pytest.mark.parametrize("axis", [0, 1])
def test_rows_and_columns_are_tiled_by_two_sizes(axis):
    result = check_pass(tile(8, 32, (2, 4)), reduction_module(SUM, [6, 12], [axis]))
    assert len(ops_of(result, For)) == 2
    assert [op.extents for op in ops_of(result, Generic)] == [(2, 4)]


@pytest.mark.parametrize("name", REGROUPABLE | STOPS_AT_NAN)
def test_drawn_reductions_keep_their_results_and_a_second_run_changes_nothing(name):
    rng, changed = np.random.default_rng(2), 0
    for _ in range(12):
        module, inputs = draw_reduction((REGROUPABLE | STOPS_AT_NAN)[name], rng)
        lanes, rows, *sizes = rng.integers(1, 5, 4).tolist()
        transform = tile(lanes, lanes * rows, sizes)
        once = check_pass(transform, module, inputs, atol=1e-4)
        twice = transform(once)
        assert block_fingerprint(once["main"].body) == block_fingerprint(twice["main"].body)
        assert not any(op.attributes for op in ops_of(once, Generic))
        changed += bool(ops_of(once, For))
    assert changed >= 5


def test_an_index_keeps_its_meaning():
    module = reduction_module(REGROUPABLE["sum of indices"], [16], [0])
    assert interpret(tile(4, 4)(module), [np.zeros(16), 0])[0] == 120


def test_windows_are_tiled():
    types = [tensor(1, 3, 6, 7), tensor(2, 3, 2, 3)]
    module = build_module(types, lambda b, x, w: max_pool(b, conv(b, x, w)))
    assert ops_of(check_pass(tile(8, 32, (2, 2)), module), For)


@pytest.mark.parametrize("shape", [[40], [9, 9]])
@pytest.mark.parametrize("name", SEQUENTIAL)
def test_a_body_that_is_not_associative_stays_sequential(name, shape):
    module = reduction_module(SEQUENTIAL[name], shape, [0])
    assert "associative" in reasons(tile_reduction, module, fixed_tiles())
    assert not ops_of(tile()(module), For)


def test_other_reasons_to_decline():
    def why(module, *sizes):
        return reasons(tile_reduction, module, fixed_tiles(*sizes))

    def scattered(b, x):
        init = (zeros(b, [18], F32), (LOOPS[0] * 2,))
        return b.generic([(x, identity(2))], [init], lambda b, x, acc: b.arith("addf", acc, x))

    long = reduction_module(SUM, [64], [0])
    product = build_module([tensor(9, 9)], lambda b, x: einsum(b, "mk,kn->mn", x, x))
    assert "no multiple of the vector size" in why(long, 8, 12)
    assert "already one tile" in why(tile()(long))
    assert "one vector" in why(reduction_module(SUM, [8], [0]))
    assert "fits in one tile" in why(reduction_module(SUM, [4, 3], [0]))
    assert "loop of its own" in why(build_module([tensor(9, 9)], scattered))
    assert "encoding" in why(set_encoding(product, fixed_padding()))


@pytest.mark.parametrize("sizes", [(0, 32), (8, 32, (4,)), (8, 32, (4, -1))])
def test_bad_sizes_are_refused(sizes):
    with pytest.raises(InputError, match="tile-reduction"):
        fixed_tiles(*sizes)
