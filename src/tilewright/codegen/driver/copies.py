"""Copies between buffers, and the kernels of a long concat that are no more than that.

Each of those has its own offsets and sizes, so each would be compiled for itself.
"""

from dataclasses import dataclass

from tilewright.codegen.buffers import in_parallel, load, repeat, store, view
from tilewright.codegen.rows.common import first_lanes, for_each_row
from tilewright.codegen.stages import linearize
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.core import Block, Op, Value
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.driver import Copy
from tilewright.ir.kernel import Kernel
from tilewright.ir.maps import identity
from tilewright.ir.tensor import Generic, Insert
from tilewright.targets import KIB

CHUNK = 128 * KIB
MANY_PARTS = 16


@dataclass(frozen=True, slots=True)
class Placement:
    """Puts the `rows` of an operand `stride` apart in the result, from `offset` on."""

    operand: int
    offset: Dim
    rows: Dim
    length: Dim
    stride: Dim


def placements(body: Block) -> dict[Op, Placement]:
    """The kernels that only copy a part into a tensor which has many."""
    chains: dict[Op | None, list[Kernel]] = {}
    for op in body.walk():
        if isinstance(op, Kernel) and isinstance(insert := op.body.results[0].op, Insert):
            given = dict(zip(op.body.arguments, op.operands, strict=True))
            earlier = given.get(insert.operands[1], insert.operands[1])
            chains[op] = chains.pop(earlier.op, [])
            chains[op].append(op)
    parts = (op for chain in chains.values() if len(chain) >= MANY_PARTS for op in chain)
    return {op: found for op in parts if (found := _placement(op))}


def _placement(kernel: Kernel) -> Placement | None:
    match [op for op in kernel.body.ops if isinstance(op, Generic | Insert)]:
        case [Generic(operands=(source, _)) as stage, Insert() as insert]:
            part, whole = insert.operands[0].shape, insert.result.shape
        case _:
            return None
    copies = stage.body.results == stage.body.arguments[:1] and source.shape == part
    in_order = set(stage.maps) == {identity(len(part))} and set(insert.strides) == {1}
    cut = [axis for axis, size in enumerate(part) if size != whole[axis]]
    if not (copies and in_order and len(cut) == len(kernel.results) == 1):
        return None
    return Placement(
        kernel.body.arguments.index(source),
        linearize(insert.offsets, whole),
        rows=dims.product(part[: cut[0]]),
        length=dims.product(part[cut[0] :]),
        stride=dims.product(whole[cut[0] :]),
    )


def copy_bytes(b: Builder, source: Value, destination: Value, size: Value) -> None:
    count = b.bind(size, Symbol("bytes"))

    def chunk(b: Builder, index: Dim, _: Dim) -> None:
        start = index * CHUNK
        ends = view(b, source, start), view(b, destination, start)
        b.emit(Copy, ends, (), dims.minimum(count - start, CHUNK))

    in_parallel(b, dims.ceildiv(count, CHUNK), count - 2 * CHUNK, chunk)


def copy_rows(lanes: int, b: Builder, source: Value, destination: Value, *sizes: Value) -> None:
    """`sizes` are the rows, the length and the stride of a `Placement`."""
    rows, length, stride = (b.bind(size, Symbol("size")) for size in sizes)
    whole = length // lanes * lanes

    def copy_row(b: Builder, row: Dim, _: Dim) -> None:
        def move(b: Builder, at: Dim, mask: Value | None = None) -> None:
            elements = load(b, source, row * length + at, lanes, mask)
            store(b, elements, destination, row * stride + at, mask)

        repeat(b, 0, whole, move, lanes)
        repeat(
            b, whole, length, lambda b, at: move(b, at, first_lanes(b, length - at, lanes)), lanes
        )

    for_each_row(b, rows, dims.ceildiv(length, lanes), copy_row)
