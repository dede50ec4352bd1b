"""LLVM, which a process loads only if it has something to compile."""

import atexit
import os
import sys

from llvmlite import binding

# Without this, a fork while another thread is in LLVM would leave the child's lock held for good.
LLVM_LOCK = binding.ffi.lib._lock._lock
os.register_at_fork(
    before=LLVM_LOCK.acquire, after_in_parent=LLVM_LOCK.release, after_in_child=LLVM_LOCK.release
)


@atexit.register
def _wait_for_llvm() -> None:
    """An abandoned compilation would crash as the process destroys LLVM's globals around it.

    After a Ctrl-C that nothing catches, Python ends by the signal, and destroys nothing.
    """
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        LLVM_LOCK.acquire()


def compile_quickly(first: str, *others: str) -> bytes:
    """One object from modules of LLVM text, for any CPU of this architecture."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    module = binding.parse_assembly(first)
    for text in others:
        module.link_in(binding.parse_assembly(text))
    machine = target.create_target_machine(opt=0, reloc="pic", codemodel="small")
    return bytes(machine.emit_object(module))
