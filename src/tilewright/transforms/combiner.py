"""Finds how the partial results of a reduction can be put together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.ir.builder import Builder, build_block
from tilewright.ir.core import Block, Value
from tilewright.ir.maps import loops_in
from tilewright.ir.scalar import Arith, Cast
from tilewright.ir.tensor import Generic
from tilewright.ir.types import Scalar
from tilewright.transforms.selection import Selection, extreme, find_selection


@dataclass(frozen=True, slots=True)
class Combiner:
    """A partial result is the op's own body, run from `identities` over any subset of the
    reduction's points, in increasing order."""

    identities: tuple[float, ...]
    merge: Block
    """`(a..., b...)` to the partial result of both subsets. It is commutative."""
    apply: Block
    """`(init..., total...)` to the op's results."""
    names: tuple[str | None, ...]
    """For each result, the `Arith` op that both merges and applies it, if there is one."""


@dataclass(frozen=True, slots=True)
class _Operation:
    """One result that accumulates with an associative and commutative `Arith` op."""

    results: tuple[int]
    name: str
    identities: tuple[float]

    def merge(self, b: Builder, old: Sequence[Value], new: Sequence[Value]) -> list[Value]:
        return [b.arith(self.name, old[0], new[0])]

    apply = merge


def find_combiner(op: Generic, in_order: bool = False) -> Combiner | None:
    """None unless every grouping of the reduction gives the same results, but for rounding.

    A caller that only applies consecutive runs of points, one after another, and never merges,
    may say `in_order`. That also admits an argmax whose indices are arbitrary data.
    """
    if not op.types or any(loops_in(*indices) & op.reductions for indices in op.result_maps):
        return None
    reads = accumulators_read(op)
    parts: list[_Operation | Selection] = []
    for group in result_groups(op, reads):
        part = _find_operation(op, group, reads) or find_selection(op, group, reads, in_order)
        if part is None:
            return None
        parts.append(part)
    count = len(op.types)

    def block(method: str) -> Block:
        def body(b: Builder, *arguments: Value) -> list[Value]:
            merged: dict[int, Value] = {}
            for part in parts:
                old, new = ([arguments[at + r] for r in part.results] for at in (0, count))
                merged.update(zip(part.results, getattr(part, method)(b, old, new), strict=True))
            return [merged[result] for result in range(count)]

        return build_block([type_.element for type_ in op.types] * 2, body, op.origin)

    identities = {r: x for p in parts for r, x in zip(p.results, p.identities, strict=True)}
    names = {result: part.name for part in parts for result in part.results}
    return Combiner(
        tuple(identities[result] for result in range(count)),
        block("merge"),
        block("apply"),
        tuple(names[result] for result in range(count)),
    )


def accumulators_read(op: Generic) -> dict[Value, frozenset[int]]:
    """For each value in the body that depends on the results so far, which of them it reads."""
    reads = {a: frozenset([i]) for i, a in enumerate(op.body.arguments[op.input_count :])}
    for inner in op.body.ops:
        used = list(inner.operands)
        for region in inner.regions:
            used += region.results
            for nested in region.walk():
                used += [*nested.operands, *(v for r in nested.regions for v in r.results)]
        if read := frozenset[int]().union(*(reads.get(value, ()) for value in used)):
            reads.update(dict.fromkeys(inner.results, read))
    return reads


def result_groups(op: Generic, reads: dict[Value, frozenset[int]]) -> list[tuple[int, ...]]:
    """The results, partitioned so that none reads one of another group."""
    groups: list[frozenset[int]] = []
    for position, result in enumerate(op.body.results):
        linked = reads.get(result, frozenset()) | {position}
        joined = linked.union(*(group for group in groups if group & linked))
        groups = [group for group in groups if not group & linked] + [joined]
    return [tuple(sorted(group)) for group in groups]


def _find_operation(
    op: Generic, group: tuple[int, ...], reads: dict[Value, frozenset[int]]
) -> _Operation | None:
    """Follows the accumulator to the yield. Each path must meet it once, under one operation."""
    result, *others = group
    element = op.types[result].element
    names: set[str] = set()
    pending, seen = [op.body.results[result]], {op.body.arguments[op.input_count + result]}
    while pending:
        value = pending.pop()
        if value in seen:
            continue
        seen.add(value)
        match value.op:
            case Arith(name="select", operands=(condition, *sides)) if condition not in reads:
                pending += sides
            case Arith(name="fma", operands=(a, b, c)) if a not in reads and b not in reads:
                names.add("addf")
                pending.append(c)
            case Arith(name=name, operands=(a, b)) if (a in reads) != (b in reads):
                names.add(name)
                pending.append(a if a in reads else b)
            case Cast(name="extf" | "truncf", operands=(source,)) if (
                value.element is element or value.element.bits > element.bits
            ):
                pending.append(source)
            case _:
                return None
    if others or len(names) != 1:
        return None
    (name,) = names
    identity = _identity(name, element)
    return None if identity is None else _Operation((result,), name, (identity,))


def _identity(name: str, element: Scalar) -> float | None:
    match name:
        case "addf":
            return -0.0  # Adding +0 would turn a sum of -0 into +0.
        case "addi" | "ori" | "xori":
            return 0
        case "mulf" | "muli":
            return 1
        case "andi":
            return -1
        case "maxnumf" | "minnumf":
            return math.nan
        case "maximumf" | "minimumf" | "maxsi" | "minsi" | "maxui" | "minui":
            return extreme(element, highest=name.startswith("min"), unsigned=name.endswith("ui"))
    return None
