"""Chooses whether a 3x3 convolution uses Winograd's algorithm, and with which tile.

Larger tiles save more products, but their weights take more memory to stream and their last
tiles overhang the image. Costs are counted in multiply-adds.
"""

from tilewright.cost.layouts import is_weight
from tilewright.ir import dims
from tilewright.ir.types import F32
from tilewright.targets import Target
from tilewright.transforms.winograd import POINTS, TAPS, Convolution
from tilewright.transforms.work import estimate, volume

LAUNCHES = 1_000_000
"""What the extra kernels cost to start."""
LEAST_GAIN = 1.2


def winograd_tile(target: Target, conv: Convolution) -> int | None:
    if not is_weight(conv.op.inputs[1 - conv.image]):
        return None
    lanes = target.lanes(F32)
    items, groups, channels, features = (
        volume(conv.sizes(loops))
        for loops in (conv.items, conv.groups, conv.channels, conv.features)
    )
    if features < lanes:
        return None  # The direct form then runs its lanes along the channels, and wastes none.
    # A batch of unknown size is often one image.
    items = 1 if dims.symbols_of(*conv.sizes(conv.items)) else items
    sides = [estimate(size) for size in conv.sizes(conv.positions)]
    width = estimate(dims.round_up(features, lanes))
    depth = estimate(dims.round_up(channels, lanes))

    def products(points: int, rows: int) -> float:
        """Each weight is used once for each row, and takes as long to fetch as `lanes` uses."""
        return points * groups * channels * width * (max(rows, lanes) + min(rows, lanes) / 3)

    def cost(tile: int) -> float:
        points = (tile + TAPS - 1) ** 2
        rows = items * volume(dims.ceildiv(side, tile) for side in sides)
        transforms = points * rows * groups * (depth + width) * lanes
        return products(points, rows) + transforms + LAUNCHES

    best = min(POINTS, key=cost)
    return best if cost(best) * LEAST_GAIN < products(TAPS**2, items * volume(sides)) else None
