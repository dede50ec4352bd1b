import math

import numpy as np
import pytest

from tests.support.programs import build_module, check_pass, ops_of, tensor
from tests.support.structured import apply, matmul
from tilewright.ir.builder import build_block
from tilewright.ir.control import Assert, For, If, While
from tilewright.ir.dims import Symbol
from tilewright.ir.interpreter import interpret
from tilewright.ir.maps import LOOPS
from tilewright.ir.scalar import Arith, Bind, Constant, DimValue, Extract
from tilewright.ir.tensor import Fill, Generic, Layout, Pack, SetEncoding, Slice
from tilewright.ir.types import F32, I1, I32, I64, INDEX, Encoding, TensorType
from tilewright.transforms.canonicalize import canonicalize

i, j, k = LOOPS[:3]
N = Symbol("n")
SPECIAL = np.array([0.0, -0.0, 1.5, -3, math.inf, -math.inf, math.nan, 1e-42, 1e21], np.float32)


def simplified(types, program, **options):
    return check_pass(canonicalize, build_module(types, program), **options)


def kinds(module):
    return [type(op).__name__ for op in module["main"].body.ops]


@pytest.mark.parametrize(
    ("name", "constant", "left"),
    [
        ("mulf", 1, []),
        ("addf", -0.0, []),
        ("addf", 0.0, ["addf"]),
        ("subf", 0.0, []),
        ("mulf", 0.0, ["mulf"]),
        ("divf", 8, ["mulf"]),
        ("divf", 3, ["divf"]),
        ("maximumf", -math.inf, []),
        ("maxnumf", -math.inf, ["maxnumf"]),
        ("powf", 0, []),
        ("powf", 3, ["mulf", "mulf"]),
        ("powf", -2, ["divf", "mulf"]),
        ("powf", 0.5, ["sqrt", "absf", "select"]),
        ("powf", -0.5, ["sqrt", "absf", "select", "divf"]),
    ],
)
def test_identities_keep_special_values(name, constant, left):
    module = build_module([tensor(9)], lambda b, x: apply(b, name, x, constant))
    result = check_pass(canonicalize, module, [SPECIAL], atol=2e-45, rtol=3e-7)
    assert [op.name for op in ops_of(result, Arith)] == left
    before, after = (interpret(m, [SPECIAL])[0] for m in (module, result))
    assert (np.signbit(before) == np.signbit(after))[~np.isnan(before)].all()


def test_size_arithmetic_becomes_one_expression():
    def program(b, x):
        doubled = b.arith("muli", b.convert(b.dim(N), I64), 2)
        size = b.bind(b.arith("divsi", b.arith("addi", doubled, 2), 2), Symbol("m"))
        b.emit(Assert, [b.compare("sgt", b.dim(size), b.dim(N))], (), "proved")
        return b.fill([size], b.constant(1, F32)), b.dim(size)

    result = simplified([tensor(N)], program)
    assert result["main"].body.results[0].shape == (N + 1,)
    assert [op.dim for op in ops_of(result, DimValue)] == [N + 1]
    assert not ops_of(result, Bind | Assert | Arith)


def test_arithmetic_that_wraps_is_not_an_expression():
    def body(b):
        wrapped = b.arith("muli", b.convert(b.dim(i), I64), 0x7E3779B97F4A7C15)
        narrow = b.arith("muli", b.convert(b.dim(i), I32), 1 << 30)
        return b.compare("sge", wrapped, 0), b.compare("sge", narrow, 0)

    simplified([tensor(N)], lambda b, x: b.compute([N], [], body))


@pytest.mark.parametrize(("size", "offset", "gathers"), [(2 * N, 1, 0), (2 * N, 2, 1), (N, 0, 1)])
def test_extract_within_bounds_becomes_a_map(size, offset, gathers):
    def program(b, _, x):
        return b.compute([N], [(x, None)], lambda b, t: b.extract(t, [2 * i + offset]))

    assert len(ops_of(simplified([tensor(N), tensor(size)], program), Extract)) == gathers


def test_views_fills_and_duplicates_leave_the_inputs():
    def program(b, x, y):
        turned = b.transpose(x, (1, 0))
        (spread,) = b.compute((N, 3), [(y, (j,))], lambda _, v: v)
        twos = b.constant(np.full(3, 2), tensor(3))
        inputs = [(turned, (i, j)), (spread, (i, j)), (x, (j, i)), (twos, (j,)), (y, (j,))]
        return b.compute(
            (N, 3), inputs, lambda b, p, q, r, s, _: b.arith("fma", p, q, b.arith("mulf", r, s))
        )

    result = simplified([tensor(3, N), tensor(3)], program)
    (op,) = ops_of(result, Generic)
    assert op.inputs == result["main"].body.arguments
    assert op.input_maps == ((j, i), (j,))


