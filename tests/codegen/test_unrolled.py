import numpy as np
import pytest

from tests.support.models import check_native, elementwise
from tests.support.programs import build_module, ops_of, tensor
from tilewright import pipeline, targets
from tilewright.ir.builder import build_block
from tilewright.ir.control import Call, For
from tilewright.ir.dims import Symbol
from tilewright.ir.maps import LOOPS
from tilewright.ir.tensor import Scatter
from tilewright.ir.types import BF16, F32, I64
from tilewright.runtime import abi

N = Symbol("n")


def calls_in_loops(module):
    lowered = pipeline.lower(module, pipeline.Options(targets.host()))
    ops = (op for loop in ops_of(lowered, For, abi.RUN) for op in loop.body.walk())
    return [op for op in ops if isinstance(op, Call)]


def recurrence(width, element=F32):
    """Each step mixes a row into the state, rotates the state, and records it."""

    def body(b, x):
        def step(b, i, state, rows):
            row = b.reshape(b.slice(x, [i, 0], [1, width]), [width])
            mixed = elementwise(b, "addf", elementwise(b, "mulf", state, 0.5), row)
            turned = b.concat([b.slice(mixed, [1], [width - 1]), b.slice(mixed, [0], [1])], 0)
            return turned, b.insert(b.reshape(turned, [1, width]), rows, [i, 0])

        return b.loop(0, N, [b.fill([width], b.constant(1, element)), x], step)

    return build_module([tensor(N, width, element=element)], body)


@pytest.mark.parametrize(("width", "element"), [(3, F32), (2, BF16)])
def test_a_loop_over_a_small_state_calls_no_kernel(width, element):
    module = recurrence(width, element)
    assert not calls_in_loops(module)
    model = check_native(module, {"n": 0}, {"n": 1}, {"n": 9})
    untimed = [time for time in model.time_kernels([np.ones((9, width))]) if not time.calls]
    assert 0 < len(untimed) < len(model.artifact.kernels) - 1


def test_a_larger_state_keeps_its_kernels():
    assert calls_in_loops(recurrence(40))


def test_reductions_tables_and_scatters_run_in_place():
    def body(b, x, places):
        def step(b, i, table):
            at = b.slice(places, [i, 0], [2, 1])
            (read,) = b.compute(
                [2], [(table, None), (at, (LOOPS[0], 0))], lambda b, t, j: b.extract(t, [j])
            )
            start = [(b.fill([], b.extract(read, [1])), ())]
            (total,) = b.generic([(read, LOOPS[:1])], start, lambda b, *xs: b.arith("subf", *xs))
            add = build_block([F32, F32], lambda b, *xs: b.arith("addf", *xs))
            updates = b.fill([2, 1], b.extract(total, []))
            return b.value(Scatter, [at, updates, table], table.type, (0,), add)

        return b.loop(0, 6, [x], step)

    module = build_module([tensor(50), tensor(7, 1, element=I64)], body)
    assert not calls_in_loops(module)
    places = np.array([[3], [3], [-1], [49], [50], [3], [0]])
    check_native(module, inputs=[np.arange(50, dtype="f"), places])
