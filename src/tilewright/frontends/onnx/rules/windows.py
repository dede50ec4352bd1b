"""Convolution and pooling."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.errors import ParseError
from tilewright.frontends.library import (
    creation,
    indexing,
    movement,
    quantized,
    reductions,
    windows,
)
from tilewright.frontends.library.dtypes import identity_of
from tilewright.frontends.library.tensor import Tensor, compute, conform, index, primitive, where
from tilewright.frontends.library.windows import Window
from tilewright.frontends.onnx.node import Node, Rules
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS

RULES = Rules()


def explicit_windows(node: Node, sizes: Sequence[Dim]) -> list[Window]:
    count = len(sizes)
    if node.op != "Col2Im" and not 0 < count == node[0].rank - 2:
        raise ParseError(
            f"a window of {list(sizes)} does not fit an input of {list(node[0].shape)}"
        )
    strides, dilations = (node.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = (node.get("auto_pad") != "VALID" and node.get("pads")) or [0] * 2 * count
    fields = zip(sizes, strides, dilations, pads[:count], pads[count:], strict=True)
    return [Window(*values) for values in fields]


def _same_padding(node: Node) -> bool | None:
    """Whether the odd element of automatic padding goes at the end; None without such padding."""
    modes = {"NOTSET": None, "": None, "VALID": None, "SAME_UPPER": True, "SAME_LOWER": False}
    return node.choice("auto_pad", modes, "NOTSET")


def _shared(window: Window, total: Dim, upper: bool) -> Window:
    low = total // 2 if upper else total - total // 2
    return replace(window, low=low, high=total - low)


def windows_of(node: Node, x: Tensor, sizes: Sequence[Dim]) -> list[Window]:
    found, upper = explicit_windows(node, sizes), _same_padding(node)
    if upper is None:
        return found
    return [
        _shared(w, dims.maximum(0, (dims.ceildiv(n, w.stride) - 1) * w.stride + w.span - n), upper)
        for w, n in zip(found, x.shape[2:], strict=True)
    ]


def add_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return x
    return x + movement.along(conform(bias, x.shape[1:2], "bias sizes").astype(x.dtype), 1, x.rank)


@RULES.add("Conv")
def conv(node: Node) -> Tensor:
    x, weights = node[0], node[1]
    found = windows_of(node, x, node.get("kernel_shape") or weights.shape[2:])
    pair, axes = node.quantized_pair(dims.product(weights.shape[1:])), range(x.rank)
    if pair and pair[0].is_uniform(*axes) and pair[1].is_uniform(*axes[1:]):
        result = quantized.scaled_convolution(*pair, found, node.get("group"))
    else:
        result = windows.convolution(x, weights, found, node.get("group"), x.widened().dtype)
    return add_bias(result, node.optional(2)).astype(x.dtype)


@RULES.add("ConvTranspose")
def conv_transpose(node: Node) -> Tensor:
    x, weights, upper = node[0], node[1], _same_padding(node)
    found = explicit_windows(node, weights.shape[2:])
    extras = node.get("output_padding") or [0] * len(found)
    wanted = node.get("output_shape", [])[-len(found) :]
    for i, (window, size, extra) in enumerate(zip(found, x.shape[2:], extras, strict=True)):
        if wanted or upper is not None:
            whole = (size - 1) * window.stride + window.span + extra
            total = whole - (wanted[i] if wanted else size * window.stride)
            window = _shared(window, dims.maximum(total, 0), bool(upper))
            extra += dims.maximum(-total, 0)
        found[i] = replace(window, high=window.high - extra)
    result = windows.transposed_convolution(
        x.widened(), weights.widened(), found, node.get("group")
    )
    return add_bias(result, node.optional(2)).astype(x.dtype)


def _pool_windows(node: Node) -> tuple[list[Window], list[Window]]:
    """The windows as they are declared, and with the padding that `ceil_mode` adds."""
    x = node[0]
    declared = windows_of(node, x, node.get("kernel_shape"))
    if not node.get("ceil_mode"):
        return declared, declared
    pairs = zip(declared, x.shape[2:], strict=True)
    return declared, [w.rounded_up(size) for w, size in pairs]


@RULES.add("AveragePool")
def average_pool(node: Node) -> Tensor:
    declared, used = _pool_windows(node)
    # PyTorch and ONNX Runtime never count the padding that ceil_mode adds. The standard's
    # conformance tests count it, in a dilated window, which PyTorch does not have.
    padded = used if any(w.dilation > 1 for w in used) else declared
    counted = [(w.low, w.high) for w in padded] if node.get("count_include_pad") else None
    return windows.average_pool(node[0], used, counted)


@RULES.add("LpPool", "GlobalLpPool")
def lp_pool(node: Node) -> Tensor:
    x, p = node[0].widened(), node.get("p")
    powers = x * x if p == 2 else primitive("pow", abs(x), p)
    if node.op == "LpPool":
        sums = windows.reduce_window(powers, "add", _pool_windows(node)[1])
    else:
        sums = reductions.reduce(powers, "add", range(2, x.rank), keepdims=True)
    root = primitive("sqrt", sums) if p == 2 else primitive("pow", sums, 1 / p)
    return root.astype(node[0].dtype)


RULES["GlobalAveragePool"] = lambda node: reductions.mean(node[0], range(2, node[0].rank), True)
RULES["GlobalMaxPool"] = lambda node: reductions.reduce(
    node[0], "max", range(2, node[0].rank), True
)


@RULES.add("MaxPool")
def max_pool(node: Node) -> tuple[Tensor, ...]:
    x, used = node[0], _pool_windows(node)[1]
    values = windows.reduce_window(x, "max", used)
    if not node.wants(1):
        return (values,)
    spatial = range(2, x.rank)
    order = [0, 1, *(reversed(spatial) if node.get("storage_order") else spatial)]
    flat = creation.iota(node.builder, (x.size,)).reshape(x.shape[axis] for axis in order)
    taps, places = (
        windows.patches(tensor, used, filler)
        for tensor, filler in ((x, identity_of("max", x.dtype)), (flat.transpose(order), -1))
    )
    peak = movement.unsqueeze(values, [-1])
    first = reductions.arg_extreme(
        (taps.equal(peak) | taps.unequal(taps)) & (places >= 0), -1, keepdims=True
    )[1]
    return values, indexing.take_along_axis(places, first, -1).reshape(values.shape)


def _covered(found: Sequence[Window], counts: Sequence[Dim]) -> list[Dim]:
    """The sizes that this many windows cover."""
    pairs = zip(found, counts, strict=True)
    return [(count - 1) * w.stride + w.span - w.low - w.high for w, count in pairs]


@RULES.add("MaxUnpool")
def max_unpool(node: Node) -> Tensor:
    x = node[0]
    natural = [
        *x.shape[:2],
        *_covered(explicit_windows(node, node.get("kernel_shape")), x.shape[2:]),
    ]
    shape = [node.scope.size(size) for size in node.dims(2, natural)]
    zeros = creation.full(node.builder, (dims.product(shape),), 0, x.dtype)
    places = indexing.checked_indices(node[1], zeros.size)
    return indexing.scatter_nd(zeros, [places], x).reshape(shape)


@RULES.add("Col2Im")
def column_to_image(node: Node) -> Tensor:
    x, image, found = node[0], node.sizes(1), explicit_windows(node, node.sizes(2))
    counts = [node.scope.size(w.count(size)) for w, size in zip(found, image, strict=True)]
    block, spatial = [w.size for w in found], len(found)
    lead = (x.shape[0], x.shape[1] // dims.product(block))
    columns = movement.checked_reshape(x, (*lead, *block, *counts))

    def tap(builder: Builder, table: Tensor) -> Tensor:
        """What one tap of one window adds to a pixel. Loops: batch, channel, pixel, tap."""
        taps, places = LOOPS[2 + spatial : 2 + 2 * spatial], []
        for w, pixel, offset in zip(found, LOOPS[2:], taps, strict=False):
            start = pixel + w.low - offset * w.dilation
            on_grid = index(builder, start % w.stride).equal(0)
            places.append(where(on_grid, index(builder, start // w.stride), -1))
        return table.at(*LOOPS[:2], *taps, *places, fallback=0)

    parts = compute(node.builder, (*lead, *image, *block), [(columns, None)], tap)
    return reductions.reduce(parts, "add", range(2 + spatial, parts.rank))
