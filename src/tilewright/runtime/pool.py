"""The thread pool, as LLVM text. It implements the `parallel` function of `abi`."""

import platform
from pathlib import Path
from string import Template

from tilewright.runtime import abi

PARALLEL = "tilewright_parallel"
BUDGET = "tilewright_budget"
"""A 64-bit variable: how many threads may work at once when several callers ask for help.

The first caller always gets the threads that it asks for. One that would pass the budget runs
its loop alone.
"""

_RELAX = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.hint(i32 1)",
}


def pool_ir(machine: str | None = None) -> str:
    """`machine` is the first part of a triple, by default this process's."""
    text = Path(__file__).with_suffix(".ll").read_text()
    return Template(text).substitute(
        parallel=PARALLEL,
        budget=BUDGET,
        workers=int(abi.Context.WORKERS),
        relax=_RELAX[machine or platform.machine()],
    )
