"""Groups generics into kernels, whose stages share outer loops and pass tiles to each other.

before:  m[i] max= x[i, j];  e[i, j] = exp(x[i, j] - m[i]);  s[i] += e[i, j];  y = e / s
after:   one kernel with the shared loop i, in which a row of e never leaves the cache

A backward sweep offers each producer to the kernel of its first user. Joining may cost the kernel
some shared loops, and a control function decides whether it is worth them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Block, Module, Op, Value
from tilewright.ir.kernel import Kernel
from tilewright.ir.maps import LOOPS, as_projection, loop_of, loops_in
from tilewright.ir.scalar import Constant
from tilewright.ir.tensor import Empty, Fill, Generic, Insert
from tilewright.transforms.fuse.elementwise import is_elementwise
from tilewright.transforms.fuse.generalize import PACKS
from tilewright.transforms.fuse.regroup import Plan, Users, regroup

SharedLoop: TypeAlias = dict[Generic, int]
"""One loop of the kernel, as the position that it has in each stage that runs over it."""


@dataclass(frozen=True)
class Group:
    ops: tuple[Op, ...]
    """In reverse order. The kernel takes the place of the first."""
    shared: tuple[SharedLoop, ...]

    @property
    def stages(self) -> list[Generic]:
        return [op for op in self.ops if isinstance(op, Generic)]


Control: TypeAlias = Callable[[Group, Group, Group], bool]
"""Given a consumer's group, a producer's, and the two joined: should they be joined?"""


def form_kernels(module: Module, control: Control | None) -> Module:
    """With no control, each generic gets a kernel of its own."""
    return regroup(module, partial(_plan, control))


def is_regular(op: Generic) -> bool:
    """Whether each parallel loop indexes one axis of every result, so that the op can be tiled."""
    projections = [as_projection(indices) for indices in op.result_maps]
    return all(loops is not None and sorted(loops) == list(op.parallel) for loops in projections)


def feeds_epilogue(reduction: Generic, consumer: Generic) -> bool:
    """Whether `consumer` reads one element of the reduction's results for each of its own."""
    reads = {
        indices
        for value, indices in zip(consumer.inputs, consumer.input_maps, strict=True)
        if value.op is reduction
    }
    if len(reads) != 1 or len(set(reduction.result_maps)) != 1 or not reduction.reductions:
        return False
    (indices,) = reads
    loops = None if indices is None else as_projection(indices)
    return (
        loops is not None
        and is_elementwise(consumer)
        and is_regular(reduction)
        and len(loops) == len(consumer.extents)
        and tuple(consumer.extents[loop] for loop in loops) == reduction.results[0].shape
        and all(init.op is not reduction for init in consumer.inits)
    )


def interleaves(op: Generic) -> bool:
    """Whether `op` only moves data, into very short rows that are not the rows of its source."""
    if op.body.ops or op.input_count != 1 or not op.maps[0] or not op.result_maps[0]:
        return False
    turned = op.maps[0][-1] != op.result_maps[0][-1]
    return turned and dims.at_most(op.results[0].shape[-1], 4)


