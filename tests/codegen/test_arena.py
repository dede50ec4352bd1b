import itertools

import numpy as np
import pytest

from tilewright.codegen.arena import plan_arena
from tilewright.codegen.buffers import load, store, view
from tilewright.codegen.driver.records import SCRATCH_COUNT
from tilewright.ir import dims
from tilewright.ir.builder import build_block
from tilewright.ir.core import Function, Module
from tilewright.ir.dims import Symbol
from tilewright.ir.driver import Reserve
from tilewright.ir.memory import Alloc, Store
from tilewright.ir.scalar import Bind
from tilewright.ir.types import F32, INDEX, BufferType
from tilewright.ir.verifier import verify

N, M = Symbol("n"), Symbol("m")


def alloc(b, size):
    return b.value(Alloc, (), BufferType(F32), size, "arena")


def touch(b, buffer):
    store(b, b.constant(0, F32), buffer, 0)


def planned(steps):
    def body(b, n, m):
        b.bind(n, N), b.bind(m, M)
        steps(b)
        return ()

    module = plan_arena(Module((Function("entry", build_block([INDEX] * 2, body)),)))
    verify(module)
    return module


def layout(module, n, m):
    """The bytes of each reservation, and the byte offset of each store in its own."""
    values, totals, offsets = {N: n, M: m}, [], []
    for op in module["entry"].body.ops:
        if isinstance(op, Bind) and op.symbol not in values:
            values[op.symbol] = dims.evaluate(op.operands[0].op.dim, values)
        elif isinstance(op, Reserve):
            totals.append(dims.evaluate(op.operands[1].op.dim, values))
        elif isinstance(op, Store):
            buffer, offset = op.operands[1], 0
            while not isinstance(buffer.op, Reserve):
                buffer, step = buffer.op.operands[0], buffer.op.offset
                offset += dims.evaluate(step, values) * buffer.element.bytes
            offsets.append(offset)
    return totals, offsets


def test_a_chain_needs_two_buffers():
    def steps(b):
        previous = alloc(b, N * 16)
        for _ in range(20):
            current = alloc(b, N * 16)
            store(b, load(b, previous, 0), current, 0)
            previous = current

    totals, offsets = layout(planned(steps), 10, 0)
    assert totals == [2 * 640]
    assert set(offsets) == {0, 640}


def test_a_view_keeps_its_buffer_alive():
    def steps(b):
        first = view(b, alloc(b, 16), 0)
        touch(b, alloc(b, 16))
        touch(b, first)

    assert sorted(layout(planned(steps), 0, 0)[1]) == [0, 64]


def test_a_size_that_depends_on_data_starts_a_stage():
    def steps(b):
        touch(b, alloc(b, N))
        late = b.bind(b.dim(M + 1), Symbol("late"))
        touch(b, alloc(b, late))
        touch(b, alloc(b, N * 2))

    module = planned(steps)
    assert module.metadata[SCRATCH_COUNT] == "2"
    assert layout(module, 100, 9)[0] == [800, 40]


@pytest.mark.parametrize("seed", range(5))
def test_live_buffers_never_overlap_at_any_size(seed):
    rng = np.random.default_rng(seed)
    choices = [3, 1000, N, M, N * M, N * N + 1, dims.ceildiv(M, 3) * 7]
    sizes = [choices[i] for i in rng.integers(len(choices), size=40)]
    ends = [start + int(rng.integers(6)) for start in range(40)]
    order = sorted(range(40), key=ends.__getitem__)

    def steps(b):
        buffers = []
        for now in range(46):
            buffers += [alloc(b, size) for size in sizes[now : now + 1]]
            for i in order:
                if ends[i] == now:
                    touch(b, buffers[i])

    module = planned(steps)
    for n, m in ((0, 0), (1, 500), (500, 1), (33, 65)):
        (total,), offsets = layout(module, n, m)
        spans = {
            i: (at, at + 4 * dims.evaluate(sizes[i], {N: n, M: m}))
            for i, at in zip(order, offsets, strict=True)
        }
        assert all(start % 64 == 0 and end <= total for start, end in spans.values())
        for i, j in itertools.combinations(range(40), 2):
            assert ends[i] < j or spans[i][1] <= spans[j][0] or spans[j][1] <= spans[i][0]
