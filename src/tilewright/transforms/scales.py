"""Folds the constant scales and shifts after a contraction into its weights and one bias."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilewright.ir.builder import Builder
from tilewright.ir.clone import clone
from tilewright.ir.core import Module, Op, Value
from tilewright.ir.interpreter import evaluate_op
from tilewright.ir.maps import Map, as_projection, compose, identity, invert, loops_in, projection
from tilewright.ir.rewrite import Rewrite, Rewriter, rewrite
from tilewright.ir.scalar import Arith, Constant
from tilewright.ir.tensor import Empty, Fill, Generic, Parameter, Reshape
from tilewright.ir.types import F32, F64, Array
from tilewright.transforms.contraction import find_contraction
from tilewright.transforms.indexing import is_static_within, reads_position, written_once

_SCALING = ("mulf", "divf")
_MAX_STEPS = 8
_MAX_CHANNELS = 1 << 20
# Larger coefficients than this can be meant to round, as in (x + 2**23) - 2**23.
_MAX_COEFFICIENT = 2.0**16
# The largest scaled weight stays this far from overflow and from underflow.
_MAX_WEIGHT = 2.0**64


def fold_scales(module: Module) -> Module:
    """Batch norm and the scale of attention then cost nothing at run time.

    before:  y[m, n] = (sum(x[m, k] * w[k, n]) + c[n]) * s[n] + t[n]
    after:   y[m, n] = sum(x[m, k] * (w * s)[k, n]) + (c * s + t)[n]
    """
    return rewrite(module, _Scales().visit)


@dataclass(frozen=True)
class _Chain:
    """A contraction, and the elementwise ops after it with the input that each takes it as."""

    root: Generic
    weight: int
    array: Array
    steps: tuple[tuple[Generic, int], ...] = ()

    @property
    def channels(self) -> list[int]:
        """The axes of the result whose loops index the weights."""
        indices = self.root.maps[self.weight] or ()
        return [axis for axis, index in enumerate(self.root.result_maps[0]) if index in indices]


class _Scales:
    def __init__(self) -> None:
        self._chains: dict[Value, _Chain] = {}
        self._fixed: set[Value] = set()
        """The values that depend on nothing but weights and constants."""
        self._arrays: dict[Value, Array] = {}

    def visit(self, b: Rewriter, op: Op) -> Rewrite:
        if self._is_fixed(op):
            self._fixed.update(op.results)
        elif isinstance(op, Generic) and len(op.types) == 1 and op.reductions:
            if chain := _start(op):
                self._chains[op.result] = chain
        elif isinstance(op, Generic) and len(op.types) == 1 and (chain := self._extend(b, op)):
            result = self._fold(b, chain)
            if result is not None:
                self._chains[result] = chain
                return [result]
        return None

    def _is_fixed(self, op: Op) -> bool:
        match op:
            case Parameter():
                return op.array is not None
            case Generic() if op.reductions or reads_position(op.body):
                return False
            case Generic() | Constant() | Empty() | Fill() | Reshape():
                return self._fixed.issuperset(op.operands) and all(
                    is_static_within(result.shape, _MAX_CHANNELS) for result in op.results
                )
        return False

    def _evaluate(self, value: Value) -> Array:
        pending = [value]
        while pending:
            op = pending[-1].op
            assert op is not None
            if missing := [x for x in op.operands if x not in self._arrays]:
                pending += missing
            elif pending.pop() not in self._arrays:
                arrays = evaluate_op(op, [self._arrays[x] for x in op.operands])
                self._arrays.update(zip(op.results, arrays, strict=True))
        return self._arrays[value]

    def _extend(self, b: Rewriter, op: Generic) -> _Chain | None:
        varying = [i for i, value in enumerate(op.inputs) if value not in self._fixed]
        if (
            len(varying) != 1
            or (chain := self._chains.get(source := op.inputs[varying[0]])) is None
        ):
            return None
        loops = written_once(op, 0)
        aligned = op.maps[varying[0]] == op.result_maps[0] and source.type == op.result.type
        if loops is None or not aligned or b.uses(source) > 1 or len(chain.steps) == _MAX_STEPS:
            return None
        channels = {loops[axis] for axis in chain.channels}
        others = [m for i, m in enumerate(op.input_maps) if i != varying[0]]
        if reads_position(op.body) or not all(
            m is not None and loops_in(*m) <= channels for m in others
        ):
            return None
        if not isinstance(op.inits[0].op, Empty) or not _steps(op, varying[0]):
            return None
        return replace(chain, steps=(*chain.steps, (op, varying[0])))

    def _fold(self, b: Rewriter, chain: _Chain) -> Value | None:
        """The chain's result, as a contraction and at most one addition."""
        names = [name for op, at in chain.steps for name, _ in _steps(op, at) or ()]
        if names in (["addf"], ["subf"]):
            return b.append(chain.steps[0][0])[0]
        scale, shift, *earlier = _coefficients(b, chain)
        peaks = [float(np.abs(self._evaluate(x)).max()) for x in (scale, shift, *earlier)]
        if not all(peak <= _MAX_COEFFICIENT for peak in peaks):
            return None
        root, result = chain.root, chain.root.result
        if any(name in _SCALING for name in names):
            largest = float(max(chain.array.max(), -chain.array.min()))
            if not 1 / _MAX_WEIGHT <= peaks[0] * largest <= _MAX_WEIGHT:
                return None
            indices = root.maps[chain.weight] or ()
            axes = [indices.index(root.result_maps[0][axis]) for axis in chain.channels]
            operands = list(root.operands)
            operands[chain.weight] = _apply(b, "mulf", operands[chain.weight], scale, axes)
            (result,) = b.append(replace(root, operands=tuple(operands)))
        if any(name not in _SCALING for name in names):
            result = _apply(b, "addf", result, shift, chain.channels)
        return result


