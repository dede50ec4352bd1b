"""Moves reshapes out from between generics. A reshape costs nothing, but it blocks fusion."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilewright.ir.clone import used_values
from tilewright.ir.core import Block, Module, Op, Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import as_projection, identity
from tilewright.ir.rewrite import Rewrite, Rewriter, rewrite_block
from tilewright.ir.tensor import Empty, Generic, Parameter, Reshape
from tilewright.transforms.canonicalize import canonicalize_block
from tilewright.transforms.contraction import find_contraction
from tilewright.transforms.indexing import is_view, reads_position, reshaped, written_once
from tilewright.transforms.loop_splitting import (
    Factors,
    add_splits,
    common_factors,
    operand_factors,
    split_loops,
)
from tilewright.transforms.walker import Walker

# Each round is a whole sweep in each direction. What it leaves behind is rare, and harmless.
_MAX_ROUNDS = 4
_LANES = 16


def propagate_reshapes(module: Module) -> Module:
    """Split loops until the generics on both sides of a reshape have the finer shape.

    before:  t[b, s] = f(..);  u = reshape t to [B * S];  v[i] = g(u[i])
    after:   t[b, s] = f(..);  w[b, s] = g(t[b, s]);      v = reshape w to [B * S]

    A reshape that splits an axis for a contraction stays, as its operands are laid out anew.
    """
    return replace(module, functions=tuple(f.with_body(_settle(f.body)) for f in module.functions))


def _settle(block: Block) -> Block:
    for _ in range(_MAX_ROUNDS):
        start = block
        if any(_consumer_splits(op) for op in _generics(block)):
            block = canonicalize_block(rewrite_block(block, _split_consumer))
        plan = _Plan(block)
        if plan.splits or plan.lifted:
            block = canonicalize_block(plan.walk(block))
        if block is start:
            break
    return block


def _ops(block: Block) -> Iterator[Op]:
    for op in block.ops:
        if not op.isolated:
            for region in op.regions:
                yield from _ops(region)
        yield op


def _generics(block: Block) -> Iterator[Generic]:
    return (op for op in _ops(block) if isinstance(op, Generic))


def _between(value: Value) -> tuple[Value, Factors, Factors] | None:
    """For the reshape of a generic's result: that result, its factors, and those of `value`."""
    match value.op:
        case Reshape(operands=(Value(Generic()) as source,)):
            factors = common_factors(source.shape, value.shape)
            return factors and (source, *factors)
    return None


def _consumer_splits(op: Generic) -> dict[int, Sequence[Dim]]:
    splits: dict[int, Sequence[Dim]] = {}
    for position, operand in enumerate(op.operands):
        if found := _between(operand):
            add_splits(splits, op, position, found[2])
    return splits


def _split_consumer(b: Rewriter, op: Op) -> Rewrite:
    match op:
        case Reshape(operands=(Value(Reshape()) as source,)):
            return [reshaped(b, source, op.result.shape)]
        case Generic() if splits := _consumer_splits(op):
            return split_loops(b, op, splits)
    return None


def _is_contraction(op: Op) -> bool:
    found = find_contraction(op) if isinstance(op, Generic) else None
    return found is not None and bool(found.m or found.n)


def _cuts_vectors(op: Generic, loop: int, inner: Dim) -> bool:
    """Whether `loop` runs over a weight's columns, and runs of `inner` would leave lanes idle."""
    found = find_contraction(op)
    if found is None or not isinstance(inner, int) or inner % _LANES == 0:
        return False
    return any(
        loop in side
        and (as_projection(indices or ()) if found.windowed else isinstance(value.op, Parameter))
        for side, value, indices in zip((found.m, found.n), op.inputs, op.maps, strict=False)
    )


def _is_unary(op: Generic) -> bool:
    """Whether each element of the result is a function of one element of one reshaped tensor."""
    if len(op.types) != 1 or not isinstance(op.inits[0].op, Empty) or reads_position(op.body):
        return False
    tensors = [(x, m) for x, m in zip(op.inputs, op.input_maps, strict=True) if m != ()]
    if len(tensors) != 1 or written_once(op, 0) is None or not op.body.ops:
        return False
    ((source, indices),) = tensors
    loops = as_projection(indices or ()) or ()
    covers = len(loops) == len(op.extents) and source.shape == tuple(op.extents[d] for d in loops)
    return covers and _between(source) is not None


class _Plan(Walker):
    """Decides, from the last op to the first, which producers take their consumers' shapes."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        self.splits: dict[Op, dict[int, Sequence[Dim]]] = {}
        self.lifted: set[Op] = set()
        wanted: dict[Value, Factors] = {}
        absorbed: set[Value] = set()
        beyond_contractions = set(block.results)
        for op in reversed(list(_ops(block))):
            absorbs = _is_contraction(op) or not absorbed.isdisjoint(op.results)
            if not absorbs:
                beyond_contractions.update(used_values(op))
            if not isinstance(op, Generic):
                continue
            if _is_unary(op) and op.result not in beyond_contractions:
                self.lifted.add(op)
                continue
            splits: dict[int, Sequence[Dim]] = {}
            for position, result in enumerate(op.results, op.input_count):
                add_splits(splits, op, position, wanted.get(result, ()))
            splits = {
                d: parts for d, parts in splits.items() if not _cuts_vectors(op, d, parts[-1])
            }
            if splits:
                self.splits[op] = splits
            for position, operand in enumerate(op.operands):
                found = _between(operand)
                if absorbs and position < op.input_count:
                    # A view in front of the reshape moves behind it, to be absorbed as well.
                    if found and is_view(found[0].op):
                        wanted.setdefault(found[0], found[1])
                        absorbed.add(found[0])
                elif not op.maps[position]:
                    continue
                elif found:
                    wanted.setdefault(found[0], found[1])
                elif any(len(axis) > 1 for axis in operand_factors(op, position, splits)):
                    wanted.setdefault(operand, operand_factors(op, position, splits))

    def translate(self, op: Op) -> Sequence[Value]:
        if isinstance(op, Generic) and self.original in self.splits:
            return split_loops(self, op, self.splits[self.original])
        if isinstance(op, Generic) and self.original in self.lifted:
            return self._lift(op)
        return self.append(op)

    def _lift(self, op: Generic) -> Sequence[Value]:
        """Apply the op before the reshape, and leave a transpose for its consumers to absorb."""
        position = next(i for i, indices in enumerate(op.maps) if indices)
        operand = op.operands[position]
        assert isinstance(operand.op, Reshape)
        (source,) = operand.op.operands
        loops = identity(len(source.shape))
        inputs = [(source, loops) if i == position else (x, ()) for i, x in enumerate(op.inputs)]
        init = self.empty(source.shape, op.result.element)
        (early,) = self.generic(inputs, [(init, loops)], op.body, source.shape)
        moved = self.reshape(early, operand.shape), op.maps[position]
        result = op.inits[0], op.result_maps[0]
        return self.generic([moved], [result], lambda _, x, __: x, op.extents)
