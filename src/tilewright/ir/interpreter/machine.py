"""Walks blocks. Inside a scalar body every value is an array, with one element for each point."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilewright.errors import InputError, RunError
from tilewright.ir import control, scalar, tensor
from tilewright.ir.core import Block, Module, Op, Value
from tilewright.ir.dims import Symbol
from tilewright.ir.interpreter import ordered, scalars
from tilewright.ir.interpreter.frame import Symbols, integers, value_of
from tilewright.ir.interpreter.generic import run_generic
from tilewright.ir.interpreter.movement import move
from tilewright.ir.kernel import Kernel
from tilewright.ir.types import I64, Array, Scalar, TensorType


def interpret(module: Module, inputs: Sequence[Any], function: str = "main") -> list[Array]:
    """The function's results, each with the signedness of its port."""
    entry = module[function]
    arguments = entry.body.arguments
    if len(inputs) != len(arguments):
        raise InputError(f"{function} takes {len(arguments)} inputs, but got {len(inputs)}")
    with np.errstate(all="ignore"):
        arrays = [_stored(x, a.element) for x, a in zip(inputs, arguments, strict=True)]
        if mismatch := _bind_shapes(arguments, arrays, {}):
            raise InputError(f"an input of {function} does not fit: {mismatch}")
        results = _Machine(module).run(entry.body, arrays, {})
        signs = [port.unsigned for port in entry.outputs] or [False] * len(results)
        return [
            result.astype(value.element.dtype(unsigned), order="C")
            for result, value, unsigned in zip(results, entry.body.results, signs, strict=True)
        ]


def evaluate_op(op: Op, operands: Sequence[Array]) -> list[Array]:
    """The results of one op that uses no symbols, and no values but its operands."""
    with np.errstate(all="ignore"):
        return _Machine(Module(())).execute(op, operands, {})


def _stored(data: Any, element: Scalar) -> Array:
    return np.asarray(data).astype(element.dtype(), copy=False)


def _bind_shapes(values: Sequence[Value], arrays: Sequence[Array], symbols: Symbols) -> str | None:
    """Bind the new symbols that stand alone in the values' types. Returns what does not fit."""
    pairs = [(v, x) for v, x in zip(values, arrays, strict=True) if isinstance(v.type, TensorType)]
    for value, array in pairs:
        for dim, size in zip(value.shape, array.shape, strict=False):
            if isinstance(dim, Symbol):
                symbols.setdefault(dim, size)
    for value, array in pairs:
        if (expected := integers(value.shape, symbols)) != array.shape:
            return f"expected the shape {value.shape} = {expected}, but found {array.shape}"
    return None


