"""Times the first call of `torch.compile`, once, in a fresh process with empty caches."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cache, partial
from tempfile import TemporaryDirectory

from benchmarks import engines
from benchmarks.contest import Contest, Engine, Result, Row, two_at_a_time
from benchmarks.worker import Worker
from benchmarks.workload import Workload


def _load(workload: Workload, threads: int, backend: str, folder: str) -> engines.Call:
    """PyTorch and the model are loaded ahead. The backend's own imports count."""
    os.environ["TILEWRIGHT_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
    import torch._dynamo

    assert workload.module
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    compiled = cache(partial(engines.torch_compile, workload.module(), backend))
    return engines.torch_call(lambda *inputs: compiled()(*inputs), workload)


def engine(backend: str) -> Engine:
    return Engine(backend.title(), partial(_load, backend=backend))


def run(contest: Contest, row: Row, entrants: Sequence[Engine]) -> Result:
    result = Result(row.workload.key, row.workload.title, row.subject.label)
    with ExitStack() as stack:
        workers, loads = {}, []
        for entrant in entrants:
            loader = partial(entrant.load, folder=stack.enter_context(TemporaryDirectory()))
            worker = workers[entrant.label] = stack.enter_context(closing(Worker(contest.threads)))
            loads.append(partial(worker.ask, "load", loader, row.workload, contest.threads, False))
        loaded = result.of(dict(zip(workers, two_at_a_time(loads), strict=True)))
        times = {label: result.ask(label, workers[label], "turn", 0) for label in loaded}
        timed = {label: workers[label] for label, seconds in times.items() if seconds}
        result.seconds = {label: times[label] for label in contest.check(row, timed, result)}
    return result
