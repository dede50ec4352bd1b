import ctypes
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.support.native import compiled, forall, load, new_context, program, store, thread_pool
from tilewright.ir.dims import Symbol
from tilewright.ir.driver import CallContext
from tilewright.ir.types import I8, INDEX, BufferType
from tilewright.runtime import pool
from tilewright.runtime.abi import Context, Status

COUNT, ROUNDS = Symbol("count"), Symbol("rounds")


def increment(b, buffer, offset):
    return store(b, b.arith("addi", load(b, buffer, offset), 1), buffer, offset)


@pytest.fixture(scope="module")
def check():
    """Runs loops back to back. Two tasks with one worker at once would lose a count."""

    def body(b, visits, tallies):
        def task(b, index, worker):
            return increment(b, visits, index) + increment(b, tallies, worker)

        b.loop(0, ROUNDS, (), lambda b, _: forall(b, COUNT, task) or ())

    run = compiled(program([I8, INDEX], body, [COUNT, ROUNDS]))

    def check(workers, count, rounds):
        visits, tallies = np.zeros(count, np.uint8), np.zeros(64, np.int64)
        assert run([visits, tallies], [count, rounds], new_context(workers)) is Status.OK
        assert (visits == rounds % 256).all()
        assert tallies[:workers].sum() == count * rounds
        return tallies

    return check


@pytest.mark.parametrize("workers", [1, 2, 7, 3])
@pytest.mark.parametrize("count", [0, 1, 2, 5, 1000])
def test_each_index_runs_once(check, workers, count):
    check(workers, count, 2000)


def test_more_indices_than_a_range_holds(check):
    check(2, 2**24 + 5, 1)


def is_helped(check):
    return any(check(2, 2**20, 5)[1] for _ in range(200))


@pytest.mark.parametrize("budget", [0, 64])
def test_several_callers_at_once(check, budget):
    ctypes.c_int64.from_address(thread_pool()[pool.BUDGET]).value = budget
    with ThreadPoolExecutor(6) as callers:
        list(callers.map(lambda i: check(2 + i % 3, 100, 500), range(60)))


def running_threads():
    states = (path.read_text() for path in Path("/proc/self/task").glob("*/stat"))
    return sum(state.rpartition(")")[2].split()[0] == "R" for state in states)


def holds_in_a_fork(condition):
    child = os.fork()
    if child == 0:
        passed = False
        try:
            passed = condition()
        finally:
            os._exit(not passed)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_child_of_a_fork_gets_threads_that_sleep_and_wake(check):
    sleeps = (time.sleep(0.01) or running_threads() == 1 for _ in range(500))
    assert is_helped(check)
    assert holds_in_a_fork(lambda: is_helped(check) and any(sleeps) and is_helped(check))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_a_thread_keeps_off_one_of_the_callers_cpus(check):
    allowed = os.sched_getaffinity(0)

    def is_apart():
        check(2, 2, 1)
        (thread,) = {int(name) for name in os.listdir("/proc/self/task")} - {os.getpid()}
        return os.sched_getaffinity(thread) < allowed == os.sched_getaffinity(0)

    assert holds_in_a_fork(lambda: any(is_apart() for _ in range(100)))


def test_cancel_is_seen_between_indices():
    def body(b, visits):
        context = b.value(CallContext, (), BufferType(INDEX))

        def task(b, index, _):
            return increment(b, visits, index) + store(b, b.dim(1), context, int(Context.CANCEL))

        forall(b, 1000, task)

    visits = np.zeros(1000, np.int8)
    assert compiled(program([I8], body))([visits], (), new_context(2)) is Status.CANCELLED
    assert 1 <= visits.sum() <= 2
