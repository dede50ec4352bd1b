"""Rough sizes of the work in a generic, for the decisions of the cost model."""

import math
from collections.abc import Iterable

from tilewright.ir import dims
from tilewright.ir.core import Block, Op
from tilewright.ir.dims import Dim
from tilewright.ir.scalar import MATH, Arith, Bind, Constant, DimValue, Extract
from tilewright.ir.tensor import Generic

TYPICAL_SIZE = 256
"""What a size is taken to be when it is not known until run time."""

_SINGLE_INSTRUCTION = frozenset("absf absi ceil floor roundeven trunc copysign fma".split())
_DIVISIONS = frozenset("divf sqrt rsqrt".split())


def estimate(dim: Dim) -> int:
    return dim if isinstance(dim, int) else max(_guess(dim), 1)


def volume(sizes: Iterable[Dim]) -> int:
    """The `estimate` of the product, which would take long to multiply out."""
    sizes = tuple(sizes)
    return 0 if 0 in sizes else max(math.prod(map(_guess, sizes)), 1)


def _guess(dim: Dim) -> int:
    if isinstance(dim, int):
        return dim
    return dims.evaluate(dim, {s: int(max(s.low, min(TYPICAL_SIZE, s.high))) for s in dim.symbols})


def has_control_flow(op: Generic) -> bool:
    """Whether the points of the op may take different paths, so that they must run one by one."""
    return any(inner.region_names or isinstance(inner, Bind) for inner in op.body.ops)


def body_cost(body: Block) -> int:
    """About how many vector instructions one run of a scalar body takes."""
    return sum(_cost(op) for op in body.walk())


def point_work(op: Generic) -> int:
    """Instructions at one point of the loops. A contraction's loads are shared by many points."""
    touched = 0 if reuses_operands(op) else 2 * op.input_count + 2 * (not op.reductions)
    return max(body_cost(op.body) + touched, 1)


def work(op: Generic) -> Dim:
    return dims.product(op.extents) * point_work(op)


def reuses_operands(op: Generic) -> bool:
    """Whether `op` is a reduction that reads large inputs many times over, as contractions do."""
    if not op.reductions or not op.inputs:
        return False
    return volume(op.extents) >= 3 * max(volume(value.shape) for value in op.inputs)


def _cost(op: Op) -> int:
    match op:
        case Constant() | DimValue():
            return 0
        case Extract():
            return 2
        case Arith(name=name) if name in _DIVISIONS:
            return 6
        case Arith(name=name) if name in MATH and name not in _SINGLE_INSTRUCTION:
            return 16
        case Arith(name=name) if "div" in name or "rem" in name:
            return 32
    return 1
