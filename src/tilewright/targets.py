"""Facts about CPUs, as data."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from tilewright.errors import InputError
from tilewright.ir.types import Scalar
from tilewright.runtime.cpu import cpu_features

KIB = 1024
CACHE_LINE = 64


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    triple: str
    cpu: str
    features: frozenset[str]
    """LLVM's names for the instructions that generated code may use."""
    vector_bytes: int
    registers: int
    l1: int = 32 * KIB
    l2: int = 512 * KIB
    l3: int = 16384 * KIB
    fma_units: int = 2
    fma_latency: int = 4

    def lanes(self, element: Scalar) -> int:
        return self.vector_bytes // element.bytes


_X86 = "x86_64-unknown-linux-gnu"
_V2 = frozenset("cx16 popcnt sahf sse2 sse3 ssse3 sse4.1 sse4.2".split())
_V3 = _V2 | frozenset("avx avx2 bmi bmi2 f16c fma lzcnt movbe".split())
_V4 = _V3 | frozenset("avx512f avx512bw avx512cd avx512dq avx512vl".split())

TARGETS = {
    target.name: target
    for target in (
        Target("x86-64-v2", _X86, "x86-64-v2", _V2, 16, 16, l2=256 * KIB),
        Target("x86-64-v3", _X86, "x86-64-v3", _V3, 32, 16),
        Target("x86-64-v4", _X86, "x86-64-v4", _V4, 64, 32, l2=1024 * KIB),
        Target("aarch64", "aarch64-unknown-linux-gnu", "generic", frozenset({"neon"}), 16, 32),
    )
}


def find_target(name: str) -> Target:
    if name == "host":
        return host()
    if name not in TARGETS:
        raise InputError(f"unknown target {name!r}: expected host, {', '.join(TARGETS)}")
    return TARGETS[name]


@cache
def host() -> Target:
    """The widest named target that this CPU runs, with its own instructions and cache sizes."""
    from llvmlite import binding

    features = cpu_features()
    runnable = [target for target in TARGETS.values() if target.features <= features]
    sizes = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        if (folder / "size").exists() and (folder / "type").read_text().strip() != "Instruction":
            level = (folder / "level").read_text().strip()
            sizes[level] = int((folder / "size").read_text().strip("K\n")) * KIB
    base = runnable[-1]
    return replace(
        base,
        name="host",
        cpu=binding.get_host_cpu_name(),
        features=features,
        l1=sizes.get("1", base.l1),
        l2=sizes.get("2", base.l2),
        l3=sizes.get("3", base.l3),
    )
