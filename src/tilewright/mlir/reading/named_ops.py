"""linalg's named contractions, convolutions and poolings, as a table of indexing maps.

A layout has a letter for each axis. The loops are the result's letters, then the others in order.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, Map

_CONTRACTIONS = {
    "dot": "k,k,",
    "matvec": "mk,k,m",
    "vecmat": "k,kn,n",
    "matmul": "mk,kn,mn",
    "matmul_unsigned": "mk,kn,mn",
    "matmul_transpose_a": "km,kn,mn",
    "matmul_transpose_b": "mk,nk,mn",
    "quantized_matmul": "mk,kn,mn",
    "mmt4d": "mkac,nkbc,mnab",
    "batch_matvec": "zmk,zk,zm",
    "batch_vecmat": "zk,zkn,zn",
    "batch_matmul": "zmk,zkn,zmn",
    "batch_matmul_transpose_a": "zkm,zkn,zmn",
    "batch_matmul_transpose_b": "zmk,znk,zmn",
    "quantized_batch_matmul": "zmk,zkn,zmn",
    "batch_mmt4d": "zmkac,znkbc,zmnab",
    "batch_reduce_matmul": "zmk,zkn,mn",
}
_CONVOLUTIONS = """nwc_wcf ncw_fcw nhwc_hwcf nhwc_fhwc nchw_fchw ngchw_fgchw ngchw_gfchw nhwgc_gfhwc
    ndhwc_dhwcf ncdhw_fcdhw"""
_DEPTHWISE = """nwc_wc ncw_cw nwc_wcm nhwc_hwc nchw_chw nhwc_hwcm ndhwc_dhwc ncdhw_cdhw
    ndhwc_dhwcm"""
_SPATIAL = "dhw"


@dataclass(frozen=True, slots=True)
class NamedOp:
    """In a windowed op, an upper-case letter is the position within the window."""

    layouts: tuple[str, ...]
    window: str = ""
    combiner: str | None = None
    """How a pooling combines. Any other op adds products."""
    unsigned: bool = False

    def maps(self, strides: Sequence[int], dilations: Sequence[int]) -> list[Map]:
        source, filter_, result = self.layouts
        letters = dict.fromkeys(result + filter_ + source)
        loops: dict[str, Dim] = dict(zip(letters, LOOPS, strict=False))
        sliding = {
            letter: loops[letter] * stride + loops[letter.upper()] * dilation
            for letter, stride, dilation in zip(self.window, strides, dilations, strict=True)
        }
        return [
            tuple(sliding.get(letter, loops[letter]) for letter in source),
            *(tuple(loops[letter] for letter in layout) for layout in (filter_, result)),
        ]


def _windowed(
    source: str, filter_: str, result: str, combiner: str | None = None, unsigned: bool = False
) -> NamedOp:
    window = "".join(letter for letter in source if letter in _SPATIAL)
    filter_ = (filter_ or window).translate(str.maketrans(_SPATIAL, _SPATIAL.upper()))
    return NamedOp((source, filter_, result), window, combiner, unsigned)


def _entries() -> Iterator[tuple[str, NamedOp]]:
    for name, layouts in _CONTRACTIONS.items():
        yield name, NamedOp(tuple(layouts.split(",")), unsigned="unsigned" in name)
    for rank in (1, 2, 3):
        yield f"conv_{rank}d", _windowed(_SPATIAL[-rank:], "", _SPATIAL[-rank:])
    for prefix, table in (("conv", _CONVOLUTIONS), ("depthwise_conv", _DEPTHWISE)):
        for layouts in table.split():
            source, filter_ = layouts.split("_")
            result = source.replace("c", "f") if "f" in filter_ else source + "m" * ("m" in filter_)
            op = _windowed(source, filter_, result)
            for quantized in ("", "_q"):
                yield f"{prefix}_{len(op.window)}d_{layouts}{quantized}", op
    for layout in ("nwc", "ncw", "nhwc", "nchw", "ndhwc"):
        for kind in ("sum", "max", "min", "max_unsigned", "min_unsigned"):
            combiner = {"sum": "add", "max": "max_signed", "min": "min_signed"}.get(kind, kind)
            yield f"pooling_{layout}_{kind}", _windowed(layout, "", layout, combiner, "_" in kind)


NAMED_OPS = {f"linalg.{name}": op for name, op in _entries()}
