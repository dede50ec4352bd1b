"""Prints the ops that have a scalar body: generic, top-k, sort, scan and scatter."""

from tilewright.ir.core import Block, Op, Value
from tilewright.ir.dims import Dim, substitute
from tilewright.ir.maps import LOOPS, Map, is_affine, loop_of
from tilewright.ir.tensor import Generic, Scan, Scatter, Sort, TopK
from tilewright.ir.types import I1, I32, TensorType
from tilewright.mlir.order import last_value
from tilewright.mlir.printing.spelling import commas, dictionary
from tilewright.mlir.printing.tensors import fill_text, reshape_text
from tilewright.mlir.printing.writer import Writer


def print_structured(w: Writer, op: Op) -> bool:
    match op:
        case Generic() if op.types and all(_fits(op, i) for i in _init_positions(op)):
            _generic(w, op)
        case TopK():
            _topk(w, op)
        case Sort():
            operands = w.typed(op.operands)
            head = f"sort dimension({op.axis}) is_stable(true) ins({operands}) outs({operands})"
            _extension(w, op, head, op.body, w.types(op.results))
        case Scan(operands=(source,)):
            _scan(w, op, source)
        case Scatter(operands=(_, updates, original)) if _indexes_leading_axes(op):
            _scatter(w, op, updates, original)
        case _:
            return False
    return True


def _init_positions(op: Generic) -> range:
    return range(op.input_count, len(op.operands))


def _fits(op: Generic, position: int) -> bool:
    """Whether linalg accepts the operand's map, and infers the right extents from it."""
    indices = op.maps[position]
    if indices is None:
        return False
    last = {loop: extent - 1 for loop, extent in zip(LOOPS, op.extents, strict=False)}

    def fits(index: Dim, size: Dim) -> bool:
        if (loop := loop_of(index)) is not None:
            return size == op.extents[loop]
        corner = substitute(index, last)
        inside = not isinstance(corner, int) or not isinstance(size, int) or 0 <= corner < size
        return is_affine(index) and inside

    return all(map(fits, indices, op.operands[position].shape))


def _generic(w: Writer, op: Generic) -> None:
    """An input that linalg cannot index is captured, and read with `tensor.extract`."""
    direct = [i for i in range(op.input_count) if _fits(op, i)]
    captured = [i for i in range(op.input_count) if i not in direct]
    maps: list[Map] = [op.maps[i] or () for i in (*direct, *_init_positions(op))]
    inputs = [op.operands[i] for i in direct]
    arguments = [op.body.arguments[i] for i in direct]
    sized = {loop_of(index) for indices in maps for index in indices}
    if unsized := [loop for loop in range(len(op.extents)) if loop not in sized]:
        window = Value(TensorType(tuple(op.extents[loop] for loop in unsized), I1))
        w.names[window] = w.empty(window)
        maps.insert(len(inputs), tuple(LOOPS[loop] for loop in unsized))
        inputs.append(window)
        arguments.append(Value(I1))
    kinds = ('"reduction"' if i in op.reductions else '"parallel"' for i in range(len(op.extents)))
    traits = {
        "indexing_maps": f"[{commas(w.map(len(op.extents), indices) for indices in maps)}]",
        "iterator_types": f"[{commas(kinds)}]",
    }
    w.line(
        f"{w.define(op.results)}linalg.generic{dictionary(traits)}"
        + f" ins({w.typed(inputs)})" * bool(inputs)
        + f" outs({w.typed(op.inits)})"
        + f" attrs ={dictionary(dict(op.attributes))}" * bool(op.attributes)
        + " {"
    )
    with w.scope():
        w.inherited = op.origin
        hints = ["in"] * len(arguments) + ["out"] * len(op.inits)
        names = w.arguments([*arguments, *op.body.arguments[op.input_count :]], hints)
        w.header(f"^bb0({commas(names)}):")
        for loop in range(len(op.extents)):
            w.recipes[LOOPS[loop]] = f"linalg.index {loop} : index".__str__
        for position in captured:
            _capture(w, op, position)
        w.body(op.body, "linalg.yield")
    results = w.types(op.results)
    w.line(f"}} -> {results if len(op.results) == 1 else f'({results})'}", op.origin)


def _capture(w: Writer, op: Generic, position: int) -> None:
    """The attribute tells the parser which input this was."""
    source, indices = op.operands[position], op.maps[position]
    mark, type_ = f"{{tilewright.input = {position}}}", w.type(source.type)
    if indices is None:
        text = f"tensor.cast {w.use(source)} {mark} : {type_} to {type_}"
    else:
        text = f"tensor.extract {w.use(source)}[{commas(map(w.dim, indices))}] {mark} : {type_}"
    w.names[op.body.arguments[position]] = w.helper(text, "table" if indices is None else "in")


def _extension(w: Writer, op: Op, head: str, body: Block, results: str, extra: int = 0) -> None:
    w.line(f"{w.define(op.results, len(op.results) + extra)}iree_linalg_ext.{head} {{")
    with w.scope():
        w.inherited = op.origin
        names = w.arguments(body.arguments, "ab" * len(body.arguments))
        w.header(f"^bb0({commas(names)}):")
        w.body(body, "iree_linalg_ext.yield")
    w.line(f"}} -> {results}", op.origin)


def _topk(w: Writer, op: TopK) -> None:
    values, indices = op.results
    last = last_value(op.body)
    # The first form needs initial values that lose to every input, and takes only i32 indices.
    name = (
        "topk" if last is not None and {v.element for v in op.operands[1:]} <= {I32} else "topk_v2"
    )
    if last is None or name != "topk":
        inits = [w.empty(values), w.empty(indices)]
    else:
        scalars = w.constant(last, values.element), w.constant(0, indices.element)
        inits = [w.helper(fill_text(w, s, r)) for s, r in zip(scalars, op.results, strict=True)]
    results = w.types(op.results)
    operands = f"ins({w.typed(op.operands)}) outs({commas(inits)} : {results})"
    head = f"{name} dimension({op.axis}){'' if name == 'topk' else ' is_sorted'}"
    _extension(w, op, f"{head} {operands}", op.body, results)


def _scan(w: Writer, op: Scan, source: Value) -> None:
    shape = source.shape[: op.axis] + source.shape[op.axis + 1 :]
    outputs = op.result, Value(TensorType(shape, source.element))
    results = w.types(outputs)
    operands = f"ins({w.typed(op.operands)}) outs({commas(map(w.empty, outputs))} : {results})"
    _extension(w, op, f"scan dimension({op.axis}) inclusive(true) {operands}", op.body, results, 1)


def _indexes_leading_axes(op: Scatter) -> bool:
    depth = len(op.axes)
    window = op.operands[1].shape[1 : 1 + depth]
    return depth > 0 and sorted(op.axes) == list(range(depth)) and set(window) == {1}


def _scatter(w: Writer, op: Scatter, updates: Value, original: Value) -> None:
    shape = updates.shape[:1] + updates.shape[1 + len(op.axes) :]
    slices = Value(TensorType(shape, updates.element))
    w.names[slices] = w.helper(reshape_text(w, w.use(updates), updates, slices))
    head = (
        f"scatter dimension_map = {list(op.axes)} unique_indices(false) "
        f"ins({w.typed([slices, op.operands[0]])}) outs({w.typed([original])})"
    )
    _extension(w, op, head, op.body, w.types(op.results))
