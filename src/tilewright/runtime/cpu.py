"""The instructions that generated code may use, and which of them this CPU has.

Artifacts list these names, so none may ever change. They are LLVM's, which is given no others.
"""

import contextlib
import ctypes
import mmap
import platform
from collections.abc import Callable
from functools import cache

from tilewright.runtime.memory import Block


def _bits(text: str) -> dict[str, int]:
    return {name: int(bit) for name, bit in (entry.split(":") for entry in text.split())}


CPUID = {
    (1, 0, "edx"): _bits("sse2:26"),
    (1, 0, "ecx"): _bits(
        "sse3:0 ssse3:9 fma:12 cx16:13 sse4.1:19 sse4.2:20 movbe:22 popcnt:23 avx:28 f16c:29"
    ),
    (0x80000001, 0, "ecx"): _bits("sahf:0 lzcnt:5"),
    (7, 0, "ebx"): _bits(
        "bmi:3 avx2:5 bmi2:8 avx512f:16 avx512dq:17 avx512ifma:21 avx512cd:28 avx512bw:30 "
        "avx512vl:31"
    ),
    (7, 0, "ecx"): _bits(
        "avx512vbmi:1 avx512vbmi2:6 gfni:8 avx512vnni:11 avx512bitalg:12 avx512vpopcntdq:14"
    ),
    (7, 0, "edx"): _bits("avx512fp16:23"),
    (7, 1, "eax"): _bits("avxvnni:4 avx512bf16:5"),
    (7, 1, "edx"): _bits("avxvnniint8:4 avxvnniint16:10"),
}
"""For each leaf, subleaf and register of x86's `cpuid`, the bit of each feature."""
OSXSAVE = 1 << 27
"""In `ecx` of leaf 1: whether `xgetbv` may be asked which registers the system saves."""
HWCAP = {16: _bits("neon:1 fullfp16:10 dotprod:20"), 26: _bits("i8mm:13 bf16:14")}
"""For AT_HWCAP and AT_HWCAP2 on aarch64, the bit of each feature."""
FEATURES = frozenset().union(*CPUID.values(), *HWCAP.values())

_REGISTERS = ("eax", "ebx", "ecx", "edx")
_INSTRUCTIONS = {"cpuid": "0fa290", "xgetbv": "0f01d0"}
# push %rbx; mov %rdx, %r8; mov %edi, %eax; mov %esi, %ecx; the instruction;
# the four registers to (%r8); pop %rbx; ret
_CALLER = "53 4989d0 89f8 89f1 {} 418900 41895804 41894808 4189500c 5b c3"
_Query = Callable[[int, int], dict[str, int]]


def saved_state(feature: str) -> int:
    """The registers that the system must save for an x86 feature, as bits of XCR0."""
    if feature.startswith("avx512"):
        return 0xE6
    return 0x06 if feature.startswith(("avx", "fma", "f16c")) else 0


@cache
def cpu_features() -> frozenset[str]:
    if platform.machine() == "aarch64":
        auxiliary = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(
            ("getauxval", ctypes.CDLL(None))
        )
        return frozenset(
            name for key in HWCAP for name, bit in HWCAP[key].items() if auxiliary(key) >> bit & 1
        )
    cpuid = _query("cpuid")
    saved = _query("xgetbv")(0, 0)["eax"] if cpuid(1, 0)["ecx"] & OSXSAVE else 0
    found: set[str] = set()
    for (leaf, subleaf, register), bits in CPUID.items():
        # Past its last leaf, a CPU repeats another's answer.
        word = cpuid(leaf, subleaf)[register] if leaf <= cpuid(leaf & 1 << 31, 0)["eax"] else 0
        found.update(name for name, bit in bits.items() if word >> bit & 1)
    return frozenset(name for name in found if not saved_state(name) & ~saved)


def cpu_model() -> str:
    """Tells apart CPUs with the same instructions, for which code is tuned differently."""
    if platform.machine() == "x86_64":
        return hex(_query("cpuid")(1, 0)["eax"])
    path = "/sys/devices/system/cpu/cpu0/regs/identification/midr_el1"
    with contextlib.suppress(OSError), open(path) as file:
        return file.read()
    return ""


def _query(instruction: str) -> _Query:
    """A function from `eax` and `ecx` to the registers after the instruction."""
    code = bytes.fromhex(_CALLER.format(_INSTRUCTIONS[instruction]))
    block = Block(mmap.PAGESIZE)
    block.view()[: len(code)] = code
    block.make_executable(mmap.PAGESIZE)
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_uint32, ctypes.c_uint32, ctypes.c_void_p)

    def run(eax: int, ecx: int) -> dict[str, int]:
        registers = (ctypes.c_uint32 * len(_REGISTERS))()
        prototype(block.address)(eax, ecx, registers)
        return dict(zip(_REGISTERS, registers, strict=True))

    return run
