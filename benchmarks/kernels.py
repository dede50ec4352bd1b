"""Kernels, each written once over a namespace `xp`. All operands are inputs."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.namespaces import for_torch
from benchmarks.workload import Workload, as_module, random_inputs


def kernel(
    name: str,
    title: str,
    formula: Callable[..., Any],
    *shapes: tuple[int, ...],
    dtype: Any = np.float32,
    flops: int | None = None,
) -> Workload:
    """The inputs are named as the formula's parameters, after `xp`."""
    names = list(inspect.signature(formula).parameters)[1:]
    return Workload(
        f"kernels/{name}",
        title,
        partial(random_inputs, dict(zip(names, shapes, strict=True)), dtype),
        lambda: as_module(partial(formula, for_torch())),
        formula,
        flops=flops,
    )


def _matmul(name: str, m: int, k: int, n: int) -> Workload:
    return kernel(name, f"matmul {m}×{k}×{n}", lambda xp, a, b: a @ b, (m, k), (k, n))


def _layer_norm(xp: Any, x: Any, scale: Any, bias: Any) -> Any:
    centred = x - xp.sum(x, axis=-1, keepdims=True) / x.shape[-1]
    variance = xp.sum(centred * centred, axis=-1, keepdims=True) / x.shape[-1]
    return centred / xp.sqrt(variance + 1e-5) * scale + bias


def _rms_norm(xp: Any, x: Any, scale: Any) -> Any:
    return x / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-6) * scale


def _log_sum_exp(xp: Any, x: Any) -> Any:
    peak = xp.amax(x, axis=-1, keepdims=True)
    return xp.log(xp.sum(xp.exp(x - peak), axis=-1, keepdims=True)) + peak


def _column_variance(xp: Any, x: Any) -> Any:
    centred = x - xp.mean(x, axis=0, keepdims=True)
    return xp.mean(centred * centred, axis=0)


def _attention(xp: Any, q: Any, k: Any, v: Any) -> Any:
    return xp.softmax(q @ xp.swapaxes(k, -1, -2) / q.shape[-1] ** 0.5, -1) @ v


def _sum(axis: int | tuple[int, ...] | None) -> Callable[..., Any]:
    return lambda xp, x: xp.sum(x, axis=axis)


def _softmax(axis: int) -> Callable[..., Any]:
    return lambda xp, x: xp.softmax(x, axis)


def _top(k: int) -> Callable[..., Any]:
    return lambda xp, x: xp.top_k(x, k)


M = 2**20

# fmt: off
KERNELS = (
    kernel("sum", "sum of 2^20", _sum(None), (M,)),
    kernel("row_sums", "row sums, 2048×1000", _sum(1), (2048, 1000)),
    kernel("column_sums", "column sums, 2048×1000", _sum(0), (2048, 1000)),
    kernel("softmax", "softmax, 1024×1000", _softmax(1), (1024, 1000)),
    kernel("layer_norm", "layer norm in sums, 1024×768", _layer_norm, (1024, 768), (768,), (768,)),
    kernel("elementwise", "exp(−x²)·tanh(y) + x, 2^20",
           lambda xp, x, y: xp.exp(-x * x) * xp.tanh(y) + x, (M,), (M,)),
    kernel("argmax", "argmax, 32×50257", lambda xp, x: xp.argmax(x, axis=1), (32, 50257)),
    kernel("top10", "top-10 of 2^20", _top(10), (M,)),
    kernel("top50", "top-50, 32×50257", _top(50), (32, 50257)),
    _matmul("matmul", 1024, 1024, 1024),
    _matmul("deep_matmul", 8, 65536, 16),
    _matmul("matvec", 1, 2048, 2048),
    kernel("tiny_mlp", "softmax(tanh(x·A)·B), 1×64→128→10",
           lambda xp, x, a, b: xp.softmax(xp.tanh(x @ a) @ b, 1), (1, 64), (64, 128), (128, 10)),
)

