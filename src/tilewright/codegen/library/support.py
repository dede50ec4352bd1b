"""The parts of a library that LLVM text cannot express well: the weights, and the CPU check."""

from tilewright.runtime.artifact import Artifact

# For each leaf, subleaf and register of `cpuid`, the bit of each feature that code may use.
_CPUID = {
    (1, 0, "ecx"): """sse3:0 pclmul:1 ssse3:9 fma:12 cx16:13 sse4.1:19 sse4.2:20 movbe:22 popcnt:23
        avx:27 avx:28 f16c:29""",
    (0x80000001, 0, "ecx"): "sahf:0 lzcnt:5 sse4a:6 xop:11 fma4:16 tbm:21",
    (7, 0, "ebx"): """bmi:3 avx2:5 bmi2:8 avx512f:16 avx512dq:17 avx512ifma:21 avx512cd:28
        avx512bw:30 avx512vl:31""",
    (7, 0, "ecx"): """avx512vbmi:1 avx512vbmi2:6 gfni:8 avx512vnni:11 avx512bitalg:12
        avx512vpopcntdq:14""",
    (7, 0, "edx"): "avx512fp16:23",
    (7, 1, "eax"): "avxvnni:4 avx512bf16:5 avxifma:23",
    (7, 1, "edx"): "avxvnniint8:4 avxneconvert:5 avxvnniint16:10 apxf:21",
}
# The registers that the system must save, as bits of XCR0.
_SAVED_STATE = {"avx512f": 0xE6, "avx": 0x06}


def support_assembly(artifact: Artifact, weights_file: str) -> str:
    is_x86 = artifact.machine == "x86_64"
    lines = [
        ".text",
        ".globl tilewright_cpu_fits",
        "tilewright_cpu_fits:",
        *(_check_x86(frozenset(artifact.features)) if is_x86 else ("mov w0, #1", "ret")),
        # A large section lies apart, so that code still reaches its constants past 2 GB of weights.
        '.section .lrodata,"al",@progbits' if is_x86 else ".section .rodata",
        ".balign 64",
        f'weights: .incbin "{weights_file}"',
        '.section .data.rel.ro,"aw"',
        ".balign 8",
        ".globl tilewright_weights",
        "tilewright_weights:",
        *(f".quad weights + {offset}" for offset in artifact.offsets or (0,)),
    ]
    return "\n".join([*lines, ""])


def _check_x86(features: frozenset[str]) -> list[str]:
    def require(register: str, mask: int) -> list[str]:
        return [f"notl %{register}", f"testl ${mask:#x}, %{register}", "jnz 1f"]

    lines = ["pushq %rbx", "xorl %esi, %esi"]
    for (leaf, subleaf, register), table in _CPUID.items():
        pairs = (entry.split(":") for entry in table.split())
        if mask := sum(1 << int(bit) for feature, bit in pairs if feature in features):
            lines += [f"movl ${leaf:#x}, %eax", f"movl ${subleaf}, %ecx", "cpuid"]
            lines += require(register, mask)
    if state := next((mask for name, mask in _SAVED_STATE.items() if name in features), 0):
        lines += ["xorl %ecx, %ecx", "xgetbv", *require("eax", state)]
    return [*lines, "incl %esi", "1: movl %esi, %eax", "popq %rbx", "ret"]
