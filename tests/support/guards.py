"""Memory that ends or starts at a page which cannot be touched, so that a stray access crashes."""

import ctypes
import mmap

import numpy as np

from tilewright.runtime import abi, memory

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class GuardedBlock(memory.Block):
    """Lies as near to the guard page at its end, or at its start, as `alignment` allows."""

    def __init__(self, size, at_end=True, alignment=abi.ALIGNMENT):
        inside = size + -size % mmap.PAGESIZE
        super().__init__(inside + 2 * mmap.PAGESIZE)
        for guard in (0, inside + mmap.PAGESIZE):
            assert _mprotect(self.address + guard, mmap.PAGESIZE, 0) == 0
        skipped = mmap.PAGESIZE + at_end * ((inside - size) // alignment * alignment)
        self.address, self._offset = self.address + skipped, self._offset + skipped
        self.capacity = size
        # The slack that alignment leaves is checked after the run instead.
        end = skipped + size
        self.slack = self.array((size + -end % mmap.PAGESIZE,), np.dtype("u1"))[size:]
        self.slack[:] = 0xA5


def guarded(array, at_end=True):
    """A copy of `array` that ends where such a page starts, or starts where one ends."""
    copy = GuardedBlock(array.nbytes, at_end, array.itemsize).array(array.shape, array.dtype)
    copy[...] = array
    return copy


def run_guarded(model, inputs, monkeypatch):
    """Run with the inputs, the outputs and the arena against guard pages, on either side."""
    for at_end in (False, True):
        blocks, arrays = [], [guarded(x, at_end) for x in inputs]

        def allocate(size, at_end=at_end, blocks=blocks):
            blocks.append(GuardedBlock(size, at_end))
            return blocks[-1]

        with monkeypatch.context() as patch:
            patch.setattr(memory, "growing_block", allocate)
            # Setting the count drops the memory of earlier calls.
            model.threads = model.threads
            results = model.run(arrays)
        assert all((block.slack == 0xA5).all() for block in blocks)
    return results
