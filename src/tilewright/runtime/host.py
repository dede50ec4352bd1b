"""What this machine and this process allow."""

import operator
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tilewright.errors import InputError, UnsupportedError

MACHINES = ("x86_64", "aarch64")
MAX_THREADS = 1024


def require_supported_system() -> None:
    if sys.platform != "linux" or platform.machine() not in MACHINES or sys.maxsize < 2**32:
        raise UnsupportedError(
            "Tilewright runs on 64-bit Linux, on x86-64 and aarch64, "
            f"but this is {platform.system()} on {platform.machine()}"
        )


def choose_threads(threads: int | None) -> int:
    """The argument if there is one, else `TILEWRIGHT_THREADS`, else what the process may use."""
    name = "threads"
    given: Any = threads
    if threads is None:
        name, text = "TILEWRIGHT_THREADS", os.environ.get("TILEWRIGHT_THREADS", "").strip()
        if not text:
            return usable_cores()
        given = int(text) if text.isdecimal() else text
    if not hasattr(given, "__index__") or not 1 <= operator.index(given) <= MAX_THREADS:
        raise InputError(f"{name}: expected an integer from 1 to {MAX_THREADS}, found {given!r}")
    return operator.index(given)


def usable_cores(root: Path = Path("/")) -> int:
    """The physical cores that the process may run on, within its cgroups' quotas."""
    cpus = root / "sys/devices/system/cpu"
    cores = {
        _read(cpus / f"cpu{cpu}/topology/thread_siblings_list") or cpu
        for cpu in os.sched_getaffinity(0)
    }
    return max(1, min(len(cores), MAX_THREADS, *_quotas(root)))


def _quotas(root: Path) -> Iterator[int]:
    """The limit of each cgroup that holds the process, in cores, for both versions of cgroups."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(name.lstrip("/"))
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            match " ".join(_read(folder / file) for file in files).split():
                case [quota, period] if quota.isdecimal() and period.isdecimal():
                    yield int(quota) // int(period)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
