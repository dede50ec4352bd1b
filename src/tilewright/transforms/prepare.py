"""Moves the work that depends on weights alone into an entry that runs once, at load."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from tilewright.ir import dims, scalar, tensor
from tilewright.ir.clone import clone, used_symbols
from tilewright.ir.core import Block, Function, Module, Op, Port, Value
from tilewright.ir.maps import loop_of
from tilewright.ir.rewrite import Rewrite, Rewriter, prune, rewrite
from tilewright.ir.tensor import Empty, Fill, Generic, Pack, Parameter, Reshape
from tilewright.ir.types import I4, TensorType

PREPARE = "prepare"

_FREE = (
    *(Parameter, Empty, Fill, Reshape),
    *(scalar.Constant, scalar.Arith, scalar.Cast, scalar.Compare, scalar.DimValue, scalar.Extract),
)
_WORK = (
    *(Generic, Pack, tensor.Unpack, tensor.Slice, tensor.Insert, tensor.Pad, tensor.Concat),
    *(tensor.TopK, tensor.Sort, tensor.Scan, tensor.Scatter),
)
# A result may take this many times the bytes of its operands, and a few more.
_GROWTH = 1.25
_GROWTH_OF_REDUCTIONS = 8
_SPARE_BYTES = 4096


def hoist_prepare(module: Module) -> Module:
    """before:  main(x) = x @ pack(w)
    after:   prepare() = pack(w);  main(x) = x @ prepared

    A broadcast or a widening stays in `main`, where it costs less than reading its result would.
    """
    if any(function.name == PREPARE for function in module.functions):
        return module
    hoister = _Hoister(module)
    module = rewrite(module, hoister.visit)
    used = [op.name for op in _parameters(module) if op.name in hoister.outputs]
    if not used:
        return module
    body = Block((), tuple(hoister.ops), tuple(hoister.outputs[name] for name in used))
    prepare = Function(PREPARE, prune(body), (), tuple(map(Port, used)), public=False)
    return replace(module, functions=(*module.functions, prepare))


def _parameters(module: Module) -> list[Parameter]:
    return [op for f in module.functions for op in f.body.walk() if isinstance(op, Parameter)]


class _Hoister:
    """Copies all that it can into `prepare`. What `main` turns out not to use is then dropped."""

    def __init__(self, module: Module) -> None:
        self.ops: list[Op] = []
        self.outputs: dict[str, Value] = {}
        self._copies: dict[Value, Value] = {}
        taken = {op.name for op in _parameters(module)}
        self._names = (name for i in itertools.count() if (name := f"prepared.{i}") not in taken)

    def visit(self, b: Rewriter, op: Op) -> Rewrite:
        if not all(operand in self._copies for operand in op.operands) or not _can_move(op):
            return None
        self.ops.append(clone(op, self._copies))
        if isinstance(op, _FREE):
            return None
        results = []
        for result in op.results:
            name = next(self._names)
            results.append(b.value(Parameter, (), result.type, name, None))
            self.outputs[name] = self._copies[results[-1]] = self._copies[result]
        return results


def _can_move(op: Op) -> bool:
    if not isinstance(op, _FREE + _WORK) or any(loop_of(s) is None for s in used_symbols(op)):
        return False
    if isinstance(op, _FREE):
        return True
    if any(result.tensor.encoding for result in op.results):
        return False
    # A loop in a body need not end, and its branch may never be taken.
    if any(inner.has_effects or inner.regions for region in op.regions for inner in region.ops):
        return False
    stored = _bytes([x for x in op.operands if not isinstance(x.op, Empty | Fill)])
    # Nothing is stored in fewer bits than an `i4`.
    if stored and (isinstance(op, Pack) or all(x.element is I4 for x in op.results)):
        return True
    growth = _GROWTH_OF_REDUCTIONS if isinstance(op, Generic) and op.reductions else _GROWTH
    return _bytes(op.results) <= growth * stored + _SPARE_BYTES


def _bytes(values: Sequence[Value]) -> int:
    tensors = [value.type for value in set(values) if isinstance(value.type, TensorType)]
    return sum(dims.evaluate(type_.size, {}) * type_.element.bits for type_ in tensors) // 8
