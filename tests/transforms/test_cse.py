from tests.support.programs import build_module, check_pass, ops_of, tensor
from tests.support.structured import apply
from tilewright.ir.control import Seed
from tilewright.ir.memory import Load, Store
from tilewright.ir.tensor import Generic
from tilewright.ir.types import F32, I1, I64, BufferType
from tilewright.transforms.cse import cse


def test_repeats_merge_but_signed_zeros_differ():
    def program(b, x):
        return [apply(b, "exp", apply(b, "addf", x, zero)) for zero in (0.0, 0.0, -0.0)]

    assert len(ops_of(check_pass(cse, build_module([tensor(3)], program)), Generic)) == 4


def test_a_branch_shares_nothing_with_what_follows():
    def program(b, condition, x):
        (inner,) = b.branch(condition, lambda b: apply(b, "exp", x), lambda b: apply(b, "exp", x))
        return inner, apply(b, "exp", x)

    assert len(ops_of(check_pass(cse, build_module([I1, tensor(3)], program)), Generic)) == 3


def test_seeds_and_loads_stay():
    def program(b, buffer):
        first = b.value(Load, [buffer], F32, 0)
        b.emit(Store, [b.constant(1, F32), buffer], (), 0)
        return first, b.value(Load, [buffer], F32, 0), *(b.value(Seed, (), I64) for _ in "ab")

    assert len(ops_of(cse(build_module([BufferType(F32)], program)), Load | Seed)) == 4
