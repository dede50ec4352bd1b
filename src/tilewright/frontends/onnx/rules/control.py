"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import onnx

from tilewright.errors import ParseError
from tilewright.frontends.library import creation, movement
from tilewright.frontends.library.dtypes import BOOL
from tilewright.frontends.library.reductions import require_all
from tilewright.frontends.library.sizes import require_equal
from tilewright.frontends.library.tensor import Tensor, common_dtype
from tilewright.frontends.onnx.appending import Stack, stacking_body
from tilewright.frontends.onnx.loops import as_tensors, conditional_loop, counted_loop, is_inner
from tilewright.frontends.onnx.node import Node, Rules
from tilewright.frontends.onnx.scope import Item, Scope
from tilewright.ir import dims
from tilewright.ir.control import If
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.rewrite import prune
from tilewright.ir.types import TensorType

RULES = Rules()

_LONGEST_UNROLLED = 1024


@RULES.add("If")
def if_(node: Node) -> tuple[Item, ...]:
    condition = movement.checked_reshape(node[0], ())
    graphs = node.get("then_branch"), node.get("else_branch")
    if (known := node.scope.known(condition)) is not None:
        return tuple(node.scope.run(graphs[0 if known else 1]))
    scopes = [node.scope.region() for _ in graphs]
    branches, misfits = [], {}
    for taken, scope, graph in zip((True, False), scopes, graphs, strict=True):
        try:
            branches.append(scope.run(graph))
        except ParseError as error:
            misfits[taken] = error
    if misfits:
        # A branch is often there for other shapes. It is an error only to take it.
        taken, misfit = misfits.popitem()
        if misfits:
            raise misfit
        require_all(~condition if taken else condition, str(misfit))
        return tuple(node.scope.run(graphs[taken]))
    types = []
    for a, b in zip(*branches, strict=True):
        if not isinstance(a, Tensor) or not isinstance(b, Tensor) or a.rank != b.rank:
            raise node.scope.needs(condition, "a choice between ranks or sequences")
        common_dtype((a, b))
        pairs = zip(a.shape, b.shape, strict=True)
        types.append(
            TensorType(tuple(m if m == n else Symbol("size") for m, n in pairs), a.value.element)
        )
    blocks = (
        prune(scope.builder.finish((), (x.value for x in as_tensors(results))))
        for scope, results in zip(scopes, branches, strict=True)
    )
    values = node.builder.emit(If, (condition.at().value,), types, *blocks)
    results = zip(values, as_tensors(branches[0]), strict=True)
    return tuple(Tensor(node.builder, value, like.dtype) for value, like in results)


@RULES.add("Loop")
def loop(node: Node) -> tuple[Item, ...]:
    graph, inits = node.get("body"), node.inputs[2:]
    tensors = [x for x in inits if isinstance(x, Tensor)]
    sequences = len(inits) - len(tensors)
    if not sequences or (body := stacking_body(graph, inits)) is None:
        return _loop(node, graph, inits)
    first, trial = Symbol("first"), replace(node, scope=node.scope.region())
    stacks = as_tensors(_loop(trial, body, tensors)[-sequences:])
    if any(is_inner(size, first) for x in stacks for size in x.shape[1:]):
        return _loop(node, graph, inits)
    results = as_tensors(_loop(node, body, tensors))
    carried = iter(results)
    stacked = (Stack(x.builder, x.value, x.dtype) for x in results[-sequences:])
    finals = (next(carried if isinstance(x, Tensor) else stacked) for x in inits)
    return *finals, *results[len(tensors) : -sequences]


