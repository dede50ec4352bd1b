"""Tells whether arrays have changed, at the speed of memory and in one native call."""

import os
from collections.abc import Sequence
from functools import cache

import numpy as np

from tilewright import api
from tilewright.ir.builder import Builder, build_block
from tilewright.ir.core import Function, Module, Port, Value
from tilewright.ir.dims import Symbol
from tilewright.ir.maps import LOOPS
from tilewright.ir.types import I64, Array, TensorType

_WORDS = 512
"""How many 64-bit words one checksum covers. The key is as long, and stays in the nearest cache."""
_PAGE = 8 * _WORDS


@cache
def _hasher(threads: int) -> api.Model:
    """The NH hash of UMAC. Under a random key, two pages collide with probability 2^-32 at most.

    It takes the whole address space as a table of pages, and reads only the listed ones.
    """

    def step(b: Builder, memory: Value, page: Value, key: Value, total: Value) -> Value:
        mixed = b.arith("xori", b.extract(memory, [page, LOOPS[1]]), key)
        halves = b.arith("andi", mixed, 2**32 - 1), b.arith("shrui", mixed, 32)
        return b.arith("addi", total, b.arith("muli", *halves))

    def main(b: Builder, memory: Value, pages: Value, key: Value) -> Sequence[Value]:
        zeros = b.fill(pages.shape, b.constant(0, I64))
        inputs = [(memory, None), (pages, LOOPS[:1]), (key, LOOPS[1:2])]
        return b.generic(inputs, [(zeros, LOOPS[:1])], step)

    shapes = (Symbol("span", 1), _WORDS), (Symbol("count", 1),), (_WORDS,)
    body = build_block([TensorType(shape, I64) for shape in shapes], main)
    ports = (Port("memory"), Port("pages"), Port("key")), (Port("checksums"),)
    return api.compile(Module((Function("main", body, *ports),)), threads=threads)


class Watch:
    """Hashes the whole pages of each array, and copies what lies before and after them."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        """The arrays are contiguous, and are viewed, not copied."""
        self._arrays = [array.reshape(-1).view(np.uint8) for array in arrays]
        self._ends: list[memoryview] = []
        pages = [np.zeros(0, np.int64)]
        for data in self._arrays:
            address = data.ctypes.data
            first, stop = -(-address // _PAGE), (address + data.size) // _PAGE
            pages.append(np.arange(first, stop))
            head, tail = first * _PAGE - address, max(first, stop) * _PAGE - address
            self._ends += [end.data for end in (data[:head], data[tail:]) if end.size]
        self._pages = np.concatenate(pages)
        self._key = np.frombuffer(os.urandom(_PAGE), np.int64).copy()
        self._addresses = 0, self._pages.ctypes.data, self._key.ctypes.data
        span = int(self._pages.max(initial=0)) + 1
        self._shapes = (span, _WORDS), self._pages.shape, self._key.shape

    def checksums(self, threads: int) -> bytes:
        if not self._pages.size:
            return b"".join(self._ends)
        (sums,) = _hasher(threads).run_unchecked(self._addresses, self._shapes)
        return b"".join([sums.data, *self._ends])
