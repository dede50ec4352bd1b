"""The linalg dialect, and `tensor.generate`. Every op but a fill becomes generics."""

from collections.abc import Sequence

from tilewright.ir.builder import Builder
from tilewright.ir.core import Value
from tilewright.ir.maps import LOOPS, Map, identity, invert, loops_in, projection
from tilewright.ir.signatures import expect
from tilewright.ir.tensor import Empty, Fill
from tilewright.ir.types import F32, F64, I1, I32, INDEX, Scalar, TensorType
from tilewright.mlir.reading.generics import (
    Compute,
    elementwise,
    loop_indices,
    map_tensors,
    structured,
)
from tilewright.mlir.reading.named_ops import NAMED_OPS
from tilewright.mlir.reading.reader import Reader, Rule
from tilewright.mlir.reading.sequential import element_loops, makes_tensors
from tilewright.mlir.reading.types import get, integers, plain, result_type
from tilewright.mlir.syntax.tree import Operation

_STRUCTURAL = frozenset(
    """indexing_maps iterator_types operandSegmentSizes operand_segment_sizes strides dilations cast
    kind fun dimensions permutation doc library_call linalg.memoized_indexing_maps""".split()
)
# For each function: its op on floats, on integers, and on booleans.
_BINARY = {
    "add": ("addf", "addi", "ori"),
    "sub": ("subf", "subi", "subi"),
    "mul": ("mulf", "muli", "andi"),
    "div": ("divf", "divsi", "divsi"),
    "div_unsigned": ("divf", "divui", "divui"),
    "max_signed": ("maximumf", "maxsi", "maxsi"),
    "min_signed": ("minimumf", "minsi", "minsi"),
    "max_unsigned": ("maximumf", "maxui", "maxui"),
    "min_unsigned": ("minimumf", "minui", "minui"),
}
_ELEMENTWISE = """exp log abs ceil floor negf reciprocal round sqrt rsqrt square tanh erf add sub
    mul div div_unsigned max min powf select copy elemwise_unary elemwise_binary elementwise"""


def apply(b: Builder, name: str, *operands: Value) -> Value:
    """One of linalg's unary, binary and ternary functions."""
    x = operands[0]
    match name:
        case "copy":
            return x
        case "select":
            return b.select(*operands)
        case "reciprocal":
            return b.arith("divf", 1.0, x)
        case "square":
            return apply(b, "mul", x, x)
        case "abs":
            name = "absf" if x.element.is_float else "absi"
        case "max" | "min":
            return apply(b, f"{name}_signed", *operands)
        case _ if name in _BINARY:
            name = _BINARY[name][0 if x.element.is_float else 2 if x.element is I1 else 1]
    return b.arith(name, *operands)


def cast(b: Builder, value: Value, element: Scalar, unsigned: bool = False) -> Value:
    """As `Builder.convert`, except that linalg takes an `i1` for a signed integer of one bit."""
    source = value.element
    if source is element or (I1 not in (source, element)) or INDEX in (source, element):
        return b.convert(value, element, unsigned, unsigned)
    sign = "ui" if unsigned else "si"
    if source is I1:
        return b.cast(f"{sign}tofp" if element.is_float else f"ext{sign}", value, element)
    return b.cast(f"fpto{sign}" if source.is_float else "trunci", value, element)


def _emit(
    r: Reader,
    op: Operation,
    operands: Sequence[Value],
    maps: Sequence[Map],
    compute: Compute,
    reductions: frozenset[int] = frozenset(),
) -> tuple[Value, ...]:
    carried = []
    for name, value in op.attributes.items():
        if name not in _STRUCTURAL and (name in op.spans or value is None):
            text = r.program.parser.written_out(*op.spans[name]) if name in op.spans else "unit"
            carried.append((name, text))
    return structured(r, operands, maps, len(op.results), compute, reductions, tuple(carried))


def _with_body(
    r: Reader,
    op: Operation,
    operands: Sequence[Value],
    maps: Sequence[Map],
    reductions: frozenset[int] = frozenset(),
) -> Sequence[Value]:
    region = op.regions[0]
    # In older files the body of a map has no argument for the output.
    count = max(len(region.arguments), len(operands) - (op.name == "linalg.map"))

    def compute(*arguments: Value) -> Sequence[Value]:
        return r.run(region, arguments[:count])

    if r.body is None and makes_tensors(region):
        return element_loops(r, op, operands, maps, compute)
    for inner in region.walk() if r.body is None else ():
        if inner.name == "arith.constant" and inner.results[0].type.kind == "tensor":
            r.read(inner)
    return _emit(r, op, operands, maps, compute, reductions)


