"""Chooses which f32 contractions run on scaled integers when `precision` is "high".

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
