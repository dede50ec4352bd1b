"""Turns LLVM text into machine code."""

from llvmlite import binding

from tilewright.targets import Target


def compile_object(text: str, target: Target) -> bytes:
    """A position-independent ELF object."""
    machine, module = _prepare(text, target)
    return bytes(machine.emit_object(module))


def assembly(text: str, target: Target) -> str:
    machine, module = _prepare(text, target)
    return str(machine.emit_assembly(module))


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
