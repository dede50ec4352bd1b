"""Prints the ops that move or name tensor data."""

from collections.abc import Sequence

from tilewright.ir.core import Op, Value
from tilewright.ir.dims import Dim, Expr, product
from tilewright.ir.tensor import (
    Concat,
    Empty,
    Fill,
    Insert,
    Pack,
    Pad,
    Reshape,
    SetEncoding,
    Slice,
    Unpack,
    UnsetEncoding,
)
from tilewright.mlir.printing.spelling import commas, dictionary
from tilewright.mlir.printing.writer import Writer


def print_tensor(w: Writer, op: Op) -> bool:
    match op:
        case Empty():
            sizes = w.dynamic(op.result.shape)
            padding = dictionary(w.padding(op.results))
            w.emit(op, f"tensor.empty({sizes}){padding} : {w.types(op.results)}")
        case Fill():
            w.emit(op, fill_text(w, w.uses(op.operands), op.result))
        case Reshape(operands=(source,)):
            w.emit(op, reshape_text(w, w.use(source), source, op.result))
        case Slice(operands=(source,)):
            window = _window(w, op, op.result)
            types = f"{w.type(source.type)} to {w.types(op.results)}"
            w.emit(op, f"tensor.extract_slice {w.use(source)}{window} : {types}")
        case Insert(operands=(source, into)):
            operands = f"{w.use(source)} into {w.use(into)}{_window(w, op, source)}"
            types = f"{w.type(source.type)} into {w.type(into.type)}"
            w.emit(op, f"tensor.insert_slice {operands} : {types}")
        case Pad():
            _pad(w, op)
        case Concat():
            types = f"({w.types(op.operands)}) -> {w.types(op.results)}"
            w.emit(op, f"tensor.concat dim({op.axis}) {w.uses(op.operands)} : {types}")
        case Pack() | Unpack():
            _pack(w, op)
        case SetEncoding():
            operand = f"{dictionary(w.padding(op.results))} {w.uses(op.operands)}"
            types = f"{w.types(op.operands)} -> {w.types(op.results)}"
            w.emit(op, f"iree_encoding.set_encoding{operand} : {types}")
        case UnsetEncoding():
            sizes = w.dynamic(op.result.shape)
            result = w.types(op.results) + f"{{{sizes}}}" * bool(sizes)
            w.emit(op, f"iree_encoding.unset_encoding {w.typed(op.operands)} -> {result}")
        case _:
            return False
    return True


def fill_text(w: Writer, scalar: str, result: Value) -> str:
    type_ = w.type(result.type)
    return (
        f"linalg.fill ins({scalar} : {result.element}) outs({w.empty(result)} : {type_}) -> {type_}"
    )


def reshape_text(w: Writer, name: str, source: Value, result: Value) -> str:
    before, after = w.type(source.type), w.type(result.type)
    if (groups := _groups(source.shape, result.shape)) is not None:
        return f"tensor.collapse_shape {name} {groups} : {before} into {after}"
    if (groups := _groups(result.shape, source.shape)) is not None:
        sizes = f"output_shape {w.mixed(result.shape)}"
        return f"tensor.expand_shape {name} {groups} {sizes} : {before} into {after}"
    sizes, type_ = commas(map(w.dim, result.shape)), f"tensor<{len(result.shape)}xindex>"
    shape = w.helper(f"tensor.from_elements {sizes} : {type_}", "shape")
    return f"tensor.reshape {name}({shape}) : ({before}, {type_}) -> {after}"


def _groups(fine: Sequence[Dim], coarse: Sequence[Dim]) -> list[list[int]] | None:
    """For each coarse axis, the run of fine axes whose product it is."""
    if len(fine) <= len(coarse) or 0 in fine:
        return None
    groups: list[list[int]] = []
    axis = 0
    for size in coarse:
        start = axis
        while axis == start or product(fine[start:axis]) != size:
            if axis == len(fine):
                return None
            axis += 1
        groups.append(list(range(start, axis)))
    if any(size != 1 for size in fine[axis:]):
        return None
    if groups:
        groups[-1] += range(axis, len(fine))
    return groups


def _window(w: Writer, op: Slice | Insert, part: Value) -> str:
    # MLIR refuses a static offset at the end of an axis, even for an empty slice.
    offsets = f"[{commas(map(w.dim, op.offsets))}]" if 0 in part.shape else w.mixed(op.offsets)
    return f"{offsets} {w.mixed(part.shape)} {w.mixed(op.strides)}"


def _pad(w: Writer, op: Pad) -> None:
    source, scalar = op.operands
    amounts = f"low{w.mixed(op.low)} high{w.mixed(op.high)}"
    w.line(f"{w.define(op.results)}tensor.pad {w.use(source)} {amounts} {{")
    with w.scope():
        indices = commas(f"{w.fresh('i')}: index" for _ in source.shape)
        w.header(f"^bb0({indices}):")
        w.line(f"tensor.yield {w.typed([scalar])}")
    w.line(f"}} : {w.type(source.type)} to {w.types(op.results)}", op.origin)


def _pack(w: Writer, op: Pack | Unpack) -> None:
    source, layout = op.operands[0], op.layout
    text = f"linalg.{'pack' if isinstance(op, Pack) else 'unpack'} {w.use(source)}"
    sizes = [(source if isinstance(op, Pack) else op.result).shape[axis] for axis in layout.axes]
    rests = [size % tile for size, tile in zip(sizes, layout.tiles, strict=True)]
    if len(op.operands) > 1:
        text += f" padding_value({w.typed(op.operands[1:])})"
    elif isinstance(op, Pack) and any(isinstance(rest, Expr) or rest for rest in rests):
        undefined = w.helper(f"ub.poison : {source.element}", "undefined")
        text += f" padding_value({undefined} : {source.element})"
    if list(layout.order) != sorted(layout.order):
        text += f" outer_dims_perm = {list(layout.order)}"
    text += f" inner_dims_pos = {list(layout.axes)} inner_tiles = {w.mixed(layout.tiles)}"
    w.emit(op, f"{text} into {w.empty(op.result)} : {w.type(source.type)} -> {w.types(op.results)}")
