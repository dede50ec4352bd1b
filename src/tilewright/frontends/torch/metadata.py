"""What tracing has recorded about a node: its dtype, its sizes and its strides."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np
import sympy
import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from tilewright.errors import UnsupportedError
from tilewright.frontends.library.dtypes import DType
from tilewright.ir import dims
from tilewright.ir.dims import Dim
from tilewright.ir.types import Array

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
DTYPES: dict[torch.dtype, DType] = {getattr(torch, name): np.dtype(name) for name in _NAMES.split()}
DTYPES[torch.bfloat16] = np.dtype(ml_dtypes.bfloat16)
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_OPERATIONS: dict[str, Any] = {
    "Add": lambda *terms: dims.total(terms),
    "Mul": lambda *factors: dims.product(factors),
    "FloorDiv": dims.floordiv,
    "CleanDiv": dims.floordiv,
    "CeilDiv": dims.ceildiv,
    "Mod": dims.mod,
    "PythonMod": dims.mod,
    "Max": dims.maximum,
    "Min": dims.minimum,
}


def example(node: Node) -> Any:
    """A tensor without data, a number, or several of these."""
    return node.meta.get("val")


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def dtype_of(tensor: torch.Tensor) -> DType:
    if tensor.device.type != "cpu" or tensor.layout != torch.strided:
        raise UnsupportedError(f"tensors of layout {tensor.layout} on {tensor.device}")
    if tensor.dtype not in DTYPES:
        raise UnsupportedError(f"tensors of {tensor.dtype}")
    return DTYPES[tensor.dtype]


def as_array(tensor: torch.Tensor) -> Array:
    """A view of the tensor's memory. `Tensor.numpy` would forbid resizing it ever after."""
    data = tensor.detach()
    data = data.view(torch.int16) if data.dtype == torch.bfloat16 else data
    return np.from_dlpack(data).view(DTYPES[tensor.dtype])


def expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, SYMBOLIC) else sympy.sympify(size)


def expressions_in(value: Any) -> Iterator[Any]:
    for leaf in pytree.tree_leaves(value):
        for size in leaf.shape if isinstance(leaf, torch.Tensor) else [leaf]:
            if isinstance(size, torch.SymInt):
                yield expression(size)


def is_polynomial(size: Any) -> bool:
    """Whether a `Dim` can spell this integer from its symbols."""
    if not isinstance(size, int | torch.SymInt):
        return False
    try:
        to_dim(expression(size), {s: dims.Symbol("s") for s in expression(size).free_symbols})
    except UnsupportedError:
        return False
    return True


def to_dim(expr: Any, known: dict[Any, Dim]) -> Dim:
    if expr.is_Integer:
        return int(expr)
    if expr in known:
        return known[expr]
    name = type(expr).__name__
    if name in ("Pow", "PowByNatural") and expr.args[1].is_Integer and expr.args[1] > 0:
        return dims.product([to_dim(expr.args[0], known)] * int(expr.args[1]))
    if name not in _OPERATIONS:
        raise UnsupportedError(f"the size {expr}")
    result: Dim = _OPERATIONS[name](*(to_dim(part, known) for part in expr.args))
    return result


def hint(size: Any) -> int:
    """The value that a size had when it was traced, or 2 if it depends on data."""
    found = size.node.hint if isinstance(size, torch.SymInt) else size
    return 2 if found is None else int(found)


def memory_order(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """The axes from the outermost in memory, if the elements have no gaps and no overlap."""
    sizes, strides = list(map(hint, tensor.shape)), list(map(hint, tensor.stride()))
    moving = [axis for axis, size in enumerate(sizes) if size != 1]
    ordered = sorted(moving, key=lambda axis: -strides[axis])
    span = reduce(lambda n, axis: n * sizes[axis] * (strides[axis] == n), reversed(ordered), 1)
    if not span:
        return None
    remaining = iter(ordered)
    return tuple(axis if size == 1 else next(remaining) for axis, size in enumerate(sizes))
