"""Computes elementwise ops inside the bodies of the generics that use them.

before:  e[i, j] = exp(x[i, j])
         s[i] += e[i, j]
after:   s[i] += exp(x[i, j])

One backward sweep finds where each op is needed; each fused body is then built once.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial

from tilewright.ir.builder import Builder
from tilewright.ir.clone import count_uses, inline_body
from tilewright.ir.core import Block, Module, Op, Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import Map, as_projection, compose, identity, invert, loops_in
from tilewright.ir.rewrite import prune
from tilewright.ir.scalar import Cast
from tilewright.ir.tensor import Empty, Generic
from tilewright.transforms.fuse.generalize import PACKS
from tilewright.transforms.fuse.regroup import Plan, Users, regroup
from tilewright.transforms.work import body_cost, has_control_flow, reuses_operands, volume

CHEAP = 3
"""A body of this cost is recomputed rather than stored."""
LARGEST_BODY = 400
"""LLVM's time grows faster than the size of a loop's body."""


@dataclass
class _Fusion:
    """A root, and the producers that its body absorbs, each at a point of the root's loops."""

    root: Generic
    cost: int
    members: list[tuple[Generic, Map]] = field(default_factory=list)


def fuse_elementwise(module: Module, reductions_only: bool = False) -> Module:
    """`reductions_only` fuses just what a single reduction uses, which reveals contractions."""
    return regroup(module, partial(_plan, reductions_only))


def is_elementwise(op: Op | None) -> bool:
    """Whether `op` is a generic that computes each element of its results exactly once."""
    return (
        isinstance(op, Generic)
        and not op.reductions
        and all(len(as_projection(m) or ()) == len(op.extents) == len(m) for m in op.result_maps)
    )


def _plan(reductions_only: bool, block: Block, users: Users) -> Plan:
    fusions: dict[Generic, _Fusion] = {}
    sites: dict[Value, list[tuple[Generic, Map]]] = defaultdict(list)
    stored: set[Value] = set()
    plan: dict[Op, None] = {}

    def note_reads(op: Generic, root: Generic, point: Map) -> None:
        for position, (value, indices) in enumerate(zip(op.operands, op.maps, strict=True)):
            if indices is None or position >= op.input_count:
                stored.add(value)
            else:
                sites[value].append((root, compose(indices, point)))

    for op in reversed(block.ops):
        if not isinstance(op, Generic):
            continue
        needed = any(
            result in stored or not all(isinstance(user, Generic) for user in users[result])
            for result in op.results
        )
        wanted = dict.fromkeys(
            (root, _point(op, result.position, indices) if is_elementwise(op) else ())
            for result in op.results
            for root, indices in sites[result]
        )
        shared = needed or len(wanted) > 1
        for root, point in wanted:
            if reductions_only and (shared or not root.reductions or reuses_operands(root)):
                continue
            if is_elementwise(op) and _absorbs(fusions[root], op, point, shared, users):
                wanted[root, point] = True
        if not _is_trivial(op) and (needed or not all(wanted.values())):
            wanted = dict.fromkeys(wanted)
        for (root, point), absorbed in wanted.items():
            if absorbed:
                fusions[root].members.append((op, point))
                fusions[root].cost += body_cost(op.body)
                note_reads(op, root, point)
        if needed or not all(wanted.values()):
            fusions[op] = _Fusion(op, body_cost(op.body))
            note_reads(op, op, identity(len(op.extents)))
        else:
            plan[op] = None
    return plan | {root: partial(_emit, f) for root, f in fusions.items() if f.members}


def _point(producer: Generic, result: int, indices: Map) -> Map:
    """The values of the producer's loops at which it computes element `indices` of a result."""
    loops = as_projection(producer.result_maps[result]) or ()
    return tuple(indices[axis] for axis in invert(loops))


def _is_trivial(op: Generic) -> bool:
    """A view or a splat, which costs nothing to repeat."""
    return body_cost(op.body) == 0


