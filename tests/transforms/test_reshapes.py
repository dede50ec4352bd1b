import pytest

from tests.support.contractions import conv
from tests.support.programs import build_module, check_pass, ops_of, tensor
from tests.support.structured import apply, matmul, reduce
from tilewright.ir.dims import Symbol
from tilewright.ir.maps import LOOPS
from tilewright.ir.tensor import Generic, Reshape
from tilewright.ir.types import INDEX
from tilewright.transforms.canonicalize import canonicalize
from tilewright.transforms.loop_splitting import common_factors
from tilewright.transforms.reshapes import propagate_reshapes

B, S = Symbol("b"), Symbol("s")


def propagated(types, program):
    return check_pass(lambda m: propagate_reshapes(canonicalize(m)), build_module(types, program))


def inner_reshapes(module):
    """The reshapes from one generic to another."""
    operands = {x.op for op in ops_of(module, Generic) for x in op.operands}
    return [op for op in ops_of(module, Reshape) if op in operands and op.operands[0].op]


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ((4, 6), (8, 3), ([[4], [2, 3]], [[4, 2], [3]])),
        ((B, 1, 12, S), (12 * B * S,), ([[B], [], [12], [S]], [[B, 12, S]])),
        ((2, 3), (3, 2), None),
        ((B, S), (S, B), None),
        ((0, 2), (0,), None),
    ],
)
def test_common_factors(left, right, expected):
    assert common_factors(left, right) == expected


@pytest.mark.parametrize("computed", [False, True])
def test_views_around_a_matmul_cancel(computed):
    def program(b, x, w):
        x = apply(b, "tanh", x) if computed else x
        return apply(b, "tanh", b.reshape(matmul(b, b.reshape(x, (B * S, 4)), w), (B, S, 6)))

    assert not ops_of(propagated([tensor(B, S, 4), tensor(4, 6)], program), Reshape)


def test_only_the_head_split_stays_and_its_scale_moves_above_it():
    def program(b, x, w):
        heads = b.transpose(b.reshape(matmul(b, x, w), (B, S, 2, 3)), (0, 2, 1, 3))
        q = b.reshape(apply(b, "mulf", heads, 0.3), (B * 2, S, 3))
        k = b.transpose(b.reshape(heads, (B * 2, S, 3)), (0, 2, 1))
        return apply(b, "tanh", b.reshape(matmul(b, q, k), (B, 2, S, S)))

    result = propagated([tensor(B, S, 4), tensor(4, 6)], program)
    assert [op.result.shape for op in inner_reshapes(result)] == [(B, S, 2, 3)] * 2
    assert [len(op.extents) for op in ops_of(result, Generic)] == [4, 3, 5, 4]


def test_picking_from_a_fused_projection_copies_nothing():
    def program(b, x, w):
        both = matmul(b, x, w)
        picks = (
            b.compute((S, 6), [(both, (LOOPS[0], n, LOOPS[1]))], lambda _, v: v) for n in (0, 1)
        )
        q, k = (b.reshape(pick, (S, 2, 3)) for (pick,) in picks)
        return matmul(b, q, b.transpose(k, (0, 2, 1)))

    assert len(ops_of(propagated([tensor(S, 2, 4), tensor(4, 6)], program), Generic)) == 2


def test_producers_split_for_a_reduction_and_keep_their_index():
    def program(b, x):
        inputs = [(x, LOOPS[:1])]
        (x,) = b.compute([6 * S], inputs, lambda b, x: b.arith("muli", x, b.dim(LOOPS[0])))
        return reduce(b, "subi", b.reshape(x, (6, S)), [1])

    module = build_module([tensor(S), tensor(6 * S, element=INDEX)], lambda b, _, x: program(b, x))
    assert not inner_reshapes(check_pass(propagate_reshapes, module))


@pytest.mark.parametrize(("group", "expected"), [(4, (32,)), (16, (2, 16))])
def test_a_convolution_keeps_its_channels_in_runs_that_fill_vectors(group, expected):
    def program(b, x, w):
        groups = b.reshape(conv(b, x, w), (32 // group, group, 3, 3))
        return apply(b, "exp", groups)

    module = propagated([tensor(1, 2, 5, 5), tensor(32, 2, 3, 3)], program)
    (product,) = (op for op in ops_of(module, Generic) if op.reductions)
    assert product.inputs[1].shape[:-3] == expected
