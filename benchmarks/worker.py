"""An engine in a process of its own, which is stopped whenever it is not that engine's turn."""

import gc
import multiprocessing
import os
import signal
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from benchmarks.engines import Call
from benchmarks.workload import Workload
from tilewright.ir.types import Array
from tilewright.profiling.timing import time_calls

CHOOSING = 0.03
"""For how many seconds each of an engine's candidates runs."""
CHECKED_ELEMENTS = 2**22
"""A larger result is checked at evenly spaced elements."""


class EngineError(Exception):
    """An engine refused a workload, or died of it."""


@dataclass(frozen=True)
class Sample:
    """One result of a call."""

    shape: tuple[int, ...]
    bytes: int
    elements: Array


class _Session:
    def __init__(self) -> None:
        self._calls: list[Call] = []

    def load(
        self, loader: Callable[..., Any], workload: Workload, threads: int, call: bool = True
    ) -> None:
        """Other engines may be loading too, so nothing is timed. A first call may compile."""
        self.unload()
        loaded = loader(workload, threads)
        self._calls = loaded if isinstance(loaded, list) else [loaded]
        self._compared = workload.compared
        for candidate in self._calls if call else []:
            candidate()

    def unload(self) -> None:
        if self._calls:
            self._calls = []
            gc.collect()

    def sample(self) -> list[Sample]:
        """Keeps the fastest candidate. Choosing also warms up an engine that has only one."""
        self._calls = [min(self._calls, key=lambda call: min(time_calls(call, CHOOSING)))]
        return [
            Sample(x.shape, x.nbytes, x.ravel()[:: 1 + x.size // CHECKED_ELEMENTS])
            for x in map(self._compared, self._calls[0]())
        ]

    def turn(self, seconds: float) -> float:
        return statistics.median(time_calls(self._calls[0], seconds))

    def apply(self, function: Callable[[], Any]) -> Any:
        return function()


def _serve(connection: Connection, threads: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    os.dup2(2, 1)
    session = _Session()
    while True:
        try:
            method, arguments = cloudpickle.loads(connection.recv_bytes())
        except EOFError:
            return
        try:
            reply = getattr(session, method)(*arguments)
        except Exception as error:
            reply = EngineError(f"{type(error).__name__}: {error}".strip())
        connection.send(reply)


class Worker:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self.threads))
        self._process.start()
        theirs.close()

    def ask(self, method: str, *arguments: Any) -> Any:
        """Wakes the process, calls a method of its session, and stops it again."""
        assert self._process.pid
        os.kill(self._process.pid, signal.SIGCONT)
        try:
            self._connection.send_bytes(cloudpickle.dumps((method, arguments)))
            reply = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            status = self._process.exitcode
            self._start()
            raise EngineError(f"its process ended with status {status}") from None
        os.kill(self._process.pid, signal.SIGSTOP)
        if isinstance(reply, EngineError):
            raise reply
        return reply

    def close(self) -> None:
        assert self._process.pid
        self._connection.close()
        os.kill(self._process.pid, signal.SIGCONT)
        self._process.join(timeout=5)
        self._process.kill()
        self._process.join()
