import os
import platform

import pytest

import tilewright
from tilewright.runtime.host import choose_threads, usable_cores

V1 = "sys/fs/cgroup/cpu,cpuacct/"


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        (
            {
                f"sys/devices/system/cpu/cpu{i}/topology/thread_siblings_list": i % 4
                for i in range(8)
            },
            4,
        ),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000"}, 8),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "50000 100000"}, 1),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "250000 100000"}, 2),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "300000 100000"}, 3),
        (
            {
                "proc/self/cgroup": "3:memory:/x\n2:cpu,cpuacct:/docker/abc",
                V1 + "cpu.cfs_quota_us": 200000,
                V1 + "cpu.cfs_period_us": 100000,
            },
            2,
        ),
    ],
)
def test_the_default_follows_physical_cores_and_quotas(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cores(tmp_path) == cores


def test_the_default_follows_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert choose_threads(None) == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_the_environment_overrides_only_the_default(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_THREADS", "5")
    assert (choose_threads(None), choose_threads(3)) == (5, 3)
    monkeypatch.setenv("TILEWRIGHT_THREADS", "many")
    with pytest.raises(tilewright.InputError, match=r"TILEWRIGHT_THREADS.*'many'"):
        choose_threads(None)


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", 10**9])
def test_a_wrong_count_is_refused(threads):
    with pytest.raises(tilewright.InputError, match="threads: expected an integer"):
        choose_threads(threads)


def test_another_system_is_named(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(tilewright.UnsupportedError, match="riscv64"):
        tilewright.load("model.twm")
