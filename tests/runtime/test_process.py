"""A model among threads, forks and signals."""

import ctypes
import multiprocessing
import os
import pickle
import platform
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright
from tests.support.models import counting, ramp, run_python, shifted
from tests.support.onnx_models import parse
from tests.support.programs import build_module, tensor
from tilewright.api import build
from tilewright.ir.control import Seed
from tilewright.ir.dims import Symbol
from tilewright.ir.maps import LOOPS
from tilewright.ir.types import F32, I64

WEIGHTS = ramp(2000)


@pytest.fixture(scope="module")
def model():
    return tilewright.compile(shifted(WEIGHTS), threads=2)


def is_right(model, rows):
    x = np.full((rows, 2000), rows, np.float32)
    return (model(x) == x + WEIGHTS).all()


def test_eight_threads_share_a_model(model):
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda n: is_right(model, n * 37 % 300), range(400)))


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_process_runs_the_model(model, method):
    x = ramp(500, 2000)
    model(x)
    with multiprocessing.get_context(method).Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(model, [x]).get(60), x + WEIGHTS)


def test_forks_go_on_working_while_other_threads_run_and_load(model, tmp_path):
    model.save(tmp_path / "model.twm")
    script = """
        import os, signal, sys, threading, numpy, tilewright
        model, x = tilewright.load(sys.argv[1], threads=2), numpy.zeros((500, 2000), "f")
        expected = model(x)
        def work():
            while True:
                model(x), tilewright.load(sys.argv[1])
        threading.Thread(target=work, daemon=True).start()
        for _ in range(20):
            if not (child := os.fork()):
                signal.alarm(30)
                os._exit(int((model(x) != tilewright.load(sys.argv[1])(x)).any()))
            assert os.waitpid(child, 0)[1] == 0
        print("done")
    """
    assert run_python(script, tmp_path / "model.twm") == "done"


def test_calls_and_forks_draw_different_random_numbers(tmp_path):
    tilewright.compile(build_module([], lambda b: b.value(Seed, (), I64))).save(tmp_path / "m.twm")
    script = """
        import os, sys, tilewright
        model = tilewright.load(sys.argv[1])
        print(model(), flush=True)
        if os.fork():
            os.wait()
        print(model(), model(), flush=True)
    """
    assert len(set(run_python(script, tmp_path / "m.twm").split())) == 5


def interrupt_soon():
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    return timer


@pytest.fixture
def handling():
    previous = signal.getsignal(signal.SIGINT)
    yield lambda handler: signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_stops_an_endless_loop_and_the_model_survives(handling):
    model = tilewright.compile(counting())
    handling(signal.default_int_handler)
    for _ in range(2):
        assert model(5) == 5
        with pytest.raises(KeyboardInterrupt):
            interrupt_soon()
            model(-1)


def test_the_callers_own_handler_decides_what_ctrl_c_does(handling):
    model, goal = tilewright.compile(counting()), np.array(-1)
    handling(lambda *_: goal.fill(3))
    interrupt_soon()
    assert model(goal) == 3


def test_ctrl_c_stops_one_long_kernel(handling):
    def body(b, x):
        total = b.fill(x.shape, b.constant(0, F32))
        inputs = [(x, LOOPS[1:2]), (x, LOOPS[2:3])]
        return b.generic(
            inputs,
            [(total, LOOPS[:1])],
            lambda b, p, q, s: b.arith("addf", s, b.arith("maxnumf", p, q)),
        )

    model = tilewright.compile(build_module([tensor(Symbol("n"))], body), threads=2)
    handling(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        interrupt_soon()
        model(np.ones(30_000, np.float32))
    assert model([1, 2]).tolist() == [7, 7]


def test_ctrl_c_stops_a_long_loop_that_reads_no_memory(handling):
    graph = """g (int64 n) => (int64 y) <int64 zero = {0}, int64 one = {1}> {
        r = Range(zero, n, one)  q = Mul(r, r)  y = ReduceMax<keepdims = 0>(q)
    }"""
    model = tilewright.compile(parse(graph))
    handling(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        interrupt_soon()
        model(10**12)
    assert model(5) == 16


def test_ctrl_c_does_not_wait_for_llvm(handling, monkeypatch):
    released = threading.Lock()
    released.acquire()

    def stuck(*_):
        interrupt_soon()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        released.acquire()

    monkeypatch.setattr(build, "compile_object", stuck)
    handling(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        tilewright.compile(counting(), cache=False)
    released.release()


def test_a_process_waits_for_an_abandoned_compilation_before_it_ends():
    script = """
        import threading, time
        from tilewright.runtime.backend import LLVM_LOCK
        started = threading.Event()
        def compile():
            with LLVM_LOCK:
                started.set(), time.sleep(0.5), print("done", flush=True)
        threading.Thread(target=compile, daemon=True).start()
        started.wait()
    """
    assert run_python(script) == "done"


def test_the_callers_rounding_mode_neither_applies_nor_changes():
    model, libm = tilewright.compile(shifted(np.ones(2000, "f")), threads=2), ctypes.CDLL(None)
    tiny, upward = np.full((500, 2000), 1e-20, "f"), {"x86_64": 0x800, "aarch64": 0x400000}
    one = np.ones(1, "f")
    libm.fesetround(upward[platform.machine()])
    try:
        result = model(tiny)
        with pytest.raises(tilewright.InputError):
            model(tiny[:, 1:])
        callers = one + tiny[0, 0]
    finally:
        libm.fesetround(0)
    assert (result == 1).all() and callers > 1


def test_an_input_that_cannot_be_copied_is_an_error(model):
    with pytest.raises(tilewright.RunError, match="out of memory"):
        model(np.broadcast_to(WEIGHTS, (2**40, 2000)))
    assert is_right(model, 3)


def resident_bytes():
    with open("/proc/self/statm") as status:
        return int(status.read().split()[1]) * os.sysconf("SC_PAGESIZE")


@pytest.mark.parametrize(
    ("count", "step"),
    [
        (100_000, lambda model, _: model(WEIGHTS[None])),
        (600, lambda model, n: is_right(model, n * 37 % 200)),
        (200, lambda model, _: is_right(pickle.loads(pickle.dumps(model)), 100)),
    ],
    ids=["calls", "shapes", "models"],
)
def test_memory_stays_flat(model, count, step):
    for n in range(count // 4):
        step(model, n)
    before = resident_bytes()
    for n in range(count):
        step(model, n)
    assert resident_bytes() - before < 4 << 20
