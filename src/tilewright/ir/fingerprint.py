"""A hashable key under which ops that compute the same thing are equal."""

from collections.abc import Hashable

import numpy as np

from tilewright.ir.clone import attribute_names
from tilewright.ir.core import Block, Op, Value
from tilewright.ir.tensor import Parameter


def fingerprint(op: Op, numbers: dict[Value, int] | None = None) -> Hashable:
    """Everything about `op` but its own operands and its origin."""
    numbers = {} if numbers is None else numbers
    if isinstance(op, Parameter):
        return Parameter, op.types, op.name, id(op.array)
    attributes = [getattr(op, name) for name in attribute_names(type(op))]
    return (
        type(op).__name__,
        op.types,
        tuple([a.tobytes() if isinstance(a, np.ndarray) else a for a in attributes]),
        tuple([block_fingerprint(region, numbers) for region in op.regions]),
    )


def block_fingerprint(block: Block, numbers: dict[Value, int] | None = None) -> Hashable:
    numbers = {} if numbers is None else numbers
    parts: list[Hashable] = [tuple([argument.type for argument in block.arguments])]
    for argument in block.arguments:
        numbers[argument] = len(numbers)
    for op in block.ops:
        parts.append((fingerprint(op, numbers), tuple([numbers.get(v, v) for v in op.operands])))
        for result in op.results:
            numbers[result] = len(numbers)
    return *parts, tuple([numbers.get(v, v) for v in block.results])
