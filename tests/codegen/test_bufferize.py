import itertools

import numpy as np
import pytest

import tilewright
from tests.support.models import check_native, doubling, elementwise
from tests.support.programs import build_module, ops_of, parameter, tensor
from tilewright import pipeline, targets
from tilewright.codegen.bufferize import bufferize
from tilewright.codegen.driver.split import MAX_CALLS
from tilewright.ir.builder import build_block
from tilewright.ir.control import Assert, Call, For, If, While
from tilewright.ir.dims import Symbol
from tilewright.ir.driver import Copy, Reserve
from tilewright.ir.kernel import Launch
from tilewright.ir.memory import Alloc
from tilewright.ir.tensor import Scan
from tilewright.ir.types import F32, I1, I32, I64
from tilewright.ir.verifier import verify
from tilewright.runtime import abi

N = Symbol("n")


def bufferized(module):
    scheduled = pipeline.lower(module, pipeline.Options(targets.host()), stop="schedule")
    result = bufferize(scheduled, targets.host())
    verify(result)
    return result


def cumulate(b, x):
    """A step that is never fused with its neighbours."""
    body = build_block([F32, F32], lambda b, total, item: b.arith("addf", total, item))
    return b.value(Scan, [x], x.type, 0, body)


def test_a_kernel_writes_straight_into_the_output():
    module = bufferized(doubling(16))
    assert not ops_of(module, Alloc | Copy, abi.RUN)


def test_equal_kernels_share_one_function():
    def body(b, x):
        for _ in range(5):
            x = cumulate(b, elementwise(b, "mulf", x, 0.5))
        return x

    module = build_module([tensor(N)], body)
    result = bufferized(module)
    assert sum(isinstance(op, Launch) for f in result.functions for op in f.body.ops) == 1
    assert len([op for op in ops_of(result, Call, abi.RUN) if op.callee != "tick"]) == 10
    check_native(module, {"n": 0}, {"n": 9})


@pytest.mark.parametrize("axis", [0, 1])
def test_the_parts_of_a_long_concat_share_their_code(axis):
    shapes = [(N, 5 * n) if axis else (n, N) for n in range(1, 21)]

    def body(b, *parts):
        return b.concat([*parts, elementwise(b, "negf", parts[0])], axis)

    module = build_module([tensor(*shape) for shape in shapes], body)
    assert (
        sum(isinstance(op, Launch) for f in bufferized(module).functions for op in f.body.ops) == 1
    )
    check_native(module, {"n": 0}, {"n": 3}, {"n": 3000})


def test_a_long_driver_is_split_into_short_functions():
    def body(b, x):
        first = x = cumulate(b, x)
        for step in range(300):
            x = cumulate(b, x) if step != 100 else b.fill(x.shape, b.extract(x, [0]))
        return elementwise(b, "addf", x, first)

    module = build_module([tensor(N)], body)
    lowered = pipeline.lower(module, pipeline.Options(targets.host()))
    verify(lowered)
    assert max(len(ops_of(lowered, Call, f.name)) for f in lowered.functions) == MAX_CALLS
    check_native(module, {"n": 1}, {"n": 3})


def test_many_outputs_and_long_loop_bodies_are_split_too():
    def body(b, x):
        def steps(b, x):
            return list(itertools.accumulate(range(300), lambda x, _: cumulate(b, x), initial=x))

        looped = b.loop(0, 2, [x], lambda b, _, x: steps(b, x)[-1])[0]
        results = steps(b, looped)
        return *results, b.extract(results[-1], [1])

    module = build_module([tensor(2)], body)
    lowered = pipeline.lower(module, pipeline.Options(targets.host()))
    verify(lowered)
    assert max(len(ops_of(lowered, Call | Reserve, f.name)) for f in lowered.functions) <= MAX_CALLS
    check_native(module)


@pytest.mark.parametrize("n", [0, 6, 200_000])
def test_outputs_that_alias_inputs_constants_or_each_other_are_separate_arrays(n):
    weights = np.arange(2000, dtype=np.float32)

    def body(b, x):
        y = elementwise(b, "negf", x)
        table = b.constant([1, 2, 3], tensor(3, element=I32))
        return x, y, b.reshape(y, [1, N]), y, table, parameter(b, weights), b.dim(N)

    module = build_module([tensor(N)], body)
    x = np.ones(n, np.float32)
    arrays = [x, weights, *check_native(module, {"n": n}).run([x])]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


@pytest.mark.parametrize("keep", [False, True])
def test_an_insert_is_in_place_only_if_the_destination_is_dead(keep):
    def body(b, x, row):
        y = cumulate(b, x)
        updated = b.insert(row, y, [2, 0])
        return (updated, cumulate(b, b.reshape(y, [32]))) if keep else updated

    module = build_module([tensor(8, 4), tensor(1, 4)], body)
    assert bool(ops_of(bufferized(module), Copy, abi.RUN)) == keep
    check_native(module)


def test_an_insert_into_an_input_or_from_itself_copies_first():
    def body(b, x):
        y = cumulate(b, x)
        return [b.insert(b.slice(z, [0], [99]), z, [1]) for z in (x, y)]

    check_native(build_module([tensor(100)], body))


@pytest.mark.parametrize("index", [-5, 0, 2, 3, 2**62])
def test_an_extract_in_the_driver_clamps_or_falls_back(index):
    def body(b, x, at):
        i = b.extract(at, [])
        return b.extract(x, [i, 1]), b.extract(x, [i, 1], b.constant(7, F32))

    module = build_module([tensor(N, 2), tensor(element=I64)], body)
    for rows in (0, 3):
        check_native(
            module, inputs=[np.arange(rows * 2.0, dtype="f").reshape(-1, 2), np.array(index)]
        )


