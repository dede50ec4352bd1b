"""Chooses the integers that contractions run on: scaled ones for f32, and the signs of bytes.

Costs are counted in f32 multiply-adds.
"""

from tilewright.codegen.dots import has_vnni
from tilewright.cost.layouts import is_weight
from tilewright.cost.winograd import winograd_tile
from tilewright.ir.maps import LOOPS
from tilewright.ir.tensor import Generic
from tilewright.ir.types import F32
from tilewright.targets import Target
from tilewright.transforms.contraction import find_contraction
from tilewright.transforms.scaled_integers import Fixed
from tilewright.transforms.winograd import Convolution, find_convolution
from tilewright.transforms.work import volume

SCALING = 20
"""To measure, scale and store one element of an input."""
PACKED = 5
"""How many times that an element costs if it must also be packed in panels at run time."""
RESCALING = 8
LAUNCH = 100_000
LEAST_REUSE = 8
"""How many products each byte must be part of, to pay for one more pass over it."""


def fixed_side(target: Target, op: Generic) -> Fixed | None:
    found = find_contraction(op)
    if found is None or "sse2" not in target.features:
        return None  # Only x86 multiplies and adds pairs of 16-bit integers in one instruction.
    conv = find_convolution(op)
    if isinstance(conv, Convolution) and winograd_tile(target, conv):
        return None  # What is left of it only repairs results that are not finite.
    weights = [is_weight(value) for value in op.inputs]
    fixed = Fixed.LEFT if weights[0] and not weights[1] else Fixed.RIGHT
    sizes = [volume(op.extents[loop] for loop in loops) for loops in (found.m, found.n)]
    rows, columns = sizes[1 - fixed.value], sizes[fixed.value]
    varying = op.maps[1 - fixed.value] or ()
    batch, depth = (volume(op.extents[i] for i in loops) for loops in (found.batch, found.k))
    run = volume(op.extents[k] for k in found.k if LOOPS[k] in varying)
    if min(run, columns) < target.lanes(F32) or all(weights):
        return None
    saved = rows * columns * depth * (1 / 2 if has_vnni(target) else 3 / 8)
    scaled = rows + (0 if weights[fixed.value] else PACKED * columns)
    spent = scaled * depth * SCALING + rows * columns * RESCALING
    return fixed if batch * (saved - spent) > LAUNCH else None


def flipped_side(target: Target, op: Generic) -> int | None:
    """The input that is no weight, if the dot instruction wants its bytes of the other kind."""
    found = find_contraction(op)
    assert found is not None
    alike = found.unsigned[0] == found.unsigned[1]
    if not (has_vnni(target) if alike else "dotprod" in target.features):
        return None
    weights = [is_weight(value) for value in op.inputs]
    side = int(weights[0])
    sizes = [volume(op.extents[loop] for loop in loops) for loops in (found.m, found.n)]
    reused = sizes[1 - side] >= LEAST_REUSE and (any(weights) or sizes[side] >= LEAST_REUSE)
    return side if reused and not all(weights) else None
