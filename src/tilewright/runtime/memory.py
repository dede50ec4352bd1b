"""Page-aligned memory for arenas, outputs, weights and code."""

import contextlib
import ctypes
import mmap
import sys
from typing import Any, TypeAlias

import numpy as np

from tilewright.errors import RunError

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

HUGE_PAGE = 2 << 20

_PROTECT = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class Block:
    """`capacity` bytes at `address`. They stay mapped while the block or an array of it lives."""

    def __init__(self, size: int) -> None:
        slack = HUGE_PAGE if size >= HUGE_PAGE else 0
        try:
            self._pages = mmap.mmap(-1, max(size, 1) + slack, flags=mmap.MAP_PRIVATE)
        except (OSError, OverflowError):
            raise RunError(f"out of memory: cannot allocate {size:,} bytes") from None
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._pages))
        self._offset = -start % HUGE_PAGE if slack else 0
        self.address, self.capacity = start + self._offset, size
        self._idle_references = sys.getrefcount(self._pages)
        if slack:
            prefer_huge_pages(self._pages)

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.ndarray(shape, dtype, self._pages, self._offset)

    def view(self) -> memoryview:
        return memoryview(self._pages)[self._offset : self._offset + self.capacity]

    def make_executable(self, size: int) -> None:
        """The first `size` bytes can no longer be written."""
        protect = _PROTECT(("mprotect", ctypes.CDLL(None)))
        if protect(self.address, size, mmap.PROT_READ | mmap.PROT_EXEC):
            raise RunError("the system does not let this process run generated code")

    def is_idle(self) -> bool:
        """Whether every array that was made from the block, and every view of one, is gone."""
        return sys.getrefcount(self._pages) == self._idle_references


def out_of_memory(error: MemoryError) -> RunError:
    return RunError(f"out of memory: {error}".removesuffix(": "))


def growing_block(size: int) -> Block:
    """Sizes tend to creep up from call to call, and pages that stay untouched cost nothing."""
    try:
        return Block(size + size // 4)
    except RunError:
        return Block(size)


def prefer_huge_pages(pages: mmap.mmap) -> None:
    # A kernel that is built without them refuses the advice.
    with contextlib.suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
