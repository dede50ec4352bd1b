"""Reductions, scans and sorts."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tilewright.frontends.library import normalization, reductions, sorting
from tilewright.frontends.library.dtypes import BOOL
from tilewright.frontends.library.elementwise import maximum
from tilewright.frontends.library.tensor import Tensor, elementwise, index
from tilewright.frontends.torch.call import Call, Rules
from tilewright.ir import dims

rule = Rules()
Axes = int | Sequence[int] | None


def _axes(x: Tensor, axes: Axes) -> list[int]:
    """An empty list means all of them, as None does."""
    listed = [axes] if isinstance(axes, int) else axes
    return [x.axis(axis) for axis in listed] if listed and x.rank else list(range(x.rank))


def _reduce(combiner: str, call: Call, x: Tensor, axes: Axes = None, *_: object) -> Tensor:
    """The result's shape says whether the axes are kept."""
    if combiner in ("and", "or") and axes == []:
        return x.astype(BOOL)
    x = x.astype(BOOL if combiner in ("and", "or") else call.dtype)
    return reductions.reduce(x, combiner, _axes(x, axes)).reshape(call.shape)


for _names, _combiner in {
    "sum prims.sum": "add",
    "prod": "mul",
    "amax max.default": "max",
    "amin min.default": "min",
    "all": "and",
    "any": "or",
}.items():
    rule(_names)(partial(_reduce, _combiner))


@rule("mean")
def _mean(call: Call, x: Tensor, axes: Axes = None, *_: object) -> Tensor:
    return reductions.mean(x.astype(call.dtype), _axes(x, axes)).reshape(call.shape)


def _moments(call: Call, x: Tensor, axes: Axes, correction: float | None) -> list[Tensor]:
    reduced = _axes(x, axes)
    centred, mean, _ = normalization.moments(x, reduced)
    count, lost = dims.product(x.shape[a] for a in reduced), 1 if correction is None else correction
    variance = elementwise(
        lambda total: total / maximum(index(total.builder, count, total.dtype) - lost, 0),
        reductions.reduce(centred * centred, "add", reduced),
    )
    return [variance.reshape(call.shape), mean.reshape(call.shape)]


@rule("var_mean.correction")
def _variance_and_mean(call: Call, x: Tensor, axes: Axes) -> list[Tensor]:
    return _moments(call, x, axes, call.keywords["correction"])


rule("var.correction")(lambda *given: _variance_and_mean(*given)[0])
rule("prims.var")(lambda *given: _moments(*given)[0])


def _extreme(largest: bool, call: Call, x: Tensor, axis: int | None, _: bool) -> list[Tensor]:
    if axis is None or x.rank == 0:
        x, axis = x.reshape((x.size,)), 0
    return [y.reshape(call.shape) for y in reductions.arg_extreme(x, axis, largest)]


rule["max.dim"], rule["min.dim"] = partial(_extreme, True), partial(_extreme, False)
rule["argmax"] = lambda *given: _extreme(True, *given)[1]
rule["argmin"] = lambda *given: _extreme(False, *given)[1]


def _along(call: Call, function: Any, x: Tensor) -> Any:
    """An op along one axis treats a tensor of rank 0 as a vector."""
    result = function(x if x.rank else x.reshape((1,)))
    if isinstance(result, Tensor):
        return result.reshape(call.shape)
    return [y.reshape(call.shape) for y in result]


def _scan(combiner: str, call: Call, x: Tensor, axis: int) -> Any:
    return _along(call, lambda y: sorting.scan(y, combiner, axis), x.astype(call.dtype))


rule["cumsum"], rule["cumprod"] = partial(_scan, "add"), partial(_scan, "mul")


@rule("topk")
def _top_k(call: Call, x: Tensor, k: dims.Dim, axis: int, largest: bool, _: bool) -> Any:
    return _along(call, lambda y: sorting.top_k(y, k, axis, largest), x)


@rule("sort")
def _sort(call: Call, x: Tensor, *given: Any) -> Any:
    axis, descending = given or (call.keywords["dim"], call.keywords["descending"])
    return _along(call, lambda y: sorting.sort(y, axis, descending), x)


@rule("_softmax")
def _softmax(call: Call, x: Tensor, axis: int, _: bool) -> Any:
    return _along(call, lambda y: normalization.softmax(y, axis), x.astype(call.dtype))


@rule("_log_softmax")
def _log_softmax(call: Call, x: Tensor, axis: int, _: bool) -> Any:
    return _along(call, lambda y: normalization.log_softmax(y, axis), x.astype(call.dtype))


@rule("_assert_async")
def _assert(_: Call, holds: Tensor, message: str = "an assertion failed") -> None:
    reductions.require_all(holds.astype(BOOL), message)
