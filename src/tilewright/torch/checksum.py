"""Tells whether arrays have changed, at the speed of memory."""

import os
from collections.abc import Sequence
from functools import cache

import numpy as np

from tilewright import api
from tilewright.ir.builder import Builder, build_block
from tilewright.ir.core import Function, Module, Port, Value
from tilewright.ir.maps import LOOPS
from tilewright.ir.types import I64, Array, TensorType

_WORDS = 512
"""How many 64-bit words one checksum covers. The key is as long, and stays in the nearest cache."""
_COPIED_BYTES = 32 * 1024
"""A smaller array is quicker to compare with a copy."""


@cache
def _hasher(count: int, threads: int) -> api.Model:
    """The NH hash of UMAC. Under a random key, two rows collide with probability 2^-32 at most.

    With the number of rows fixed, the schedule shares even a small array among the threads.
    """

    def step(b: Builder, word: Value, key: Value, total: Value) -> Value:
        mixed = b.arith("xori", word, key)
        halves = b.arith("andi", mixed, 2**32 - 1), b.arith("shrui", mixed, 32)
        return b.arith("addi", total, b.arith("muli", *halves))

    def main(b: Builder, rows: Value, key: Value) -> Sequence[Value]:
        zeros = b.fill(rows.shape[:1], b.constant(0, I64))
        return b.generic([(rows, LOOPS[:2]), (key, LOOPS[1:2])], [(zeros, LOOPS[:1])], step)

    types = TensorType((count, _WORDS), I64), TensorType((_WORDS,), I64)
    ports = (Port("rows"), Port("key")), (Port("checksums"),)
    return api.compile(
        Module((Function("main", build_block(types, main), *ports),)), threads=threads
    )


class Watch:
    def __init__(self, arrays: Sequence[Array]) -> None:
        """The arrays are contiguous, and are viewed, not copied."""
        key = np.frombuffer(os.urandom(8 * _WORDS), np.int64).copy()
        self._hashed: list[tuple[Array, Array]] = []
        self._copied: list[memoryview] = []
        for array in arrays:
            data = array.reshape(-1).view(np.uint8)
            start = -data.ctypes.data % 8
            rows = (data.size - start) // key.nbytes if data.size > _COPIED_BYTES else 0
            stop = start + rows * key.nbytes
            if rows:
                self._hashed.append((data[start:stop].view(np.int64).reshape(rows, _WORDS), key))
            self._copied += [rest.data for rest in (data[:start], data[stop:]) if rest.size]

    def checksums(self, threads: int) -> bytes:
        sums = [_hasher(len(inputs[0]), threads).run(inputs)[0].data for inputs in self._hashed]
        return b"".join(self._copied + sums)
