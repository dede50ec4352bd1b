"""Builds structured ops: infers the loops, checks the maps, and captures outer values."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.clone import clone, count_uses, used_symbols
from tilewright.ir.core import Block, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.maps import LOOPS, Map, identity, loop_of, loops_in
from tilewright.ir.rewrite import prune
from tilewright.ir.scalar import Constant, DimValue
from tilewright.ir.signatures import check_op, expect
from tilewright.ir.tensor import Empty, Generic
from tilewright.ir.types import I1, Scalar, TensorType, Type
from tilewright.mlir.reading.reader import Reader, ScalarBody, Unsupported
from tilewright.mlir.syntax.tree import Operation

Input = tuple[Value, Map | None]
Compute = Callable[..., Value | Sequence[Value]]
"""Takes the block's arguments, appends ops with the reader's builder, and returns the results."""


def free_values(block: Block) -> list[Value]:
    """What the block uses and does not define, in order of first use."""
    defined = set(block.arguments)
    for op in block.walk():
        defined.update(op.results, *(region.arguments for region in op.regions))
    return [value for value in count_uses(block) if value not in defined]


def isolate(block: Block, captured: Sequence[Value], copied: Sequence[Value] = ()) -> Block:
    """The block with more arguments, first, for `captured`, and with its own ops for `copied`."""
    if not captured and not copied:
        return block
    values = {value: Value(value.type) for value in captured}
    arguments = (*values.values(), *block.arguments)
    ops = [clone(op, values) for op in (*(v.op for v in copied if v.op), *block.ops)]
    return Block(arguments, tuple(ops), tuple(values.get(v, v) for v in block.results))


def _is_copied(value: Value) -> bool:
    return isinstance(value.op, Constant | DimValue) and isinstance(value.type, Scalar)


def close(block: Block) -> tuple[Block, list[Value]]:
    """The block isolated, and what it captures. Scalar constants are copied into it."""
    free = free_values(block := prune(block))
    copied = [value for value in free if _is_copied(value)]
    captured = [value for value in free if not _is_copied(value)]
    return isolate(block, captured, copied), captured


def _scalar_block(r: Reader, types: Iterable[Type], compute: Compute) -> tuple[Block, ScalarBody]:
    if r.body is not None:
        raise Unsupported("an op on tensors cannot stand inside a scalar body")
    arguments, body = [Value(type_) for type_ in types], ScalarBody()

    def fill() -> Sequence[Value]:
        results = compute(*arguments)
        return [results] if isinstance(results, Value) else results

    block = r.block(arguments, fill, body)
    for op in block.walk():
        check_op(op)
        if any(isinstance(type_, TensorType) for type_ in op.types):
            raise Unsupported("an op on tensors cannot stand inside a scalar body")
    return block, body


def region_body(r: Reader, op: Operation, *operands: Value) -> Block:
    """The region, on an element of each operand, for an op that can pass it no more values."""
    block, body = _scalar_block(
        r, [v.element for v in operands], lambda *a: r.run(op.regions[0], a)
    )
    block, captured = close(block)
    if captured or body.checks or body.inputs:
        raise Unsupported("its body may use only its arguments and constants")
    return block


def elementwise(
    r: Reader, shape: Sequence[Dim], inputs: Sequence[Input], compute: Compute
) -> tuple[Value, ...]:
    """One parallel loop for each axis of `shape`. `compute` takes only the inputs."""
    block, body = _scalar_block(r, _argument_types(inputs), compute)
    inits = [(r.b.empty(shape, result.element), identity(len(shape))) for result in block.results]
    block = replace(block, arguments=(*block.arguments, *(Value(v.type) for v in block.results)))
    return _emit(r, list(inputs), inits, tuple(shape), frozenset(), block, body, ())


def map_tensors(r: Reader, operands: Sequence[Value], compute: Compute) -> tuple[Value, ...]:
    """Apply `compute` to tensors of one shape element by element. Scalars are broadcast."""
    shape = next(value.shape for value in operands if isinstance(value.type, TensorType))
    resized = [r.resize(v, shape) if isinstance(v.type, TensorType) else v for v in operands]
    return elementwise(r, shape, [(v, identity(len(v.shape))) for v in resized], compute)


def _argument_types(operands: Sequence[Input]) -> list[Type]:
    return [value.type if indices is None else value.element for value, indices in operands]


def structured(
    r: Reader,
    operands: Sequence[Value],
    maps: Sequence[Map],
    results: int,
    compute: Compute,
    reductions: frozenset[int] = frozenset(),
    attributes: tuple[tuple[str, str], ...] = (),
) -> tuple[Value, ...]:
    """A `linalg.generic`, whose last `results` operands are the initial values."""
    extents, fitted = fit_operands(r, operands, maps, results)
    pairs = list(zip(fitted, maps, strict=True))
    unproved = [i for i, pair in enumerate(pairs[:-results]) if not _check_map(r, *pair, extents)]
    inputs = [(v, None if i in unproved else m) for i, (v, m) in enumerate(pairs[:-results])]

    def reading_tables(*arguments: Value) -> Value | Sequence[Value]:
        return compute(
            *(r.b.extract(a, maps[i]) if i in unproved else a for i, a in enumerate(arguments))
        )

    block, body = _scalar_block(r, _argument_types([*inputs, *pairs[-results:]]), reading_tables)
    if not r.checked:
        # What makes a loop a reduction is that it writes some element twice.
        reductions = frozenset(
            loop
            for loop in range(len(extents))
            for indices in maps[-results:]
            if loop not in loops_in(*indices) or (loop in reductions and LOOPS[loop] not in indices)
        )
    return _emit(r, inputs, pairs[-results:], extents, reductions, block, body, attributes)


def fit_operands(
    r: Reader, operands: Sequence[Value], maps: Sequence[Map], results: int
) -> tuple[tuple[Dim, ...], list[Value]]:
    """The extents of the loops, and the operands with sizes that agree with them."""
    expect(len(maps) == len(operands), f"has {len(operands)} operands but {len(maps)} maps")
    expect(0 < results <= len(operands), "needs a tensor in `outs` for each result")
    for value, indices in zip(operands, maps, strict=True):
        count, rank = len(indices), len(value.shape)
        expect(count == rank, f"a map has {count} results, for an operand of rank {rank}")
    extents = _extents(operands, maps)
    fitted = [_fit(r, value, m, extents) for value, m in zip(operands, maps, strict=True)]
    for value, indices in zip(fitted[-results:], maps[-results:], strict=True):
        if not _check_map(r, value, indices, extents):
            raise Unsupported("the map of a result cannot be shown to stay in bounds")
    return extents, fitted


def _extents(operands: Sequence[Value], maps: Sequence[Map]) -> tuple[Dim, ...]:
    """A static size if there is one, and otherwise the last, which may be a result's."""
    sizes: dict[int | None, Dim] = {}
    for value, indices in zip(operands, maps, strict=True):
        for index, size in zip(indices, value.shape, strict=True):
            if not isinstance(sizes.get(loop_of(index)), int):
                sizes[loop_of(index)] = size
    count = 1 + max(loops_in(*(index for indices in maps for index in indices)), default=-1)
    for loop in range(count):
        expect(loop in sizes, f"no operand gives the size of loop d{loop}")
    return tuple(sizes[loop] for loop in range(count))


