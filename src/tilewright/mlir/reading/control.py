"""The scf dialect, calls and asserts. In a scalar body, simple control flow is flattened."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from tilewright.ir import dims
from tilewright.ir.clone import map_dims
from tilewright.ir.control import Call, For, If, While
from tilewright.ir.core import Block, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.signatures import expect
from tilewright.ir.types import Type
from tilewright.mlir.reading.reader import Reader, Rule, Unsupported
from tilewright.mlir.reading.reflection import read_kernel
from tilewright.mlir.reading.tensors import insert_slice
from tilewright.mlir.reading.types import annotated_types, convert, get
from tilewright.mlir.syntax.tree import Name, Operation, Region

_MAX_ATTEMPTS = 4
_MAX_UNROLLED = 16
_MAY_LOOP = frozenset(("scf.for", "scf.parallel", "scf.while", "func.call", "util.call"))
_MAX_PARALLEL_RANK = 8

T = TypeVar("T")
Fill = Callable[[], Sequence[Value]]


def _printed(r: Reader, op: Operation, names: Sequence[Name], key: str = "shapes") -> list[Type]:
    return annotated_types(r, op, [name.type for name in names], key)


def _loosen(values: Sequence[Value], varies: Callable[[int, int, Dim], bool]) -> list[Type]:
    """The values' types, with a new symbol wherever `varies(position, axis, size)`."""
    types = []
    for i, value in enumerate(values):
        shape = tuple(Symbol("n") if varies(i, a, n) else n for a, n in enumerate(value.shape))
        types.append(replace(value.tensor, shape=shape) if shape else value.type)
    return types


def _region_block(r: Reader, region: Region, types: Sequence[Type]) -> Block:
    arguments = [Value(type_) for type_ in types]
    return r.block(arguments, lambda: r.run(region, arguments))


def branch(
    r: Reader, op: Operation, condition: Value, then: Fill, otherwise: Fill
) -> Sequence[Value]:
    # Both sides of a select run, which is harmless unless one may loop.
    inside = (inner.name for region in op.regions for inner in region.walk())
    if r.body is not None and not r.checked and _MAY_LOOP.isdisjoint(inside):
        sides = []
        for taken, fill in ((True, then), (False, otherwise)):
            start = len(r.body.checks)
            sides.append(fill())
            r.body.checks[start:] = [
                (r.b.select(condition, *((holds, True) if taken else (True, holds))), message)
                for holds, message in r.body.checks[start:]
            ]
        return [r.b.select(condition, a, b) for a, b in zip(*sides, strict=True)]
    blocks = r.block((), then), r.block((), otherwise)
    for block in blocks:
        expect(len(block.results) == len(op.results), f"must yield {len(op.results)} values")
    first, second = (block.results for block in blocks)
    types = _loosen(first, lambda i, axis, size: size != second[i].shape[axis])
    types = _printed(r, op, op.results) if r.checked else types
    return r.b.emit(If, (condition,), types, *blocks)


def _if(r: Reader, op: Operation, condition: Value) -> Sequence[Value]:
    then, otherwise = (*op.regions, Region())[:2]
    return branch(r, op, condition, lambda: r.run(then), lambda: r.run(otherwise))


def _switch(r: Reader, op: Operation, index: Value) -> Sequence[Value]:
    def choose(cases: Sequence[tuple[int, Region]]) -> Sequence[Value]:
        """A balanced tree of branches, so that many cases do not nest deeply."""
        half = len(cases) // 2
        if half:
            below = r.b.compare("slt", index, cases[half][0])
            return branch(r, op, below, lambda: choose(cases[:half]), lambda: choose(cases[half:]))
        if not cases:
            return r.run(op.regions[0])
        equal = r.b.compare("eq", index, cases[0][0])
        default = op.regions[0]
        return branch(r, op, equal, lambda: r.run(cases[0][1]), lambda: r.expand(default, ()))

    return choose(sorted(zip(get(op, "cases"), op.regions[1:], strict=True), key=lambda c: c[0]))


