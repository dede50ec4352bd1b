import ctypes
import itertools
import mmap
import re
import threading

import numpy as np
import pytest

from tests.support.native import (
    RUNNABLE,
    compiled,
    forall,
    inner_loops,
    load,
    new_context,
    program,
    store,
)
from tilewright.codegen.llvm import emit_llvm
from tilewright.ir import dims
from tilewright.ir.builder import build_block
from tilewright.ir.control import Assert, Call, While
from tilewright.ir.core import Function
from tilewright.ir.dims import Symbol
from tilewright.ir.memory import Alloc, Broadcast, LoadAt, Shuffle, StoreAt, View
from tilewright.ir.scalar import Constant
from tilewright.ir.types import F32, I8, I32, I64, INDEX, BufferType, VectorType
from tilewright.runtime.abi import Context, Status
from tilewright.targets import TARGETS, host

N = Symbol("n")


@pytest.mark.parametrize("low", [0, -20])
def test_dimensions_follow_python(low):
    x, y = Symbol("x", low), Symbol("y", low)
    forms = [x // 4, x % 8, x // 3, x % 7, x // y, x % y, (x - 9) // 5, x * y * 3 - x + 1]
    forms += [dims.minimum(x, y), dims.maximum(x * x, y + 2) // 3]

    def body(b, out):
        for position, form in enumerate(forms):
            store(b, b.dim(form), out, position)

    run, out = compiled(program([INDEX], body, [x, y])), np.empty(len(forms), np.int64)
    for values in itertools.product(range(low, 14), repeat=2):
        run([out], values)
        bound = dict(zip((x, y), values, strict=True))
        assert out.tolist() == [dims.evaluate(form, bound) for form in forms], values


@pytest.mark.parametrize(("count", "step"), [(0, 1), (1, 3), (10, 3), (2**63 - 1, 2**62)])
def test_a_loop_carries_values_through_a_branch(count, step):
    stride = Symbol("stride", 1)

    def body(b, out):
        def turn(b, i, total):
            is_odd = b.compare("eq", b.dim(i % 2), 1)
            return b.branch(is_odd, lambda b: total, lambda b: b.arith("addi", total, b.dim(i + 1)))

        store(b, *b.loop(0, N, [b.constant(5, INDEX)], turn, stride), out, 0)

    out = np.empty(1, np.int64)
    compiled(program([INDEX], body, [N, stride]))([out], [count, step])
    assert out[0] == 5 + sum(i + 1 for i in range(0, count, step) if i % 2 == 0)


def test_a_loop_ends_at_the_largest_integer():
    def body(b, out):
        count = b.loop(N, N + 5, [b.dim(0)], lambda b, _, n: b.arith("addi", n, 1), 4)
        store(b, *count, out, 0)

    out = np.empty(1, np.int64)
    compiled(program([INDEX], body, [N]))([out], [2**63 - 6])
    assert out[0] == 2


def doubling(b, out):
    before = build_block([I64], lambda b, x: [b.compare("slt", x, 100), x])
    after = build_block([I64], lambda b, x: b.arith("muli", x, 2))
    store(b, *b.emit(While, [load(b, out, 0)], [I64], before, after), out, 0)


def test_while():
    out = np.array([3])
    assert compiled(program([I64], doubling))([out]) is Status.OK
    assert out[0] == 192


def test_an_endless_loop_can_be_cancelled():
    run, context = compiled(program([I64], doubling)), new_context()
    threading.Timer(0.01, context.__setitem__, (Context.CANCEL, 1)).start()
    assert run([np.array([0])], context=context) is Status.CANCELLED


@pytest.mark.parametrize("target", RUNNABLE, ids=lambda target: target.name)
@pytest.mark.parametrize("element", [I8, F32])
def test_a_lane_that_is_masked_off_touches_no_memory(element, target):
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(pages[mmap.PAGESIZE :].ctypes.data)
    assert ctypes.CDLL(None).mprotect(guard, mmap.PAGESIZE, 0) == 0
    data = pages[: mmap.PAGESIZE].view(element.dtype())[-3:]
    data[:] = 1, 2, 3

    def body(b, data, out):
        lanes = b.constant(np.arange(8), VectorType(8, INDEX))
        mask = b.compare("slt", lanes, b.value(Broadcast, [b.dim(N)], lanes.type))
        fixed = b.constant(np.arange(8) < 3, mask.type)
        store(b, load(b, data, 0, 8, mask), out, 0)
        store(b, load(b, data, 0, 8, fixed), out, 8)
        store(b, b.value(LoadAt, [data, lanes, mask], VectorType(8, element)), out, 16)
        store(b, load(b, data, 3, None, b.compare("sgt", b.dim(N), 3)), out, 24)
        store(b, load(b, out, 1, 8), data, 0, mask)
        store(b, load(b, data, 0, 8, fixed), data, 0, fixed)

    out = np.full(25, 9, element.dtype())
    compiled(program([element] * 2, body, [N]), target)([data, out], [3])
    assert out.tolist() == [1, 2, 3, 0, 0, 0, 0, 0] * 3 + [0]
    assert data.tolist() == [2, 3, 0]


@pytest.mark.parametrize("target", RUNNABLE, ids=lambda target: target.name)
@pytest.mark.parametrize(("wide", "narrow", "lanes"), [(I32, I8, 16), (I64, I32, 8), (I64, I8, 4)])
def test_a_narrowing_store_of_one_lane_leaves_its_neighbours(wide, narrow, lanes, target):
    def body(b, data, out):
        values = b.convert(load(b, data, 0, lanes), narrow)
        numbers = b.constant(np.arange(lanes), VectorType(lanes, I32))
        computed = b.compare("slt", numbers, b.constant(np.ones(lanes), numbers.type))
        store(b, values, out, 0, computed)
        values = b.convert(load(b, data, lanes, lanes), narrow)
        store(b, values, out, lanes, b.constant(np.arange(lanes) < 1, computed.type))

    data, out = np.ones(2 * lanes, wide.dtype()), np.full(4 * lanes, 9, narrow.dtype())
    compiled(program([wide, narrow], body), target)([data, out])
    assert np.flatnonzero(out != 9).tolist() == [0, lanes]


def test_views_shuffles_tables_and_the_stack():
    def body(b, out):
        table = b.value(Constant, (), BufferType(I32), np.arange(10, 18, dtype=np.int32))
        scratch = b.value(Alloc, (), BufferType(I8), 64, "stack")
        words = b.value(View, [scratch], BufferType(I32), 8 + N)
        store(b, load(b, table, 1, 4), words, 1)
        pair = [load(b, words, 1, 4), load(b, table, 4, 4)]
        mixed = b.value(Shuffle, pair, VectorType(3, I32), (7, 0, 2))
        b.emit(StoreAt, [mixed, out, b.constant([2, 0, 1], VectorType(3, I8))], ())
        store(b, b.value(Shuffle, pair, I32, (5,)), out, 3)

    out = np.zeros(4, np.int32)
    compiled(program([I32], body, [N]))([out], [4])
    assert out.tolist() == [11, 13, 17, 15]


@pytest.mark.parametrize("workers", [1, 3])
def test_a_failure_in_a_kernel_stops_the_run_and_its_message_stays_text(workers):
    message = 'node "a\\22"\n} é {0}'

    def kernel(b, limit):
        forall(
            b, 50, lambda b, i, _: b.emit(Assert, [b.compare("ne", b.dim(i), limit)], (), message)
        )
        return ()

    def body(b, out):
        b.emit(Call, [b.dim(N)], (), message)
        store(b, b.dim(1), out, 0)

    callee = Function(message, build_block([INDEX], kernel), public=False)
    run = compiled(program([INDEX], body, [N], [callee]))
    out, context = np.zeros(1, np.int64), new_context(workers)
    assert run([out], [40], context) is Status.FAILED and out[0] == 0
    assert ctypes.string_at(int(context[Context.ERROR])).decode() == message
    assert run([out], [50], context) is Status.OK and out[0] == 1


def test_equal_parallel_loops_are_defined_once():
    def body(b, *buffers):
        for buffer in buffers:
            forall(b, N, lambda b, i, _, buffer=buffer: store(b, b.dim(i * N), buffer, i))

    assert emit_llvm(program([INDEX] * 3, body, [N]), host()).count("define internal void") == 1


def inner_loop(module, target):
    return max(inner_loops(module, target), key=len)


def register_tile(target, rows, columns, unroll=4):
    lanes = target.lanes(F32)
    vector = VectorType(lanes, F32)

    def body(b, left, right, out):
        def workgroup(b, m, _):
            views = [b.value(View, [left], left.type, (m * rows + r) * N) for r in range(rows)]

            def step(b, k, *sums):
                for j in (k + u for u in range(unroll)):
                    ys = [load(b, right, (j * columns + c) * lanes, lanes) for c in range(columns)]
                    updated = []
                    for view in views:
                        x = b.value(Broadcast, [load(b, view, j)], vector)
                        updated += [
                            b.arith("fma", x, y, sums[len(updated) + c]) for c, y in enumerate(ys)
                        ]
                    sums = updated
                return sums

            sums = b.loop(0, N, [b.constant(0, vector)] * (rows * columns), step, unroll)
            for position, total in enumerate(sums):
                store(b, total, out, (m * len(sums) + position) * lanes)
            return ()

        forall(b, 8, workgroup)

    return program([F32] * 3, body, [N])


@pytest.mark.parametrize(
    ("name", "rows", "columns", "fma"),
    [
        ("x86-64-v3", 6, 2, r"vfmadd\d+ps.*ymm"),
        ("x86-64-v4", 6, 4, r"vfmadd\d+ps.*zmm"),
        ("aarch64", 6, 3, r"fmla.*\.4s"),
    ],
)
def test_a_register_tile_has_no_spills_or_moves(name, rows, columns, fma):
    loop = inner_loop(register_tile(TARGETS[name], rows, columns), TARGETS[name])
    assert sum(bool(re.match(fma, line)) for line in loop) == 4 * rows * columns
    assert not [line for line in loop if re.search(r"\b(rsp|sp)\b|vmov\w+\t%|mov\tv", line)]


@pytest.mark.parametrize(("other", "most"), [(1.0, 1), (0.0, 2), (None, 6)])
def test_maximum_is_cheap(other, most):
    def body(b, data):
        def step(b, i):
            y = load(b, data, i + 8, 8) if other is None else other
            return store(b, b.arith("maximumf", load(b, data, i, 8), y), data, i)

        forall(b, 1, lambda b, *_: b.loop(0, N, (), step, 16))

    loop = inner_loop(program([F32], body, [N]), TARGETS["x86-64-v3"])
    assert 1 <= sum(line[0] == "v" and not line.startswith("vmov") for line in loop) <= most
