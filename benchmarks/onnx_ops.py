"""One ONNX op of each family, at a size that a real model gives it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workload import OPSET, Workload, cached
from tilewright.ir.types import Array


@dataclass(frozen=True)
class _Random:
    """An input or a weight: floats between the bounds, or integers if a dtype is given."""

    shape: tuple[int, ...]
    low: float = -1
    high: float = 1
    dtype: Any = np.float32
    is_weight: bool = False
    is_distinct: bool = False

    def draw(self, seed: int) -> Array:
        rng = np.random.default_rng(seed)
        if self.is_distinct:
            return rng.choice(np.arange(self.low, self.high, dtype=self.dtype), self.shape, False)
        numbers = rng.uniform(self.low, self.high, self.shape)
        return np.asarray(numbers if self.dtype is np.float32 else np.floor(numbers), self.dtype)


def _x(*shape: int, **how: Any) -> _Random:
    return _Random(shape, **how)


def _w(*shape: int, **how: Any) -> _Random:
    return _Random(shape, **{"low": -0.1, "high": 0.1, "is_weight": True, **how})


def _ids(limit: int, *shape: int) -> _Random:
    return _Random(shape, 0, limit, np.int64)


def _op(name: str, op: str, *operands: Any, outputs: int = 1, **attributes: Any) -> Workload:
    """An operand that is not `_Random` is a constant, or absent if it is None."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]

    def arrays(weights: bool) -> dict[str, Array]:
        return {
            names[i]: x.draw(i) if isinstance(x, _Random) else np.asarray(x)
            for i, x in enumerate(operands)
            if x is not None and weights == (not isinstance(x, _Random) or x.is_weight)
        }

    def write(path: Path) -> None:
        import onnx

        from tilewright.onnx.backend import model_of

        node = onnx.helper.make_node(op, names, [f"y{i}" for i in range(outputs)], **attributes)
        onnx.save(model_of(node, arrays(False), arrays(True), OPSET), path)

    shape = next(x.shape for x in operands if isinstance(x, _Random))
    title = f"{op}, {'×'.join(map(str, shape))}"
    source = partial(cached, f"ops/{name}.onnx", write)
    return Workload(f"ops/{name}", title, partial(arrays, False), source=source)


_f32: Callable[[Any], Array] = partial(np.array, dtype=np.float32)
_IMAGE, _TOKENS = _x(1, 64, 112, 112), _x(4, 128, 768)
_BYTES = {"low": 0, "high": 256, "dtype": np.uint8}
_SIGNED = {"low": -64, "high": 64, "dtype": np.int8}
_MICROSOFT: dict[str, Any] = {"domain": "com.microsoft"}