def test_work_on_a_broadcast_is_done_once():
    def program(b, x, y):
        (spread,) = b.compute((N, 3), [(y, (j,))], lambda _, v: v)
        return apply(b, "mulf", x, apply(b, "exp", spread))

    result = simplified([tensor(N, 3), tensor(3)], program)
    assert [op.extents for op in ops_of(result, Generic)] == [(3,), (N, 3)]


def test_unused_result_stays_only_while_it_is_read():
    def program(b, x):
        def body(b, x, best, at, total):
            better = b.compare("ogt", x, best)
            index = b.select(better, b.dim(i), at)
            return b.select(better, x, best), index, b.arith("addf", total, x)

        inits = [(b.fill((), b.constant(0, t)), ()) for t in (F32, INDEX, F32)]
        return b.generic([(x, (i,))], inits, body)[1]

    (op,) = ops_of(simplified([tensor(N)], program), Generic)
    assert len(op.results) == 2


def test_movement_merges():
    def program(b, x):
        zero = b.constant(0, F32)
        x = b.reshape(b.reshape(b.transpose(x, (0, 1)), (24,)), (4, 6))
        padded = b.pad(b.pad(x, zero, (1, 0), (0, 1)), b.constant(0, F32), (1, 1), (0, 0))
        inner = b.slice(b.concat([x, x], 0), (4, 5), (4, 6), (1, -1))
        return padded, b.slice(padded, (2, 1), (4, 6)), b.slice(inner, (1, 1), (2, 2), (2, 3))

    assert kinds(simplified([tensor(4, 6)], program)) == ["Constant", "Pad", "Slice"]


@pytest.mark.parametrize(("size", "packs"), [(8, 0), (7, 1)])
def test_pack_of_unpack_cancels_unless_it_pads(size, packs):
    def program(b, x):
        layout = Layout((0,), (4,), (0,))
        return b.pack(b.unpack(x, layout, [size]), layout, b.constant(0, F32))

    assert len(ops_of(simplified([tensor(2, 4)], program), Pack)) == packs


def test_encoded_fill():
    encoding = Encoding("result", (F32,) * 3, (False, False), ((i, k), (k, j), (i, j)), (32,) * 3)

    def program(b, x):
        return b.value(SetEncoding, [b.fill((N, 2), x)], TensorType((N, 2), F32, encoding))

    result = canonicalize(build_module([F32, tensor(N)], lambda b, x, _: program(b, x)))
    assert [op.types[0].encoding for op in ops_of(result, Fill | SetEncoding)] == [encoding]


def test_only_small_constants_fold():
    def program(size):
        def body(b):
            column = b.constant(np.arange(size).reshape(size, 1), tensor(size, 1))
            return matmul(b, column, b.reshape(column, (1, size)))

        return simplified([], body)

    assert kinds(program(4)) == [Constant.__name__]
    assert ops_of(program(100), Generic)


def test_constant_condition_defines_the_size_that_the_branch_bound():
    def program(b, x):
        sides = [build_block((), lambda b, n=n: b.slice(x, [0], [n])) for n in (2, 3)]
        chosen = b.value(If, [b.constant(False, I1)], tensor(Symbol("m")), *sides)
        return apply(b, "negf", chosen)

    result = simplified([tensor(4)], program)
    assert result["main"].body.results[0].shape == (3,)
    assert not ops_of(result, If)


def test_a_branch_in_a_body_becomes_a_select():
    def body(b, table):
        inside = b.compare("slt", b.dim(i), b.dim(N))
        return b.branch(inside, lambda b: b.extract(table, [i]), lambda b: b.constant(7, F32))

    assert not ops_of(simplified([tensor(N)], lambda b, x: b.compute([9], [(x, None)], body)), If)


def test_loops_do_not_carry_what_never_changes():
    def program(b, x, w):
        x, w = b.loop(0, 3, [x, w], lambda b, _, x, w: (apply(b, "addf", x, w), w))
        types = [INDEX, w.type]
        before = build_block(types, lambda b, n, w: (b.compare("slt", n, 3), n, w))
        after = build_block(types, lambda b, n, w: (b.arith("addi", n, 2), w))
        return x, *b.emit(While, [b.dim(0), w], types, before, after)

    result = simplified([tensor(N), tensor(N)], program)
    assert [len(op.operands) for op in ops_of(result, For | While)] == [1, 1]


@pytest.mark.parametrize(
    ("offset", "width", "heads", "moves"),
    [(12, 12, (3, 4), True), (8, 16, (1, 2, 2, 4), True), (6, 12, (3, 4), False)],
)
def test_a_reshape_that_splits_a_sliced_axis_moves_above_the_slice(offset, width, heads, moves):
    rows = Symbol("n")

    def main(b, x):
        return b.reshape(b.slice(x, (0, 0, offset), (2, rows, width)), (2 * rows, *heads))

    result = check_pass(canonicalize, build_module([tensor(2, rows, 48)], main))
    assert isinstance(result["main"].body.results[0].op, Slice) == moves