def _settle(
    r: Reader,
    op: Operation,
    inits: Sequence[Value],
    build: Callable[[list[Type]], tuple[T, Sequence[Value]]],
) -> tuple[T, list[Type]]:
    """Build a loop with the sizes of `inits`, and again with symbols for those that change.

    `build` also returns the values for the next iteration. The types returned are for results.
    """
    varying = r.varying.setdefault(op, set())

    def types() -> list[Type]:
        return _loosen(inits, lambda position, axis, _: (position, axis) in varying)

    attempts = 0
    while True:
        built, yielded = build(types())
        expect(len(yielded) == len(inits), f"must yield {len(inits)} values")
        changed = {
            (position, axis)
            for position, (init, value) in enumerate(zip(inits, yielded, strict=True))
            for axis, (before, after) in enumerate(zip(init.shape, value.shape, strict=True))
            if r.resolve(before) != r.resolve(after)
        }
        if changed <= varying:
            return built, types()
        varying |= changed
        if (attempts := attempts + 1) == _MAX_ATTEMPTS:
            varying |= {(i, axis) for i, v in enumerate(inits) for axis in range(len(v.shape))}


def loop(
    r: Reader,
    op: Operation,
    limits: Sequence[Dim],
    inits: Sequence[Value],
    body: Callable[[Value, Sequence[Value]], Sequence[Value]],
) -> Sequence[Value]:
    match limits:
        case int(lower), int(upper), int(step) if r.body is not None and not r.checked:
            if upper - lower <= _MAX_UNROLLED * step:
                for point in range(lower, upper, step):
                    inits = body(r.b.dim(point), inits)
                return inits
    printed = "tilewright.index" in op.attributes and r.checked
    low = dims.bounds(limits[0])[0]
    index = Symbol("i", low, max(low, dims.bounds(limits[1])[1] - 1))
    if printed:
        index = convert(r.program, op.attributes["tilewright.index"], Symbol)

    def build(types: list[Type]) -> tuple[Block, Sequence[Value]]:
        arguments = [Value(type_) for type_ in types]
        block = r.block(arguments, lambda: body(r.b.dim(index), arguments))
        return block, block.results

    if printed:
        block, _ = build(_printed(r, op, op.regions[0].arguments[1:], "body_shapes"))
        types = _printed(r, op, op.results)
    else:
        block, types = _settle(r, op, inits, build)
    return r.b.emit(For, inits, types, index, *limits, block)


def _step(r: Reader, step: Value) -> Dim:
    """A scalar body cannot stop the run, so there a step that is not positive counts as 1."""
    return r.dim(step, 1) if r.body is None or r.checked else dims.maximum(r.dim(step), 1)


def _iteration(r: Reader) -> Callable[[Region, Sequence[Value]], list[Value]]:
    """How to read the body of a loop, which in a scalar body may be unrolled."""
    return r.run if r.body is None else r.expand


def _for(r: Reader, op: Operation, *operands: Value) -> Sequence[Value]:
    lower, upper, step, *inits = operands
    low = 0 if "unsignedCmp" in op.attributes else -float("inf")
    limits = r.dim(lower, low), r.dim(upper, low), _step(r, step)

    def body(index: Value, carried: Sequence[Value]) -> Sequence[Value]:
        return _iteration(r)(op.regions[0], [r.b.convert(index, lower.element), *carried])

    return loop(r, op, limits, inits, body)


def _loop_nest(
    r: Reader,
    op: Operation,
    axes: Sequence[Sequence[Dim]],
    inits: Sequence[Value],
    body: Callable[[list[Value], Sequence[Value]], Sequence[Value]],
) -> Sequence[Value]:
    """Iterations that are independent may as well run in order."""
    if len(axes) > _MAX_PARALLEL_RANK:
        raise Unsupported(f"has more than {_MAX_PARALLEL_RANK} dimensions")

    def nest(indices: list[Value], carried: Sequence[Value]) -> Sequence[Value]:
        if len(indices) == len(axes):
            return body(indices, carried)
        return loop(r, op, axes[len(indices)], carried, lambda i, xs: nest([*indices, i], xs))

    return nest([], inits)


