"""Makes one pass of reductions that read the same elements in the same order.

before:  low min= x[i];  high max= x[i]
after:   low, high = min, max of x[i]
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial

from tilewright.ir.builder import Builder
from tilewright.ir.clone import inline
from tilewright.ir.core import Block, Module, Op, Value
from tilewright.ir.scalar import Constant
from tilewright.ir.tensor import Fill, Generic
from tilewright.transforms.combiner import find_combiner
from tilewright.transforms.fuse.regroup import Plan, Users, regroup
from tilewright.transforms.work import reuses_operands

MOST_RESULTS = 4
"""Each result takes registers for its accumulators."""


def merge_sibling_reductions(module: Module) -> Module:
    return regroup(module, _plan)


def _key(op: Op) -> Hashable:
    """Equal for ops that can run as one at the place of the first. None if `op` runs alone."""
    if not isinstance(op, Generic) or len(op.types) != 1 or not op.reductions or not op.inputs:
        return None
    match op.inits[0].op:
        case Fill(operands=(Value(Constant()),)) if not (op.attributes or reuses_operands(op)):
            combiner = find_combiner(op)
            if combiner and all(combiner.names):
                return op.inputs, op.maps, op.extents, op.reductions, op.types
    return None


def _plan(block: Block, _: Users) -> Plan:
    alike: dict[Hashable, list[Generic]] = defaultdict(list)
    for op in block.ops:
        if isinstance(op, Generic) and (key := _key(op)):
            alike[key].append(op)
    groups = [ops[:MOST_RESULTS] for ops in alike.values() if len(ops) > 1]
    plan: Plan = {op: None for ops in groups for op in ops}
    return {**plan, **{ops[0]: partial(_emit, ops) for ops in groups}}


def _emit(ops: Sequence[Generic], b: Builder, values: dict[Value, Value]) -> None:
    first = ops[0]
    inputs = [values.get(v, v) for v in first.inputs]
    b.origin = tuple(dict.fromkeys(location for op in ops for location in op.origin))
    inits = []
    for op in ops:
        # A later op's initial value may be defined after this place.
        match op.inits[0].op:
            case Fill(operands=(Value(Constant(value=start)) as scalar,)):
                inits.append(b.fill(op.result.shape, b.constant(start, scalar.type)))

    def body(b: Builder, *arguments: Value) -> list[Value]:
        elements, totals = arguments[: len(inputs)], arguments[len(inputs) :]
        return [inline(b, op.body, [*elements, x])[0] for op, x in zip(ops, totals, strict=True)]

    reads = list(zip(inputs, first.input_maps, strict=True))
    results = b.generic(reads, [(x, first.result_maps[0]) for x in inits], body, first.extents)
    values.update(zip((op.result for op in ops), results, strict=True))
