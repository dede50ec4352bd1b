"""Convolutions, as generics that read their operands in their own layouts.

A dilated input, as in the gradient of a strided convolution, is mostly zeros. Position
`place * factor + phase` of the result meets data only with every `factor`th tap, so each phase is
a small convolution of the input as it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from tilewright.frontends.library import contractions, movement
from tilewright.frontends.library.sizes import require_equal
from tilewright.frontends.library.tensor import Tensor
from tilewright.frontends.library.windows import Window
from tilewright.frontends.stablehlo.rules.windows import surrounded, windows_of
from tilewright.frontends.stablehlo.scope import Rules, Site
from tilewright.ir import dims
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS

rule = Rules()


@dataclass(frozen=True, slots=True)
class Sweep:
    """Some neighbouring phases of one spatial axis.

    They multiply `x[start + place * stride + tap * dilation]` by
    `kernel[first + tap * factor - phase]`.
    """

    places: Dim
    taps: Dim
    start: Dim
    stride: int = 1
    dilation: int = 1
    phases: int = 1
    first: int = 0
    factor: int = 1

    @property
    def stop(self) -> Dim:
        return self.start + (self.places - 1) * self.stride + (self.taps - 1) * self.dilation + 1


def _phased(window: Window, factor: int, count: Dim) -> list[Sweep] | None:
    """At most three sweeps, each for the phases that have the same start and number of taps."""
    size, low = window.size, window.low
    plain = window.stride == window.dilation == 1
    if factor == 1 or not (plain and isinstance(size, int) and isinstance(low, int)):
        return None
    places, sweeps = dims.ceildiv(count, factor), []

    def reach(phase: int) -> tuple[Dim, Dim]:
        return dims.ceildiv(size - (low - phase) % factor, factor), dims.ceildiv(
            phase - low, factor
        )

    for (taps, start), group in groupby(range(factor), reach):
        phases = list(group)
        first = (low - phases[0]) % factor
        sweeps.append(Sweep(places, taps, start, phases=len(phases), first=first, factor=factor))
    return sweeps


@rule("convolution dynamic_conv")
def _convolution(site: Site) -> Tensor:
    x, kernel, *given = site.tensors
    numbers = site["dimension_numbers"]
    axes, taps = numbers["input_spatial_dimensions"], numbers["kernel_spatial_dimensions"]
    padding = site.integers(given[0]) if given else site.node.get("padding")
    windows = windows_of(site, [kernel.shape[axis] for axis in taps], padding, "rhs_dilation")
    factors = site.node.get("lhs_dilation") or [1] * len(taps)
    if any(reversal := site.node.get("window_reversal", ())):
        kernel = movement.flip(kernel, (a for a, flag in zip(taps, reversal, strict=True) if flag))
    spacing, low, high = [1] * x.rank, list[Dim]([0] * x.rank), list[Dim]([0] * x.rank)
    counts, choices = [], []
    for axis, w, factor in zip(axes, windows, factors, strict=True):
        length = x.shape[axis]
        dilated = length if factor == 1 else dims.maximum((length - 1) * factor + 1, 0)
        counts.append(dims.maximum(w.count(dilated), 0))
        if sweeps := _phased(w, factor, counts[-1]):
            low[axis] = -sweeps[0].start
            high[axis] = dims.maximum(0, *(sweep.stop - length for sweep in sweeps))
            choices.append([replace(s, start=s.start + low[axis]) for s in sweeps])
        else:
            spacing[axis], low[axis], high[axis] = factor, w.low, w.high
            choices.append([Sweep(counts[-1], w.size, 0, w.stride, w.dilation)])
    x = surrounded(movement.dilate(x, spacing), low, high, 0)
    result = _woven(site, x, kernel, choices)
    for axis, count in zip(numbers["output_spatial_dimensions"], counts, strict=True):
        result = movement.narrow(result, axis, 0, count)
    return result


def _woven(site: Site, x: Tensor, kernel: Tensor, choices: Sequence[Sequence[Sweep]]) -> Tensor:
    """The results of every combination of sweeps, joined along their phases."""
    places = site["dimension_numbers"]["output_spatial_dimensions"]
    phased = sorted(a for a, sweeps in zip(places, choices, strict=True) if sweeps[0].factor > 1)

    def joined(*chosen: Sweep) -> Tensor:
        if len(chosen) == len(choices):
            return _correlate(site, x, kernel, chosen)
        parts, axis = (
            [joined(*chosen, sweep) for sweep in choices[len(chosen)]],
            places[len(chosen)],
        )
        return movement.concat(parts, axis + phased.index(axis) + 1) if parts[1:] else parts[0]

    result = joined()
    for axis in phased:
        result = movement.merge_axes(result, axis, axis + 2)
    return result


def _correlate(site: Site, x: Tensor, kernel: Tensor, sweeps: Sequence[Sweep]) -> Tensor:
    """Groups split the features, and the input's channels or its batch, by one more loop.

    In the result, the axis of a dilated input's phases follows that of its places.
    """
    numbers, rank = site["dimension_numbers"], x.rank
    groups = site["feature_group_count"] * site["batch_group_count"]
    batch, channel = numbers["input_batch_dimension"], numbers["input_feature_dimension"]
    depth = numbers["kernel_input_feature_dimension"]
    feature = numbers["kernel_output_feature_dimension"]
    channels = kernel.shape[depth] * site["feature_group_count"]
    require_equal(site.builder, x.shape[channel], channels, "channel counts")
    x = x.reshape(movement.replaced(x.shape, channel, channels))
    sizes = {
        "group": groups,
        "batch": x.shape[batch] // site["batch_group_count"],
        "feature": kernel.shape[feature] // groups,
        "channel": kernel.shape[depth],
    }
    features = ["group", "feature"] if groups > 1 else ["feature"]
    outputs = {numbers["output_batch_dimension"]: ["batch"]}
    outputs[numbers["output_feature_dimension"]] = features
    weights = {depth: ["channel"], feature: features}
    for i, sweep in enumerate(sweeps):
        sizes |= {f"place{i}": sweep.places, f"tap{i}": sweep.taps, f"phase{i}": sweep.phases}
        phase = [f"phase{i}"] * (sweep.factor > 1)
        outputs[numbers["output_spatial_dimensions"][i]] = [f"place{i}", *phase]
        weights[numbers["kernel_spatial_dimensions"][i]] = [f"tap{i}", *phase]
    output, weight = (
        [name for a in range(rank) for name in side[a]] for side in (outputs, weights)
    )
    for axis, sweep in sorted(zip(numbers["kernel_spatial_dimensions"], sweeps, strict=True))[::-1]:
        kernel = _taps_by_phase(kernel, axis, sweep) if sweep.factor > 1 else kernel
    loops = dict(zip(dict.fromkeys([*output, *weight]), LOOPS, strict=False))
    indices: list[Dim] = [loops["batch" if axis == batch else "channel"] for axis in range(rank)]
    for i, (axis, s) in enumerate(zip(numbers["input_spatial_dimensions"], sweeps, strict=True)):
        indices[axis] = s.start + loops[f"place{i}"] * s.stride + loops[f"tap{i}"] * s.dilation
    if groups > 1:
        split = batch if site["batch_group_count"] > 1 else channel
        indices.insert(split, loops["group"])
        x = movement.split_axis(x, split, groups)
        kernel = movement.split_axis(kernel, weight.index("group"), groups)
    result = contractions.contract(
        [sizes[name] for name in loops],
        (x, tuple(indices)),
        (kernel, tuple(loops[name] for name in weight)),
        len(output),
        site.node.result.dtype,
    )
    last = output.index("feature")
    return movement.merge_axes(result, last + 1 - len(features), last + 1)


def _taps_by_phase(kernel: Tensor, axis: int, sweep: Sweep) -> Tensor:
    """The kernel, with the sweep's taps and phases in the place of one axis."""
    tap = sweep.first + LOOPS[axis] * sweep.factor - LOOPS[axis + 1]
    indices = (*LOOPS[:axis], tap, *LOOPS[axis + 2 : kernel.rank + 1])
    shape = movement.replaced(kernel.shape, axis, sweep.taps, sweep.phases)
    return movement.remap(kernel, shape, indices)
