"""The builder that simplifies each op as it is appended, and the rules for control flow."""

from collections import ChainMap
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from tilewright.ir.clone import clone_block, inline
from tilewright.ir.control import Assert, For, If, While
from tilewright.ir.core import Block, Op, Value
from tilewright.ir.dims import Dim, Symbol, at_most
from tilewright.ir.fingerprint import fingerprint
from tilewright.ir.rewrite import has_effects, prune
from tilewright.ir.scalar import Arith, Bind, Cast, Compare, Constant, DimValue, Extract
from tilewright.ir.tensor import Generic
from tilewright.ir.types import Scalar
from tilewright.transforms.canonicalize.constants import fold_constants, number
from tilewright.transforms.canonicalize.generics import simplify_generic
from tilewright.transforms.canonicalize.indices import Indices, is_unwieldy
from tilewright.transforms.canonicalize.movement import simplify_movement
from tilewright.transforms.canonicalize.scalars import simplify_scalar
from tilewright.transforms.walker import Walker

_SCALAR_OPS = (Arith, Cast, Compare, Constant, DimValue, Extract)


class Folder(Walker):
    """`extents` are those of the generic whose body this is, if any."""

    def __init__(self, extents: Sequence[Dim] | None = None) -> None:
        super().__init__()
        self._in_body = extents is not None
        self._indices = Indices(extents or ())
        self._scalars: ChainMap[Hashable, Value] = ChainMap()

    def walk(self, block: Block, bound: Iterable[Symbol] = ()) -> Block:
        outer, self._scalars = self._scalars, self._scalars.new_child()
        block = super().walk(block, bound)
        self._scalars = outer
        return block

    def translate(self, op: Op) -> Sequence[Value]:
        dim = self._indices.dim_of(op.operands[0]) if isinstance(op, Bind) else None
        if isinstance(op, Bind) and dim is not None and not is_unwieldy(dim):
            self.symbols[op.symbol] = dim
            return ()
        return self.append(op)

    def append(self, op: Op) -> tuple[Value, ...]:
        if isinstance(op, _SCALAR_OPS) and isinstance(op.types[0], Scalar):
            return (self._scalar(op),)
        results: Sequence[Value] | None
        if isinstance(op, Generic):
            body = Folder(op.extents).walk(op.body)
            if (body.ops, body.results) != (op.body.ops, op.body.results):
                op = replace(op, body=body)
            results = simplify_generic(self, op)
        elif isinstance(op, Assert | If | For | While):
            results = self._control(op)
        else:
            results = simplify_movement(self, op)
        if results is None:
            results = fold_constants(self, op)
        return super().append(op) if results is None else tuple(results)

    def _scalar(self, op: Op) -> Value:
        key = fingerprint(op), op.operands
        found = self._scalars.get(key)
        if found is None:
            constants = fold_constants(self, op)
            found = constants[0] if constants else self._indices.simplify(self, op)
            found = found or simplify_scalar(self, op) or super().append(op)[0]
            self._scalars[key] = found
        return found

    def _control(self, op: Assert | If | For | While) -> Sequence[Value] | None:
        match op:
            case Assert():
                return () if number(op.operands[0]) else None
            case If() if (condition := number(op.operands[0])) is not None:
                taken = op.then if condition else op.otherwise
                self.ops += taken.ops
                return taken.results
            case If() if op.then.results == op.otherwise.results and not has_effects(op):
                return op.then.results
            case If() if self._in_body and all(
                isinstance(x, _SCALAR_OPS) for r in op.regions for x in r.ops
            ):
                # No scalar op traps, and a select vectorizes where a branch does not.
                sides = (inline(self, region, ()) for region in op.regions)
                return [self.select(op.operands[0], *pair) for pair in zip(*sides, strict=True)]
            case For() if at_most(op.upper, op.lower):
                return op.operands
            case For():
                pairs = zip(op.body.arguments, op.body.results, strict=True)
                return self._without_invariants(op, [a is result for a, result in pairs])
            case While() if len(op.operands) == len(op.types):
                tested, updated = op.before.results[1:], op.after.results
                both = zip(op.before.arguments, tested, op.after.arguments, updated, strict=True)
                return self._without_invariants(op, [a is b and c is d for a, b, c, d in both])
        return None

    def _without_invariants(self, op: For | While, unchanged: list[bool]) -> list[Value] | None:
        """A loop reads from outside what it would only carry along, such as weights."""
        fixed = {
            i: operand
            for i, operand in enumerate(op.operands)
            if unchanged[i]
            and operand.type == op.types[i]
            and all(region.arguments[i].type == operand.type for region in op.regions)
        }
        if not fixed:
            return None
        carried = [i for i in range(len(op.operands)) if i not in fixed]

        def trimmed(region: Block) -> Block:
            extra = len(region.results) - len(region.arguments)
            results = [*region.results[:extra], *(region.results[extra + i] for i in carried)]
            block = Block(tuple(region.arguments[i] for i in carried), region.ops, tuple(results))
            return prune(clone_block(block, {region.arguments[i]: v for i, v in fixed.items()}))

        changes: dict[str, Any] = {name: trimmed(getattr(op, name)) for name in op.region_names}
        changes["operands"] = tuple(op.operands[i] for i in carried)
        changes["types"] = tuple(op.types[i] for i in carried)
        results = fixed | dict(zip(carried, self.append(replace(op, **changes)), strict=True))
        return [results[i] for i in range(len(results))]
