"""Decides which tensors of a block share memory, and which updates can happen in place."""

from collections import Counter
from collections.abc import Iterable

from tilewright.ir.clone import count_uses, used_values
from tilewright.ir.control import For, While
from tilewright.ir.core import Block, Op, Value
from tilewright.ir.kernel import Kernel
from tilewright.ir.scalar import Constant
from tilewright.ir.tensor import Insert, Parameter, Reshape, Scatter
from tilewright.ir.types import TensorType


def _updated_operands(op: Op) -> dict[int, int]:
    """For each result that starts as a copy of an operand, the position of that operand."""
    if isinstance(op, Scatter):
        first = len(op.operands) - len(op.results)
        return {result: first + result for result in range(len(op.results))}
    if isinstance(op, For | While):
        return _updated_by_loop(op)
    found = {}
    if isinstance(op, Kernel):
        for position, result in enumerate(op.body.results):
            value = result
            while isinstance(value.op, Insert):
                value = value.op.operands[1]
            if value is not result and value in op.body.arguments:
                found[position] = op.body.arguments.index(value)
    return found


def _updated_by_loop(op: For | While) -> dict[int, int]:
    """The carried tensors that each iteration leaves in the memory where it found them."""
    body = op.regions[-1]
    storage = Storage(body, writable=body.arguments)
    # Positions need not correspond in a `While`, but for those that `before` passes straight on.
    tested = op.regions[0].arguments
    passed = op.before.results[1:] if isinstance(op, While) else tested
    chains = zip(
        op.operands, tested, passed, body.arguments, body.results, op.results, strict=False
    )
    return {
        position: position
        for position, (init, first, on, argument, updated, result) in enumerate(chains)
        if isinstance(init.type, TensorType)
        and len({value.type for value in (init, first, argument, updated, result)}) == 1
        and on is first
        and storage.root(updated) is argument
    }


class Storage:
    """Groups a block's tensors by their *root*: the first of them to occupy the memory.

    The block may overwrite what its own ops compute and its `writable` arguments, once it has no
    more use for them.
    """

    def __init__(self, block: Block, writable: Iterable[Value] = ()) -> None:
        self._sources: dict[Value, Value] = {}
        self._roots: dict[Value, Value] = {}
        self._owned = set(writable)
        self._placeable: set[Value] = set()
        self._last_use: dict[Value, Op | None] = {}
        self.updates = {op: found for op in block.ops if (found := _updated_operands(op))}
        for op in block.ops:
            self._last_use.update((self._source(value), op) for value in used_values(op))
            if isinstance(op, Reshape):
                self._sources[op.result] = self._source(op.operands[0])
            elif not isinstance(op, Constant | Parameter):
                tensors = [result for result in op.results if isinstance(result.type, TensorType)]
                self._owned.update(tensors)
                if isinstance(op, For | While):
                    tensors = [op.results[position] for position in self.updates.get(op, ())]
                self._placeable.update(tensors)
        self._last_use.update((self._source(result), None) for result in block.results)
        for op, updates in self.updates.items():
            self._update_in_place(op, updates)

    def root(self, value: Value) -> Value:
        source = self._source(value)
        return self._roots.get(source, source)

    def can_place(self, value: Value) -> bool:
        """Whether the op that makes the root of `value` can write it wherever it is told."""
        return self.root(value) in self._placeable

    def consumed(self, op: Op) -> set[Value]:
        """The operands that `op` may overwrite: it uses them once, and nothing does later."""
        uses = Counter(self._source(value) for value in used_values(op))
        return {
            operand
            for operand in op.operands
            if (source := self._source(operand)) in self._owned
            and self._last_use[source] is op
            and uses[source] == 1
        }

    def _source(self, value: Value) -> Value:
        return self._sources.get(value, value)

    def _update_in_place(self, op: Op, updates: dict[int, int]) -> None:
        consumed = self.consumed(op)
        if isinstance(op, Kernel):
            # A stage that read the destination would race with the workgroups that write it.
            uses = count_uses(op.body)
            pairs = zip(op.operands, op.body.arguments, strict=True)
            consumed -= {operand for operand, argument in pairs if uses[argument] > 1}
        for result, position in updates.items():
            if (operand := op.operands[position]) in consumed:
                consumed.remove(operand)
                self._roots[op.results[result]] = self.root(operand)