def _generate(r: Reader, op: Operation, *sizes: Value) -> Sequence[Value]:
    into, region = r.b.value(Empty, (), result_type(r, op, sizes)), op.regions[0]
    rank = len(into.shape)
    if r.body is None and makes_tensors(region):
        return element_loops(
            r, op, [into], [identity(rank)], lambda _: r.run(region, [*map(r.b.dim, r.point)])
        )
    return elementwise(r, into.shape, [], lambda: r.run(region, loop_indices(r, rank)))


def written_maps(op: Operation) -> list[Map]:
    maps = get(op, "indexing_maps")
    for map_ in maps:
        expect(map_.dimensions == maps[0].dimensions, "its maps differ in their number of loops")
        expect(len(map_.variables) == map_.dimensions, "its maps must not have symbols")
    used = loops_in(*(index for map_ in maps for index in map_.results))
    expect(not maps or len(used) == maps[0].dimensions, "a loop is in none of its maps")
    return [map_.results for map_ in maps]


def _generic(r: Reader, op: Operation, *operands: Value) -> Sequence[Value]:
    maps, kinds = written_maps(op), get(op, "iterator_types")
    loops = len(loops_in(*(index for indices in maps for index in indices)))
    expect(len(kinds) == loops, f"has {loops} loops but {len(kinds)} iterator types")
    for kind in kinds:
        expect(kind in ("parallel", "reduction", "window"), f"{kind} is not an iterator type")
    reductions = frozenset(loop for loop, kind in enumerate(kinds) if kind != "parallel")
    return _with_body(r, op, operands, maps, reductions)


def _index(r: Reader, op: Operation) -> Value:
    loops, position = r.point if r.body is None else LOOPS, get(op, "dim")
    expect(0 <= position < len(loops), f"must stand in the body of an op with a loop {position}")
    return r.b.dim(loops[position])


def _is_unsigned(op: Operation) -> bool:
    return bool(plain(op.attributes.get("cast")) == "cast_unsigned")


def _steps(r: Reader, op: Operation, name: str, rank: int) -> Sequence[int]:
    steps = integers(r, get(op, name, 1), rank)
    expect(len(steps) == rank, f"needs {rank} {name}, found {len(steps)}")
    return steps


def _contraction(r: Reader, op: Operation, *operands: Value) -> Sequence[Value]:
    named = NAMED_OPS.get(op.name)
    if named is None or op.attributes.get("indexing_maps"):
        maps = written_maps(op)
    else:
        maps = named.maps(*(_steps(r, op, n, len(named.window)) for n in ("strides", "dilations")))
    unsigned = _is_unsigned(op) or (named is not None and named.unsigned)
    quantized = op.name.endswith("_q") or "quantized" in op.name
    expect(len(operands) == 3 + 2 * quantized, f"takes {2 + 2 * quantized} inputs and one output")

    def compute(*arguments: Value) -> Value:
        b, total = r.b, arguments[-1]
        if named is not None and named.combiner is not None:
            return apply(b, named.combiner, total, cast(b, arguments[0], total.element, unsigned))
        left, right, *zeros = (cast(b, x, total.element, unsigned) for x in arguments[:-1])
        if zeros:
            left, right = apply(b, "sub", left, zeros[0]), apply(b, "sub", right, zeros[1])
        return apply(b, "add", total, apply(b, "mul", left, right))

    return _emit(r, op, operands, [*maps[:2], *[()] * (2 * quantized), *maps[2:]], compute)


def _same_maps(operands: Sequence[Value]) -> list[Map]:
    loops = identity(len(operands[-1].shape))
    return [loops if value.shape else () for value in operands]


def _elementwise(r: Reader, op: Operation, *operands: Value) -> Sequence[Value]:
    default = {"elemwise_unary": "exp", "elemwise_binary": "add"}.get(op.name[7:], op.name[7:])
    name = plain(op.attributes.get("kind", op.attributes.get("fun", default)))
    casts = name == "copy" or "elemwise_" in op.name

    def compute(*arguments: Value) -> Value:
        *inputs, result = arguments
        if casts:
            inputs = [cast(r.b, x, result.element, _is_unsigned(op)) for x in inputs]
        return apply(r.b, name, *inputs)

    maps = written_maps(op) if op.attributes.get("indexing_maps") else _same_maps(operands)
    return _emit(r, op, operands, maps, compute)


