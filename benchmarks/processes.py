"""Times whole processes, and takes their peak memory: compilation, and start-up.

Here an engine's `load` gives the commands to run, one after the other.
"""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import tilewright
from benchmarks.contest import Contest, Engine, Result, Row
from benchmarks.engines import IREE_FLAGS, iree_commands
from benchmarks.worker import EngineError

# A child's peak memory starts at its parent's, so its parent must be small.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=2)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""
_FIRST_RESULT = """
import sys, numpy
inputs = dict(numpy.load(sys.argv[2]))
"""
_TILEWRIGHT = """
import tilewright
tilewright.compile(sys.argv[1], threads=int(sys.argv[3])).run(inputs)
"""
_ORT = """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[3])
onnxruntime.InferenceSession(sys.argv[1], options).run(None, inputs)
"""


def _script(code: str) -> Callable[[Path, Path, int], list[list[str]]]:
    return lambda onnx, folder, threads: [
        [sys.executable, "-c", _FIRST_RESULT + code, str(onnx), f"{folder}/in.npz", str(threads)]
    ]


START = Engine("Tilewright", _script(_TILEWRIGHT))
ORT_START = Engine("ORT", _script(_ORT))
COMPILE = Engine(
    "Tilewright",
    lambda onnx, folder, _: [
        [sys.executable, "-m", "tilewright", "compile", str(onnx), "-o", f"{folder}/out.twm"]
    ],
)
IREE_COMPILE = Engine(
    "IREE", lambda onnx, folder, _: iree_commands(onnx, IREE_FLAGS["O2"], folder / "out.vmfb")
)


def _measure(commands: Sequence[Sequence[str]], cache: Path | None) -> tuple[float, int]:
    """Seconds for all the commands, and the most bytes that any of them held.

    `cache` takes the place of the usual compile cache.
    """
    environment = os.environ | ({"TILEWRIGHT_CACHE_DIR": str(cache)} if cache else {})
    seconds, peak = 0.0, 0
    for command in commands:
        launch = [sys.executable, "-S", "-c", _LAUNCHER, *command]
        done = subprocess.run(launch, env=environment, stdout=subprocess.PIPE)
        if done.returncode:
            raise EngineError(f"exit status {done.returncode}")
        elapsed, kibibytes = done.stdout.split()
        seconds, peak = seconds + float(elapsed), max(peak, int(kibibytes) * 1024)
    return seconds, peak


def run(contest: Contest, row: Row, entrants: Sequence[Engine], warm: bool) -> Result:
    """With `warm`, an untimed run fills the cache. Without it, the one cold run counts."""
    result = Result(row.workload.key, row.workload.title, row.subject.label)
    # The peers have bytecode from their installation, which a checkout may lack.
    compileall.compile_dir(Path(tilewright.__file__).parent, quiet=1)
    onnx = contest.aside(row.workload.onnx)
    runs: dict[str, list[tuple[float, int]]] = {engine.label: [] for engine in entrants}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "in.npz", allow_pickle=False, **row.workload.inputs())
        for engine in list(entrants) * (
            warm + (contest.rounds if warm else min(contest.rounds, 1))
        ):
            try:
                commands = engine.load(onnx, folder, contest.threads)
                runs[engine.label].append(_measure(commands, None if warm else folder / "cache"))
            except EngineError as error:
                result.fail(engine.label, str(error))
    for label, measured in runs.items():
        if measured[warm:] and label not in result.failures:
            result.seconds[label] = statistics.median(seconds for seconds, _ in measured[warm:])
            result.peak_bytes[label] = max(peak for _, peak in measured[warm:])
    return result
