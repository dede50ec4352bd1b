from tests.support.kernels import stages_of
from tests.support.programs import build_module, check_pass, ops_of, tensor
from tests.support.structured import apply, reduce
from tilewright.ir.builder import build_block
from tilewright.ir.kernel import Kernel
from tilewright.ir.maps import LOOPS
from tilewright.ir.tensor import Scan
from tilewright.ir.types import F32
from tilewright.transforms.fuse import form_kernels, generalize


def kernels(body, control=lambda *_: True):
    module = generalize(build_module([tensor(6, 6)], body))
    return ops_of(check_pass(lambda module: form_kernels(module, control), module), Kernel)


def centred(b, x):
    return apply(b, "subf", x, reduce(b, "addf", x, [0]))


def test_a_loop_is_shared_if_its_tiles_need_only_tiles():
    (kernel,) = kernels(centred)
    assert kernel.shared == ((1,), (1,))


def test_the_control_function_can_refuse():
    assert len(kernels(centred, lambda *_: False)) == len(kernels(centred, None)) == 2


def test_a_loop_is_not_shared_if_a_tile_reads_another():
    def mirrored(b, x):
        y = apply(b, "exp", x)
        return b.compute(
            x.shape, [(y, LOOPS[:2]), (y, LOOPS[1::-1])], lambda b, *ys: b.arith("subf", *ys)
        )

    def shifted(b, x):
        return b.slice(apply(b, "exp", x), [0, 1], [6, 5])

    assert [kernel.shared for kernel in kernels(mirrored)] == [((), ())]
    assert [kernel.shared for kernel in kernels(shifted)] == [((0,), (0,))]


def test_a_table_is_complete_before_it_is_read():
    def body(b, x):
        table = apply(b, "exp", x)
        return b.compute([6], [(table, None)], lambda b, t: b.extract(t, [LOOPS[0], 5 - LOOPS[0]]))

    assert len(kernels(body)) == 2


def test_a_producer_does_not_move_past_another_user():
    def body(b, x):
        y = apply(b, "exp", x)
        add = build_block([F32, F32], lambda b, *xs: b.arith("addf", *xs))
        return apply(b, "subf", y, b.value(Scan, [y], y.type, 0, add))

    assert [len(stages_of(kernel)) for kernel in kernels(body)] == [1, 1]


def test_a_stage_that_is_also_used_outside_is_a_result():
    def body(b, x):
        y = apply(b, "exp", x)
        return y, reduce(b, "addf", y, [1])

    (kernel,) = kernels(body)
    assert len(kernel.results) == 2
