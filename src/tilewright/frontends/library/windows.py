"""Sliding windows: convolution and pooling. Layouts are batch, channel, then spatial axes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from tilewright.errors import ParseError
from tilewright.frontends.library import dtypes, movement
from tilewright.frontends.library.contractions import Labels, contract, einsum
from tilewright.frontends.library.dtypes import DType
from tilewright.frontends.library.elementwise import maximum, minimum
from tilewright.frontends.library.reductions import combine
from tilewright.frontends.library.sizes import require_at_most
from tilewright.frontends.library.tensor import Operand, Tensor, compute, conform, index
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, Map

_FEW_FEATURES = 15
"""Too few to fill a vector."""


@dataclass(frozen=True, slots=True)
class Window:
    """How a window slides along one axis. `low` and `high` pad it, or crop it if negative."""

    size: Dim
    stride: int = 1
    dilation: int = 1
    low: Dim = 0
    high: Dim = 0

    def __post_init__(self) -> None:
        if self.stride < 1 or self.dilation < 1:
            raise ParseError("strides and dilations must be positive")

    @property
    def span(self) -> Dim:
        return (self.size - 1) * self.dilation + 1

    def count(self, length: Dim) -> Dim:
        """The number of positions, which is below 1 if the window does not fit."""
        return (length + self.low + self.high - self.span) // self.stride + 1

    def rounded_up(self, length: Dim) -> Self:
        """With the extra padding that rounds `count` up. No window starts after the data ends."""
        padded = length + self.low + self.high
        if isinstance(padded, int) and self.dilation == 1 and dims.at_most(padded, self.size):
            # Models pool a whole image with a window that is far too large for it.
            return replace(self, size=padded, stride=max(padded, 1))
        count = dims.ceildiv(padded - self.span, self.stride) + 1
        count = dims.minimum(count, dims.ceildiv(length + self.low, self.stride))
        overhang = dims.maximum(0, (count - 1) * self.stride + self.span - padded)
        return replace(self, high=self.high + overhang)


def slide(
    x: Tensor, windows: Sequence[Window], filler: Operand, places: int, taps: int
) -> tuple[Tensor, list[Dim], Map]:
    """`x` padded on its last axes, the number of windows on each, and the indices that read them.

    `places` and `taps` are the first of the loops over the windows, and within one.
    """
    lead = [0] * (x.rank - len(windows))
    counts = [w.count(n) for w, n in zip(windows, x.shape[len(lead) :], strict=True)]
    counts = [max(count, 0) if isinstance(count, int) else count for count in counts]
    for count in counts:
        # A check keeps the size a plain quotient, where max(count, 0) would nest in each layer.
        require_at_most(x.builder, 0, count, "the window is larger than the padded input")
    low, high = lead + [w.low for w in windows], lead + [w.high for w in windows]
    indices = (
        LOOPS[places + i] * w.stride + LOOPS[taps + i] * w.dilation for i, w in enumerate(windows)
    )
    return movement.pad(x, low, high, filler), counts, tuple(indices)


def convolution(
    x: Tensor,
    weights: Tensor,
    windows: Sequence[Window],
    groups: int = 1,
    dtype: DType | None = None,
    filler: Operand = 0,
) -> Tensor:
    """`weights` are features x channels of a group x window. `filler` is what pads the input."""
    spatial = len(windows)
    if x.rank != spatial + 2 or weights.rank != x.rank or groups < 1:
        raise ParseError(f"cannot convolve {list(x.shape)} with {list(weights.shape)}")
    features, channels = weights.shape[:2]
    weights = conform(weights, (features, channels, *(w.size for w in windows)), "window sizes")
    x = conform(x, movement.replaced(x.shape, 1, channels * groups), "channel counts")
    # Loops: batch, group (if there are several), feature, places, channel, taps.
    first = 2 + (groups > 1)
    rank = first + spatial
    x, counts, indices = slide(x, windows, filler, first, rank + 1)
    if groups > 1:
        x, weights = movement.split_axis(x, 1, groups), movement.split_axis(weights, 0, groups)
    result = contract(
        (x.shape[0], *weights.shape[: first - 1], *counts, *weights.shape[first - 1 :]),
        (x, (*LOOPS[: first - 1], LOOPS[rank], *indices)),
        (weights, (*LOOPS[1:first], *LOOPS[rank : rank + 1 + spatial])),
        rank,
        dtype,
    )
    return result.reshape((x.shape[0], features, *counts))


def transposed_convolution(
    x: Tensor, weights: Tensor, windows: Sequence[Window], groups: int = 1
) -> Tensor:
    """`weights` are channels x features of a group x window. Padding crops the result.

    Each phase of the stride has its own taps, so no work goes into the zeros between the inputs:
    y[q * stride + r] = sum of x[q - j] * w[j * stride + r].
    """
    spatial = len(windows)
    if x.rank != spatial + 2 or weights.rank != x.rank or groups < 1:
        raise ParseError(f"cannot convolve {list(x.shape)} with {list(weights.shape)}")
    x = conform(x, movement.replaced(x.shape, 1, weights.shape[0]), "channel counts")
    weights = movement.split_axis(weights, 0, groups)
    features, strides = weights.shape[2], [w.stride for w in windows]
    taps = [dims.ceildiv(w.span, w.stride) for w in windows]
    overlaps = [Window(count, low=count - 1, high=count - 1) for count in taps]
    unused = [count * w.stride - w.span for count, w in zip(taps, windows, strict=True)]
    # Zeros in place of missing taps would turn an infinity into NaN, and spread it.
    is_full = all(extra == 0 and w.dilation == 1 for extra, w in zip(unused, windows, strict=True))
    is_narrow = groups == 1 and dims.at_most(features * dims.product(strides), _FEW_FEATURES)
    method = _phases_by_convolution if is_full and not is_narrow else _phases_by_taps
    phases = method(x, weights, windows, overlaps)
    lead, counts = (x.shape[0], groups * features), phases.shape[-spatial:]
    order = [axis for i in range(spatial) for axis in (2 + spatial + i, 2 + i)]
    woven = phases.reshape((*lead, *strides, *counts)).transpose([0, 1, *order])
    woven = woven.reshape((*lead, *(n * s for n, s in zip(counts, strides, strict=True))))
    high = [-w.high - extra for w, extra in zip(windows, unused, strict=True)]
    return movement.pad(woven, [0, 0, *(-w.low for w in windows)], [0, 0, *high])


def _taps_of_phases(
    windows: Sequence[Window], overlaps: Sequence[Window], phases: int, taps: int
) -> list[Dim]:
    """The positions in the window. `phases` and `taps` are the first of the loops over those."""
    return [
        (overlap.size - 1 - LOOPS[taps + i]) * w.stride + LOOPS[phases + i]
        for i, (w, overlap) in enumerate(zip(windows, overlaps, strict=True))
    ]


def _phases_by_convolution(
    x: Tensor, weights: Tensor, windows: Sequence[Window], overlaps: Sequence[Window]
) -> Tensor:
    """One convolution, with a feature for each phase."""
    (groups, channels, features), spatial = weights.shape[:3], len(windows)
    assert isinstance(groups, int)
    # Loops: group, feature, phases, channel, taps.
    weights = movement.remap(
        weights,
        (groups, features, *(w.stride for w in windows), channels, *(w.size for w in overlaps)),
        (
            LOOPS[0],
            LOOPS[2 + spatial],
            LOOPS[1],
            *_taps_of_phases(windows, overlaps, 2, 3 + spatial),
        ),
    )
    return convolution(x, movement.merge_axes(weights, 0, 2 + spatial), overlaps, groups)


def _phases_by_taps(
    x: Tensor, weights: Tensor, windows: Sequence[Window], overlaps: Sequence[Window]
) -> Tensor:
    """One product with a column for each tap, and then a sum of shifted columns."""
    spatial, grouped = len(windows), movement.split_axis(x, 1, weights.shape[0])
    places, taps = range(spatial), range(spatial, 2 * spatial)
    labels: list[Labels] = [[*"ngc", *places], [*"gcf", *taps]]
    terms = einsum(
        [grouped, weights], labels, [*"ngf", *taps, *places], dtypes.accumulator(x.dtype)
    )
    terms = movement.merge_axes(terms, 1, 3)
    terms = movement.dilate(terms, [1, 1, *(w.dilation for w in windows), *[1] * spatial])
    unused = [o.size * w.stride - w.span for w, o in zip(windows, overlaps, strict=True)]
    margins = [o.low for o in overlaps]
    counts = [n + margin for n, margin in zip(x.shape[2:], margins, strict=True)]
    terms = movement.pad(terms, [0] * x.rank + margins, [0, 0, *unused, *margins])
    # Loops: batch, feature, phases, places, taps.
    kept = (*terms.shape[:2], *(w.stride for w in windows), *counts)
    shifted = (LOOPS[x.rank + i] + LOOPS[len(kept) + i] for i in range(spatial))
    read = (*LOOPS[:2], *_taps_of_phases(windows, overlaps, 2, len(kept)), *shifted)
    extents = (*kept, *(o.size for o in overlaps))
    return combine(extents, terms, read, range(len(kept)), "add").astype(x.dtype)


def _reduce_windows(x: Tensor, combiner: str, windows: Sequence[Window]) -> Tensor:
    lead = x.rank - len(windows)
    x, counts, indices = slide(x, windows, dtypes.identity_of(combiner, x.dtype), lead, x.rank)
    extents = (*x.shape[:lead], *counts, *(w.size for w in windows))
    return combine(extents, x, (*LOOPS[:lead], *indices), range(x.rank), combiner)


def reduce_window(x: Tensor, combiner: str, windows: Sequence[Window]) -> Tensor:
    """Pool over the last axes. The padding holds the combiner's identity."""
    if combiner in ("max", "min") and all(dims.at_most(2 * w.stride + 2, w.size) for w in windows):
        # Windows that overlap this much share work when taken one axis at a time.
        for i, window in enumerate(windows):
            x = _reduce_windows(x, combiner, [window, *[Window(1)] * (len(windows) - 1 - i)])
        return x
    return _reduce_windows(x, combiner, windows).astype(x.dtype)


