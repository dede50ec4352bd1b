"""`reduce_window`, and `select_and_scatter`, which is its gradient."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.errors import UnsupportedError
from tilewright.frontends.library import movement, sorting
from tilewright.frontends.library.creation import full
from tilewright.frontends.library.dtypes import BOOL, INT32
from tilewright.frontends.library.tensor import Operand, Tensor, conform, index, scalar, where
from tilewright.frontends.library.windows import Window
from tilewright.frontends.stablehlo.bodies import Body
from tilewright.frontends.stablehlo.program import Region
from tilewright.frontends.stablehlo.rules.reductions import combiner_of, fold, is_identity
from tilewright.frontends.stablehlo.scope import Rules, Site, lowered
from tilewright.frontends.stablehlo.sequential import Locate, accumulate
from tilewright.ir import dims
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, Map, identity

rule = Rules()


def windows_of(site: Site, sizes: Sequence[Dim], padding: Any, dilations: str) -> list[Window]:
    """`padding` is None, or holds the low and the high amount of each axis in turn."""
    ones = [1] * len(sizes)
    amounts = [0, 0] * len(sizes) if padding is None else np.ravel(padding).tolist()
    strides, gaps = (site.node.get(name) or ones for name in ("window_strides", dilations))
    return list(map(Window, sizes, strides, gaps, amounts[::2], amounts[1::2]))


def surrounded(x: Tensor, low: Sequence[Dim], high: Sequence[Dim], filler: Operand) -> Tensor:
    """Negative padding may remove more than there is, which leaves no window."""
    high = [dims.maximum(b, -a - n) for a, b, n in zip(low, high, x.shape, strict=True)]
    return movement.pad(x, low, high, filler)


def _padded(x: Tensor, windows: Sequence[Window], filler: Operand) -> tuple[Tensor, list[Dim]]:
    """`x` with its padding, and the number of windows on each axis."""
    counts = [dims.maximum(w.count(n), 0) for w, n in zip(windows, x.shape, strict=True)]
    return surrounded(x, [w.low for w in windows], [w.high for w in windows], filler), counts


def _taps(windows: Sequence[Window]) -> tuple[list[Dim], Map]:
    """The sizes of the loops within a window, which follow one loop for each axis, and the map."""
    sizes: list[Dim] = []
    indices = []
    for axis, w in enumerate(windows):
        tap = 0 if w.size == 1 else LOOPS[len(windows) + len(sizes)]
        indices.append(LOOPS[axis] * w.stride + tap * w.dilation)
        sizes += [w.size] * (w.size != 1)
    return sizes, tuple(indices)


def _cumulative(x: Tensor, init: Tensor, windows: Sequence[Window], body: Body) -> Tensor | None:
    """JAX spells a scan as a window of the whole axis, which would take quadratic time."""
    moving = [axis for axis, w in enumerate(windows) if w != Window(1)]
    if len(moving) != 1 or len(body.region.results) != 1:
        return None
    axis, combiner = moving[0], combiner_of(body.region)
    window, size = windows[axis], x.shape[axis]
    if window not in (Window(size, low=size - 1), Window(size, high=size - 1)):
        return None
    reverse = window.low == 0
    if combiner and is_identity(init, combiner):
        return sorting.scan(x, combiner, axis, reverse=reverse)
    if not body.keeps(init):
        return None
    # However many copies of `init` pad a window, they then come to one.
    items = movement.pad_axis(movement.flip(x, [axis] * reverse), axis, 1, 0, init)
    totals = sorting.running(items, lambda *pair: body(*pair[:: -1 if reverse else 1])[0], axis)
    return movement.flip(movement.narrow(totals, axis, 1, size), [axis] * reverse)


def _reduce_windows(
    site: Site, body: Region, windows: Sequence[Window], dilations: Sequence[int]
) -> list[Tensor]:
    count, x = len(site.node.results), site.x
    inits = [lowered(init) for init in site.operands[count : 2 * count]]
    plain = set(dilations) <= {1} and x.dtype == site.node.result.dtype
    if plain and (scanned := _cumulative(x, inits[0], windows, Body(site, body))) is not None:
        return [scanned]
    taps, indices = _taps(windows)
    sources = [
        _padded(movement.dilate(conform(y, x.shape), dilations, init), windows, init)
        for y, init in zip(site.tensors, inits, strict=False)
    ]
    inputs = [(source, indices) for source, _ in sources]
    return fold(site, body, (*sources[0][1], *taps), inputs, inits, range(x.rank))


@rule("reduce_window")
def _reduce_window(site: Site) -> list[Tensor]:
    node = site.node
    windows = windows_of(site, node["window_dimensions"], node.get("padding"), "window_dilations")
    return _reduce_windows(site, node.regions[0], windows, node.get("base_dilations", ()))


@rule("@stablehlo.dynamic_reduce_window")
def _dynamic_reduce_window(site: Site) -> list[Tensor]:
    vectors: list[Any] = [site.integers(x) for x in site.operands[2 * len(site.node.results) :]]
    sizes, strides, dilations, gaps, padding = vectors[:5]
    if not all(isinstance(n, int) for n in (*strides, *dilations, *gaps)):
        raise UnsupportedError("strides and dilations must be constants")
    windows = list(map(Window, sizes, strides, gaps, padding[::2], padding[1::2]))
    body = site.scope.program.functions[site["called_computations"][0]]
    return _reduce_windows(site, body, windows, dilations)


@rule("select_and_scatter")
def _select_and_scatter(site: Site) -> Tensor:
    """Each element collects from the windows that chose it, so no two writes collide.

    Position `q * stride + r` of the padded axis is tap `r + j * stride` of window `q - j`.
    """
    x, source, init = site.tensors
    sizes = site.node.get("window_dimensions") or [1] * x.rank
    windows = windows_of(site, sizes, site.node.get("padding"), "window_dilations")
    overlaps = [dims.ceildiv(w.size, w.stride) for w in windows]
    radices = [overlap * w.stride for overlap, w in zip(overlaps, windows, strict=True)]
    chosen = _select(site, x, windows, radices)
    reach = [overlap - 1 for overlap in overlaps]
    source = movement.pad(conform(source, chosen.shape), reach, reach)
    shape = [
        n for axis, w in enumerate(windows) for n in (chosen.shape[axis] + reach[axis], w.stride)
    ]
    # The loops are (q, r) for each axis, and then j, counted down so that windows come in order.
    back = LOOPS[2 * x.rank : 3 * x.rank]
    indices = tuple(LOOPS[2 * axis] + back[axis] for axis in range(x.rank))
    taps = [LOOPS[2 * a + 1] + (reach[a] - back[a]) * w.stride for a, w in enumerate(windows)]
    scatter = Body.of(site, 1)

    def collect(locate: Locate, value: Tensor, choice: Tensor, out: Tensor) -> list[Tensor]:
        mine = choice.equal(index(out.builder, locate(_number(taps, radices)), INT32))
        return scatter.only_if(mine, [out, value], [out])

    (phases,) = accumulate(
        scatter,
        (*shape, *overlaps),
        [(source, indices), (movement.pad(chosen, reach, reach, -1), indices)],
        [full(site.builder, shape, lowered(init), site.node.result.dtype)],
        identity(2 * x.rank),
        collect,
    )
    woven = phases.reshape(q * r for q, r in zip(shape[::2], shape[1::2], strict=True))
    high = [x.shape[axis] + w.low - woven.shape[axis] for axis, w in enumerate(windows)]
    return movement.pad(woven, [-w.low for w in windows], high, lowered(init).astype(woven.dtype))


def _number(digits: Sequence[Dim], radices: Sequence[Dim]) -> Dim:
    return dims.total(
        digit * dims.product(radices[i + 1 :]) for i, digit in enumerate(digits) if radices[i] != 1
    )


def _select(site: Site, x: Tensor, windows: Sequence[Window], radices: Sequence[Dim]) -> Tensor:
    """The number of the tap that each window chooses, or -1 if it lies wholly in the padding."""
    source, counts = _padded(x, windows, 0)
    sizes, indices = _taps(windows)
    taps = [indices[axis] - LOOPS[axis] * w.stride for axis, w in enumerate(windows)]
    prefers = Body.of(site)

    def choose(locate: Locate, element: Tensor, best: Tensor, choice: Tensor) -> list[Tensor]:
        builder = element.builder
        inside = scalar(builder, True, BOOL)
        for place, w, size in zip(indices, windows, x.shape, strict=True):
            if (w.low, w.high) != (0, 0):
                position = index(builder, locate(place) - w.low)
                inside = inside & (position >= 0) & (position < index(builder, size))
        (stays,) = prefers.only_if(inside & (choice >= 0), [best, element], [~inside])
        tap = index(builder, locate(_number(taps, radices)), INT32)
        return [where(stays, best, element), where(stays, choice, tap)]

    inits = [full(site.builder, counts, 0, x.dtype), full(site.builder, counts, -1, INT32)]
    inputs = [(source, indices)]
    return accumulate(prefers, (*counts, *sizes), inputs, inits, identity(x.rank), choose)[1]
