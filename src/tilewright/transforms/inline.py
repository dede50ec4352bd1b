"""Replaces each call by a copy of the function that it calls."""

from collections.abc import Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from tilewright.errors import UnsupportedError
from tilewright.ir import dims
from tilewright.ir.clone import inline, map_dims, used_symbols
from tilewright.ir.control import Call
from tilewright.ir.core import Block, Module, Op, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.maps import loop_of
from tilewright.transforms.prepare import PREPARE
from tilewright.transforms.walker import Walker

MAX_OPS = 5_000_000
"""A few nested calls can stand for more ops than memory holds."""
MAX_DEPTH = 256
"""An op is copied once for each call around it."""


def inline_calls(module: Module) -> Module:
    """No call is left, and no private function that only calls could reach."""
    bodies = {function.name: function.body for function in module.functions}
    kept = [f for f in module.functions if f.public or f.name == PREPARE]
    for name in _callers(bodies, [function.name for function in kept]):
        bodies[name] = _Inliner(bodies).walk(bodies[name])
    return replace(module, functions=tuple(f.with_body(bodies[f.name]) for f in kept))


def _callers(bodies: dict[str, Block], roots: list[str]) -> list[str]:
    """The reachable functions that hold calls, each after those that it calls."""
    calls: dict[str, list[str]] = {}
    while roots:
        if (name := roots.pop()) not in calls:
            calls[name] = [op.callee for op in bodies[name].walk() if isinstance(op, Call)]
            roots += calls[name]
    try:
        order = list(TopologicalSorter(calls).static_order())
    except CycleError as cycle:
        path = " calls ".join(reversed(cycle.args[1]))
        raise UnsupportedError(f"recursion is not supported: {path}") from None
    sizes: dict[str, int] = {}
    depths: dict[str, int] = {}
    for name in order:
        depths[name] = max((1 + depths[callee] for callee in calls[name]), default=0)
        if depths[name] > MAX_DEPTH:
            raise UnsupportedError(f"the calls in {name} nest more than {MAX_DEPTH} deep")
        sizes[name] = sum(1 for _ in bodies[name].walk()) + sum(map(sizes.__getitem__, calls[name]))
        if calls[name] and sizes[name] > MAX_OPS:
            raise UnsupportedError(f"{name} has more than {MAX_OPS} ops once its calls are inlined")
    return [name for name in order if calls[name]]


class _Inliner(Walker):
    def __init__(self, bodies: dict[str, Block]) -> None:
        super().__init__()
        self._bodies = bodies

    def translate(self, op: Op) -> Sequence[Value]:
        if not isinstance(op, Call):
            return self.append(op)
        body = self._bodies[op.callee]
        own = dims.in_order(set().union(*map(used_symbols, body.ops)))
        symbols: dict[Symbol, Dim] = {
            s: Symbol(s.name, s.low, s.high) for s in own if loop_of(s) is None
        }
        pairs = list(zip(body.arguments, op.operands, strict=True))
        for formal, actual in reversed(pairs):
            sizes = zip(formal.shape, actual.shape, strict=True)
            symbols.update((name, size) for name, size in sizes if isinstance(name, Symbol))
        arguments = []
        for formal, actual in pairs:
            shape = map_dims(formal.shape, lambda dim: dims.substitute(dim, symbols))
            for wanted, given in zip(shape, actual.shape, strict=True):
                self.require("eq", given, wanted, f"an argument of {op.callee} has the wrong shape")
            arguments.append(actual if shape == actual.shape else self.reshape(actual, shape))
        return inline(self, body, arguments, symbols)
