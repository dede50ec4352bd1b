"""Turns what a caller passes into the arrays that a model takes, or says why it cannot."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tilewright.errors import InputError
from tilewright.runtime.dlpack import from_dlpack
from tilewright.runtime.memory import Array
from tilewright.runtime.signature import TensorSpec, show_shape

Inputs: TypeAlias = Sequence[Any] | Mapping[str, Any]


def in_order(specs: Sequence[TensorSpec], inputs: Inputs) -> tuple[Any, ...]:
    names = [spec.name for spec in specs]
    if isinstance(inputs, Mapping):
        unknown = [f"unknown input {name!r}" for name in inputs if name not in names]
        missing = [f"missing input {name!r}" for name in names if name not in inputs]
        if unknown or missing:
            wanted = ", ".join(map(str, specs)) or "no input"
            raise InputError(f"{', '.join(unknown + missing)}: the model takes {wanted}")
        return tuple(inputs[name] for name in names)
    if not isinstance(inputs, Sequence) or isinstance(inputs, str | bytes):
        raise InputError(
            f"expected a list of inputs or a mapping by name, found {type(inputs).__name__}"
        )
    if len(inputs) != len(names):
        raise InputError(f"expected {len(names)} input(s), {names}, found {len(inputs)}")
    return tuple(inputs)


def conform(specs: Sequence[TensorSpec], inputs: Inputs) -> tuple[Array, ...]:
    """Contiguous and aligned arrays, of the right dtypes and ranks."""
    return tuple(map(_conform, specs, in_order(specs, inputs)))


def explain_shapes(specs: Sequence[TensorSpec], shapes: Sequence[Sequence[int]], fault: str) -> str:
    """Why the generated code refused these shapes. `fault` is its own, terser, message."""
    first: dict[str, tuple[int, str]] = {}
    for spec, shape in zip(specs, shapes, strict=True):
        for axis, (wanted, found) in enumerate(zip(spec.shape, shape, strict=True)):
            if isinstance(wanted, int):
                if wanted != found:
                    return _wrong_shape(spec, shape)
            elif wanted != "?":
                size, place = first.setdefault(wanted, (found, f"axis {axis} of {spec.name!r}"))
                if size != found:
                    return f"{_wrong_shape(spec, shape)}, but {wanted} is {size} on {place}"
    given = (
        f"{s.name!r} {show_shape(tuple(shape))}" for s, shape in zip(specs, shapes, strict=True)
    )
    return f"{fault}; found {', '.join(given)}"


def _wrong_shape(spec: TensorSpec, shape: Sequence[int]) -> str:
    ranks = "" if len(shape) == len(spec.shape) else f" (rank {len(shape)}, not {len(spec.shape)})"
    found = show_shape(tuple(shape))
    return f"input {spec.name!r}: expected shape {show_shape(spec.shape)}, found {found}{ranks}"


def as_array(spec: TensorSpec, value: Any) -> Array:
    """An array of the right dtype, with whatever shape and strides `value` has."""
    try:
        is_foreign = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        array = from_dlpack(value) if is_foreign else np.asarray(value)
    except (TypeError, ValueError, BufferError, RuntimeError, OverflowError) as error:
        found = type(value).__name__
        raise InputError(
            f"input {spec.name!r}: cannot read a {found} as an array: {error}"
        ) from None
    if array.size == 0 and isinstance(value, list | tuple):
        array = array.astype(spec.dtype)
    return array if array.dtype == spec.dtype else _convert(spec, array)


def _conform(spec: TensorSpec, value: Any) -> Array:
    array = as_array(spec, value)
    if array.ndim != len(spec.shape):
        raise InputError(_wrong_shape(spec, array.shape))
    if not (array.flags.c_contiguous and array.flags.aligned):
        array = array.copy()
    # The bridge compares dtypes by identity.
    return array.view(spec.dtype)


def _convert(spec: TensorSpec, array: Array) -> Array:
    refusal = f"input {spec.name!r}: expected {spec.dtype}, found {array.dtype}"
    source = _widest(array.dtype)
    if source is None:
        raise InputError(refusal)
    if source is np.float64 and _widest(spec.dtype) is not np.float64:
        raise InputError(f"{refusal}, and floats are never converted to integers")
    with np.errstate(all="ignore"):
        # NumPy has no direct casts between some of the narrow types.
        plain = array if array.dtype.kind in "biuf" else array.astype(source)
        result = plain.astype(spec.dtype, order="C")
        if np.can_cast(plain.dtype, spec.dtype) and plain.itemsize < result.itemsize:
            return result
        if source is np.float64:
            changed = np.isfinite(plain) & ~np.isfinite(result)
        else:
            # Comparing as floats catches a wrapped sign, and converting back a lost low bit.
            wide = result.astype(_widest(spec.dtype))
            changed = (wide != plain) | (wide.astype(source) != plain)
    if changed.any():
        raise InputError(f"{refusal}, whose value {plain[changed].flat[0]} would change")
    return result


def _widest(dtype: np.dtype[Any]) -> Any:
    """The 64-bit type of the same kind, or None if `dtype` is not a real number."""
    if dtype.kind in "mMOSUc" or dtype.names:
        return None
    if "float" in dtype.name:
        return np.float64
    if dtype.name.startswith(("uint", "bool")):
        return np.uint64
    return np.int64 if dtype.name.startswith("int") else None