def _start(op: Generic) -> _Chain | None:
    found = find_contraction(op)
    element = op.result.element
    if not found or not found.multiply_add or element not in (F32, F64) or len(op.body.ops) > 2:
        return None
    match op.inits[0].op:
        case Fill(operands=(Value(Constant(value=start)),)) if start == 0:
            pass
        case _:
            return None
    loops = as_projection(op.result_maps[0])
    if loops is None or op.result.shape != tuple(op.extents[loop] for loop in loops):
        return None
    for position in (1, 0):
        weight, loops = op.inputs[position], as_projection(op.maps[position] or ())
        stored = weight.op.operands[0].op if isinstance(weight.op, Reshape) else weight.op
        array = stored.array if isinstance(stored, Parameter) else getattr(stored, "value", None)
        whole = loops is not None and weight.shape == tuple(op.extents[loop] for loop in loops)
        if array is not None and array.size and weight.element is element and whole:
            return _Chain(op, position, array)
    return None


def _steps(op: Generic, position: int) -> list[tuple[str, Value]] | None:
    """The body as operations in turn on one input, each with a value that does not depend on it."""
    current = op.body.arguments[position]
    varying = {current, op.body.arguments[-1]}
    found: list[tuple[str, Value]] = []
    for inner in op.body.ops:
        if varying.isdisjoint(inner.operands):
            continue
        match inner:
            case Arith(name="addf" | "subf" | "mulf" | "divf" as name, operands=(x, y)):
                if y is current and name in ("addf", "mulf"):
                    x, y = y, x
                if x is not current or y in varying:
                    return None
                found.append((name, y))
                current = inner.result
                varying.add(current)
            case _:
                return None
    return found if found and op.body.results == (current,) else None


def _coefficients(b: Builder, chain: _Chain) -> Sequence[Value]:
    """The scale and the shift of each channel, after each operation from the last to the first."""
    inputs: list[tuple[Value, Map]] = []
    for op, position in chain.steps:
        kept = dict(zip(chain.channels, identity(len(chain.channels)), strict=True))
        loops = [kept.get(axis, 0) for axis in invert(written_once(op, 0) or ())]
        pairs = enumerate(zip(op.inputs, op.input_maps, strict=True))
        inputs += [(x, compose(m or (), loops)) for i, (x, m) in pairs if i != position]

    def body(b: Builder, *arguments: Value) -> list[Value]:
        remaining, element = iter(arguments), chain.root.result.element
        found = [b.constant(1, element), b.constant(0, element)]
        for op, position in chain.steps:
            own = op.body.arguments[: op.input_count]
            values = {a: next(remaining) for i, a in enumerate(own) if i != position}
            for inner in op.body.ops:
                if all(operand in values for operand in inner.operands):
                    b.append(clone(inner, values))
            for name, operand in _steps(op, position) or ():
                scale, shift = (b.arith(name, x, values[operand]) for x in found[:2])
                found = [scale if name in _SCALING else found[0], shift, *found]
        return found

    return b.compute([chain.root.result.shape[axis] for axis in chain.channels], inputs, body)


def _apply(b: Builder, name: str, value: Value, per_channel: Value, axes: Sequence[int]) -> Value:
    inputs = [(value, identity(len(value.shape))), (per_channel, projection(axes))]
    return b.compute(value.shape, inputs, lambda b, x, y: b.arith(name, x, y))[0]
