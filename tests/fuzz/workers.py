"""Checks cases in other processes, so that a crash or a hang is only a failure."""

import gc
import multiprocessing
import re
import signal
import traceback
from multiprocessing.connection import wait
from typing import NamedTuple

CPU_SECONDS = 30
"""A busy or suspended machine does not use these up."""
SILENT_SECONDS = 300
"""A deadlock takes no CPU time. These are counted one by one, so a suspension counts as one."""
_CASES_PER_PROCESS = 1000
_SILENT = "no answer"


class Outcome(NamedTuple):
    failure: str | None = None
    """The same for cases that are likely to have one cause."""
    details: str = ""
    remarks: tuple[str, ...] = ()
    crashed: bool = False


class Worker:
    """A process that applies `check` to one case at a time. It is replaced when it dies."""

    def __init__(self, check):
        self._check, self._process, self.connection = check, None, None
        self._served, self.case, self.waited = 0, None, 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()

    def outcome(self, case):
        ((_, found),) = outcomes([self], [case])
        return found

    def give(self, case):
        if self._served == _CASES_PER_PROCESS:
            self._stop()
        if self._process is None:
            context = multiprocessing.get_context("fork")
            self.connection, theirs = context.Pipe()
            self._process = context.Process(target=self._serve, args=[theirs], daemon=True)
            self._process.start()
            theirs.close()
        self._served, self.case, self.waited = self._served + 1, case, 0
        self.connection.send(case)

    def take(self):
        if not self.connection.poll():
            self._stop()
            return Outcome(_SILENT)
        try:
            return self.connection.recv()
        except EOFError:
            self._process.join()
            return Outcome(f"exit status {self._stop()}", crashed=True)

    def _stop(self):
        process, self._process, self._served = self._process, None, 0
        if process is None:
            return None
        process.kill()
        process.join()
        return process.exitcode

    def _serve(self, connection):
        self.connection.close()
        gc.freeze()
        gc.set_threshold(200_000)
        while True:
            case = connection.recv()
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            try:
                remarks = self._check(case)
            except Exception as error:
                connection.send(_describe(error))
            else:
                connection.send(Outcome(remarks=tuple(remarks or ())))


def outcomes(workers, cases):
    """Each case with its outcome, as they finish. One that hangs gets a second try."""
    cases, idle, busy, retried = iter(cases), list(workers), [], set()
    while True:
        while idle and (case := next(cases, None)) is not None:
            busy.append(idle.pop())
            busy[-1].give(case)
        if not busy:
            return
        ready = wait([worker.connection for worker in busy], timeout=1)
        for worker in list(busy):
            worker.waited += not ready
            if worker.connection not in ready and worker.waited < SILENT_SECONDS:
                continue
            found = worker.take()
            if found.failure == _SILENT and worker.case not in retried:
                retried.add(worker.case)
                worker.give(worker.case)
                continue
            busy.remove(worker)
            idle.append(worker)
            yield worker.case, found


def _describe(error):
    place = traceback.extract_tb(error.__traceback__)[-1]
    message = re.sub(r"\d+", "N", str(error).strip().partition("\n")[0])[:60]
    return Outcome(
        f"{type(error).__name__} in {place.name}: {message}",
        "".join(traceback.format_exception(error, limit=-4)),
    )