def _fit(r: Reader, value: Value, indices: Map, extents: Sequence[Dim]) -> Value:
    loops = map(loop_of, indices)
    return r.resize(
        value, [n if d is None else extents[d] for d, n in zip(loops, value.shape, strict=True)]
    )


def _check_map(r: Reader, value: Value, indices: Map, extents: Sequence[Dim]) -> bool:
    """Keep the map in bounds, by proof or at run time. False if neither is possible."""
    for index, size in zip(indices, value.shape, strict=True):
        if r.checked or loop_of(index) is not None or 0 in extents:
            continue
        slopes = [dims.coefficient(index, loop) for loop in LOOPS[: len(extents)]]
        if all(isinstance(slope, int) for slope in slopes):
            message = f"the index {index} leaves an axis of size {size}"
            for rising in (False, True):
                corner = {
                    loop: extent - 1
                    if dims.at_most(1, 0 if slope is None else slope) == rising
                    else 0
                    for loop, extent, slope in zip(LOOPS, extents, slopes, strict=False)
                }
                end = dims.substitute(index, corner)
                r.require(*((end + 1, size) if rising else (0, end)), message, extents)
            continue
        ranges = {
            d: Symbol("", 0, dims.bounds(n)[1] - 1) for d, n in zip(LOOPS, extents, strict=False)
        }
        bounded = dims.substitute(index, ranges)
        if not dims.at_most(0, bounded) or not dims.at_most(bounded + 1, size):
            return False
    return True


