"""Runs native code in such a way that its faults show."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from tests.support.guards import GuardedBlock, guarded
from tilewright import targets
from tilewright.runtime import memory


def runnable_target(case):
    fits = targets.find_target(case.target).features <= targets.host().features
    return case.target if fits else "host"


@contextmanager
def suspiciously(model, case):
    """A way to run the model, with all its memory next to guard pages and full of NaN."""
    blocks, at_end = [], case.seed % 4 > 0

    def poison(block):
        block.array((block.capacity,), np.dtype("u1"))[:] = 0xFF
        return block

    def allocate(size):
        blocks.append(GuardedBlock(size, at_end))
        return poison(blocks[-1])

    def run(inputs):
        for block in blocks:
            poison(block)
        results = [x.copy() for x in model.run([guarded(x, at_end) for x in inputs])]
        assert all((block.slack == 0xA5).all() for block in blocks), "a write past the end"
        return results

    with patch.object(memory, "growing_block", allocate):
        yield run
