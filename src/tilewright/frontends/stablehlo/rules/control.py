"""Branches and loops. A size that differs between paths or iterations becomes a new symbol."""

from collections.abc import Callable, Sequence
from functools import partial

from tilewright.frontends.library.dtypes import UINT64
from tilewright.frontends.library.tensor import Tensor
from tilewright.frontends.stablehlo.program import Region
from tilewright.frontends.stablehlo.scope import Item, Rules, Site, flatten, lowered, unflatten
from tilewright.ir.builder import Builder
from tilewright.ir.control import If, While
from tilewright.ir.core import Block, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.scalar import Arith, Compare, Constant
from tilewright.ir.tensor import Generic
from tilewright.ir.types import TensorType, Type

rule = Rules()
_MOST_TRIPS, _MOST_UNROLLED_GENERICS, _MOST_UNROLLED_OPS = 8, 256, 2048
Branch = Callable[[Builder], list[Tensor]]


def _run(site: Site, region: Region, builder: Builder, items: Sequence[Item] = ()) -> list[Tensor]:
    return [lowered(x) for x in flatten(site.scope.run(region, builder, items))]


def _loosened(value: Value, varying: Sequence[bool]) -> Type:
    if not any(varying):
        return value.type
    sizes = zip(value.shape, varying, strict=True)
    shape: tuple[Dim, ...] = tuple(Symbol("size") if varies else n for n, varies in sizes)
    return TensorType(shape, value.element)


def _differences(a: Tensor, b: Tensor) -> list[bool]:
    return [m != n for m, n in zip(a.shape, b.shape, strict=True)]


def _branch(condition: Tensor, then: Branch, otherwise: Branch) -> list[Tensor]:
    builder = condition.builder
    inner = Builder(builder.origin), Builder(builder.origin)
    sides = then(inner[0]), otherwise(inner[1])
    blocks = (b.finish((), (x.value for x in side)) for b, side in zip(inner, sides, strict=True))
    types = [_loosened(a.value, _differences(a, b)) for a, b in zip(*sides, strict=True)]
    results = builder.emit(If, (condition.value,), types, *blocks)
    return [Tensor(builder, value, x.dtype) for value, x in zip(results, sides[0], strict=True)]


@rule("if")
def _if(site: Site) -> list[Item]:
    then, otherwise = (partial(_run, site, region) for region in site.node.regions)
    return unflatten(site.node.results, _branch(lowered(site.operands[0]), then, otherwise))


@rule("case")
def _case(site: Site) -> list[Item]:
    """A binary search over the branches. An index out of range takes the last."""
    regions, chosen = site.node.regions, lowered(site.operands[0])
    first, stop = 0, len(regions)
    if isinstance(chosen.value.op, Constant):
        number = int(chosen.value.op.value)
        first = number if 0 <= number < stop else stop - 1
        stop = first + 1

    def search(low: int, high: int, builder: Builder) -> list[Tensor]:
        if high - low == 1:
            return _run(site, regions[low], builder)
        middle = (low + high) // 2
        below = chosen.within(builder).astype(UINT64) < middle
        return _branch(below, partial(search, low, middle), partial(search, middle, high))

    return unflatten(site.node.results, search(first, stop, site.builder))


def _trips_to_unroll(inits: Sequence[Tensor], before: Block, after: Block) -> int:
    """A few rounds of elementwise work, as in JAX's random bits, fuse into one pass if unrolled."""
    match before.results[0].op:
        case Compare(predicate="slt", operands=(counter, Value(Constant(value=limit)))):
            if counter not in before.arguments:
                return 0
        case _:
            return 0
    position = before.arguments.index(counter)
    match inits[position].value.op, after.results[position].op:
        case Constant(value=start), Arith(
            name="addi", operands=(base, Value(Constant(value=step)))
        ):
            counts = base is after.arguments[position] and step == 1
            trips = int(limit) - int(start) if counts else 0
        case _:
            return 0
    generics = [op for op in after.ops if op.regions]
    elementwise = all(isinstance(op, Generic) and not op.reductions for op in generics)
    short = 0 < trips <= _MOST_TRIPS and trips * len(generics) <= _MOST_UNROLLED_GENERICS
    return trips if elementwise and short and trips * len(after.ops) <= _MOST_UNROLLED_OPS else 0


@rule("while")
def _while(site: Site) -> list[Item]:
    """Values that the body passes on unchanged are not carried, so they are never copied."""
    condition, body = site.node.regions
    items = list(site.items)
    moving = [i for i, x in enumerate(body.arguments) if body.results[i] is not x]
    variables = [body.arguments[i] for i in moving]
    inits = [lowered(x) for x in flatten(items[i] for i in moving)]
    varying = [[False] * x.rank for x in inits]

    def carried(builder: Builder) -> list[Tensor]:
        types = (_loosened(x.value, flags) for x, flags in zip(inits, varying, strict=True))
        return [Tensor(builder, Value(t), x.dtype) for t, x in zip(types, inits, strict=True)]

    def with_carried(tensors: Sequence[Tensor]) -> list[Item]:
        changed = dict(zip(moving, unflatten(variables, tensors), strict=True))
        return [changed.get(i, item) for i, item in enumerate(items)]

    while True:
        arguments = carried(inner := Builder(site.builder.origin))
        results = site.scope.run(body, inner, with_carried(arguments))
        yielded = [lowered(x) for x in flatten(results[i] for i in moving)]
        found = [
            [a or b for a, b in zip(flags, _differences(x, y), strict=True)]
            for flags, x, y in zip(varying, arguments, yielded, strict=True)
        ]
        if found == varying:
            break
        varying = found
    after = inner.finish((x.value for x in arguments), (x.value for x in yielded))
    arguments = carried(inner := Builder(site.builder.origin))
    tested = _run(site, condition, inner, with_carried(arguments))
    before = inner.finish((x.value for x in arguments), (x.value for x in (*tested, *arguments)))
    if trips := _trips_to_unroll(inits, before, after):
        for _ in range(trips):
            items = site.scope.run(body, site.builder, items)
        return items
    types = (x.value.type for x in carried(site.builder))
    values = site.builder.emit(While, (x.value for x in inits), types, before, after)
    return with_carried([x.with_value(value) for x, value in zip(inits, values, strict=True)])