def _loop(node: Node, graph: onnx.GraphProto, inits: Sequence[Item]) -> tuple[Item, ...]:
    limit, condition = node.optional(0), node.optional(1)
    going = creation.full(node.builder, (), True if condition is None else condition, BOOL)

    def step(scope: Scope, turn: Tensor, going: Tensor, carried: Sequence[Item]) -> list[Item]:
        flag, *others = scope.run(graph, [turn, going, *carried])
        # Without a condition of its own, a loop still stops at its body's, as in ONNX Runtime.
        return [movement.checked_reshape(as_tensors([flag])[0], ()), *others]

    def counted(scope: Scope, turn: Dim, carried: Sequence[Item]) -> list[Item]:
        true = creation.full(scope.builder, (), True, BOOL)
        return step(scope, creation.from_dims(scope.builder, [turn]).reshape(()), true, carried)

    if limit is not None and node.scope.known(going) and _never_breaks(node, graph):
        count = node.scope.size(dims.maximum(node.dim(0), 0))
        if all(isinstance(x, Tensor) for x in inits):
            return tuple(
                counted_loop(node.scope, count, as_tensors(inits), lambda *a: counted(*a)[1:])
            )
        if not isinstance(count, int):
            raise node.scope.needs(limit, "the length of a loop that carries a sequence")
        if 0 < count <= _LONGEST_UNROLLED:
            rows = []
            for turn in range(count):
                results = counted(node.scope, turn, inits)[1:]
                inits = results[: len(inits)]
                rows.append(as_tensors(results[len(inits) :]))
            return *inits, *(movement.stack(column, 0) for column in zip(*rows, strict=True))
    return tuple(conditional_loop(node.scope, limit, going, as_tensors(inits), step))


def _never_breaks(node: Node, graph: onnx.GraphProto) -> bool:
    """Whether the body's condition is the one that it was given, or a true constant."""
    producers = {name: inner for inner in graph.node for name in inner.output}
    name = graph.output[0].name
    while (producer := producers.pop(name, None)) and producer.op_type in ("Identity", "Cast"):
        name = producer.input[0]
    if producer is not None:
        values = [
            a.t for a in producer.attribute if producer.op_type == "Constant" and a.name == "value"
        ]
        return any(node.scope.context.reader.read(value).all() for value in values)
    outer = node.scope.names.get(name)
    if name == graph.input[1].name:
        return True
    shadowed = any(name == x.name for x in (*graph.input, *graph.initializer))
    return isinstance(outer, Tensor) and not shadowed and bool(node.scope.known(outer))


def _scan(
    node: Node, scope: Scope, inputs: Sequence[Tensor], reversals: Sequence[int]
) -> list[Tensor]:
    """The final states, and the outputs stacked on their first axis."""
    count = node.get("num_scan_inputs")
    states, scanned = inputs[:-count], inputs[-count:]
    axes = node.get("scan_input_axes") or [0] * count
    length = scanned[0].shape[axes[0]]
    for x, axis in zip(scanned, axes, strict=True):
        require_equal(scope.builder, x.shape[axis], length, "scanned lengths")

    def step(inner: Scope, turn: Dim, carried: Sequence[Item]) -> list[Item]:
        rows = (
            movement.select(
                x.within(inner.builder), axis, x.shape[axis] - 1 - turn if back else turn
            )
            for x, axis, back in zip(scanned, axes, reversals or [0] * count, strict=True)
        )
        return inner.run(node.get("body"), [*carried, *rows])

    return counted_loop(scope, length, states, step)


@RULES.add("Scan")
def scan(node: Node) -> tuple[Item, ...]:
    if node.version < 9:
        node.refuse(0)
        batches = node.tensors(1)

        def item(scope: Scope, turn: Dim, _: Sequence[Item]) -> list[Item]:
            rows = [movement.select(x.within(scope.builder), 0, turn) for x in batches]
            return [*_scan(node, scope, rows, node.get("directions"))]

        return tuple(counted_loop(node.scope, batches[0].shape[0], [], item))
    results = _scan(node, node.scope, node.tensors(), node.get("scan_input_directions"))
    states = len(node.inputs) - node.get("num_scan_inputs")
    none = [0] * (len(results) - states)
    layouts = (node.get(f"scan_output_{name}") or none for name in ("directions", "axes"))
    stacked = (
        movement.move_axis(movement.flip(x, [0]) if back else x, 0, axis)
        for x, back, axis in zip(results[states:], *layouts, strict=True)
    )
    return *results[:states], *stacked
