"""Reductions over axes."""

from collections.abc import Callable, Iterable, Sequence

from tilewright.frontends.library import dtypes
from tilewright.frontends.library.creation import full
from tilewright.frontends.library.dtypes import INT64, DType
from tilewright.frontends.library.elementwise import exp, is_nan, log
from tilewright.frontends.library.sizes import placed
from tilewright.frontends.library.tensor import (
    Inputs,
    Tensor,
    elementwise,
    index,
    primitive,
    where,
)
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.control import Assert
from tilewright.ir.core import Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, Map, identity, projection


def accumulate(
    extents: Sequence[Dim],
    inputs: Inputs,
    inits: Sequence[Tensor],
    result_map: Map,
    body: Callable[..., Sequence[Tensor]],
) -> list[Tensor]:
    """A generic that reduces into `inits`. `body` takes the inputs' elements, then theirs."""
    operands = [*(x for x, _ in inputs), *inits]

    def build(inner: Builder, *values: Value) -> list[Value]:
        arguments = (Tensor(inner, v, x.dtype) for v, x in zip(values, operands, strict=True))
        return [result.value for result in body(*arguments)]

    pairs = [(x.value, indices) for x, indices in inputs]
    results = inits[0].builder.generic(
        pairs, [(x.value, result_map) for x in inits], build, extents
    )
    return [x.with_value(result) for x, result in zip(inits, results, strict=True)]


def combine(
    extents: Sequence[Dim], x: Tensor, indices: Map, kept: Sequence[int], combiner: str
) -> Tensor:
    """Reduce `x[indices]` over all loops but `kept`. Sums and products of 16-bit floats are f32."""
    dtype = dtypes.accumulator(x.dtype) if combiner in ("add", "mul") else x.dtype
    init = full(x.builder, [extents[i] for i in kept], dtypes.identity_of(combiner, dtype), dtype)
    return accumulate(
        extents,
        [(x, indices)],
        [init],
        projection(kept),
        lambda element, out: [primitive(combiner, out, element.astype(dtype))],
    )[0]


def _kept(x: Tensor, axes: Iterable[int] | None) -> list[int]:
    reduced = range(x.rank) if axes is None else {x.axis(axis) for axis in axes}
    return [axis for axis in range(x.rank) if axis not in reduced]


def _with_unit_axes(result: Tensor, x: Tensor, kept: Sequence[int]) -> Tensor:
    return result.reshape(size if axis in kept else 1 for axis, size in enumerate(x.shape))


def reduce(
    x: Tensor, combiner: str, axes: Iterable[int] | None = None, keepdims: bool = False
) -> Tensor:
    """`combiner` is add, mul, max, min, and, or, or xor. `axes` of None are all of them."""
    kept = _kept(x, axes)
    if len(kept) == x.rank:
        return x
    result = combine(x.shape, x, identity(x.rank), kept, combiner).astype(x.dtype)
    return _with_unit_axes(result, x, kept) if keepdims else result


def mean(x: Tensor, axes: Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
    kept = _kept(x, axes)
    count = dims.product(size for axis, size in enumerate(x.shape) if axis not in kept)
    sums = reduce(x.widened(), "add", axes, keepdims)
    return elementwise(lambda s: (s / index(s.builder, count, s.dtype)).astype(x.dtype), sums)


def log_sum_exp(x: Tensor, axes: Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
    wide = x.widened()
    peak = reduce(wide, "max", axes, keepdims=True)
    peak = elementwise(lambda p: where(abs(p) < float("inf"), p, 0), peak)
    sums = reduce(exp(wide - peak), "add", axes, keepdims)
    return (log(sums) + peak.reshape(sums.shape)).astype(x.dtype)


def precedes(a: Tensor, b: Tensor, largest: bool, nan_first: bool) -> Tensor:
    """Whether `a` comes strictly before `b`, when the largest or the smallest come first."""
    ahead = a > b if largest else a < b
    if not a.is_float:
        return ahead
    return ahead | (is_nan(a) & b.equal(b) if nan_first else is_nan(b) & a.equal(a))


def arg_extreme(
    x: Tensor,
    axis: int,
    largest: bool = True,
    keepdims: bool = False,
    last: bool = False,
    dtype: DType = INT64,
) -> tuple[Tensor, Tensor]:
    """The extreme values along an axis and their positions: the first of ties, and NaN wins."""
    axis, kept = x.axis(axis), _kept(x, [axis])
    shape = [x.shape[i] for i in kept]
    start = dtypes.identity_of("max" if largest else "min", x.dtype)

    def body(element: Tensor, best: Tensor, place: Tensor) -> list[Tensor]:
        if last:
            wins = ~precedes(best, element, largest, nan_first=True)
        else:
            wins = precedes(element, best, largest, nan_first=True)
        here = index(element.builder, LOOPS[axis], dtype)
        return [where(wins, element, best), where(wins, here, place)]

    inits = [full(x.builder, shape, start, x.dtype), full(x.builder, shape, 0, dtype)]
    values, places = accumulate(x.shape, [(x, identity(x.rank))], inits, projection(kept), body)
    if keepdims:
        return _with_unit_axes(values, x, kept), _with_unit_axes(places, x, kept)
    return values, places


def require_all(condition: Tensor, message: str) -> None:
    """Stop the run with a `RunError` unless every element holds."""
    builder = condition.builder
    builder.emit(Assert, (reduce(condition, "and").at().value,), (), placed(builder, message))