UNTUNED_KERNELS = (
    kernel("short_rows", "row sums, 300007×3", _sum(1), (300007, 3)),
    kernel("long_rows", "row max, 3×700001", lambda xp, x: xp.amax(x, axis=1), (3, 700001)),
    kernel("narrow_columns", "column sums, 200003×5", _sum(0), (200003, 5)),
    kernel("middle_axis", "min over the middle of 37×411×67",
           lambda xp, x: xp.amin(x, axis=1), (37, 411, 67)),
    kernel("outer_axes", "sum over N, H and W of 9×83×29×31", _sum((0, 2, 3)), (9, 83, 29, 31)),
    kernel("dot", "dot product of 1,500,007",
           lambda xp, x, y: xp.sum(x * y), (1500007,), (1500007,)),
    kernel("row_norms", "row norms, 4099×301",
           lambda xp, x: xp.sqrt(xp.sum(x * x, axis=1)), (4099, 301)),
    kernel("variance", "column variance, 3001×257", _column_variance, (3001, 257)),
    kernel("log_sum_exp", "log-sum-exp, 19×32003", _log_sum_exp, (19, 32003)),
    kernel("short_softmax", "softmax, 50021×7", _softmax(1), (50021, 7)),
    kernel("channel_softmax", "softmax over C of 2×21×129×131", _softmax(1), (2, 21, 129, 131)),
    kernel("log_softmax", "log-softmax, 1×500009", lambda xp, x: xp.log_softmax(x, 1), (1, 500009)),
    kernel("rms_norm", "RMS norm, 3×211×1153", _rms_norm, (3, 211, 1153), (1153,)),
    kernel("gelu", "GELU with bias, 389×1531",
           lambda xp, x, b: 0.5 * (x + b) * (1 + xp.erf((x + b) * 0.5**0.5)), (389, 1531), (1531,)),
    kernel("swiglu", "x·sigmoid(x)·y, 777×1009",
           lambda xp, x, y: x * xp.sigmoid(x) * y, (777, 1009), (777, 1009)),
    kernel("softplus", "softplus, 600011",
           lambda xp, x: xp.relu(x) + xp.log1p(xp.exp(-xp.abs(x))), (600011,)),
    kernel("rotation", "x·cos(t) + y·sin(t), 400009",
           lambda xp, x, y, t: x * xp.cos(t) + y * xp.sin(t), (400009,), (400009,), (400009,)),
    kernel("transpose_add", "xᵀ + y, 1013×907",
           lambda xp, x, y: xp.dense(x.T + y), (907, 1013), (1013, 907)),
    kernel("channels_last", "NCHW to NHWC, 3×45×61×67",
           lambda xp, x: xp.dense(xp.einsum("nchw->nhwc", x)), (3, 45, 61, 67)),
    kernel("column_argmin", "argmin of columns, 5003×211",
           lambda xp, x: xp.argmin(x, axis=0), (5003, 211)),
    kernel("short_argmax", "argmax, 100003×10", lambda xp, x: xp.argmax(x, axis=1), (100003, 10)),
    kernel("top3", "top-3, 4001×129", _top(3), (4001, 129)),
    kernel("top200", "top-200, 5×150001", _top(200), (5, 150001)),
    _matmul("odd_matmul", 509, 383, 641),
    _matmul("shallow_matmul", 3001, 7, 301),
    _matmul("column_matvec", 3001, 1201, 1),
    kernel("matmul_nt", "A·Bᵀ, 5×1537×1999", lambda xp, a, b: a @ b.T, (5, 1537), (1999, 1537)),
    kernel("matmul_tn", "Aᵀ·B, 33×20011×47", lambda xp, a, b: a.T @ b, (20011, 33), (20011, 47)),
    kernel("tiny_batches", "20011 matmuls of 4×4×4",
           lambda xp, a, b: a @ b, (20011, 4, 4), (20011, 4, 4)),
    kernel("small_batches", "301 matmuls of 17×23×19",
           lambda xp, a, b: a @ b, (301, 17, 23), (301, 23, 19)),
    kernel("max_plus", "max-plus product, 201×157×211",
           lambda xp, a, b: xp.amax(a[:, :, None] + b[None], axis=1), (201, 157), (157, 211),
           flops=2 * 201 * 157 * 211),
    kernel("l1_distance", "L1 distances, 251×97×307",
           lambda xp, a, b: xp.sum(xp.abs(a[:, None] - b[None]), axis=2), (251, 97), (307, 97),
           flops=3 * 251 * 97 * 307),
    kernel("best_match", "row max of A·Bᵀ, 401×65×3001",
           lambda xp, a, b: xp.amax(a @ b.T, axis=1), (401, 65), (3001, 65)),
    kernel("attention", "attention, 6 heads of 331×48", _attention, *[(6, 331, 48)] * 3),
)

CALL = kernel("call", "the call alone: 2x + y of 1", lambda xp, x, y: 2 * x + y, (1,), (1,))
# fmt: on

SWEEP = (
    CALL,
    *(kernel(f"sum_1e{p}", f"sum of 10^{p}", _sum(None), (10**p,)) for p in range(3, 9)),
    *(
        kernel(f"axpy_1e{p}", f"2x + y of 10^{p}", lambda xp, x, y: 2 * x + y, (10**p,), (10**p,))
        for p in range(3, 9)
    ),
)

_TYPED: dict[str, tuple[str, Callable[..., Any]]] = {
    "product": ("x·y + x", lambda xp, x, y: x * y + x),
    "peak": ("row max of x + y", lambda xp, x, y: xp.amax(x + y, axis=1)),
}
_DTYPES = (np.float32, np.float64, np.float16, ml_dtypes.bfloat16, np.int8, np.int32, np.int64)
ELEMENT_TYPES = tuple(
    kernel(f"{name}_{dtype}", f"{title}, 1024×1000, {dtype}", f, *[(1024, 1000)] * 2, dtype=dtype)
    for name, (title, f) in _TYPED.items()
    for dtype in map(np.dtype, _DTYPES)
)

BY_NAME = {workload.key: workload for workload in KERNELS}
DYNAMIC_KERNELS = tuple(
    replace(BY_NAME[name], name=f"kernels/dynamic_{name}", dynamic=inputs)
    for name, inputs in (
        ("column_sums", ("x",)),
        ("softmax", ("x",)),
        ("layer_norm", ("x",)),
        ("elementwise", ("x", "y")),
        ("top50", ("x",)),
        ("matmul", ("a",)),
    )
)
