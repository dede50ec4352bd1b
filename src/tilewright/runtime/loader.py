"""Links object code into this process."""

import ctypes
import struct
from collections.abc import Iterable

from tilewright.errors import ArtifactError, RunError
from tilewright.runtime import elf
from tilewright.runtime.memory import Block


class Library:
    """Loaded code, which is unloaded when this object is dropped."""

    def __init__(self, block: Block, exports: dict[str, int]) -> None:
        self._block, self._exports = block, exports

    def __getitem__(self, name: str) -> int:
        return self._exports[name]


def load_object(code: bytes, exports: Iterable[str]) -> Library:
    """The code may call the C library and the interpreter."""
    process = ctypes.CDLL(None)
    try:
        linked = elf.Object(code)
        block = Block(linked.size)
        symbols = linked.link(
            block.view(),
            block.address,
            lambda name: ctypes.cast(process[name], ctypes.c_void_p).value or 0,
        )
        library = Library(block, {name: symbols[name] for name in exports})
    except (ValueError, LookupError, struct.error, AttributeError, RunError) as error:
        raise ArtifactError(f"the model's code cannot be linked: {error}") from None
    block.make_executable(linked.writable)
    return library
