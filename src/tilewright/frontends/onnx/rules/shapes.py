"""Ops that read, change or make shapes."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from tilewright.errors import ParseError
from tilewright.frontends.library import creation, movement
from tilewright.frontends.library.dtypes import FLOAT64, INT64
from tilewright.frontends.library.elementwise import ceil
from tilewright.frontends.library.reductions import require_all
from tilewright.frontends.library.sizes import require_at_most
from tilewright.frontends.library.tensor import Tensor, compute, index, where
from tilewright.frontends.onnx.node import Node, Rules
from tilewright.frontends.onnx.scope import is_data
from tilewright.ir import dims
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS

RULES = Rules()

# Exporters write the largest i64, or a number near it, for "to the end".
_UNBOUNDED = 2**62
_LONGEST_STEP = 2**40

RULES["Size"] = lambda node: creation.from_dims(node.builder, [node[0].size]).reshape(())
RULES["Concat"] = lambda node: movement.concat(node.tensors(), node.get("axis"))
RULES["Unsqueeze"] = lambda node: movement.unsqueeze(node[0], node.ints(1))
RULES["Expand"] = lambda node: movement.expand(node[0], node.sizes(1))
RULES["Tile"] = lambda node: movement.tile(node[0], node.sizes(1))


def _is_negative(dim: Dim) -> Dim:
    """1 or 0, as an expression."""
    return -dims.maximum(-1, dims.minimum(dim, 0))


@RULES.add("Shape")
def shape(node: Node) -> Tensor:
    return creation.from_dims(node.builder, node[0].shape[node.get("start") : node.get("end")])


@RULES.add("Transpose")
def transpose(node: Node) -> Tensor:
    order = node.get("perm", range(node[0].rank)[::-1])
    result, dequantized = node[0].transpose(order), node.scope.context.dequantized
    # PyTorch's quantized exports transpose their weights between DequantizeLinear and MatMul.
    if parts := dequantized.get(node[0].value):
        dequantized[result.value] = parts.map(lambda x: x.within(node.builder).transpose(order))
    return result


@RULES.add("Reshape")
def reshape(node: Node) -> Tensor:
    x, wanted = node[0], node.dims(1)
    if sum(size == -1 for size in wanted) > 1:
        raise ParseError(f"the shape {wanted} has more than one -1")
    copied = () if node.get("allowzero") else x.shape
    wanted = [copied[i] if n == 0 and i < len(copied) else n for i, n in enumerate(wanted)]
    for axis, (size, old) in enumerate(zip(wanted, copied, strict=False)):
        # To let every computed size turn into another would hide which sizes are equal.
        if not isinstance(size, int) and not is_data(size) and not dims.at_most(old, size):
            message = (
                f"the size computed for axis {axis} is not positive, and so stands for another; "
                "compile with these shapes fixed"
            )
            node.builder.require("sle", dims.minimum(old, 1), size, message)
    if any(map(is_data, wanted)):
        wanted = _resolved_at_run_time(node, wanted, copied)
    elif -1 in wanted:
        rest = _quotient(x.shape, [size for size in wanted if size != -1])
        wanted[wanted.index(-1)] = rest
    return movement.checked_reshape(x, [node.scope.size(size) for size in wanted])


def _resolved_at_run_time(node: Node, wanted: Sequence[Dim], copied: Sequence[Dim]) -> list[Dim]:
    """A shape in which any size that is data may turn out to be 0 or -1."""
    sizes = [index(node.builder, size) for size in wanted]
    for axis, old in enumerate(copied[: len(sizes)]):
        sizes[axis] = where(sizes[axis].equal(0), index(node.builder, old), sizes[axis])
    rest = index(node.builder, node[0].size) / reduce(Tensor.__mul__, map(abs, sizes))
    return [
        node.scope.elements(
            creation.full(node.builder, (), where(size.equal(-1), rest, size), INT64)
        )[0]
        if is_data(given) or given == -1
        else given
        for given, size in zip(wanted, sizes, strict=True)
    ]


def _quotient(above: Sequence[Dim], below: Sequence[Dim]) -> Dim:
    """The quotient of two products, with their common factors cancelled first."""
    numerators, denominators = list(above), []
    for size in below:
        if size in numerators:
            numerators.remove(size)
        else:
            denominators.append(size)
    return dims.product(numerators) // dims.product(denominators)


@RULES.add("Flatten")
def flatten(node: Node) -> Tensor:
    x, axis = node[0], node.get("axis")
    axis = axis if axis == x.rank else x.axis(axis)
    return x.reshape((dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@RULES.add("Squeeze")
def squeeze(node: Node) -> Tensor:
    x, axes = node[0], node.ints(1)
    if not axes:
        if any(not isinstance(size, int) and not dims.at_most(2, size) for size in x.shape):
            raise node.scope.needs(x, "which axes have size 1", shape_only=True)
        axes = [axis for axis, size in enumerate(x.shape) if size == 1]
    return movement.squeeze(x, axes)


def _from_start(position: Dim, size: Dim) -> Dim:
    return position + _is_negative(position) * size


def _slice_axis(size: Dim, start: Dim, end: Dim, backward: bool) -> tuple[Dim, Dim]:
    """The first position and how far the slice reaches from it, which may be negative."""

    def clamp(position: Dim, low: int, high: Dim) -> Dim:
        if isinstance(position, int) and abs(position) >= _UNBOUNDED:
            return high if position > 0 else low
        if dims.at_most(position, -1):
            return dims.maximum(position + size, low)
        return dims.minimum(dims.maximum(_from_start(position, size), low), high)

    if backward:
        first = dims.minimum(clamp(start, 0, size - 1), size - 1)
        span = first - clamp(end, -1, size - 1)
    else:
        # Clamping the start would not change the count, only make it harder to read.
        plain = not isinstance(size, int) and not is_data(start) and dims.at_most(0, start)
        first = start if plain and dims.bounds(start)[0] < _UNBOUNDED else clamp(start, 0, size)
        span = clamp(end, 0, size) - first
    return first, span


@RULES.add("Slice")
def slice_(node: Node) -> Tensor:
    x, starts, ends = node[0], node.dims(1), node.dims(2)
    axes = movement.distinct_axes(node.ints(3, range(len(starts))), x.rank)
    offsets: list[Dim] = [0] * x.rank
    strides: list[Dim] = [1] * x.rank
    sizes = list(x.shape)
    steps = node.dims(4, [1] * len(axes))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if isinstance(step, int):
            step = max(-_LONGEST_STEP, min(step, _LONGEST_STEP))
        length, backward = dims.maximum(step, -step), _is_negative(step)
        require_at_most(node.builder, 1, length, "a step is 0")
        down, up = (_slice_axis(sizes[axis], start, end, way) for way in (True, False))
        offsets[axis], span = (
            a * backward + b * (1 - backward) for a, b in zip(down, up, strict=True)
        )
        sizes[axis] = node.scope.size(dims.ceildiv(dims.maximum(span, 0), length))
        strides[axis] = step
    if 0 in sizes:
        return creation.full(node.builder, sizes, 0, x.dtype)
    return movement.strided_slice(x, offsets, sizes, strides)


@RULES.add("Split")
def split(node: Node) -> tuple[Tensor, ...]:
    x, count = node[0], len(node.outputs)
    axis = x.axis(node.get("axis"))
    if (given := node.optional(1)) is not None and given.size != 0:
        sizes = node.sizes(1)
    elif node.version < 18:
        sizes = [x.shape[axis] // count] * count
    else:
        part = dims.ceildiv(x.shape[axis], count)
        sizes = [part] * (count - 1) + [node.scope.size(x.shape[axis] - part * (count - 1))]
    return tuple(movement.split(x, axis, sizes))


@RULES.add("ConstantOfShape")
def constant_of_shape(node: Node) -> Tensor:
    value = node.get("value", np.zeros(1, np.float32))
    return creation.full(node.builder, node.sizes(0), value.reshape(()), value.dtype)


@RULES.add("EyeLike")
def eye_like(node: Node) -> Tensor:
    (rows, columns), dtype = node[0].shape, node.dtype("dtype", node[0].dtype)
    offset = LOOPS[1] - LOOPS[0]
    return compute(
        node.builder,
        (rows, columns),
        [],
        lambda b: index(b, offset).equal(node.get("k")).astype(dtype),
    )


@RULES.add("Range")
def range_(node: Node) -> Tensor:
    start, limit, delta = (node[i].reshape(()).widened() for i in range(3))
    steps = None if start.is_float else node.scope.known(delta)
    if steps is not None and (step := int(steps)):
        span = (node.dim(1) - node.dim(0)) * (1 if step > 0 else -1)
        count = dims.ceildiv(dims.maximum(span, 0), abs(step))
    else:
        require_all(delta.unequal(0), "the step is 0")
        low, high, stride = (x if x.is_float else x.astype(FLOAT64) for x in (start, limit, delta))
        (count,) = node.scope.elements(ceil((high - low) / stride).astype(INT64))
        count = dims.maximum(count, 0)
    positions = creation.iota(node.builder, (node.scope.size(count),), 0, start.dtype)
    return (start + positions * delta).astype(node[0].dtype)
