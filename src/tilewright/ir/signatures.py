"""The types and shapes that each op accepts. Two sizes pass unless they provably differ."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from tilewright.ir import control, dims, kernel, memory, scalar, tensor
from tilewright.ir.builder import packed_shape
from tilewright.ir.core import Block, Op, Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, MAX_LOOPS, Map, loop_of, loops_in
from tilewright.ir.types import (
    I1,
    I64,
    INDEX,
    BufferType,
    Scalar,
    TensorType,
    Type,
    VectorType,
    with_element,
)

Typed: TypeAlias = Value | Type


class Violation(Exception):
    """What is wrong with an op. The verifier adds which op it is."""


def expect(holds: object, complaint: str) -> None:
    if not holds:
        raise Violation(complaint)


def expect_fit(found: Iterable[Typed], wanted: Iterable[Typed], what: str) -> None:
    left, right = ([x.type if isinstance(x, Value) else x for x in xs] for xs in (found, wanted))
    if left != right and (len(left) != len(right) or not all(map(_fits, left, right))):
        raise Violation(f"expected {what} of ({_show(right)}), but found ({_show(left)})")


def check_op(op: Op) -> None:
    family = {
        scalar.__name__: _check_scalar,
        tensor.__name__: _check_tensor,
        memory.__name__: _check_memory,
    }
    family.get(type(op).__module__, _check_control)(op)


def _show(types: Sequence[Type]) -> str:
    return ", ".join(
        "x".join(map(str, (*t.shape, t.element))) + (" tensor" if not t.shape else "")
        if isinstance(t, TensorType)
        else str(t)
        for t in types
    )


def _fits(left: Type, right: Type) -> bool:
    if isinstance(left, TensorType) and isinstance(right, TensorType):
        alike = left.element is right.element and left.rank == right.rank
        return alike and not any(map(_differ, left.shape, right.shape))
    return left == right


def _differ(left: Dim, right: Dim) -> bool:
    return left != right and isinstance(left - right, int)


def _beyond(index: Dim, size: Dim) -> bool:
    """Whether a constant, or a constant distance from the end, puts `index` outside."""
    gap = size - index
    return (isinstance(index, int) and index < 0) or (isinstance(gap, int) and gap <= 0)


def _arity(op: Op, least: int, most: float, results: int = 1) -> None:
    expect(least <= len(op.operands) <= most, f"cannot take {len(op.operands)} operands")
    expect(len(op.types) == results, f"must have {results} results, not {len(op.types)}")


def _tensor(value: Value) -> TensorType:
    if not isinstance(value.type, TensorType):
        raise Violation(f"expected a tensor, but found {value.type}")
    return value.type


def _body(block: Block, arguments: Iterable[Typed], results: Iterable[Typed]) -> None:
    expect_fit(block.arguments, arguments, "block arguments")
    expect_fit(block.results, results, "yielded values")


def _check_scalar(op: Op) -> None:
    if isinstance(op, scalar.Arith | scalar.Cast | scalar.Compare):
        types = [*op.types, *(operand.type for operand in op.operands)]
        expect(
            all(isinstance(t, Scalar | VectorType) for t in types), "takes no tensors or buffers"
        )
    match op:
        case scalar.Constant():
            _arity(op, 0, 0)
            type_ = op.types[0]
            expect(op.value.dtype == type_.element.dtype(), f"holds {op.value.dtype}")
            shapes = [(), (type_.lanes,)] if isinstance(type_, VectorType) else [op.result.shape]
            fits = op.value.shape in shapes or isinstance(type_, BufferType)
            expect(fits, f"holds an array of shape {op.value.shape}")
        case scalar.Arith():
            _check_arith(op)
        case scalar.Cast():
            _arity(op, 1, 1)
            source, result = op.operands[0], op.result
            expect(
                _casts(op.name, source.type, result.type), f"cannot {op.name} {source} to {result}"
            )
        case scalar.Compare():
            _arity(op, 2, 2)
            left = op.operands[0]
            known = scalar.FLOAT_PREDICATES if left.element.is_float else scalar.INTEGER_PREDICATES
            expect(op.predicate in known, f"{op.predicate} does not compare {left.element}")
            expect_fit(op.operands, (left, left), "operands")
            expect_fit(op.types, [with_element(left.type, I1)], "a result")
        case scalar.DimValue():
            _arity(op, 0, 0)
            expect_fit(op.types, [INDEX], "a result")
        case scalar.Bind():
            _arity(op, 1, 1, 0)
            expect_fit(op.operands, [INDEX], "an operand")
        case scalar.Extract():
            _arity(op, 1, MAX_LOOPS)
            type_ = _tensor(op.source)
            fallback = [] if op.fallback is None else [type_.element]
            expect_fit(op.operands[1:], [INDEX] * type_.rank + fallback, "operands")
            expect_fit(op.types, [type_.element], "a result")


_INTEGER_MATH = ("ctlz", "cttz", "ctpop")


def _check_arith(op: scalar.Arith) -> None:
    expect(op.name in scalar.ARITY, f"there is no operation {op.name}")
    _arity(op, scalar.ARITY[op.name], scalar.ARITY[op.name])
    type_ = op.types[0]
    wanted = [type_] * len(op.operands)
    if op.name == "select":
        wanted[0] = I1 if op.operands[0].type is I1 else with_element(type_, I1)
    else:
        integer = op.name in _INTEGER_MATH or (op.name.endswith("i") and op.name != "fpowi")
        expect(integer != type_.element.is_float, f"{op.name} is not defined on {type_.element}")
    if op.name == "fpowi":
        exponent = op.operands[1].element
        wanted[1] = with_element(type_, I64 if exponent.is_float else exponent)
    expect_fit(op.operands, wanted, f"{op.name} operands")


def _casts(name: str, source: Type, result: Type) -> bool:
    a, b = source.element, result.element
    source_lanes, lanes = (t.lanes if isinstance(t, VectorType) else 1 for t in (source, result))
    if name == "bitcast":
        return source_lanes * a.bits == lanes * b.bits
    kinds = a.is_float, b.is_float
    legal = {
        ("extf",): all(kinds) and a.bits < b.bits,
        ("truncf",): all(kinds) and a.bits > b.bits,
        ("extsi", "extui"): not any(kinds) and a.bits < b.bits,
        ("trunci",): not any(kinds) and a.bits > b.bits,
        ("sitofp", "uitofp"): kinds == (False, True),
        ("fptosi", "fptoui"): kinds == (True, False),
        ("index_cast", "index_castui"): not any(kinds) and INDEX in (a, b),
    }
    return source_lanes == lanes and any(name in names for names, ok in legal.items() if ok)


def _check_tensor(op: Op) -> None:
    for result in op.results:
        sizes = _tensor(result).shape
        expect(not any(isinstance(n, int) and n < 0 for n in sizes), f"has the shape {sizes}")
    match op:
        case tensor.Generic():
            _check_generic(op)
        case tensor.TopK() | tensor.Sort() | tensor.Scan():
            _check_along_axis(op)
        case tensor.Scatter():
            count = len(op.types)
            _arity(op, 3, 1 + 2 * count, (len(op.operands) - 1) // 2)
            indices, *others = map(_tensor, op.operands)
            expect(indices.rank == 2 and not indices.element.is_float, "needs a matrix of indices")
            expect(not _differ(indices.shape[1], len(op.axes)), "needs one index for each axis")
            expect_fit(op.types, others[count:], "results")
            rank = others[-1].rank
            expect(all(0 <= axis < rank for axis in op.axes), f"has no axes {op.axes}")
            expect(others[0].rank == rank + 1, "needs windows of the original's rank")
            shape = (indices.shape[0], *others[0].shape[1:])
            expect_fit(others[:count], [TensorType(shape, t.element) for t in op.types], "updates")
            _body(op.body, [t.element for t in others], [t.element for t in op.types])
        case tensor.Parameter():
            _arity(op, 0, 0)
            if op.array is not None:
                held = TensorType(op.array.shape, Scalar.of(op.array.dtype))
                element = I64 if op.result.element is INDEX else op.result.element
                expect_fit([held], [with_element(op.types[0], element)], "an array")
        case tensor.Empty():
            _arity(op, 0, 0)
        case tensor.Fill():
            _arity(op, 1, 1)
            expect_fit(op.operands, [op.result.element], "an operand")
        case _:
            _arity(op, 1, float("inf"))
            _check_movement(op, _tensor(op.operands[0]), op.result.tensor)


def _check_movement(op: Op, source: TensorType, result: TensorType) -> None:
    shape = source.shape
    others: Sequence[Typed] = ()
    match op:
        case tensor.Reshape():
            shape = result.shape
            expect(not _differ(source.size, result.size), f"cannot make {source.shape} {shape}")
        case tensor.Slice():
            shape = result.shape
            _check_window(op.offsets, shape, op.strides, source.shape)
        case tensor.Insert():
            shape, others = result.shape, [result]
            _check_window(op.offsets, source.shape, op.strides, shape)
        case tensor.Pad():
            others = [source.element]
            expect(len(op.low) == len(op.high) == source.rank, "needs amounts for each axis")
            expect(all(dims.bounds(n)[1] >= 0 for n in op.low + op.high), "has a negative amount")
            shape = tuple(map(dims.total, zip(op.low, shape, op.high, strict=True)))
        case tensor.Concat():
            expect(0 <= op.axis < source.rank, f"has no axis {op.axis}")
            expect(all(_tensor(v).rank == source.rank for v in op.operands), "mixes ranks")
            sizes = [value.shape[op.axis] for value in op.operands]
            others = [_resized(source, op.axis, size) for size in sizes[1:]]
            shape = _resized(source, op.axis, dims.total(sizes)).shape
        case tensor.Pack():
            others = [source.element] * (len(op.operands) > 1)
            shape = _packed(shape, op.layout)
        case tensor.Unpack():
            shape = result.shape
            needed = _packed(shape, op.layout)
            expect(len(needed) == source.rank, f"needs a source of rank {len(needed)}")
            short = any(
                _beyond(n - 1, m) for n, m in zip(needed, source.shape, strict=True) if n != 0
            )
            expect(not short, f"needs a source of shape {needed}, not {source.shape}")
        case tensor.SetEncoding():
            expect(result.encoding and not source.encoding, "must add an encoding")
        case tensor.UnsetEncoding():
            expect(source.encoding and not result.encoding, "must remove an encoding")
    expect_fit(op.operands[1:], others, "further operands")
    expect_fit([result], [TensorType(shape, source.element)], "a result")


def _resized(type_: TensorType, axis: int, size: Dim) -> TensorType:
    return TensorType((*type_.shape[:axis], size, *type_.shape[axis + 1 :]), type_.element)


def _packed(shape: Sequence[Dim], layout: tensor.Layout) -> tuple[Dim, ...]:
    axes = range(len(shape))
    expect(sorted(layout.order) == list(axes), f"{layout.order} is not an order of the axes")
    distinct = len(set(layout.axes) & set(axes)) == len(layout.axes) == len(layout.tiles)
    expect(distinct, f"cannot cut the axes {layout.axes} into {layout.tiles}")
    expect(all(dims.bounds(tile)[1] > 0 for tile in layout.tiles), "needs positive tiles")
    return packed_shape(shape, layout)


def _check_window(offsets: Map, sizes: Map, strides: Map, shape: Map) -> None:
    ranks = {len(offsets), len(sizes), len(strides), len(shape)}
    expect(len(ranks) == 1, "needs an offset, a size and a stride for each axis")
    if 0 not in sizes:
        for offset, size, stride, limit in zip(offsets, sizes, strides, shape, strict=True):
            ends = offset + (size - 1) * stride, *([offset] if isinstance(size, int) else [])
            expect(not any(_beyond(end, limit) for end in ends), f"leaves an axis of size {limit}")


def _check_generic(op: tensor.Generic) -> None:
    loops = set(range(len(op.extents)))
    expect(len(loops) <= MAX_LOOPS, f"has more than {MAX_LOOPS} loops")
    expect(len(op.maps) == len(op.operands) >= len(op.types), "needs a map for each operand")
    expect(len(op.result_maps) == len(op.types), "needs a map for each result")
    expect(op.reductions <= loops, "reduces a loop that it lacks")
    expect_fit(op.inits, op.types, "initial values")
    last = {loop: extent - 1 for loop, extent in zip(LOOPS, op.extents, strict=False)}
    arguments: list[Type] = []
    for position, (operand, indices) in enumerate(zip(op.operands, op.maps, strict=True)):
        arguments.append(_tensor(operand) if indices is None else operand.element)
        if indices is None:
            continue
        where = f"the map {indices} of operand {position}"
        expect(len(indices) == len(operand.shape), f"{where} does not fit {operand.shape}")
        expect(loops_in(*indices) <= loops, f"{where} uses a loop that the op lacks")
        for index, size in zip(indices, operand.shape, strict=True):
            outside = 0 not in op.extents and _beyond(dims.substitute(index, last), size)
            if position >= op.input_count and (loop := loop_of(index)) is not None:
                expect(not _differ(op.extents[loop], size), f"{where} leaves out part of a result")
            expect(not outside, f"{where} leaves {operand.shape} within the extents {op.extents}")
    _body(op.body, arguments, [type_.element for type_ in op.types])


def _check_along_axis(op: tensor.TopK | tensor.Sort | tensor.Scan) -> None:
    expect(op.operands, "needs an operand")
    first = _tensor(op.operands[0])
    expect(0 <= op.axis < first.rank, f"has no axis {op.axis}")
    elements = [operand.element for operand in op.operands]
    expect_fit(op.operands, [with_element(first, e) for e in elements], "operands")
    if isinstance(op, tensor.TopK):
        _arity(op, 1, 2, 2)
        expect(len(op.results[0].shape) == first.rank, "cannot change the rank")
        k = op.results[0].shape[op.axis]
        expect(k == 0 or not _beyond(k - 1, first.shape[op.axis]), f"cannot find {k} elements")
        top, index = _resized(first, op.axis, k), op.results[1].element
        expect_fit(op.types, [top, with_element(top, I64 if index.is_float else index)], "results")
        _body(op.body, [first.element] * 2, [I1])
        return
    expect_fit(op.types, op.operands, "results")
    if isinstance(op, tensor.Sort):
        _body(op.body, [element for element in elements for _ in "ab"], [I1])
    else:
        _body(op.body, elements * 2, elements)


def _check_control(op: Op) -> None:
    match op:
        case control.If():
            expect_fit(op.operands, [I1], "a condition")
            for region in op.regions:
                _body(region, (), op.types)
        case control.For():
            expect(dims.bounds(op.step)[1] > 0, "needs a positive step")
            expect_fit(op.operands, op.types, "operands")
            _body(op.body, op.types, op.types)
        case control.While():
            _body(op.before, op.operands, [I1, *op.types])
            _body(op.after, op.types, op.before.arguments)
        case control.Assert():
            _arity(op, 1, 1, 0)
            expect_fit(op.operands, [I1], "a condition")
        case control.Seed():
            _arity(op, 0, 0)
            expect_fit(op.types, [I64], "a result")
        case kernel.Launch():
            values = (*op.body.arguments, *op.body.results)
            _arity(op, len(values), len(values), 0)
        case kernel.Kernel():
            _body(op.body, op.operands, op.types)


def _check_memory(op: Op) -> None:
    match op:
        case memory.Alloc():
            _arity(op, 0, 0)
            expect(isinstance(op.types[0], BufferType), "must give a buffer")
            expect(op.space != "stack" or isinstance(op.size, int), "is dynamic, on the stack")
        case memory.View() | memory.Prefetch():
            _arity(op, 1, 1, int(isinstance(op, memory.View)))
            types = (op.operands[0].type, *op.types)
            expect(all(isinstance(type_, BufferType) for type_ in types), "works on buffers")
        case memory.Load() | memory.LoadAt():
            _arity(op, 1, 3)
            _check_access(op.types[0], op.operands, isinstance(op, memory.LoadAt))
        case memory.Store() | memory.StoreAt():
            _arity(op, 2, 4, 0)
            _check_access(op.operands[0].type, op.operands[1:], isinstance(op, memory.StoreAt))
        case memory.Broadcast():
            _arity(op, 1, 1)
            expect(isinstance(op.types[0], VectorType), "must give a vector")
            expect_fit(op.operands, [op.result.element], "an operand")
        case memory.Shuffle():
            _arity(op, 1, 2)
            source = op.operands[0].type
            expect_fit(op.operands, [source] * len(op.operands), "operands")
            count = source.lanes * len(op.operands) if isinstance(source, VectorType) else 0
            expect(all(0 <= lane < count for lane in op.lanes), f"has no lanes {op.lanes}")
            lone = len(op.lanes) == 1 and isinstance(op.types[0], Scalar)
            wanted = source.element if lone else VectorType(len(op.lanes), source.element)
            expect_fit(op.types, [wanted], "a result")
        case memory.Forall():
            _arity(op, 0, 0, 0)
            _body(op.body, (), ())


def _check_access(value: Type, operands: Sequence[Value], indexed: bool) -> None:
    expect(isinstance(value, Scalar | VectorType), "moves only scalars and vectors")
    wanted: list[Type] = [BufferType(value.element)]
    if indexed:
        offset = operands[1].element if len(operands) > 1 else INDEX
        wanted.append(with_element(value, INDEX if offset.is_float else offset))
    if len(operands) > len(wanted):
        wanted.append(with_element(value, I1))
    expect_fit(operands, wanted, "operands")
