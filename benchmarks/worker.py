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

WARM_UP_CALLS = 2
"""Before the call that is checked. An engine's first calls fault in the memory that it reuses."""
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
    call: Call | None = None

    def load(self, loader: Callable[..., Call], workload: Workload, threads: int) -> list[Sample]:
        self.call = None
        gc.collect()
        self.call = loader(workload, threads)
        for _ in range(WARM_UP_CALLS):
            self.call()
        return [
            Sample(x.shape, x.nbytes, x.ravel()[:: 1 + x.size // CHECKED_ELEMENTS])
            for x in map(workload.compared, self.call())
        ]

    def turn(self, seconds: float) -> float:
        assert self.call
        return statistics.median(time_calls(self.call, seconds))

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
