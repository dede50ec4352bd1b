from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.support.contractions import (
    conv,
    draw_layout,
    einsum,
    materialized,
    matmul,
    multiply_add,
    reasons,
)
from tests.support.programs import build_module, check_pass, ops_of, parameter, tensor
from tests.support.reductions import draw_shape
from tilewright.errors import InputError
from tilewright.ir.maps import LOOPS, projection
from tilewright.ir.rewrite import rewrite
from tilewright.ir.tensor import Generic, Layout, Pack, SetEncoding, Unpack, UnsetEncoding
from tilewright.ir.types import F16, F32, F64, I8, I32
from tilewright.targets import TARGETS
from tilewright.transforms.layout.materialize_encoding import Layouts, materialize_encoding
from tilewright.transforms.layout.mmt4d import mmt4d_layouts
from tilewright.transforms.layout.packing import plain
from tilewright.transforms.layout.set_encoding import fixed_padding, set_encoding

V3 = mmt4d_layouts(TARGETS["x86-64-v3"])
SPECS = [
    "mk,kn->mn",
    "km,nk->nm",
    "mk,k->m",
    "k,kn->n",
    "bmk,bnk->bmn",
    "mklb,lkn->bmn",
    "mkl,kn->mn",
]


def check(module, control, factor=32, **options):
    return check_pass(partial(materialized, control=control, factor=factor), module, **options)


def test_a_matmul_takes_the_form_of_mmt4d():
    result = check(build_module([tensor(37, 13), tensor(13, 41)], matmul), V3)
    (op,) = ops_of(result, Generic)
    assert op.maps == tuple(map(projection, [(0, 2, 3, 5), (1, 2, 4, 5), (0, 1, 3, 4)]))
    assert op.extents == (5, 6, 13, 8, 8, 1)
    assert [len(ops_of(result, kind)) for kind in (Pack, Unpack)] == [2, 1]
    assert not ops_of(result, SetEncoding | UnsetEncoding)


@pytest.mark.parametrize(
    ("target", "element", "accumulator", "tiles"),
    [
        ("x86-64-v2", F32, F32, (8, 4, 1)),
        ("x86-64-v4", F32, F32, (16, 16, 1)),
        ("aarch64", F32, F32, (8, 8, 1)),
        ("x86-64-v3", F64, F64, (8, 4, 1)),
        ("x86-64-v3", F16, F32, (8, 8, 1)),
        ("x86-64-v3", I8, I32, (8, 8, 2)),
    ],
)
def test_tiles_come_from_the_target_and_the_types(target, element, accumulator, tiles):
    module = build_module(
        [tensor(33, 33, element=element)] * 2, partial(matmul, element=accumulator)
    )
    (op,) = ops_of(check(module, mmt4d_layouts(TARGETS[target])), Generic)
    assert op.extents[3:] == tiles


@pytest.mark.parametrize(("m", "factor", "tiles"), [(2, 32, (2, 8, 1)), (40, 6, (6, 6, 1))])
def test_the_padding_bounds_the_tiles(m, factor, tiles):
    module = build_module([tensor(m, 5), tensor(5, 40)], matmul)
    assert ops_of(check(module, V3, factor), Generic)[0].extents[3:] == tiles


