"""Arrays next to pages that cannot be touched, so that a stray access crashes."""

import ctypes
import mmap

import numpy as np


def guarded(array, at_end=True):
    """A copy of `array` that ends where such a page starts, or starts where one ends."""
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for guard in (0, page + size):
        address = ctypes.c_void_p(memory.ctypes.data + guard)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + (size - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