@dataclass
class _Machine:
    module: Module
    values: dict[Value, Array] = field(default_factory=dict)
    prepared: dict[str, Array] = field(default_factory=dict)
    enabled: Any = True
    """The points whose path leads here. At the others a loop need never end."""

    def run(self, block: Block, arguments: Sequence[Array], outer: Symbols) -> list[Array]:
        symbols = dict(outer)
        self._define(block.arguments, arguments, symbols)
        for op in block.ops:
            operands = [self.values[operand] for operand in op.operands]
            self._define(op.results, self.execute(op, operands, symbols), symbols)
        return [self.values[result] for result in block.results]

    def _define(self, values: Sequence[Value], arrays: Sequence[Array], symbols: Symbols) -> None:
        mismatch = _bind_shapes(values, arrays, symbols)
        assert mismatch is None, f"{values}: {mismatch}"
        self.values.update(zip(values, arrays, strict=True))

    def execute(self, op: Op, operands: Sequence[Array], symbols: Symbols) -> list[Array]:
        def body(arguments: Sequence[Array]) -> list[Array]:
            return self.run(op.regions[0], arguments, symbols)

        match op:
            case scalar.Arith():
                return [scalars.arith(op.name, operands, op.result.element)]
            case scalar.Cast():
                source = op.operands[0].element
                return [scalars.cast(op.name, operands[0], source, op.result.element)]
            case scalar.Compare():
                element = op.operands[0].element
                return [scalars.compare(op.predicate, operands[0], operands[1], element)]
            case scalar.Constant():
                value = _stored(op.value, op.result.element)
                shape = integers(op.result.shape, symbols)
                return [np.broadcast_to(value, shape) if shape else value]
            case scalar.DimValue():
                return [_stored(value_of(op.dim, symbols), I64)]
            case scalar.Bind():
                symbols[op.symbol] = operands[0] if operands[0].ndim else int(operands[0])
                return []
            case scalar.Extract():
                return [_extract(op, operands)]
            case tensor.Parameter():
                array = self._prepare(op.name) if op.array is None else op.array
                return [_stored(array, op.result.element)]
            case tensor.Generic():
                return run_generic(op, operands, symbols, self.run)
            case Kernel():
                return body(operands)
            case tensor.TopK():
                order = ordered.sorted_order(operands[:1], op.axis, body)
                (k,) = integers([op.results[0].shape[op.axis]], symbols)
                order = order.take(np.arange(k), op.axis)
                top, *given = (np.take_along_axis(x, order, op.axis) for x in operands)
                return [top, _stored(given[0] if given else order, op.results[1].element)]
            case tensor.Sort():
                order = ordered.sorted_order(operands, op.axis, body)
                return [np.take_along_axis(x, order, op.axis) for x in operands]
            case tensor.Scan():
                return ordered.scan(operands, op.axis, body)
            case tensor.Scatter():
                return ordered.scatter(op, operands, body)
            case control.If():
                if operands[0].ndim == 0:
                    return self.run(op.then if operands[0] else op.otherwise, (), symbols)
                then = self._run_where(operands[0], op.then, (), symbols)
                otherwise = self._run_where(~operands[0], op.otherwise, (), symbols)
                return _blend(operands[0], then, otherwise)
            case control.For():
                return self._for(op, list(operands), symbols)
            case control.While():
                return self._while(op, operands, symbols)
            case control.Call():
                return _Machine(self.module).run(self.module[op.callee].body, operands, {})
            case control.Assert():
                if not operands[0]:
                    raise RunError(op.message)
                return []
            case control.Seed():
                return [np.asarray(np.random.default_rng().integers(-(2**63), 2**63))]
        return [move(op, operands, symbols)]

    def _prepare(self, name: str) -> Array:
        if not self.prepared:
            names = [port.name for port in self.module["prepare"].outputs]
            self.prepared = dict(zip(names, interpret(self.module, (), "prepare"), strict=True))
        return self.prepared[name]

    def _run_where(
        self, active: Any, block: Block, arguments: Sequence[Array], symbols: Symbols
    ) -> list[Array]:
        outer, self.enabled = self.enabled, self.enabled & active
        results = self.run(block, arguments, symbols)
        self.enabled = outer
        return results

    def _for(self, op: control.For, carried: list[Array], symbols: Symbols) -> list[Array]:
        index, upper, step = (value_of(dim, symbols) for dim in (op.lower, op.upper, op.step))
        while np.any(active := self.enabled & (index < upper)):
            updated = self._run_where(active, op.body, carried, symbols | {op.index: index})
            carried, index = _blend(active, updated, carried), index + step
        return carried

    def _while(self, op: control.While, operands: Sequence[Array], symbols: Symbols) -> list[Array]:
        active, *carried = self.run(op.before, operands, symbols)
        while np.any(active := active & self.enabled):
            arguments = self._run_where(active, op.after, carried, symbols)
            again, *updated = self._run_where(active, op.before, arguments, symbols)
            carried, active = _blend(active, updated, carried), active & again
        return carried


def _blend(active: Any, new: list[Array], old: list[Array]) -> list[Array]:
    """The new values at the points that are active."""
    if np.ndim(active) == 0:
        return new
    return [np.where(active, a, b) for a, b in zip(new, old, strict=True)]


def _extract(op: scalar.Extract, operands: Sequence[Array]) -> Array:
    source = operands[0]
    if source.size == 0:
        return np.zeros((), source.dtype) if op.fallback is None else operands[-1]
    indices = operands[1 : 1 + source.ndim]
    clamped = tuple(np.clip(i, 0, n - 1) for i, n in zip(indices, source.shape, strict=True))
    found = np.asarray(source[clamped])
    if op.fallback is not None:
        for index, inside in zip(indices, clamped, strict=True):
            found = np.where(index == inside, found, operands[-1])
    return found