def test_a_loop_that_only_one_operand_tiles_stays_whole():
    wanted = Layouts(plain(2), Layout((1,), (16,), (1, 0)), plain(2))
    result = check(build_module([tensor(3, 5), tensor(5, 40)], matmul), lambda _: wanted)
    (op,) = ops_of(result, Generic)
    assert op.extents == (3, 40, 5)
    assert op.maps[1] == (LOOPS[1] // 16, LOOPS[2], LOOPS[1] % 16)
    assert len(ops_of(result, Pack | Unpack)) == 1


def test_packs_of_constants_fold():
    def main(b):
        array = np.arange(45, dtype=np.float32).reshape(5, 9)
        return matmul(b, b.constant(array, tensor(5, 9)), parameter(b, array.T))

    assert not ops_of(check(build_module([], main), V3), Pack)
    deferred = check(build_module([], main), lambda op: replace(V3(op), fold_weights=False))
    assert len(ops_of(deferred, Pack)) == 1


def l1_distance(b, x, y, out):
    return b.arith(
        "addf", out, b.arith("exp", b.arith("negf", b.arith("absf", b.arith("subf", x, y))))
    )


def drawn_layouts(rng):
    tiles = (2,) if rng.random() < 0.6 else (1, 2, 3, 4)
    return lambda op: Layouts(*(draw_layout(rng, len(v.shape), tiles) for v in op.operands))


@pytest.mark.parametrize("spec", SPECS)
def test_any_layouts_keep_a_contraction(spec):
    rng = np.random.default_rng(3)
    for trial in range(25):
        shape, sizes = draw_shape(rng, 5, (0, 1, 2, 3, 5, 7))
        extents = dict(zip("bmnkl", shape, strict=True))
        types = [tensor(*map(extents.get, term)) for term in spec.replace("->", ",").split(",")]
        body = l1_distance if trial % 4 == 0 else multiply_add
        module = build_module(types, lambda b, x, y, c, body=body: einsum(b, spec, x, y, c, body))
        control = V3 if trial % 5 == 0 else drawn_layouts(rng)
        check(module, control, sizes={symbol.name: n for symbol, n in sizes.items()})


@pytest.mark.parametrize("weights", [(5, 3, 3, 2), (3, 3, 3), (9, 3, 1, 1)])
def test_any_layouts_keep_a_convolution(weights):
    rng = np.random.default_rng(4)
    module = build_module([tensor(2, 3, 7, 6), tensor(*weights)], partial(conv, stride=2, pad=1))
    assert ops_of(check(module, V3), Unpack)
    for _ in range(10):
        check(module, drawn_layouts(rng))


def test_padding_never_meets_an_infinity():
    tiled = Layouts(Layout((2,), (4,), (0, 1, 2)), plain(2), plain(2))
    module = build_module(
        [tensor(2, 2, 3), tensor(2, 2)], lambda b, x, y: einsum(b, "mkl,kn->mn", x, y)
    )
    check(module, lambda _: tiled, inputs=[np.ones((2, 2, 3)), np.full((2, 2), np.inf)])


def test_encoded_arguments_become_plain():
    encoded = set_encoding(build_module([tensor(9, 9)] * 2, matmul), fixed_padding())
    (op,) = ops_of(encoded, Generic)

    def main(b, x, y, c):
        return b.loop(0, 2, [c], lambda b, _, c: b.append(replace(op, operands=(x, y, c))))

    module = build_module([value.type for value in op.operands], main)
    result = check_pass(partial(materialize_encoding, control=V3), module)
    assert {value.type for value in result["main"].body.arguments} == {tensor(9, 9)}
    assert ops_of(result, Unpack)


def test_an_op_without_layouts_only_loses_its_encodings():
    result = check(build_module([tensor(9, 9)] * 2, matmul), lambda _: None)
    assert not ops_of(result, Pack | SetEncoding | UnsetEncoding)


def test_a_preset_schedule_is_respected():
    def schedule(b, op):
        if isinstance(op, Generic):
            return b.append(replace(op, attributes=(("compilation_info", "#info"),)))
        return None

    encoded = set_encoding(build_module([tensor(9, 9)] * 2, matmul), fixed_padding())
    assert "preset" in reasons(materialize_encoding, rewrite(encoded, schedule), V3)


def test_a_layout_of_the_wrong_rank_is_refused():
    module = build_module([tensor(9, 9)] * 2, matmul)
    with pytest.raises(InputError, match="rank 2"):
        materialized(module, lambda _: Layouts(plain(3), plain(2), plain(2)))
