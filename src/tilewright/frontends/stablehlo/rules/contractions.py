"""Products and convolutions. Each is one generic that reads its operands in their own layouts."""

from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.errors import ParseError
from tilewright.frontends.library import contractions, movement
from tilewright.frontends.library.sizes import require_equal
from tilewright.frontends.library.tensor import Tensor
from tilewright.frontends.library.windows import Window
from tilewright.frontends.stablehlo.rules.windows import padded, windows_of
from tilewright.frontends.stablehlo.scope import Rules, Site
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS

rule = Rules()


@rule("dot_general")
def _dot_general(site: Site) -> Tensor:
    numbers = site["dot_dimension_numbers"]
    contracting, batch = (
        (numbers[f"lhs_{kind}_dimensions"], numbers[f"rhs_{kind}_dimensions"])
        for kind in ("contracting", "batching")
    )
    a, b = site.tensors
    return contractions.dot_general(a, b, contracting, batch, site.node.result.dtype)


@rule("dot")
def _dot(site: Site) -> Tensor:
    a, b = site.tensors
    return contractions.matmul(a, b, site.node.result.dtype)


@rule("einsum unary_einsum")
def _einsum(site: Site) -> Tensor:
    inputs, arrow, output = site["einsum_config"].replace(" ", "").partition("->")
    labels = inputs.split(",")[-len(site.items) :]
    if not arrow or len(labels) != len(site.items):
        raise ParseError(f"expected an equation such as ab,bc->ac, found {site['einsum_config']}")
    return contractions.einsum(site.tensors, labels, output, site.node.result.dtype)


@rule("convolution dynamic_conv")
def _convolution(site: Site) -> Tensor:
    x, kernel, *given = site.tensors
    numbers = site["dimension_numbers"]
    axes, taps = numbers["input_spatial_dimensions"], numbers["kernel_spatial_dimensions"]
    padding = site.integers(given[0]) if given else site.node.get("padding")
    windows = windows_of(site, [kernel.shape[axis] for axis in taps], padding, "rhs_dilation")
    x, counts = padded(x, dict(zip(axes, windows, strict=True)), site.node.get("lhs_dilation"), 0)
    reversal = site.node.get("window_reversal") or [False] * len(taps)
    if any(reversal):
        kernel = movement.flip(kernel, (a for a, flag in zip(taps, reversal, strict=True) if flag))
    return _correlate(site, x, kernel, windows, counts, numbers)


def _correlate(
    site: Site,
    x: Tensor,
    kernel: Tensor,
    windows: Sequence[Window],
    counts: Sequence[Dim],
    numbers: Mapping[str, Any],
) -> Tensor:
    """Groups split the features, and the input's channels or its batch, by one more loop."""
    groups = site["feature_group_count"] * site["batch_group_count"]
    batch, channel = numbers["input_batch_dimension"], numbers["input_feature_dimension"]
    depth = numbers["kernel_input_feature_dimension"]
    feature = numbers["kernel_output_feature_dimension"]
    channels = kernel.shape[depth] * site["feature_group_count"]
    require_equal(site.builder, x.shape[channel], channels, "channel counts")
    x = x.reshape(movement.replaced(x.shape, channel, channels))
    sizes: dict[object, Dim] = {
        "group": groups,
        "batch": x.shape[batch] // site["batch_group_count"],
        "feature": kernel.shape[feature] // groups,
        "channel": kernel.shape[depth],
    }
    sizes |= {("place", i): count for i, count in enumerate(counts)}
    sizes |= {("tap", i): window.size for i, window in enumerate(windows)}
    output: list[object] = ["batch"] * x.rank
    output[numbers["output_feature_dimension"]] = "feature"
    for i, axis in enumerate(numbers["output_spatial_dimensions"]):
        output[axis] = ("place", i)
    taps = {axis: ("tap", i) for i, axis in enumerate(numbers["kernel_spatial_dimensions"])}
    weights = [taps.get(a, "channel" if a == depth else "feature") for a in range(x.rank)]
    if groups > 1:
        output.insert(output.index("feature"), "group")
        weights.insert(feature, "group")
        kernel = movement.split_axis(kernel, feature, groups)
    loops = dict(zip(dict.fromkeys([*output, *weights]), LOOPS, strict=False))
    indices: list[Dim] = [loops["batch" if axis == batch else "channel"] for axis in range(x.rank)]
    for i, (axis, w) in enumerate(zip(numbers["input_spatial_dimensions"], windows, strict=True)):
        indices[axis] = loops["place", i] * w.stride + loops["tap", i] * w.dilation
    if groups > 1:
        split = batch if site["batch_group_count"] > 1 else channel
        indices.insert(split, loops["group"])
        x = movement.split_axis(x, split, groups)
    result = contractions.contract(
        [sizes[name] for name in loops],
        (x, tuple(indices)),
        (kernel, tuple(loops[name] for name in weights)),
        len(output),
        site.node.result.dtype,
    )
    first = numbers["output_feature_dimension"]
    return movement.merge_axes(result, first, first + 2) if groups > 1 else result