def _fill(r: Reader, op: Operation, scalar: Value, into: Value) -> Value:
    value = r.b.extract(scalar, ()) if isinstance(scalar.type, TensorType) else scalar
    return r.b.value(Fill, (cast(r.b, value, into.element),), into.tensor)


def _fill_random(r: Reader, op: Operation, *operands: Value) -> Sequence[Value]:
    """The linear congruential generator that defines `fill_rng_2d`, on the seed and the indices."""

    def compute(low: Value, high: Value, state: Value, result: Value) -> Value:
        b = r.b
        for loop in LOOPS[:2]:
            state = b.arith("addi", b.convert(b.dim(loop), I32), state)
            state = b.arith("addi", b.arith("muli", state, 1103515245), 12345)
        step = b.arith("mulf", b.arith("subf", high, low), 2.3283064e-10)
        count = b.arith("addf", b.convert(state, F64), 2**31 - 1)
        return cast(b, b.arith("addf", b.arith("mulf", count, step), low), result.element)

    return _emit(r, op, operands, _same_maps(operands), compute)


def _map(r: Reader, op: Operation, *operands: Value) -> Sequence[Value]:
    return _with_body(r, op, operands, _same_maps(operands))


def without(rank: int, axes: Sequence[int]) -> Map:
    distinct = len(set(axes) & set(range(rank))) == len(axes)
    expect(distinct, f"{list(axes)} are not distinct dimensions of a tensor of rank {rank}")
    return projection(axis for axis in range(rank) if axis not in axes)


def _reduce(r: Reader, op: Operation, *operands: Value) -> Sequence[Value]:
    rank, count = len(operands[0].shape), len(op.results)
    maps = [identity(rank)] * (len(operands) - count) + [
        without(rank, get(op, "dimensions"))
    ] * count
    return _with_body(r, op, operands, maps)


def _rearrange(r: Reader, op: Operation, source: Value, into: Value) -> Sequence[Value]:
    rank = len(into.shape)
    if op.name == "linalg.broadcast":
        indices = without(rank, get(op, "dimensions"))
    else:
        order = get(op, "permutation")
        expect(
            sorted(order) == list(range(rank)), f"{list(order)} is not a permutation of its axes"
        )
        indices = projection(invert(order))
    return _emit(r, op, (source, into), (indices, identity(rank)), lambda x, _: x)


def softmax(r: Reader, source: Value, axes: Sequence[int]) -> Value:
    shape, element = source.shape, source.element
    loops, rows = identity(len(shape)), without(len(shape), axes)

    def reduce(values: Value, name: str, start: float) -> Value:
        sizes = [size for axis, size in enumerate(shape) if axis not in axes]
        init = r.b.fill(sizes, r.b.constant(start, element))
        return structured(r, (values, init), (loops, rows), 1, lambda x, y: r.b.arith(name, y, x))[
            0
        ]

    (powers,) = elementwise(
        r,
        shape,
        [(source, loops), (reduce(source, "maximumf", -float("inf")), rows)],
        lambda x, peak: r.b.arith("exp", r.b.arith("subf", x, peak)),
    )
    inputs = [(powers, loops), (reduce(powers, "addf", 0), rows)]
    return elementwise(r, shape, inputs, lambda x, total: r.b.arith("divf", x, total))[0]


def _softmax(r: Reader, op: Operation, source: Value, into: Value) -> Value:
    def to(element: Scalar, value: Value) -> Value:
        same = value.element is element
        return value if same else map_tensors(r, [value], lambda x: r.b.convert(x, element))[0]

    wide = to(F32 if source.element.bits < 32 else source.element, r.resize(source, into.shape))
    return to(source.element, softmax(r, wide, [get(op, "dimension")]))


RULES: dict[str, Rule] = {
    **dict.fromkeys((*NAMED_OPS, "linalg.contract"), _contraction),
    **{f"linalg.{name}": _elementwise for name in _ELEMENTWISE.split()},
    "linalg.generic": _generic,
    "linalg.index": _index,
    "linalg.fill": _fill,
    "linalg.fill_rng_2d": _fill_random,
    "linalg.map": _map,
    "linalg.reduce": _reduce,
    "linalg.transpose": _rearrange,
    "linalg.broadcast": _rearrange,
    "linalg.softmax": _softmax,
    "tensor.generate": _generate,
}
