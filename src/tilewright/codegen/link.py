"""Turns LLVM text into machine code."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import binding

from tilewright.runtime.backend import LLVM_LOCK
from tilewright.targets import Target


def compile_object(text: str, target: Target) -> bytes:
    """A position-independent ELF object."""
    machine, module = _prepare(text, target)
    with _without_strength_reduction(target):
        return bytes(machine.emit_object(module))


def assembly(text: str, target: Target) -> str:
    """With LLVM's comments, which name loops, constants and spills."""
    machine, module = _prepare(text, target)
    machine.set_asm_verbosity(True)
    with _without_strength_reduction(target):
        return str(machine.emit_assembly(module))


@contextmanager
def _without_strength_reduction(target: Target) -> Iterator[None]:
    """That pass takes a third of LLVM's time, and x86's addressing modes leave it nothing to gain.

    The switch is global, so it is put back for other users of llvmlite.
    """
    with LLVM_LOCK:
        binding.set_option("tilewright", f"-disable-lsr={is_x86(target):d}")
        try:
            yield
        finally:
            binding.set_option("tilewright", "-disable-lsr=0")


def _prepare(text: str, target: Target) -> tuple[binding.TargetMachine, binding.ModuleRef]:
    """No middle-end pass runs: the text is already unrolled, vectorized and hoisted."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    # A named CPU would bring instructions of its own, which a hypervisor may have turned off.
    machine = binding.Target.from_triple(target.triple).create_target_machine(
        cpu="x86-64" if is_x86(target) else "generic",
        features=",".join(f"+{feature}" for feature in sorted(target.features)),
        opt=2,
        reloc="pic",
        codemodel="small",
    )
    # LLVM frees types and constants only with their context.
    module = binding.parse_assembly(text, binding.create_context())
    module.triple = target.triple
    module.data_layout = str(machine.target_data)
    module.verify()
    return machine, module


def is_x86(target: Target) -> bool:
    return target.triple.startswith("x86_64")
