from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.support.contractions import (
    conv,
    draw_layout,
    elementwise,
    materialized,
    matmul,
    max_pool,
    padded,
    reasons,
    reduce,
)
from tests.support.programs import build_module, check_pass, ops_of, parameter, tensor
from tests.support.reductions import REGROUPABLE, SEQUENTIAL, draw_shape
from tilewright.ir import dims
from tilewright.ir.builder import packed_shape
from tilewright.ir.dims import Symbol
from tilewright.ir.maps import LOOPS, identity
from tilewright.ir.tensor import Generic, Layout, Pack, Parameter, Unpack
from tilewright.ir.types import F32, I64, INDEX
from tilewright.targets import TARGETS
from tilewright.transforms.layout.materialize_encoding import Layouts
from tilewright.transforms.layout.mmt4d import mmt4d_layouts
from tilewright.transforms.layout.packing import plain
from tilewright.transforms.layout.propagate import always, no_worse, propagate_layout

d0, d1, d2, d3 = LOOPS[:4]
TILED = Layout((0, 1), (4, 2), (0, 1))
SWAPPED = Layout((1, 0), (2, 4), (1, 0))
CHANNELS_LAST = Layout((), (), (0, 2, 3, 1))
BLOCKED = Layout((1,), (4,), (0, 1, 2, 3))


def propagated(module, control=always, **options):
    return check_pass(partial(propagate_layout, control=control), module, **options)


def conversions(module):
    """The packs and unpacks of anything but weights."""
    found = ops_of(module, Pack | Unpack)
    return [op for op in found if not isinstance(op.operands[0].op, Parameter)]


def between(layout, shape, body, after=None):
    """`pack(body(unpack(x)))`, where the last pack pads with 7."""

    def main(b, _, x):
        y = body(b, b.unpack(x, layout, shape))
        return b.pack(y, after or layout, b.constant(7, y.element))

    return build_module([tensor(*shape), tensor(*packed_shape(shape, layout))], main)


@pytest.mark.parametrize("layout", [TILED, SWAPPED])
def test_each_operand_is_packed_along_the_axes_that_it_has(layout):
    def main(b, x, transposed, row, scalar):
        inputs = [(x, (d0, d1)), (transposed, (d1, d0)), (row, (d1,)), (scalar, ())]

        def body(b, x, y, z, w):
            return b.arith("fma", x, y, b.arith("mulf", z, w))

        op = b.compute(x.shape, inputs, body)[0].op
        return b.pack(b.append(replace(op, attributes=(("note", "1"),)))[0], layout)

    result = propagated(build_module([tensor(8, 6), tensor(6, 8), tensor(6), tensor()], main))
    (op,) = ops_of(result, Generic)
    assert op.results == result["main"].body.results
    assert op.attributes == (("note", "1"),)
    assert [len(value.shape) for value in op.operands] == [4, 4, 2, 0, 4]
    assert len(ops_of(result, Pack)) == 3


def test_dynamic_sizes_and_tiles_carry_over():
    tile = Symbol("t", 1)

    def main(b, x, like):
        return b.pack(elementwise(b, "exp", x), Layout((0,), (tile,), (1, 0)), b.constant(0, F32))

    result = propagated(build_module([tensor(Symbol("n"), 3), tensor(tile)], main))
    assert ops_of(result, Pack)[0].operands[0].op is None


@pytest.mark.parametrize("name", ["exp", "divf"])
def test_padding_holds_its_value_again(name):
    module = between(
        TILED, (5, 3), lambda b, x: elementwise(b, name, *[x] * (1 + (name == "divf")))
    )
    assert not conversions(propagated(module))


def test_several_results_a_permuted_one_and_a_body_that_reads_index_and_output():
    def main(b, x, old):
        def body(b, x, _, old):
            return b.select(b.compare("sgt", b.dim(d1), b.dim(d0)), 0.0, x), b.arith("addf", x, old)

        inits = [(b.empty(x.shape, F32), (d0, d1)), (old, (d1, d0))]
        first, second = b.generic([(x, (d0, d1))], inits, body)
        return first, b.pack(second, SWAPPED, b.constant(0, F32))

    result = propagated(build_module([tensor(9, 7), tensor(7, 9)], main))
    assert len(ops_of(result, Generic)[0].extents) == 4


def test_an_unpack_moves_down():
    def main(b, x, y):
        return elementwise(b, "addf", b.unpack(x, TILED, y.shape), y)

    result = propagated(build_module([tensor(2, 3, 4, 2), tensor(7, 5)], main))
    assert isinstance(result["main"].body.results[0].op, Unpack)


def softmax(b, x):
    shifted = elementwise(b, "subf", x, (reduce(b, "maximumf", x, [1], -np.inf), (d0,)))
    powers = elementwise(b, "exp", shifted)
    return elementwise(b, "divf", powers, (reduce(b, "addf", powers, [1], 0), (d0,)))


def layer_norm(b, x):
    centred = elementwise(b, "subf", x, (reduce(b, "addf", x, [1], 0), (d0,)))
    squares = reduce(b, "addf", elementwise(b, "mulf", centred, centred), [1], 1)
    return elementwise(b, "mulf", centred, (elementwise(b, "rsqrt", squares), (d0,)))