def _absorbs(fusion: _Fusion, op: Generic, point: Map, shared: bool, users: Users) -> bool:
    root = fusion.root
    cost = body_cost(op.body)
    if PACKS in op.attributes and (reuses_operands(root) or shared):
        return False
    if has_control_flow(op) or (has_control_flow(root) and not _is_trivial(op)):
        return False
    if _is_trivial(op):
        return True
    if fusion.cost + cost > LARGEST_BODY:
        return False
    if _only_widens(op):
        # Reading the narrow data saves more than converting it again costs.
        return not reuses_operands(root) or volume(root.extents) <= 8 * volume(op.extents)
    large = [value for value in op.inputs if volume(value.shape) >= volume(op.extents)]
    repeated = len(loops_in(*point)) < sum(extent != 1 for extent in root.extents)
    if repeated or volume(root.extents) > 2 * volume(op.extents):
        return not op.inputs and cost <= CHEAP and not reuses_operands(root)
    if shared or reuses_operands(root):
        return cost <= CHEAP and len(large) <= 1 and not _is_epilogue(op, users)
    return not (root.reductions and _is_epilogue(op, users) and cost > CHEAP)


def _only_widens(op: Generic) -> bool:
    match op.body.ops:
        case (Cast(operands=(source,), types=(wide,)),):
            return source.element.bits < wide.element.bits
    return False


def _is_epilogue(op: Generic, users: Users, depth: int = 4) -> bool:
    """Whether `op` may run for free on a contraction's result, while that is in registers."""
    producers = [value.op for value in op.inputs if all(user is op for user in users[value])]
    return any(
        reuses_operands(producer)
        or (depth > 0 and is_elementwise(producer) and _is_epilogue(producer, users, depth - 1))
        for producer in producers
        if isinstance(producer, Generic)
    )


def _emit(fusion: _Fusion, b: Builder, values: dict[Value, Value]) -> None:
    root = fusion.root
    body = Builder(root.origin)
    inputs: dict[tuple[Value, Map | None], Value] = {}
    computed: dict[tuple[Value, Map | None], Value] = {}

    def element(value: Value, indices: Map | None, point: Map) -> Value:
        key = (value, None if indices is None else compose(indices, point))
        if key not in computed:
            computed[key] = inputs[key] = Value(value.type if indices is None else value.element)
        return computed[key]

    def initial(op: Generic, position: int, point: Map) -> Value:
        init = op.inits[position]
        if isinstance(init.op, Empty):
            return body.constant(0, init.element)
        return element(init, op.result_maps[position], point)

    def read_inputs(op: Generic, point: Map) -> list[Value]:
        return [element(v, m, point) for v, m in zip(op.inputs, op.input_maps, strict=True)]

    for op, point in reversed(fusion.members):
        inits = [initial(op, position, point) for position in range(len(op.inits))]
        results = inline_body(body, op, read_inputs(op, point) + inits, point)
        for value, indices, result in zip(op.results, op.result_maps, results, strict=True):
            computed[value, compose(indices, point)] = result
    loops: tuple[Dim, ...] = identity(len(root.extents))
    accumulators = [Value(init.element) for init in root.inits]
    results = inline_body(body, root, read_inputs(root, loops) + accumulators, loops)
    block = prune(body.finish([*inputs.values(), *accumulators], results))
    used = count_uses(block)
    kept = {key: argument for key, argument in inputs.items() if argument in used}
    origins = (*(op.origin for op, _ in reversed(fusion.members)), root.origin)
    operands = (*(value for value, _ in kept), *root.inits)
    fused = replace(
        root,
        operands=tuple(values.get(value, value) for value in operands),
        maps=(*(indices for _, indices in kept), *root.result_maps),
        body=replace(block, arguments=(*kept.values(), *accumulators)),
        origin=tuple(dict.fromkeys(location for origin in origins for location in origin)),
    )
    values.update(zip(root.results, b.append(fused), strict=True))