@pytest.mark.parametrize("taken", [False, True])
def test_branches_may_give_different_shapes(taken):
    def body(b, x, flag):
        then = build_block((), lambda b: (b.concat([x, x], 0), x))
        otherwise = build_block((), lambda b: (x, cumulate(b, x)))
        types = [tensor(Symbol("m")), x.type]
        first, second = b.emit(If, [b.extract(flag, [])], types, then, otherwise)
        return cumulate(b, first), second

    module = build_module([tensor(N), tensor(element=I1)], body)
    check_native(module, inputs=[np.arange(5, dtype="f"), np.array(taken)])


def test_a_loop_may_swap_repeat_and_update_what_it_carries():
    def step(b, i, p, q, r, s):
        updated = b.insert(b.slice(cumulate(b, p), [3], [1]), r, [i % 4])
        return q, elementwise(b, "addf", p, q), updated, updated

    def body(b, x, y):
        start = cumulate(b, x)
        return *b.loop(0, y.shape[0], [x, start, start, cumulate(b, start)], step), start

    module = build_module([tensor(4), tensor(N)], body)
    check_native(module, *({"n": n} for n in (0, 1, 2, 7)))


def test_a_loop_that_fills_a_tensor_never_copies_it():
    def body(b, x):
        def step(b, i, rows):
            return b.insert(b.slice(x, [i, 0], [1, 4]), rows, [7 - i, 0])

        return b.loop(0, 8, [b.fill([8, 4], b.constant(0, F32))], step)

    module = build_module([tensor(8, 4)], body)
    (loop,) = ops_of(bufferized(module), For, abi.RUN)
    assert not any(isinstance(op, Copy) for op in loop.body.walk())
    check_native(module)


def test_nested_loops_update_one_tensor_in_place():
    def body(b, x):
        def row(b, i, table):
            def cell(b, j, table):
                return b.insert(cumulate(b, b.slice(table, [i, j], [2, 1])), table, [i + 1, j + 1])

            return b.loop(0, 11, [table], cell)

        return b.loop(0, 5, [x], row)

    module = build_module([tensor(7, 12)], body)
    assert len(ops_of(bufferized(module), Copy, abi.RUN)) == 1
    check_native(module)


def test_nested_loops_keep_their_results_apart():
    def outer(b, _, p, q):
        (inner,) = b.loop(0, 3, [p], lambda b, _, r: elementwise(b, "addf", r, q))
        return inner, p

    check_native(build_module([tensor(N)] * 2, lambda b, x, y: b.loop(0, 4, [x, y], outer)))


def test_a_while_loop_may_grow_its_tensors_and_compute_in_its_condition():
    def before(b, x, y):
        return b.compare("slt", b.dim(x.shape[0]), 3000), y, elementwise(b, "negf", x), y

    def after(b, y, x, same):
        grown = b.insert(b.slice(x, [0], [1]), y, [1])
        return b.concat([x, same, x], 0), grown

    def body(b, x, y):
        sizes = [tensor(Symbol(name, low=1)) for name in "abc"]
        blocks = (
            build_block([sizes[0], y.type], before),
            build_block([y.type, sizes[1], y.type], after),
        )
        return b.emit(While, [x, y], [y.type, sizes[2], y.type], *blocks)

    module = build_module([tensor(Symbol("n", low=1)), tensor(3)], body)
    check_native(module, {"n": 1}, {"n": 5000})


def test_a_size_may_depend_on_data():
    def body(b, x, count):
        y = cumulate(b, x)
        k = b.bind(b.extract(count, []), Symbol("k"))
        return cumulate(b, cumulate(b, b.concat([y, b.fill([k], b.constant(1, F32))], 0)))

    module = build_module([tensor(N), tensor(element=I64)], body)
    check_native(module, inputs=[np.ones(3, "f"), np.array(50)])


def test_the_shapes_of_the_inputs_are_checked():
    n = Symbol("n", 1, 4)
    model = tilewright.compile(doubling(2 * n + 1, n))
    assert model(np.ones((5, 2))).sum() == 20
    for shape, fault in (((4, 2), r"be 2\*n \+ 1"), ((1, 0), "at least 1"), ((11, 5), "at most 4")):
        with pytest.raises(tilewright.InputError, match=rf"{fault}.*\[{shape[0]}, "):
            model(np.ones(shape))


def test_a_failed_check_is_a_run_error_and_the_model_survives():
    def body(b, flag):
        b.emit(Assert, [b.extract(flag, [])], (), 'naïve "%s"\n')
        return flag

    model = tilewright.compile(build_module([tensor(element=I1)], body))
    with pytest.raises(tilewright.RunError, match='naïve "%s"'):
        model(False)
    assert model(True)


@pytest.mark.parametrize("temporary", [False, True])
def test_a_size_that_overflows_or_cannot_be_allocated_is_an_error(temporary):
    def body(b, count):
        k = b.bind(b.extract(count, []), Symbol("k"))
        square = b.fill([k, k], b.constant(1, F32))
        return b.extract(cumulate(b, square), [1, 0]) if temporary else square

    model = tilewright.compile(build_module([tensor(element=I64)], body))
    for size in (2**32, 2**31, 2**62):
        with pytest.raises(tilewright.RunError, match="too large"):
            model(size)
    with pytest.raises(tilewright.RunError, match="out of memory"):
        # Just within the limit, and more than the address space holds.
        model(5_930_000 if temporary else 2**23 - 1)
    assert model(2).sum() == (2 if temporary else 4)