OPS = (
    _op("add", "Add", _TOKENS, _w(768)),
    _op("gelu", "Gelu", _TOKENS),
    _op("sin", "Sin", _TOKENS),
    _op("pow", "Pow", _x(4, 128, 768, low=0.1), _f32(1.5)),
    _op("where", "Where", _x(4, 128, 768, low=0, high=2, dtype=np.bool_), _TOKENS, _f32(0)),
    _op("cast", "Cast", _TOKENS, to=10),
    _op("mean", "ReduceMean", _IMAGE, [2, 3]),
    _op("argmax", "ArgMax", _x(1, 21, 256, 256), axis=1),
    _op("cumsum", "CumSum", _x(64, 4096), 1),
    _op("topk", "TopK", _x(8, 32000), [40], outputs=2),
    _op("softmax", "Softmax", _x(12, 256, 256)),
    _op("log_softmax", "LogSoftmax", _x(16, 32000)),
    _op("layer_norm", "LayerNormalization", _TOKENS, _w(768), _w(768)),
    _op("instance_norm", "InstanceNormalization", _IMAGE, _w(64), _w(64)),
    _op("lrn", "LRN", _x(1, 96, 55, 55), size=5),
    _op("gemm", "Gemm", _x(128, 768), _w(3072, 768), _w(3072), transB=1),
    _op("einsum", "Einsum", _x(2, 128, 12, 64), _x(2, 128, 12, 64), equation="bqhd,bkhd->bhqk"),
    _op("conv", "Conv", _x(1, 128, 56, 56), _w(128, 128, 3, 3), pads=[1] * 4),
    _op("conv1d", "Conv", _x(1, 128, 4000), _w(128, 128, 7), dilations=[3], pads=[9, 9]),
    _op("conv3d", "Conv", _x(1, 32, 16, 28, 28), _w(32, 32, 3, 3, 3), pads=[1] * 6),
    _op("depthwise", "Conv", _x(1, 144, 56, 56), _w(144, 1, 3, 3), group=144, pads=[1] * 4),
    _op(
        "deconv",
        "ConvTranspose",
        _x(1, 128, 32, 32),
        _w(128, 64, 4, 4),
        strides=[2, 2],
        pads=[1] * 4,
    ),
    _op("max_pool", "MaxPool", _IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    _op("average_pool", "AveragePool", _x(1, 192, 35, 35), kernel_shape=[3, 3], pads=[1] * 4),
    _op("transpose", "Transpose", _IMAGE, perm=[0, 2, 3, 1]),
    _op("concat", "Concat", _IMAGE, _IMAGE, axis=1),
    _op("slice", "Slice", _IMAGE, [0, 1], [112, 112], [2, 3], [2, 2]),
    _op("pad", "Pad", _IMAGE, [0, 0, 3, 3] * 2, mode="reflect"),
    _op("tile", "Tile", _x(1, 128, 768), [8, 1, 1]),
    _op("depth_to_space", "DepthToSpace", _IMAGE, blocksize=2, mode="CRD"),
    _op("gather", "Gather", _w(30000, 768), _ids(30000, 4, 128)),
    _op("gather_elements", "GatherElements", _x(512, 1024), _ids(1024, 512, 256), axis=1),
    _op(
        "scatter",
        "ScatterElements",
        _x(512, 1024),
        _ids(1024, 512, 64),
        _x(512, 64),
        axis=1,
        reduction="add",
    ),
    _op(
        "scatter_nd",
        "ScatterND",
        _x(4096, 256),
        # ONNX Runtime's threads race where an index repeats.
        _x(2048, 1, low=0, high=4096, dtype=np.int64, is_distinct=True),
        _x(2048, 256),
        reduction="add",
    ),
    _op("non_zero", "NonZero", _x(512, 512, low=0, high=2, dtype=np.bool_)),
    _op("unique", "Unique", _ids(5000, 50000), outputs=4),
    _op("nearest", "Resize", _x(1, 128, 40, 40), None, _f32([1, 1, 2, 2])),
    _op("bilinear", "Resize", _x(1, 64, 64, 64), None, None, [1, 64, 150, 150], mode="linear"),
    _op("grid_sample", "GridSample", _x(1, 32, 96, 96), _x(1, 96, 96, 2)),
    _op(
        "roi_align",
        "RoiAlign",
        _x(1, 256, 50, 50),
        _f32([[3, 5, 30, 41]] * 100),
        [0] * 100,
        output_height=7,
        output_width=7,
        sampling_ratio=2,
    ),
    _op(
        "nms",
        "NonMaxSuppression",
        _x(1, 2000, 4, low=0.1),
        _x(1, 10, 2000),
        [100],
        _f32([0.5]),
        _f32([0.3]),
        center_point_box=1,
    ),
    _op("lstm", "LSTM", _x(100, 8, 256), _w(1, 1024, 256), _w(1, 1024, 256), hidden_size=256),
    _op(
        "gru",
        "GRU",
        _x(100, 1, 256),
        _w(1, 768, 256),
        _w(1, 768, 256),
        hidden_size=256,
        linear_before_reset=1,
    ),
    _op("stft", "STFT", _x(1, 48000, 1), 128, _w(512, low=0, high=1)),
    _op("dft", "DFT", _x(64, 1024, 2)),
    _op("quantize", "QuantizeLinear", _TOKENS, _f32(0.01), np.uint8(128)),
    _op("dynamic_quantize", "DynamicQuantizeLinear", _TOKENS, outputs=3),
    _op(
        "matmul_integer",
        "MatMulInteger",
        _x(128, 768, **_BYTES),
        _w(768, 768, **_SIGNED),
        np.uint8(7),
    ),
    _op("attention", "MultiHeadAttention", *[_x(2, 256, 768)] * 3, num_heads=12, **_MICROSOFT),
    _op(
        "skip_layer_norm",
        "SkipLayerNormalization",
        _TOKENS,
        _TOKENS,
        _w(768),
        _w(768),
        **_MICROSOFT,
    ),
    _op(
        "rotary",
        "RotaryEmbedding",
        _TOKENS,
        _ids(512, 4, 128),
        _w(512, 32),
        _w(512, 32),
        **_MICROSOFT,
    ),
)
