"""What the passes that regroup a reduction share: its parts, and the ops that combine them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.clone import inline_body
from tilewright.ir.core import Block, Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import LOOPS, Map, compose, loop_of, loops_in
from tilewright.ir.rewrite import Declined
from tilewright.ir.tensor import Generic
from tilewright.transforms.combiner import Combiner

NOT_ASSOCIATIVE = Declined("the body does not accumulate with an associative operation")


@dataclass(frozen=True, slots=True)
class Span:
    """Part of a loop: from `offset` on, counted in row-major order by new `loops` of `sizes`."""

    offset: Dim
    sizes: tuple[Dim, ...]
    loops: tuple[int, ...]

    @property
    def point(self) -> Dim:
        position: Dim = 0
        for size, loop in zip(self.sizes, self.loops, strict=True):
            position = position * size + LOOPS[loop]
        return self.offset + position


def whole_spans(op: Generic, first: int = 0) -> list[Span]:
    """Every loop in full, numbered from `first`."""
    return [Span(0, (extent,), (loop,)) for loop, extent in enumerate(op.extents, first)]


def run_part(
    b: Builder, op: Generic, spans: Sequence[Span], inits: Sequence[tuple[Value, Map]]
) -> tuple[Value, ...]:
    """Run `op` on one span of each loop, into `inits`, whose maps use the new loops."""
    points = [span.point for span in spans]
    inputs = [_view(b, v, m, spans) for v, m in zip(op.inputs, op.input_maps, strict=True)]
    # Maps hold no symbols, so an input that would need one is read as a table.
    gathered = {
        position: indices
        for position, (_, indices) in enumerate(inputs)
        if indices and not dims.symbols_of(*indices) <= set(LOOPS)
    }
    inputs = [(v, None if at in gathered else m) for at, (v, m) in enumerate(inputs)]

    def body(b: Builder, *arguments: Value) -> Sequence[Value]:
        read = [b.extract(x, gathered[i]) if i in gathered else x for i, x in enumerate(arguments)]
        return inline_body(b, op, read, points)

    sizes = {loop: n for span in spans for loop, n in zip(span.loops, span.sizes, strict=True)}
    scratch = Builder(op.origin)
    scratch.generic(inputs, inits, body, [sizes[loop] for loop in range(len(sizes))])
    (part,) = scratch.ops
    assert isinstance(part, Generic)
    return b.append(replace(part, attributes=op.attributes))


def window(value: Value, indices: Map, spans: Sequence[Span]) -> tuple[list[Dim], list[Dim]]:
    """The offsets and sizes of the slice that the spans cover on the axes that a loop indexes."""
    chosen = [None if (loop := loop_of(index)) is None else spans[loop] for index in indices]
    sizes = [dims.product(s.sizes) if s else n for s, n in zip(chosen, value.shape, strict=True)]
    return [span.offset if span else 0 for span in chosen], sizes


def _view(
    b: Builder, value: Value, indices: Map | None, spans: Sequence[Span]
) -> tuple[Value, Map | None]:
    if not indices:
        return value, indices
    offsets, sizes = window(value, indices, spans)
    if tuple(sizes) != value.shape:
        value = b.slice(value, offsets, sizes)
    axes: list[tuple[Dim, Dim]] = []
    for index, size in zip(indices, sizes, strict=True):
        if (loop := loop_of(index)) is None:
            axes.append((size, compose((index,), [span.point for span in spans])[0]))
        else:
            axes += zip(spans[loop].sizes, (LOOPS[i] for i in spans[loop].loops), strict=True)
    return b.reshape(value, [size for size, _ in axes]), tuple(index for _, index in axes)


def identities(b: Builder, op: Generic, combiner: Combiner, shape: Sequence[Dim]) -> list[Value]:
    """A tensor of each result's identity."""
    pairs = zip(combiner.identities, op.types, strict=True)
    return [b.fill(shape, b.constant(number, type_.element)) for number, type_ in pairs]


def accumulating(step: Block) -> Block:
    """A combiner's `(old..., new...)` block as a generic's body, which takes its inputs first."""
    count = len(step.results)
    return Block((*step.arguments[count:], *step.arguments[:count]), step.ops, step.results)


def stored_order(op: Generic) -> list[int]:
    """The parallel loops, in the order of the first result's axes."""
    stored = [loop for index in op.result_maps[0] for loop in sorted(loops_in(index))]
    return list(dict.fromkeys([*stored, *op.parallel]))