def upsample(b, x):
    shape = (*x.shape[:2], x.shape[2] * 2, x.shape[3] * 2)
    return b.compute(shape, [(x, None)], lambda b, x: b.extract(x, (d0, d1, d2 // 2, d3 // 2)))[0]


@pytest.mark.parametrize("control", [always, no_worse])
@pytest.mark.parametrize(
    ("layout", "shape", "body"),
    [
        (TILED, (7, 5), softmax),
        (SWAPPED, (Symbol("m"), Symbol("n")), softmax),
        (TILED, (7, 5), layer_norm),
        (BLOCKED, (1, 6, 4, 6), lambda b, x: max_pool(b, padded(b, x, 1, -np.inf))),
        (TILED, (7, 5), lambda b, x: b.pad(x, b.constant(3, F32), (4, 0), (2, 2))),
        (TILED, (9, 5), lambda b, x: b.slice(x, (4, 0), (3, 5))),
        (TILED, (8, 5), lambda b, x: b.concat([x, b.slice(x, (0, 0), (3, 5))], 0)),
        (BLOCKED, (1, 6, 4, 6), lambda b, x: b.reshape(x, (1, 6, 8, 3))),
        (CHANNELS_LAST, (2, 3, 2, 4), upsample),
        (
            CHANNELS_LAST,
            (2, 3, 4, 5),
            lambda b, x: b.slice(x, (0, 1, 0, 1), (2, 2, 2, 2), (1, 1, 2, 2)),
        ),
    ],
)
def test_packs_cancel_across(layout, shape, body, control):
    assert not conversions(propagated(between(layout, shape, body), control))


def test_a_reshape_moves_the_tiled_axis():
    after = Layout((2,), (2,), (0, 1, 2))
    module = between(
        Layout((1,), (2,), (0, 1)), (3, 12), lambda b, x: b.reshape(x, (3, 2, 6)), after
    )
    assert not conversions(propagated(module))


@pytest.mark.parametrize("name", ["first argmax", "sum of exp", "horner"])
def test_a_reduction_over_padded_tiles_keeps_its_order(name):
    kind = (REGROUPABLE | SEQUENTIAL)[name]

    def main(b, x):
        def step(b, x, *accumulators):
            return kind.step(b, x, b.convert(b.dim(d0 * 5 + d1), I64), *accumulators)

        inits = [(b.fill((), b.constant(-9, e)), ()) for e in kind.accumulators or [F32]]
        return b.generic([(b.unpack(x, SWAPPED, (7, 5)), (d0, d1))], inits, step)

    assert not conversions(propagated(build_module([tensor(3, 2, 2, 4)], main)))


@pytest.mark.parametrize("control", [always, no_worse])
def test_no_pack_stands_between_two_contractions(control):
    def main(b, x, y, z):
        return matmul(b, elementwise(b, "exp", matmul(b, x, y)), z)

    module = build_module([tensor(5, 7), tensor(7, 13), tensor(13, 9)], main)
    result = propagated(
        materialized(module, mmt4d_layouts(TARGETS["x86-64-v3"])), control, rtol=1e-4
    )
    assert all(op.operands[0].op is None for op in ops_of(result, Pack))
    assert len(ops_of(result, Unpack)) == 1


def network(b, x):
    rng = np.random.default_rng(0)

    def weight(*shape):
        return parameter(b, rng.standard_normal(shape, np.float32) / 3, f"w{len(b.ops)}")

    def layer(x, *shape, **options):
        y = conv(b, x, weight(*shape), **options)
        return elementwise(b, "tanh", elementwise(b, "addf", y, (weight(shape[0]), (d1,))))

    x = max_pool(b, padded(b, layer(x, 6, 3, 3, 3, pad=1), 1, -np.inf))
    for _ in range(2):
        x = elementwise(b, "addf", layer(layer(x, 6, 3, 3, pad=1), 6, 6, 1, 1), x)
    pooled = b.reshape(reduce(b, "addf", x, [2, 3], 0), (*x.shape[:2], 1, 1))
    x = elementwise(b, "mulf", x, (layer(pooled, 6, 6, 1, 1), (d0, d1, 0, 0)))
    x = b.concat([x, layer(b.slice(x, (0, 2, 0, 0), (x.shape[0], 4, *x.shape[2:])), 2, 4, 1, 1)], 1)
    return reduce(b, "addf", layer(upsample(b, x), 5, 8, 3, 3, stride=2), [2, 3], 0)


@pytest.mark.parametrize("batch", [1, Symbol("n")])
def test_channels_stay_last_through_a_network(batch):
    def control(op):
        return Layouts(CHANNELS_LAST, plain(len(op.inputs[1].shape)), CHANNELS_LAST)

    module = materialized(build_module([tensor(batch, 3, 8, 10)], network), control)
    (only,) = conversions(propagated(module, no_worse))
    assert only.operands[0].op is None


def test_layouts_move_inside_control_flow():
    def step(b, _, x):
        return b.pack(elementwise(b, "tanh", b.unpack(x, TILED, (8, 4))), TILED)

    module = build_module([tensor(2, 2, 4, 2)], lambda b, x: b.loop(0, 3, [x], step))
    assert not conversions(propagated(module))


def test_a_pack_stays_where_nothing_would_cancel():
    module = build_module(
        [tensor(8, 4)] * 2, lambda b, x, y: b.pack(elementwise(b, "addf", x, y), TILED)
    )
    assert len(conversions(propagated(module, no_worse))) == 1
    assert "more elements" in reasons(propagate_layout, module, no_worse)


def moved(module):
    return sum(dims.product(op.operands[0].shape) for op in conversions(module))


def drawn_program(rng, shape, layouts):
    def main(b, *values):
        values = list(values)
        for _ in range(10):
            x, y = (values[-int(rng.integers(1, min(len(values), 4) + 1))] for _ in range(2))
            layout = layouts[rng.integers(len(layouts))]
            match rng.integers(6):
                case 0:
                    values.append(elementwise(b, "subf", x, y))
                case 1:
                    total = reduce(b, "maximumf", y, [1], -1)
                    values.append(elementwise(b, "addf", x, (total, (d0, d2))))
                case 2:
                    wide = b.pad(x, b.constant(2, F32), (0, 2, 0), (0, 1, 0))
                    values.append(b.slice(wide, (0, int(rng.integers(3)), 0), shape))
                case 3:
                    flat = elementwise(b, "tanh", b.reshape(x, (shape[0] * shape[1], shape[2])))
                    values.append(b.reshape(flat, shape))
                case _:
                    packed = b.pack(x, layout, b.constant(1, F32))
                    scale = (reduce(b, "addf", packed, range(len(packed.shape)), 0), ())
                    packed = b.loop(
                        0, 1, [elementwise(b, "minimumf", packed, scale)], lambda b, _, x: x
                    )
                    values.append(b.unpack(packed[0], layout, shape))
        return values[-2:]

    return build_module([tensor(*shape)] * 2, main)


@pytest.mark.parametrize("seed", range(40))
def test_drawn_programs_keep_their_results(seed):
    rng = np.random.default_rng(seed)
    shape, sizes = draw_shape(rng, 3, (0, 1, 2, 3, 4, 4, 5, 6, 6))
    module = drawn_program(rng, shape, [draw_layout(rng, 3) for _ in range(1 + seed % 2)])
    for control in (always, no_worse):
        propagated(module, control, sizes={s.name: n for s, n in sizes.items()}, atol=1e-4)


@pytest.mark.parametrize("seed", range(40))
def test_no_worse_never_moves_more_elements(seed):
    rng = np.random.default_rng(seed)
    module = drawn_program(rng, (2, 4, 6), [draw_layout(rng, 3, (2,)) for _ in range(2)])
    assert moved(propagate_layout(module, no_worse)) <= moved(module)


def scheduled(b, x):
    op = elementwise(b, "exp", x).op
    return b.append(replace(op, attributes=(("compilation_info", "#info"),)))[0]


def reading(indices, body=lambda b, x: x):
    return lambda b, x: b.compute((4, 4), [(x, indices)], body)[0]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda b, x: matmul(b, x, x), "contraction"),
        (scheduled, "preset schedule"),
        (reading(None, lambda b, x: b.extract(x, (d1, d0))), "indices of its own"),
        (reading((d0 + d1, d1)), "slides a window"),
        (lambda b, x: b.pad(x, b.constant(0, F32), (1, 0), (0, 0)), "part of a tile"),
        (lambda b, x: b.slice(x, (1, 0), (4, 4)), "cuts through tiles"),
        (lambda b, x: b.concat([b.slice(x, (0, 0), (3, 8)), x], 0), "partial tiles"),
        (lambda b, x: b.reshape(x, (4, 16)), "mixes axes"),
    ],
)
def test_reasons_to_decline(body, reason):
    def main(b, x):
        y = body(b, b.unpack(x, TILED, (8, 8)))
        return y if reason == "indices of its own" else b.pack(y, TILED, b.constant(0, F32))

    module = build_module([tensor(2, 4, 4, 2)], main)
    propagated(module)
    assert reason in reasons(propagate_layout, module, always)


def test_a_pack_rises_with_the_size_of_its_tile_unless_that_is_computed_later():
    def main(b, x, size):
        y = elementwise(b, "exp", x)
        tile = b.bind(b.extract(size, ()) if size.type is not INDEX else size, Symbol("t", 1))
        return b.pack(y, Layout((0,), (tile,), (0,)), b.constant(0, F32))

    result = propagated(build_module([tensor(8), INDEX], main), inputs=[np.ones(8), 3])
    assert ops_of(result, Pack)[0].operands[0].op is None
    module = build_module([tensor(8), tensor(element=I64)], main)
    assert "not yet known" in reasons(propagate_layout, module, always)


def test_a_long_chain_needs_no_deep_recursion():
    def chain(b, x):
        for _ in range(1500):
            x = b.compute(x.shape, [(x, identity(2))], lambda b, x: x)[0]
        return x

    assert not conversions(propagate_layout(between(TILED, (8, 4), chain), no_worse))
