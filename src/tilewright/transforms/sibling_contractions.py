"""Makes one contraction of those that multiply the same tensor by different weights.

before:  q = x @ wq + bq;  k = x @ wk + bk
after:   y = x @ concat(wq, wk) + concat(bq, bk);  q, k = slices of y

That is one kernel for several, with all of their workgroups to share among the cores.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.clone import clone
from tilewright.ir.core import Block, Module, Op, Value
from tilewright.ir.dims import Dim
from tilewright.ir.fingerprint import block_fingerprint
from tilewright.ir.maps import LOOPS, identity, loop_of, loops_in
from tilewright.ir.scalar import Constant, DimValue
from tilewright.ir.tensor import Empty, Fill, Generic, Parameter, Reshape
from tilewright.transforms.canonicalize import canonicalize
from tilewright.transforms.contraction import find_contraction
from tilewright.transforms.fuse.elementwise import is_elementwise
from tilewright.transforms.fuse.regroup import Plan, Users, regroup

_FARTHEST = 3
"""How many contractions apart two siblings may be. Merging every layer's would keep all alive."""


@dataclass(frozen=True, slots=True)
class _Link:
    """A contraction, or an elementwise op after it. `loop` runs along the result's `axis`."""

    op: Generic
    axis: int
    loop: int
    key: Hashable
    """Equal for ops that differ only in their weights and in that loop's extent."""


def merge_sibling_contractions(module: Module) -> Module:
    merged = regroup(module, _plan)
    # That moves the slices past the reshapes into heads, so that they can join their users' maps.
    return module if merged is module else canonicalize(merged)


def _plan(block: Block, users: Users) -> Plan:
    alike: dict[Hashable, list[list[_Link]]] = {}
    latest: dict[Hashable, int] = {}
    found: list[list[list[_Link]]] = []
    contractions = (op for op in block.ops if isinstance(op, Generic) and find_contraction(op))
    for number, op in enumerate(contractions):
        if chain := _chain(op, users):
            key = tuple(link.key for link in chain)
            if key not in alike or number - latest[key] > _FARTHEST:
                alike[key] = []
                found.append(alike[key])
            alike[key].append(chain)
            latest[key] = number
    groups = [chains for chains in found if len(chains) > 1]
    plan: Plan = {link.op: None for chains in groups for chain in chains for link in chain}
    return {**plan, **{chains[0][0].op: partial(_emit, chains) for chains in groups}}


def _chain(op: Generic, users: Users) -> list[_Link]:
    """The contraction and its epilogue, or nothing if merging would cut the epilogue short."""
    contraction = find_contraction(op)
    if contraction is None or contraction.windowed or not op.result_maps[0]:
        return []
    # The columns may be split into heads, which are then what is joined.
    loops = [loop_of(index) for index in op.result_maps[0]]
    side = contraction.m if loops[-1] in contraction.m else contraction.n
    columns = len(list(takewhile(side.__contains__, reversed(loops))))
    if not columns or (head := _link(op, len(loops) - columns, None)) is None:
        return []
    chain = [head]
    while followers := [user for user in users[chain[-1].op.result] if is_elementwise(user)]:
        value, follower = chain[-1].op.result, followers[0]
        assert isinstance(follower, Generic)
        if set(users[value]) != {follower} or (link := _link(follower, head.axis, value)) is None:
            return []
        chain.append(link)
    return chain


def _link(op: Generic, axis: int, previous: Value | None) -> _Link | None:
    if len(op.types) != 1 or op.attributes or _reads_sizes(op) or len(op.result_maps[0]) <= axis:
        return None
    loop = loop_of(op.result_maps[0][axis])
    if loop is None or not isinstance(op.extents[loop], int):
        return None
    operands: list[Hashable] = []
    for value, indices in zip(op.operands, op.maps, strict=True):
        along = [index for index in indices or () if loop in loops_in(index)]
        if value is previous:
            if indices != op.result_maps[0] or indices != identity(len(value.shape)):
                return None
            operands.append(None)
        elif not along:
            # The merged ops stand at the first contraction, so an epilogue's inputs must move.
            if previous is not None and not _is_stored(value):
                return None
            operands.append(value)
        elif along == [LOOPS[loop]] and indices and _is_stored(value):
            if value.shape[indices.index(LOOPS[loop])] != op.extents[loop]:
                return None
            others = [
                n for n, index in zip(value.shape, indices, strict=True) if index not in along
            ]
            start = value.op.operands if isinstance(value.op, Empty | Fill) else "weight"
            operands.append((start, value.element, *others))
        else:
            return None
    extents = (*op.extents[:loop], None, *op.extents[loop + 1 :])
    key = (tuple(operands), extents, op.reductions, op.maps, block_fingerprint(op.body))
    return _Link(op, axis, loop, key)


def _is_stored(value: Value, depth: int = 6) -> bool:
    """Whether `value` is known before the call, and is not widened from a narrower weight."""
    match value.op:
        case Parameter() | Constant() | Empty():
            return True
        case Generic() | Reshape() | Fill() as op if depth:
            same = all(x.element is value.element for x in op.operands)
            fixed = isinstance(op, Fill) or isinstance(value.tensor.size, int)
            stored = (_is_stored(x, depth - 1) for x in op.operands)
            return same and fixed and not _reads_sizes(op) and all(stored)
    return False


def _reads_sizes(op: Op) -> bool:
    """A position would change in the merged op, and a size might not be known where it stands."""
    return any(isinstance(inner, DimValue) for region in op.regions for inner in region.walk())


def _emit(chains: Sequence[Sequence[_Link]], b: Builder, values: dict[Value, Value]) -> None:
    axis = chains[0][0].axis
    widths = [chain[0].op.result.shape[axis] for chain in chains]
    merged: dict[Value, Value] = {}
    for links in zip(*chains, strict=True):
        first, loop = links[0].op, links[0].loop
        b.origin = tuple(dict.fromkeys(at for link in links for at in link.op.origin))
        operands = []
        for position, (value, indices) in enumerate(zip(first.operands, first.maps, strict=True)):
            if value in merged:
                operands.append(merged[value])
            elif indices and LOOPS[loop] in indices:
                parts = [_brought(b, link.op.operands[position], values) for link in links]
                operands.append(_joined(b, parts, indices.index(LOOPS[loop])))
            else:
                operands.append(_brought(b, value, values))
        extents = (*first.extents[:loop], dims.total(widths), *first.extents[loop + 1 :])
        op = replace(first, operands=tuple(operands), types=(operands[-1].type,), extents=extents)
        (merged[first.result],) = b.append(replace(op, origin=b.origin))
    offsets: list[Dim] = [0] * len(first.result.shape)
    for link, width in zip(links, widths, strict=True):
        values[link.op.result] = b.slice(merged[first.result], offsets, link.op.result.shape)
        offsets[axis] += width


def _brought(b: Builder, value: Value, values: dict[Value, Value]) -> Value:
    """A stored value is made again here, as it may be defined later."""
    op: Op | None = value.op
    if op is None or not _is_stored(value):
        return values.get(value, value)
    operands = {operand: _brought(b, operand, values) for operand in op.operands}
    return b.append(clone(op, operands))[value.position]


def _joined(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    first = parts[0].op
    if not isinstance(first, Empty | Fill):
        return b.concat(parts, axis)
    shape = list(parts[0].shape)
    shape[axis] = dims.total(part.shape[axis] for part in parts)
    return b.append(replace(first, types=(replace(parts[0].tensor, shape=tuple(shape)),)))[0]
