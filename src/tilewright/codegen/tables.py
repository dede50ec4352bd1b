"""Lowers a body's reads of a table to loads that never leave it."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce

from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Op, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.memory import Load, LoadAt, View
from tilewright.ir.scalar import Constant, DimValue, Extract
from tilewright.ir.types import I32, INDEX


def lower_extract(
    b: Builder, op: Extract, buffer: Value, shape: Sequence[Dim], extents: Mapping[Symbol, Dim]
) -> Value:
    """Read a table without leaving it. `op.operands` after the first are already lowered.

    What an index owes to the loops stays an expression, so that it can become a vector load.
    """
    element = op.result.element
    indices, fallback = op.operands[1 : 1 + len(shape)], op.operands[1 + len(shape) :]
    affine: Dim = 0
    computed: list[Value] = []
    inside: list[Value] = []
    for axis, (index, size) in enumerate(zip(indices, shape, strict=True)):
        stride = dims.product(shape[axis + 1 :])
        known = _known_index(index.op)
        if known is not None and _within(known, size, extents):
            affine += known * stride
            continue
        if fallback:
            # Comparing narrow lanes takes half the instructions.
            small = known is not None and all(
                abs(end) < 2**31 for d in (known, size) for end in dims.bounds(d)
            )
            pair = (b.convert(value, I32 if small else INDEX) for value in (index, b.dim(size)))
            inside.append(b.compare("ult", *pair))
        elif not dims.at_most(1, size) and not _empties_a_loop(size, extents):
            inside.append(b.compare("sgt", b.dim(size), 0))
        if known is not None:
            affine += (
                known if fallback else dims.maximum(dims.minimum(known, size - 1), 0)
            ) * stride
            continue
        if not fallback:
            index = b.arith("maxsi", b.arith("minsi", index, b.dim(size - 1)), 0)
        computed.append(index if stride == 1 else b.arith("muli", index, b.dim(stride)))
    mask = [reduce(partial(b.arith, "andi"), inside)] if inside else []
    if computed:
        view = b.value(View, [buffer], buffer.type, affine)
        loaded = b.value(LoadAt, [view, reduce(partial(b.arith, "addi"), computed), *mask], element)
    else:
        loaded = b.value(Load, [buffer, *mask], element, affine)
    if not (mask and fallback) or _is_zero(fallback[0].op):
        return loaded
    return b.select(mask[0], loaded, fallback[0])


def _known_index(op: Op | None) -> Dim | None:
    match op:
        case DimValue(dim=dim):
            return dim
        case Constant(value=value):
            return int(value)
    return None


def _within(index: Dim, size: Dim, extents: Mapping[Symbol, Dim]) -> bool:
    if dims.at_most(0, index) and dims.at_most(index, size - 1):
        return True
    lowest = highest = index
    for symbol in dims.symbols_of(index) & extents.keys():
        step = dims.coefficient(index, symbol)
        if not isinstance(step, int):
            return False
        first, last = {symbol: 0}, {symbol: extents[symbol] - 1}
        lowest = dims.substitute(lowest, first if step > 0 else last)
        highest = dims.substitute(highest, last if step > 0 else first)
    return dims.at_most(0, lowest) and dims.at_most(highest, size - 1)


def _empties_a_loop(size: Dim, extents: Mapping[Symbol, Dim]) -> bool:
    """Whether the body cannot run when `size` is zero."""
    return isinstance(size, Symbol) and any(
        dims.substitute(extent, {size: 0}) == 0 for extent in extents.values()
    )


def _is_zero(op: Op | None) -> bool:
    return isinstance(op, Constant) and not any(op.value.tobytes())
