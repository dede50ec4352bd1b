from tests.support.programs import build_module, check_pass, ops_of, tensor
from tests.support.structured import apply, matmul, reduce
from tilewright.ir.dims import Symbol
from tilewright.ir.maps import LOOPS
from tilewright.ir.tensor import Generic, Reshape
from tilewright.ir.types import F32
from tilewright.transforms.unit_dims import fold_unit_dims


def test_reshapes_remain_only_at_the_edges():
    def program(b, x, w):
        x = b.pad(matmul(b, x, w), b.constant(0, F32), (0, 1, 0), (0, 0, 2))
        x = apply(b, "tanh", b.concat([x, x], 2))
        return reduce(b, "addf", b.slice(x, (0, 1, 2), (1, 1, 4), (1, 1, 2)), [1])

    module = build_module([tensor(1, Symbol("n"), 3), tensor(3, 4)], program)
    result = check_pass(fold_unit_dims, module)
    assert all(1 not in op.extents for op in ops_of(result, Generic))
    assert len(ops_of(result, Reshape)) == 2


def test_a_partial_write_stays_partial():
    def program(b, x, into):
        i, j = LOOPS[:2]
        return b.generic([(x, (i, j))], [(into, (i + j,))], lambda _, x, __: x)

    check_pass(fold_unit_dims, build_module([tensor(3, 1), tensor(5)], program))


def test_a_body_still_reads_the_right_loop():
    def program(b):
        return b.compute((1, 3, 1, 2), [], lambda b: b.dim(LOOPS[0] + 10 * LOOPS[1] + LOOPS[3]))

    (op,) = ops_of(check_pass(fold_unit_dims, build_module([], program)), Generic)
    assert op.extents == (3, 2)
