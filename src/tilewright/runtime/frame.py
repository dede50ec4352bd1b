"""The memory of one call in flight: its context, its arena and its outputs. It is reused."""

import ctypes
import os
from collections.abc import Sequence

import numpy as np

from tilewright.runtime import memory
from tilewright.runtime.abi import WORD, Buffer, Context
from tilewright.runtime.artifact import Artifact
from tilewright.runtime.bridge import Bridge, Call
from tilewright.runtime.memory import Array, Block
from tilewright.runtime.signature import TensorSpec

COPIED_BYTES = 32 * 1024
"""An output up to this size is copied out, which is quicker than lending its memory."""
LENT_BLOCKS = 2
"""In `y = model(x)`, the previous result is still alive while the next one is computed."""

_DATA, _CAPACITY = Buffer.DATA.value, Buffer.CAPACITY.value


class Words:
    """A table of 64-bit words that native code can read and write."""

    def __init__(self, values: Sequence[int]) -> None:
        self._storage = (ctypes.c_uint64 * len(values))(*values)
        self.address = ctypes.addressof(self._storage)
        self.items = memoryview(self._storage).cast("B").cast("Q")


class Record:
    """An `abi.Buffer`, and the block that it points to."""

    def __init__(self, table: Words, position: int, rank: int = 0) -> None:
        start = position * len(Buffer)
        self.address = table.address + start * WORD
        self.words = table.items[start : start + len(Buffer)]
        self.shape = Words([0] * rank)
        self.words[Buffer.SHAPE] = self.shape.address
        self.block: Block | None = None

    def hold(self, block: Block | None) -> None:
        # An interrupt may come between any two lines, so the capacity is the last to be claimed.
        self.words[_CAPACITY] = 0
        self.block = block
        if block is not None:
            self.words[_DATA] = block.address
            self.words[_CAPACITY] = block.capacity


class Output(Record):
    """A large result takes its block away, and the block is used again once the result is gone."""

    def __init__(self, table: Words, position: int, spec: TensorSpec) -> None:
        super().__init__(table, position, len(spec.shape))
        self.dtype = spec.dtype
        self.lent: list[Block] = []
        self._small: tuple[bytes, Block | None, Array | None] = (b"", None, None)

    def reclaim(self) -> None:
        for block in self.lent:
            if block.is_idle():
                self.lent.remove(block)
                self.hold(block)
                return

    def take(self) -> Array:
        sizes, block = self.shape.items, self.block
        known_sizes, known_block, small = self._small
        if known_block is block and small is not None and known_sizes == sizes.tobytes():
            return small.copy()
        if block is None:
            return np.empty(tuple(sizes), self.dtype)
        array = block.array(tuple(sizes), self.dtype)
        if block.capacity <= COPIED_BYTES:
            self._small = sizes.tobytes(), block, array
        elif array.nbytes * 4 > block.capacity:
            self.hold(None)
            self.lent = [block, *self.lent[: LENT_BLOCKS - 1]]
            return array
        return array.copy()


class Frame:
    def __init__(
        self, bridge: Bridge, entry: int, artifact: Artifact, weights: Words, threads: int
    ) -> None:
        counts = len(artifact.inputs), len(artifact.outputs), artifact.scratch
        inputs, outputs, scratch = (Words([0] * count * len(Buffer)) for count in counts)
        self.inputs = [Record(inputs, i, len(s.shape)) for i, s in enumerate(artifact.inputs)]
        self.outputs = [Output(outputs, i, spec) for i, spec in enumerate(artifact.outputs)]
        growing = [*self.outputs, *(Record(scratch, i) for i in range(artifact.scratch))]
        self._records = {record.address: record for record in growing}
        self._expectations = Words(
            [word for spec in artifact.inputs for word in (id(spec.dtype), len(spec.shape))]
        )
        call = {
            Call.ENTRY: entry,
            Call.INPUT_COUNT: len(self.inputs),
            Call.EXPECTATIONS: self._expectations.address,
            Call.INPUTS: inputs.address,
            Call.OUTPUTS: outputs.address,
        }
        context = {
            Context.ALLOCATE: bridge.allocate,
            Context.PARALLEL: bridge.parallel,
            Context.WORKERS: threads,
            Context.SEED: int.from_bytes(os.urandom(WORD)),
            Context.WEIGHTS: weights.address,
            Context.SCRATCH: scratch.address,
        }
        words = Words([call.get(f, 0) for f in Call] + [context.get(f, 0) for f in Context])
        self.address, self.context = words.address, words.items[len(Call) :]
        self.call = bridge.call

    def allocate(self, address: int, size: int) -> None:
        """Called from the bridge, in the middle of a run."""
        record = self._records[address]
        record.hold(None)
        record.hold(memory.growing_block(size))

    def point_at(self, addresses: Sequence[int], shapes: Sequence[Sequence[int]]) -> None:
        for record, address, shape in zip(self.inputs, addresses, shapes, strict=True):
            record.words[_DATA] = address
            for axis, size in enumerate(shape):
                record.shape.items[axis] = size

    def error(self) -> str:
        return ctypes.string_at(self.context[Context.ERROR]).decode(errors="replace")
