"""Ops that make tensors or move their elements, static and dynamic."""

from collections.abc import Sequence

import numpy as np

from tilewright.errors import ParseError
from tilewright.frontends.library import creation, movement
from tilewright.frontends.library.dtypes import INT64
from tilewright.frontends.library.sizes import may_stretch, require_at_most, require_equal
from tilewright.frontends.library.tensor import Tensor, index, scalar
from tilewright.frontends.stablehlo.scope import Rules, Site, as_tensor, lowered
from tilewright.ir import dims
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS
from tilewright.ir.tensor import Concat

rule = Rules()
_MOST_PARTS = 4096


@rule("constant chlo.constant arith.constant")
def _constant(site: Site) -> Tensor:
    array = np.asarray(site["value"], site.node.result.dtype)
    if array.ndim == 0:
        return scalar(site.builder, array, array.dtype)
    if not any(array.strides) and array.size:
        return creation.full(site.builder, array.shape, array.flat[0], array.dtype)
    weights = site.scope.weights
    return creation.constant(site.builder, array, weights.setdefault(site.node, f"w{len(weights)}"))


@rule("chlo.constant_like")
def _constant_like(site: Site) -> Tensor:
    return creation.full(site.builder, site.x.shape, site["value"], site.node.result.dtype)


@rule("iota dynamic_iota")
def _iota(site: Site) -> Tensor:
    shape = site.shape(site.x) if site.items else site.static_shape()
    return creation.iota(site.builder, shape, site["iota_dimension"], site.node.result.dtype)


@rule("replica_id partition_id")
def _only_process(site: Site) -> Tensor:
    return scalar(site.builder, 0, site.node.result.dtype)


def _result_shape(site: Site) -> list[Dim]:
    """From the second operand, if there is one and the type leaves a size open."""
    if len(site.items) > 1 and None in site.node.result.shape:
        pairs = zip(site.shape(site.operands[1]), site.node.result.shape, strict=True)
        return [given if fixed is None else fixed for given, fixed in pairs]
    return site.static_shape()


def _broadcast(x: Tensor, shape: Sequence[Dim], axes: Sequence[int]) -> Tensor:
    if x.rank == 0:
        return creation.full(x.builder, shape, lowered(x), x.dtype) if shape else x
    sizes = [size if size == 1 else shape[axis] for size, axis in zip(x.shape, axes, strict=True)]
    if any(may_stretch(a, b) for a, b in zip(x.shape, sizes, strict=True)):
        x = movement.broadcast_to(x, sizes)
    for size, wanted in zip(x.shape, sizes, strict=True):
        require_equal(x.builder, size, wanted, "sizes that broadcast")
    if list(axes) == sorted(axes) and dims.product(sizes) == dims.product(shape):
        return x.reshape(shape)
    indices = [LOOPS[axis] if n == shape[axis] else 0 for n, axis in zip(sizes, axes, strict=True)]
    return movement.remap(x.reshape(sizes), shape, indices)


@rule("broadcast_in_dim dynamic_broadcast_in_dim")
def _broadcast_in_dim(site: Site) -> Tensor:
    return _broadcast(site.operands[0], _result_shape(site), site["broadcast_dimensions"])


@rule("broadcast")
def _broadcast_leading(site: Site) -> Tensor:
    x, sizes = site.operands[0], site["broadcast_sizes"]
    return _broadcast(x, (*sizes, *x.shape), range(len(sizes), len(sizes) + x.rank))


@rule("reshape dynamic_reshape")
def _reshape(site: Site) -> Tensor:
    x, shape = site.operands[0], _result_shape(site)
    if x.rank == 0:
        return _broadcast(x, shape, ())
    return movement.checked_reshape(x, shape)


@rule("transpose")
def _transpose(site: Site) -> Tensor:
    return site.operands[0].transpose(site["permutation"])


@rule("reverse")
def _reverse(site: Site) -> Tensor:
    return movement.flip(site.x, site["dimensions"])


@rule("concatenate")
def _concatenate(site: Site) -> Tensor:
    """JAX spells a long concatenation as a tree of short ones, each of which would copy."""
    axis, parts = site["dimension"], site.tensors
    ops = (x.value.op for x in parts)
    nested = {op.result: op.operands for op in ops if isinstance(op, Concat) and op.axis == axis}
    if len(nested) > 1:
        pieces = [x.with_value(value) for x in parts for value in nested.get(x.value, [x.value])]
        parts = pieces if len(pieces) <= _MOST_PARTS else parts
    return movement.concat(parts, axis)


def _parameters(site: Site, skipped: int, *names: str) -> list[Sequence[Dim]]:
    """Vectors that the static form of an op has as attributes, and the dynamic as operands."""
    if operands := site.operands[skipped:]:
        return [site.integers(operand) for operand in operands]
    return [site[name] for name in names]


@rule("slice real_dynamic_slice")
def _slice(site: Site) -> Tensor:
    starts, limits, strides = _parameters(site, 1, "start_indices", "limit_indices", "strides")
    x, sizes = site.x, []
    for start, limit, stride, size in zip(starts, limits, strides, x.shape, strict=True):
        for left, right in ((0, start), (start, limit), (limit, size), (1, stride)):
            require_at_most(site.builder, left, right, "the slice is out of bounds")
        sizes.append(site.scope.shapes.size(site.builder, dims.ceildiv(limit - start, stride)))
    return movement.strided_slice(x, starts, sizes, strides)


@rule("pad dynamic_pad")
def _pad(site: Site) -> Tensor:
    names = ("edge_padding_low", "edge_padding_high", "interior_padding")
    low, high, interior = _parameters(site, 2, *names)
    filler = lowered(site.operands[1])
    for amount in interior:
        require_at_most(site.builder, 0, amount, "the interior padding is negative")
    spaced = movement.dilate(site.x, [amount + 1 for amount in interior], filler)
    return movement.pad(spaced, low, high, filler)


@rule("get_dimension_size")
def _get_dimension_size(site: Site) -> Tensor:
    return index(site.builder, site.x.shape[site["dimension"]], site.node.result.dtype)


@rule("set_dimension_size")
def _set_dimension_size(site: Site) -> Tensor:
    x, axis, (size,) = site.x, site["dimension"], site.shape(site.operands[1])
    return movement.pad_axis(x, axis, 0, size - x.shape[axis])


@rule("shape.shape_of")
def _shape_of(site: Site) -> Tensor:
    return creation.from_dims(site.builder, site.x.shape)


@rule("tensor.dim")
def _dim(site: Site) -> Tensor:
    (axis,) = site.integers(site.operands[1])
    if not isinstance(axis, int):
        raise ParseError("the axis must be a constant")
    return index(site.builder, site.x.shape[site.x.axis(axis)], INT64)


@rule("tensor.from_elements")
def _from_elements(site: Site) -> Tensor:
    return movement.stack(site.tensors, 0).reshape(site.static_shape())


@rule("tensor.extract")
def _extract(site: Site) -> Tensor:
    source, *indices = site.operands
    return as_tensor(source).at(*map(lowered, indices))
