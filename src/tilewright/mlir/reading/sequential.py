"""A structured op whose body makes tensors becomes loops over its elements."""

from collections.abc import Callable, Sequence

from tilewright.ir.core import Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import Map, compose
from tilewright.ir.signatures import expect
from tilewright.ir.types import TensorType
from tilewright.mlir.reading.control import loop
from tilewright.mlir.reading.generics import fit_operands
from tilewright.mlir.reading.reader import Reader
from tilewright.mlir.syntax.tree import Operation, Region


def makes_tensors(region: Region) -> bool:
    return any(
        op.name not in ("arith.constant", "tensor.cast")
        and any(name.type.kind == "tensor" for name in op.results)
        for op in region.walk()
    )


def element_loops(
    r: Reader,
    op: Operation,
    operands: Sequence[Value],
    maps: Sequence[Map],
    compute: Callable[..., Sequence[Value]],
) -> Sequence[Value]:
    count = len(op.results)
    extents, fitted = fit_operands(r, operands, maps, count)

    def nest(point: list[Dim], outputs: Sequence[Value]) -> Sequence[Value]:
        if len(point) < len(extents):
            limits = 0, extents[len(point)], 1
            return loop(r, op, limits, outputs, lambda i, xs: nest([*point, r.dim(i)], xs))
        places = [compose(indices, point) for indices in maps]
        elements = [
            r.b.extract(value, place) if isinstance(value.type, TensorType) else value
            for value, place in zip((*fitted[:-count], *outputs), places, strict=True)
        ]
        outer, r.point = r.point, point
        results = compute(*elements)
        r.point = outer
        expect(len(results) == count, f"must yield {count} values")
        return [
            r.b.insert(r.b.fill((1,) * len(place), result), output, place)
            for result, output, place in zip(results, outputs, places[-count:], strict=True)
        ]

    return nest([], fitted[-count:])