def _plan(control: Control | None, block: Block, users: Users) -> Plan:
    position = {op: index for index, op in enumerate(block.ops)}
    leader: dict[Op, Op] = {}
    groups: dict[Op, Group] = {}

    def users_of(op: Op) -> set[Op | None]:
        return {user for result in op.results for user in users[result]}

    def place(user: Op | None) -> int:
        return len(position) if user is None else position[leader.get(user, user)]

    for op in reversed(block.ops):
        if op in leader or not isinstance(op, Generic | Insert):
            continue
        last = op.operands[0].op if isinstance(op, Insert) else op
        assert isinstance(last, Generic)
        loops = last.parallel if is_regular(last) else ()
        unit = Group(tuple(dict.fromkeys((op, last))), tuple({last: loop} for loop in loops))
        producers = [
            producer
            for producer in dict.fromkeys(value.op for value in last.inputs)
            if isinstance(producer, Generic) and producer in position
            if all(user is last for result in producer.results for user in users[result])
            and feeds_epilogue(producer, last)
        ]
        if control and producers and not interleaves(last):
            reduction = max(producers, key=position.__getitem__)
            loops_of = tuple({reduction: loop} for loop in reduction.parallel)
            unit = _join(unit, Group((reduction,), loops_of), False) or unit
        head: Op = op
        first = min(users_of(op), key=place, default=None)
        if control and isinstance(op, Generic) and isinstance(first, Generic):
            consumer = groups[leader[first]]
            private = users_of(op) <= set(consumer.ops)
            joined = _join(consumer, unit, private and PACKS in op.attributes and unit.ops == (op,))
            if joined and control(consumer, unit, joined):
                head, groups[leader[first]] = leader[first], joined
        groups.setdefault(head, unit)
        leader.update(dict.fromkeys(unit.ops, head))
    plan: Plan = dict.fromkeys(leader)
    return {**plan, **{op: partial(_emit, g, users) for op, g in groups.items()}}


def _join(consumer: Group, producer: Group, recompute: bool) -> Group | None:
    """Both groups as one. A shared loop survives if a tile of it needs just a tile of the producer.

    With `recompute` it also survives if every tile needs the same data, which is then made again.
    """
    source = producer.stages[0]
    reads = [
        (stage, value.position, indices)
        for stage in consumer.stages
        for value, indices in zip(stage.operands, stage.maps, strict=True)
        if value.op is source
    ]
    inserted = any(isinstance(op, Insert) and op.operands[1].op is source for op in consumer.ops)
    regular = all(is_regular(stage) for stage in (source, *consumer.stages))
    if inserted or not regular or any(indices is None for _, _, indices in reads):
        return None
    shared = []
    for loop in consumer.shared:
        found: set[int | None] = set()
        for stage, result, indices in reads:
            assert indices is not None
            axes = [
                axis for axis, index in enumerate(indices) if loop.get(stage) in loops_in(index)
            ]
            if not axes:
                found.add(None)
            elif len(axes) == 1 and indices[axes[0]] == LOOPS[loop[stage]]:
                own = loop_of(source.result_maps[result][axes[0]])
                same = own is not None and source.extents[own] == stage.extents[loop[stage]]
                found.add(own if same else -1)
            else:
                found.add(-1)
        if found == {None} and recompute:
            shared.append(loop)
        shared += [loop | other for other in producer.shared if found == {other[source]}]
    return Group(consumer.ops + producer.ops, tuple(shared))


def _emit(group: Group, users: Users, b: Builder, values: dict[Value, Value]) -> None:
    ops = list(reversed(group.ops))
    body = Builder()
    inner: dict[Value, Value] = {}
    arguments: dict[Value, Value] = {}

    def bring(value: Value, as_init: bool) -> Value:
        """The value as the kernel's body sees it. What only names data is copied inside."""
        if value not in inner:
            source = value.op
            scalar = isinstance(source, Constant) and value.type is value.element
            if source is not None and (scalar or (as_init and isinstance(source, Empty | Fill))):
                operands = tuple(bring(operand, False) for operand in source.operands)
                return body.append(replace(source, operands=operands))[0]
            inner[value] = arguments[value] = Value(value.type)
        return inner[value]

    for op in ops:
        first_init = op.input_count if isinstance(op, Generic) else 1
        operands = tuple(bring(v, i >= first_init) for i, v in enumerate(op.operands))
        inner.update(zip(op.results, body.append(replace(op, operands=operands)), strict=True))
    results = [r for op in ops for r in op.results if not set(users[r]) <= set(ops)]
    b.origin = tuple(dict.fromkeys(location for op in ops for location in op.origin))
    stages = [op for op in ops if isinstance(op, Generic)]
    outputs = b.emit(
        Kernel,
        (values.get(value, value) for value in arguments),
        (result.type for result in results),
        body.finish(arguments.values(), (inner[result] for result in results)),
        tuple(tuple(loop.get(stage) for loop in group.shared) for stage in stages),
    )
    values.update(zip(results, outputs, strict=True))