def _emit(
    r: Reader,
    inputs: list[Input],
    inits: Sequence[tuple[Value, Map]],
    extents: tuple[Dim, ...],
    reductions: frozenset[int],
    block: Block,
    body: ScalarBody,
    attributes: tuple[tuple[str, str], ...],
) -> tuple[Value, ...]:
    sources = dict(zip(block.arguments, inputs, strict=False))
    for holds, message in body.checks:
        _check_everywhere(r, sources, extents, replace(block, results=(holds,)), message)
    uses = count_uses(block := prune(block))
    # An unused empty tensor only gives its sizes, as the window of a pooling does.
    arguments = [a for a, (v, _) in sources.items() if uses[a] or not isinstance(v.op, Empty)]
    for position, value, indices, argument in body.inputs:
        sources[argument] = value, indices
        arguments.insert(position, argument)
    outputs = block.arguments[len(inputs) :]
    block, pairs = _take_inputs(block, [(a, sources[a]) for a in arguments], outputs)
    operands, maps = zip(*pairs, *inits, strict=True)
    types = [value.type for value, _ in inits]
    return r.b.emit(Generic, operands, types, extents, reductions, maps, block, attributes)


def _take_inputs(
    block: Block, inputs: Sequence[tuple[Value, Input]], outputs: Sequence[Value]
) -> tuple[Block, list[Input]]:
    """The block with the arguments of the inputs, of what it captures, and of the outputs."""
    arguments = [argument for argument, _ in inputs]
    block, captured = close(replace(block, arguments=(*arguments, *outputs)))
    ordered = (*arguments, *block.arguments[: len(captured)], *outputs)
    extra = [(v, None if isinstance(v.type, TensorType) else ()) for v in captured]
    return replace(block, arguments=ordered), [*(source for _, source in inputs), *extra]


def _check_everywhere(
    r: Reader, sources: dict[Value, Input], extents: Sequence[Dim], block: Block, message: str
) -> None:
    """An assert in a body becomes a reduction of its condition, over the loops that it uses."""
    builder, every = Builder(r.b.origin), Value(I1)
    holds = builder.arith("andi", every, block.results[0])
    uses = count_uses(block := prune(Block(block.arguments, (*block.ops, *builder.ops), (holds,))))
    if any(uses[argument] and argument not in sources for argument in block.arguments):
        raise Unsupported("an assert in its body depends on a result")
    block, inputs = _take_inputs(
        block, [item for item in sources.items() if uses[item[0]]], [every]
    )
    indices = [index for _, indices in inputs for index in indices or ()]
    used = loops_in(*indices, *(symbol for op in block.ops for symbol in used_symbols(op)))
    sizes = [n if loop in used else dims.minimum(n, 1) for loop, n in enumerate(extents)]
    (result,) = r.b.generic(inputs, [(r.b.fill((), r.b.constant(True, I1)), ())], block, sizes)
    r.check(r.b.extract(result, ()), message)


def loop_indices(r: Reader, rank: int) -> list[Value]:
    return [r.b.dim(loop) for loop in identity(rank)]
