from dataclasses import replace

import pytest

from tests.support.programs import build_module, tensor
from tests.support.structured import apply
from tilewright.ir.control import Call
from tilewright.ir.core import Location, Value
from tilewright.ir.dims import Symbol
from tilewright.ir.maps import LOOPS
from tilewright.ir.memory import Alloc, Load
from tilewright.ir.types import F32, I32, BufferType
from tilewright.ir.verifier import VerificationError

N = Symbol("n")


def escape_from_branch(b, x):
    inner = []
    b.branch(b.compare("eq", b.dim(N), 0), lambda b: inner.append(b.dim(1)) or (), lambda b: ())
    return inner


def wrong_yield(b, x):
    op = apply(b, "negf", x).op
    return b.append(replace(op, body=replace(op.body, results=())))


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda b, x: Value(F32), "not in scope"),
        (escape_from_branch, "not in scope"),
        (lambda b, x: b.compute([4], [], lambda _: b.constant(1, F32)), "not in scope"),
        (lambda b, x: b.empty([Symbol("m")], F32), "symbol m is not in scope"),
        (lambda b, x: b.dim(LOOPS[0]), "symbol d0"),
        (lambda b, x: b.dim(b.bind(b.dim(1), N)), "already bound"),
        (lambda b, x: b.arith("addi", b.constant(1, F32), 1), "addi is not defined on f32"),
        (lambda b, x: b.cast("extsi", b.constant(1, I32), I32), "cannot extsi"),
        (lambda b, x: b.reshape(x, [4 * N + 1]), "cannot make"),
        (lambda b, x: b.slice(x, [0, 2], [N, 3]), "leaves an axis of size 4"),
        (lambda b, x: b.compute([N, 5], [(x, LOOPS[:2])], lambda _, v: v), "leaves"),
        (lambda b, x: b.compute([N], [(x, LOOPS[:1])], lambda _, v: v), "does not fit"),
        (wrong_yield, "expected yielded values"),
        (lambda b, x: b.emit(Call, (), (), "absent"), "no function absent"),
        (lambda b, x: b.value(Alloc, (), BufferType(F32), N, "stack"), "dynamic"),
        (lambda b, x: b.value(Load, [x], F32, 0), "expected operands"),
    ],
)
def test_violations(program, message):
    with pytest.raises(VerificationError, match=message):
        build_module([tensor(N, 4)], program)


def test_the_error_carries_the_origin():
    def program(b, x):
        b.origin = (Location("model.mlir", 3, 7),)
        return b.reshape(x, [5])

    with pytest.raises(VerificationError, match=r"model\.mlir:3:7") as caught:
        build_module([tensor(4)], program)
    assert caught.value.origin[0].line == 3
