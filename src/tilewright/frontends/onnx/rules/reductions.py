"""Reductions, scans and top-k."""

from collections.abc import Callable
from functools import partial

from tilewright.frontends.library import creation, movement, reductions, sorting
from tilewright.frontends.library.dtypes import FLOAT64
from tilewright.frontends.library.elementwise import log, sqrt
from tilewright.frontends.library.tensor import Tensor
from tilewright.frontends.onnx.node import Node, Rules

RULES = Rules()

Reduction = Callable[..., Tensor]
"""Takes a tensor, and `axes` and `keepdims` by name."""
_sum = partial(reductions.reduce, combiner="add")


def _in_floats(reduction: Reduction) -> Reduction:
    return lambda x, **how: reduction(x if x.is_float else x.astype(FLOAT64), **how)


# The last four have bodies too, but those round or overflow between their steps in f16.
_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": _sum,
    "ReduceProd": partial(reductions.reduce, combiner="mul"),
    "ReduceMax": partial(reductions.reduce, combiner="max"),
    "ReduceMin": partial(reductions.reduce, combiner="min"),
    "ReduceMean": reductions.mean,
    "ReduceSumSquare": lambda x, **how: _sum(x * x, **how),
    "ReduceL2": _in_floats(lambda x, **how: sqrt(_sum(x * x, **how))),
    "ReduceLogSum": _in_floats(lambda x, **how: log(_sum(x, **how))),
    "ReduceLogSumExp": _in_floats(reductions.log_sum_exp),
}


@RULES.add(*_REDUCTIONS)
def reduce(node: Node) -> Tensor:
    x = node[0]
    axes = node.ints(1) or ([] if node.get("noop_with_empty_axes") else range(x.rank))
    result = _REDUCTIONS[node.op](x.widened(), axes=axes, keepdims=bool(node.get("keepdims")))
    rounded = result.astype(x.dtype)
    if node.op == "ReduceSum" and result.dtype != x.dtype:
        node.scope.context.unrounded[rounded.value] = result
    return rounded


@RULES.add("ArgMax", "ArgMin")
def arg_extreme(node: Node) -> Tensor:
    keepdims, last = bool(node.get("keepdims")), bool(node.get("select_last_index"))
    return reductions.arg_extreme(node[0], node.get("axis"), node.op == "ArgMax", keepdims, last)[1]


def over_axis(node: Node, function: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Before opset 13, Softmax and its relatives work on all the axes from `axis` on."""
    x = node[0]
    axis = x.axis(node.get("axis"))
    if node.version >= 13:
        return function(x, axis)
    return function(movement.merge_axes(x, axis, x.rank), axis).reshape(x.shape)


@RULES.add("Hardmax")
def hardmax(node: Node) -> Tensor:
    def one_hot(x: Tensor, axis: int) -> Tensor:
        best = reductions.arg_extreme(x, axis, keepdims=True)[1]
        return creation.iota(x.builder, x.shape, axis).equal(best).astype(x.dtype)

    return over_axis(node, one_hot)


@RULES.add("CumSum", "CumProd")
def cumulate(node: Node) -> Tensor:
    (axis,), combiner = node.ints(1), "add" if node.op == "CumSum" else "mul"
    return sorting.scan(node[0], combiner, axis, node.get("exclusive"), node.get("reverse"))


@RULES.add("TopK")
def top_k(node: Node) -> tuple[Tensor, ...]:
    (k,) = node.sizes(1)
    return sorting.top_k(node[0], k, node.get("axis"), bool(node.get("largest", 1)))
