from functools import partial

from tests.support.programs import build_module, check_pass, ops_of, tensor
from tests.support.structured import apply, matmul, reduce
from tilewright.ir.scalar import Arith
from tilewright.ir.tensor import Generic
from tilewright.transforms.fuse import fuse_elementwise
from tilewright.transforms.fuse.elementwise import LARGEST_BODY
from tilewright.transforms.work import body_cost


def bodies(body, transform=fuse_elementwise):
    """The names of the operations in each generic that is left."""
    result = check_pass(transform, build_module([tensor(16, 16), tensor(16)], body))
    generics = ops_of(result, Generic)
    return [[x.name for x in op.body.ops if isinstance(x, Arith)] for op in generics]


def test_a_chain_through_a_transpose_moves_into_its_reduction():
    def body(b, x, _):
        return reduce(b, "addf", apply(b, "exp", b.transpose(apply(b, "negf", x), [1, 0])), [1])

    assert bodies(body) == [["negf", "exp", "addf"]]


def test_a_costly_result_is_computed_once_however_it_is_shared():
    def twice(b, x, _):
        e = apply(b, "exp", x)
        return reduce(b, "addf", e, [0]), reduce(b, "addf", e, [1])

    def broadcast(b, x, row):
        return apply(b, "addf", x, apply(b, "exp", row))

    def contracted(b, x, _):
        return matmul(b, apply(b, "exp", x), x)

    for body in (twice, broadcast, contracted):
        assert bodies(body)[0] == ["exp"]


def test_one_value_read_at_two_points_keeps_both():
    def body(b, x, _):
        y = apply(b, "negf", x)
        return apply(b, "subf", y, b.transpose(y, [1, 0]))

    assert bodies(body)[-1][-1] == "subf"


def test_for_reductions_only_other_chains_stay():
    def body(b, x, _):
        return apply(b, "exp", apply(b, "negf", x)), reduce(b, "addf", apply(b, "absf", x), [0])

    found = bodies(body, partial(fuse_elementwise, reductions_only=True))
    assert found == [["negf"], ["exp"], ["absf", "addf"]]


def test_a_long_chain_is_cut_into_bodies_of_bounded_size():
    def body(b, x):
        for _ in range(3 * LARGEST_BODY):
            x = apply(b, "negf", x)
        return x

    result = check_pass(fuse_elementwise, build_module([tensor(3)], body))
    assert [body_cost(op.body) for op in ops_of(result, Generic)] == [LARGEST_BODY] * 3
