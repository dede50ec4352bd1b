"""The parts of a library that LLVM text cannot express well: the weights, and the CPU check."""

from tilewright.runtime.artifact import Artifact
from tilewright.runtime.cpu import CPUID, HWCAP, OSXSAVE, saved_state


def support_assembly(artifact: Artifact, weights_file: str) -> str:
    is_x86, features = artifact.machine == "x86_64", frozenset(artifact.features)
    lines = [
        ".text",
        ".globl tilewright_cpu_fits",
        "tilewright_cpu_fits:",
        *(_check_x86(features) if is_x86 else _check_aarch64(features)),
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
    state = max(map(saved_state, features), default=0)
    for (leaf, subleaf, register), bits in CPUID.items():
        mask = _mask(bits, features) | OSXSAVE * bool(state and (leaf, register) == (1, "ecx"))
        if mask:
            lines += [f"movl ${leaf:#x}, %eax", f"movl ${subleaf}, %ecx", "cpuid"]
            lines += require(register, mask)
    if state:
        lines += ["xorl %ecx, %ecx", "xgetbv", *require("eax", state)]
    return [*lines, "incl %esi", "1: movl %esi, %eax", "popq %rbx", "ret"]


def _check_aarch64(features: frozenset[str]) -> list[str]:
    lines = ["str x30, [sp, #-16]!"]
    for key, bits in HWCAP.items():
        if mask := _mask(bits, features):
            lines += [f"mov x0, #{key}", "bl getauxval", f"ldr x1, ={mask}"]
            lines += ["bics xzr, x1, x0", "b.ne 1f"]
    return [*lines, "cmp x0, x0", "1: cset w0, eq", "ldr x30, [sp], #16", "ret"]


def _mask(bits: dict[str, int], features: frozenset[str]) -> int:
    return sum(1 << bit for name, bit in bits.items() if name in features)