def _forall(r: Reader, op: Operation, *operands: Value) -> Sequence[Value]:
    rest, region = iter(operands), op.regions[0]
    bounds = [r.mixed(get(op, f"static{n}Bound"), rest, -float("inf")) for n in ("Lower", "Upper")]
    axes = list(zip(*bounds, r.mixed(get(op, "staticStep"), rest, 1), strict=True))

    def body(indices: list[Value], shared: Sequence[Value]) -> Sequence[Value]:
        _iteration(r)(region, [*indices, *shared])
        names = region.arguments[len(axes) :]
        for last in region.operations[-1:]:
            for insert in last.regions[0].operations if last.name.endswith("in_parallel") else ():
                expect(insert.operands[1] in names, "must insert into its shared outputs")
                r.values[insert.operands[1]] = insert_slice(r, insert, *r.operands(insert))
        return [r.values[name] for name in names]

    return _loop_nest(r, op, axes, list(rest), body)


def _parallel(r: Reader, op: Operation, *operands: Value) -> Sequence[Value]:
    region = op.regions[0]
    rank = len(region.arguments)
    lowers, uppers, steps = (operands[i * rank : (i + 1) * rank] for i in range(3))
    limits = zip(lowers, uppers, steps, strict=True)
    axes = [(r.dim(lower), r.dim(upper), _step(r, step)) for lower, upper, step in limits]

    def body(indices: list[Value], totals: Sequence[Value]) -> Sequence[Value]:
        terms = _iteration(r)(region, indices)
        combiners = region.operations[-1].regions if terms else ()
        triples = zip(combiners, totals, terms, strict=True)
        return [_iteration(r)(combiner, pair)[0] for combiner, *pair in triples]

    return _loop_nest(r, op, axes, operands[3 * rank :], body)


def _while(r: Reader, op: Operation, *inits: Value) -> Sequence[Value]:
    first, second = op.regions
    if r.checked:
        before = _region_block(r, first, _printed(r, op, first.arguments, "before_shapes"))
        after = _region_block(r, second, _printed(r, op, second.arguments, "after_shapes"))
        return r.b.emit(While, inits, _printed(r, op, op.results), before, after)
    outside = Symbol("")

    def leaving(block: Block) -> list[Type]:
        def is_inner(position: int, axis: int, size: Dim) -> bool:
            return dims.in_order({outside, *dims.symbols_of(size)})[-1] is not outside

        return _loosen(block.results[1:], is_inner)

    def build(types: list[Type]) -> tuple[tuple[Block, Block], Sequence[Value]]:
        before = _region_block(r, first, types)
        after = _region_block(r, second, leaving(before))
        return (before, after), after.results

    blocks, _ = _settle(r, op, inits, build)
    return r.b.emit(While, inits, leaving(blocks[0]), *blocks)


def _execute(r: Reader, op: Operation, *_: Value) -> Sequence[Value]:
    return read_kernel(r, op) if "tilewright.kernel" in op.attributes else r.run(op.regions[0])


def _call(r: Reader, op: Operation, *operands: Value) -> Sequence[Value]:
    name = get(op, "callee")
    if r.body is not None:
        return r.expand(r.program.members[name].regions[0], operands)
    if r.checked:
        return r.b.emit(Call, operands, _printed(r, op, op.results), name)
    callee = r.program.functions[name].body
    expect(len(operands) == len(callee.arguments), f"@{name} takes {len(callee.arguments)} values")
    sizes: dict[Symbol, Dim] = {}
    for parameter, operand in zip(callee.arguments, operands, strict=True):
        expect(len(parameter.shape) == len(operand.shape), f"@{name} takes another rank")
        for size, given in zip(parameter.shape, operand.shape, strict=True):
            if isinstance(size, Symbol):
                sizes.setdefault(size, given)
    fitted = [
        r.resize(operand, [dims.substitute(size, sizes) for size in parameter.shape])
        for parameter, operand in zip(callee.arguments, operands, strict=True)
    ]
    types = _loosen(callee.results, lambda i, axis, n: not dims.symbols_of(n) <= sizes.keys())
    return r.b.emit(Call, fitted, map_dims(tuple(types), lambda n: dims.substitute(n, sizes)), name)


RULES: dict[str, Rule] = {
    "scf.if": _if,
    "scf.index_switch": _switch,
    "scf.for": _for,
    "scf.forall": _forall,
    "scf.parallel": _parallel,
    "scf.while": _while,
    "scf.execute_region": _execute,
    "flow.dispatch.region": _execute,
    "func.call": _call,
    "util.call": _call,
    "cf.assert": lambda r, op, holds: r.check(holds, convert(r.program, get(op, "msg"), str)),
}
