"""A model's inputs and outputs as it declares them, and the sizes that a caller fixes."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import onnx

from tilewright.errors import Error, InputError, UnsupportedError
from tilewright.frontends.library.dtypes import DType
from tilewright.frontends.onnx.limits import check_shape
from tilewright.frontends.onnx.loading import dtype_of
from tilewright.ir.dims import Dim, Symbol

Shapes: TypeAlias = Mapping[str, Any]
"""A shape for the name of an input, or a size for the name of a symbol.

A name in a shape leaves that size dynamic, as a symbol of that name.
"""


class Declared(NamedTuple):
    name: str
    shape: tuple[int | str, ...] | None
    """None if even the rank is unknown."""
    dtype: DType | None
    """None for an output that declares no type."""


class NeedsInputs(UnsupportedError):
    """A rank or an axis depends on the values, or on the shapes, of the inputs named here.

    The import succeeds once they are given, or asks for more.
    """

    def __init__(
        self, message: str, values: Sequence[str] = (), shapes: Sequence[str] = ()
    ) -> None:
        super().__init__(message)
        self.values, self.shapes = tuple(values), tuple(shapes)
        self.inputs: tuple[Declared, ...] = ()
        self.outputs: tuple[Declared, ...] = ()


def declare(info: onnx.ValueInfoProto, role: str) -> Declared:
    kind = info.type.WhichOneof("value")
    if kind is None and role == "output":
        return Declared(info.name, None, None)
    if kind != "tensor_type":
        found = (kind or "no_type").replace("_", " ")
        raise UnsupportedError(f"{role} {info.name!r} must be a tensor, but has {found}")
    type_ = info.type.tensor_type
    shape = tuple(_size(dim, f"{info.name}_{axis}") for axis, dim in enumerate(type_.shape.dim))
    try:
        check_shape([size if isinstance(size, int) else 1 for size in shape])
        dtype = dtype_of(type_.elem_type) if type_.elem_type or role == "input" else None
    except Error as error:
        raise type(error)(f"{role} {info.name!r}: {error}") from None
    return Declared(info.name, shape if type_.HasField("shape") else None, dtype)


def _size(dim: onnx.TensorShapeProto.Dimension, fallback: str) -> int | str:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    # Exporters write these for sizes that have nothing to do with each other.
    return fallback if dim.dim_param in ("", "?", "None", "-1") else str(dim.dim_param)


def declared_inputs(
    graph: onnx.GraphProto, overridden: Collection[str] = ()
) -> tuple[Declared, ...]:
    """The inputs that a caller must give: those without an initializer."""
    weights = {t.name for t in graph.initializer} | {
        t.values.name for t in graph.sparse_initializer
    }
    weights.difference_update(overridden)
    return tuple(declare(info, "input") for info in graph.input if info.name not in weights)


def input_shapes(inputs: Sequence[Declared], shapes: Shapes) -> list[tuple[Dim, ...]]:
    """Each input's shape, with a symbol for each name that `shapes` leaves open."""
    inputs = [_renamed(x, shapes.get(x.name)) for x in inputs]
    sizes = _fixed_sizes(inputs, shapes)
    if unranked := [x.name for x in inputs if x.shape is None and x.name not in shapes]:
        raise NeedsInputs(f"the ranks of inputs {unranked} are not declared", shapes=unranked)

    def resolve(size: int | str) -> Dim:
        if isinstance(size, str) and size not in sizes:
            sizes[size] = Symbol(size)
        return sizes[size] if isinstance(size, str) else int(size)

    return [tuple(map(resolve, shapes[x.name] if x.shape is None else x.shape)) for x in inputs]


def _renamed(x: Declared, given: Any) -> Declared:
    if x.shape is None or not isinstance(given, tuple | list) or len(given) != len(x.shape):
        return x
    pairs = zip(x.shape, given, strict=True)
    return x._replace(
        shape=tuple(b if isinstance(a, str) and isinstance(b, str) else a for a, b in pairs)
    )


def _fixed_sizes(inputs: Sequence[Declared], shapes: Shapes) -> dict[str, Dim]:
    declared = {x.name: x.shape for x in inputs}
    symbols = sorted({size for x in inputs for size in x.shape or () if isinstance(size, str)})
    sizes: dict[str, Dim] = {}
    for key, given in shapes.items():
        if key in declared and key not in symbols and isinstance(given, Integral):
            given = (given,)
        if key in declared and isinstance(given, tuple | list):
            wanted = declared[key]
            if wanted is not None and len(wanted) != len(given):
                raise InputError(f"input {key!r} has shape {wanted}, which {given} does not fit")
            pairs = list(zip(given if wanted is None else wanted, given, strict=True))
        elif key in symbols:
            pairs = [(key, given)]
        else:
            raise InputError(
                f"shapes has {key!r}: {given!r}, but takes a shape for one of the inputs "
                f"{list(declared)}, or a size for one of the symbols {symbols}"
            )
        for size, fixed in pairs:
            if isinstance(fixed, str) and fixed == size and key in declared:
                continue
            if not isinstance(fixed, Integral) or int(fixed) < 0:
                raise InputError(f"shapes has {fixed!r} for {key!r}, which is not a size")
            current = sizes.setdefault(size, int(fixed)) if isinstance(size, str) else size
            if current != fixed:
                raise InputError(f"shapes gives {key!r} the size {fixed}, where it is {current}")
    return sizes