def average_pool(
    x: Tensor, windows: Sequence[Window], counted: Sequence[tuple[Dim, Dim]] | None = None
) -> Tensor:
    """`counted` is how much of each axis's low and high padding counts toward the divisor."""
    sums = _reduce_windows(x, "add", windows)
    lead = x.rank - len(windows)

    def divisor(builder: Builder) -> Tensor:
        total = index(builder, 1)
        for i, w in enumerate(windows):
            low, high = counted[i] if counted else (0, 0)
            if (low, high) == (w.low, w.high):
                total = total * index(builder, w.size)
                continue
            start = LOOPS[i] * w.stride - w.low
            first, stop = (
                index(builder, dims.ceildiv(edge - start, w.dilation))
                for edge in (-low, x.shape[lead + i] + high)
            )
            total = total * (minimum(stop, index(builder, w.size)) - maximum(first, 0))
        return total.astype(sums.dtype)

    return (sums / compute(x.builder, sums.shape[lead:], [], divisor)).astype(x.dtype)


def patches(x: Tensor, windows: Sequence[Window], filler: Operand = 0) -> Tensor:
    """The elements of each window over the last axes, along one new axis at the end."""
    rank, lead = x.rank, x.rank - len(windows)
    x, counts, indices = slide(x, windows, filler, lead, rank)
    shape = (*x.shape[:lead], *counts, *(w.size for w in windows))
    return movement.merge_axes(
        movement.remap(x, shape, (*LOOPS[:lead], *indices)), rank, len(shape)
    )
