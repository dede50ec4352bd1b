"""The arithmetic and the memory traffic of one kernel, at the sizes of a particular call."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilewright.ir import dims
from tilewright.ir.core import Block, Function, Op, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.kernel import Kernel
from tilewright.ir.scalar import Arith, Bind, Compare, DimValue
from tilewright.ir.tensor import Generic, Parameter, Reshape
from tilewright.ir.types import TensorType
from tilewright.runtime.memory import Array
from tilewright.transforms.contraction import find_contraction
from tilewright.transforms.work import body_cost

Sizes = Mapping[Symbol, Dim]


@dataclass(frozen=True)
class Work:
    flops: int
    """A division or a function such as exp counts as the instructions that it takes."""
    f32_flops: int
    """The f32 arithmetic that would take as long: f64 is half as fast, and integers are faster."""
    bytes: int
    weight_bytes: int


def bind_sizes(main: Function, inputs: Sequence[Array]) -> Sizes:
    """The symbols whose values follow from the shapes of the inputs."""
    sizes: dict[Symbol, Dim] = {
        dim: size
        for argument, array in zip(main.body.arguments, inputs, strict=True)
        for dim, size in zip(argument.shape, array.shape, strict=True)
        if isinstance(dim, Symbol)
    }
    for op in main.body.walk():
        if isinstance(op, Bind) and isinstance(source := op.operands[0].op, DimValue):
            sizes[op.symbol] = dims.substitute(source.dim, sizes)
    return sizes


def stages_of(op: Op) -> list[Generic]:
    ops = op.body.ops if isinstance(op, Kernel) else ()
    return [inner for inner in ops if isinstance(inner, Generic)]


def measure_work(op: Op, sizes: Sizes) -> Work | None:
    """None if it depends on the data."""
    try:
        stages = {stage: _count(stage.extents, sizes) for stage in stages_of(op)}
        # A gather or a slice touches no more elements than the kernel has points.
        most = max(stages.values(), default=math.inf)
        touched = {
            value: int(min(_count(value.shape, sizes), most)) * value.element.bytes
            for value in (*op.operands, *op.results)
            if isinstance(value.type, TensorType)
        }
    except KeyError:
        return None
    flops = {stage: points * arithmetic(stage) for stage, points in stages.items()}
    return Work(
        flops=sum(flops.values()),
        f32_flops=sum(count * _width(stage) // 4 for stage, count in flops.items()),
        bytes=sum(touched.values()),
        weight_bytes=sum(count for value, count in touched.items() if _is_weight(value)),
    )


def arithmetic(stage: Generic) -> int:
    """For each point, without what is computed from constants and positions alone."""
    contraction = find_contraction(stage)
    if contraction and contraction.multiply_add:
        return 2
    needs: dict[Value, frozenset[Op]] = dict.fromkeys(stage.body.arguments, frozenset())
    for op in stage.body.ops:
        sources = [needs[operand] for operand in op.operands if operand in needs]
        if not sources:
            continue
        if isinstance(op, Arith) and op.name == "select" and op.operands[0] not in needs:
            # Once its loop is unrolled, a choice by position computes only one side.
            needed = max(sources, key=len)
        else:
            needed = frozenset[Op]([op] if isinstance(op, Arith | Compare) else ()).union(*sources)
        needs.update(dict.fromkeys(op.results, needed))
    ops = frozenset[Op]().union(*(needs.get(result, ()) for result in stage.body.results))
    return body_cost(Block((), tuple(ops), ()))


def _count(shape: Sequence[Dim], sizes: Sizes) -> int:
    return dims.evaluate(dims.product(dims.substitute(size, sizes) for size in shape), {})


def _width(stage: Generic) -> int:
    """The bytes of a vector that one operation takes up."""
    result = stage.types[0].element
    if result.is_float:
        return max(result.bytes, 4)
    return max((value.element.bytes for value in stage.inputs), default=result.bytes)


def _is_weight(value: Value) -> bool:
    while isinstance(value.op, Reshape):
        value = value.op.operands[0]
    return isinstance(value.op, Parameter)
