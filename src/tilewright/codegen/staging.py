"""Computes what all rows of a contraction share once, into scratch memory.

before:  for m { for k { acc += x[m, k] * (float(w[k, n]) * s[n]) } }
after:   for k { panel[k, n] = float(w[k, n]) * s[n] }
         for m { for k { acc += x[m, k] * panel[k, n] } }

The rows are a nest's loops from number `panel` on. With a `depth`, scratch holds one pass.
"""

from dataclasses import replace

from tilewright.codegen.stages import linearize
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.clone import clone, used_symbols
from tilewright.ir.core import Block, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.memory import Alloc, Load, Store
from tilewright.ir.nest import Parallel, Reduce
from tilewright.ir.rewrite import prune
from tilewright.ir.scalar import Arith, Bind, Cast
from tilewright.ir.types import I1, INDEX, BufferType


def stage_panel(b: Builder, op: Parallel) -> tuple[Parallel, Parallel | None]:
    """The nest that reads the scratch, and the one that fills it. They share the outer loops."""
    reduce = next((inner for inner in op.body.ops if isinstance(inner, Reduce)), None)
    rows = {loop.index for loop in op.loops[op.panel :]}
    if reduce is None or not (shared := _shared_values(reduce.body, rows)):
        return op, None
    axes: list[tuple[Dim, Dim]] = [(loop.index, loop.limit) for loop in reduce.loops]
    if op.depth:
        axes[0] = reduce.loops[0].index % op.depth, op.depth
    tile = sorted(op.loops[: op.panel], key=lambda loop: loop.lanes)
    axes += [(loop.index % loop.step, loop.step) for loop in tile]
    indices, shape = zip(*axes, strict=True)
    offset = linearize(indices, shape)
    buffers = {
        value: b.value(Alloc, (), BufferType(value.element), dims.product(shape), "arena")
        for value in shared
    }
    fill, read = Builder(reduce.origin), Builder(reduce.origin)
    values: dict[Value, Value] = {}
    for inner in reduce.body.ops:
        if not inner.has_effects:
            fill.append(inner)
        if inner.results and (buffer := buffers.get(inner.results[0])):
            fill.emit(Store, [inner.result, buffer], (), offset)
            values[inner.result] = read.value(Load, [buffer], buffer.element, offset)
        else:
            read.append(clone(inner, values))
    body = read.finish(reduce.body.arguments, (values.get(v, v) for v in reduce.body.results))
    reading = replace(reduce, parts=1, body=prune(body))
    values = dict(zip(reduce.results, reading.results, strict=True))
    at = op.body.ops.index(reduce)
    ops = (*op.body.ops[:at], reading, *(clone(inner, values) for inner in op.body.ops[at + 1 :]))
    loops = (*op.loops[: op.panel], *reduce.loops)
    filling = replace(op, loops=loops, body=prune(fill.finish((), ())))
    return replace(op, body=Block((), ops, ())), filling


def _shared_values(body: Block, rows: set[Symbol]) -> list[Value]:
    """The last results of arithmetic that are the same for every row."""
    if any(op.regions or isinstance(op, Bind) for op in body.ops):
        return []
    varying = varying_values(body, rows)
    wanted = [v for op in body.ops if not varying.isdisjoint(op.results) for v in op.operands]
    computed = {op.result for op in body.ops if isinstance(op, Arith | Cast)} - varying
    return [v for v in dict.fromkeys(wanted) if v in computed and v.element not in (I1, INDEX)]


def varying_values(body: Block, indices: set[Symbol]) -> set[Value]:
    """The values of a reduction's body that depend on its accumulators, or on these loops."""
    varying = set(body.arguments)
    for op in body.ops:
        if not (indices.isdisjoint(used_symbols(op)) and varying.isdisjoint(op.operands)):
            varying.update(op.results)
    return varying
