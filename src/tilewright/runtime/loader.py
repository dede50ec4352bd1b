"""Links object code into this process."""

import ctypes
import os
from collections.abc import Iterable

from llvmlite import binding

from tilewright.errors import ArtifactError

# Without this, a fork while another thread is in LLVM would leave the child's lock held for good.
LLVM_LOCK = binding.ffi.lib._lock._lock
os.register_at_fork(
    before=LLVM_LOCK.acquire, after_in_parent=LLVM_LOCK.release, after_in_child=LLVM_LOCK.release
)


class Library:
    """Loaded code, which is unloaded when this object is dropped."""

    def __init__(self, engine: binding.LLJIT, tracker: binding.ResourceTracker) -> None:
        self._engine, self._tracker = engine, tracker

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])

    def __del__(self) -> None:
        # The tracker must go before its engine.
        del self._tracker


def load_object(code: bytes, exports: Iterable[str], python_api: Iterable[str] = ()) -> Library:
    """The code may use the C library, and the functions of the interpreter that are named."""
    builder = binding.JITLibraryBuilder().add_current_process().add_object_img(code)
    for name in exports:
        builder.export_symbol(name)
    for name in python_api:
        builder.import_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
    engine = binding.create_lljit_compiler(host_machine(), use_jit_link=True, suppress_errors=True)
    try:
        return Library(engine, builder.link(engine, "model"))
    except RuntimeError as error:
        raise ArtifactError(f"the model's code cannot be linked: {error}") from None


def host_machine() -> binding.TargetMachine:
    """Compiles quickly, for any CPU of this architecture."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(opt=0, reloc="pic", codemodel="small")
