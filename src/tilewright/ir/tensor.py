"""Ops on immutable tensors. Sizes are not operands: they are in the result's type."""

from dataclasses import dataclass

from tilewright.ir.core import Block, Op, Value
from tilewright.ir.dims import Dim
from tilewright.ir.maps import Map
from tilewright.ir.types import Array


@dataclass(frozen=True, eq=False, repr=False)
class Generic(Op):
    """The structured op: loops, an indexing map for each operand, and a scalar body.

    The operands are the inputs, then one initial tensor for each result. At each point of the
    loops, in order, `body` takes one element of each operand and yields the results' new elements.
    An input may also be a scalar, whose map is `()`, or a *table*, whose map is None: the body
    takes the whole tensor and reads it with `Extract`. Maps hold no symbols but the loops, and
    stay in bounds. A result's axis that is indexed by a loop alone has that loop's extent.
    """

    extents: tuple[Dim, ...]
    reductions: frozenset[int]
    maps: tuple[Map | None, ...]
    body: Block
    attributes: tuple[tuple[str, str], ...] = ()
    """Names and MLIR text of attributes that passes carry along, such as `compilation_info`."""

    region_names = ("body",)
    isolated = True

    @property
    def input_count(self) -> int:
        return len(self.operands) - len(self.types)

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.operands[: self.input_count]

    @property
    def inits(self) -> tuple[Value, ...]:
        return self.operands[self.input_count :]

    @property
    def input_maps(self) -> tuple[Map | None, ...]:
        return self.maps[: self.input_count]

    @property
    def result_maps(self) -> tuple[Map, ...]:
        return tuple(m for m in self.maps[self.input_count :] if m is not None)

    @property
    def parallel(self) -> tuple[int, ...]:
        return tuple(loop for loop in range(len(self.extents)) if loop not in self.reductions)


@dataclass(frozen=True, eq=False, repr=False)
class Parameter(Op):
    """A weight: a reference to an array that is bound at load. Passes never copy it.

    `array` is None for a weight that the `prepare` entry computes, as its output called `name`.
    """

    name: str
    array: Array | None


@dataclass(frozen=True, eq=False, repr=False)
class Empty(Op):
    """A tensor whose elements are not yet defined."""


@dataclass(frozen=True, eq=False, repr=False)
class Fill(Op):
    """A tensor that holds its scalar operand everywhere."""


@dataclass(frozen=True, eq=False, repr=False)
class Reshape(Op):
    """The same elements, in row-major order, under another shape."""


@dataclass(frozen=True, eq=False, repr=False)
class Slice(Op):
    """`result[i] = source[offsets + i * strides]`, in bounds and of the same rank."""

    offsets: tuple[Dim, ...]
    strides: tuple[Dim, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Insert(Op):
    """Operands: a source and a destination. The destination, with that slice replaced."""

    offsets: tuple[Dim, ...]
    strides: tuple[Dim, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Pad(Op):
    """Operands: a source and the scalar that surrounds it. No amount is negative."""

    low: tuple[Dim, ...]
    high: tuple[Dim, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Concat(Op):
    axis: int


@dataclass(frozen=True, slots=True)
class Layout:
    """A tiled layout, as `linalg.pack` describes it.

    Axis `axes[i]` is cut into tiles of `tiles[i]`. The packed tensor has the axes that count
    tiles, permuted by `order`, and then one axis for each tile. With no tiles it is a transpose.
    """

    axes: tuple[int, ...]
    tiles: tuple[Dim, ...]
    order: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Pack(Op):
    """Operands: a source, and maybe the scalar that fills partial tiles (else undefined)."""

    layout: Layout


@dataclass(frozen=True, eq=False, repr=False)
class Unpack(Op):
    layout: Layout


@dataclass(frozen=True, eq=False, repr=False)
class SetEncoding(Op):
    """The same tensor, under a type that has an encoding."""


@dataclass(frozen=True, eq=False, repr=False)
class UnsetEncoding(Op):
    """The same tensor, under a type that has none."""


@dataclass(frozen=True, eq=False, repr=False)
class TopK(Op):
    """The first k values along `axis` in sorted order, and their indices.

    Operands: the values, and maybe the index to report for each (else its position). `body(a, b)`
    says whether a comes before b; of two that tie, the earlier position wins. k is in the results'
    types, and is at most the length of the axis.
    """

    axis: int
    body: Block

    region_names = ("body",)
    isolated = True


@dataclass(frozen=True, eq=False, repr=False)
class Sort(Op):
    """Sorts its operands together, stably. `body(a0, b0, a1, b1, ...)`: does a come before b?"""

    axis: int
    body: Block

    region_names = ("body",)
    isolated = True


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Op):
    """An inclusive scan: `result[0] = x[0]`, `result[i] = body(result[i - 1], x[i])`."""

    axis: int
    body: Block

    region_names = ("body",)
    isolated = True


@dataclass(frozen=True, eq=False, repr=False)
class Scatter(Op):
    """Combines windows into tensors, in order. Operands: indices, updates..., originals....

    `indices` is n x len(axes), of signed integers. Each update is n x window, and a window has the
    rank of the original. Window i starts at `indices[i, j]` on axis `axes[j]`, and at 0 on the
    others. One that is not wholly inside is skipped. `body(updates..., currents...)` yields the
    new elements.
    """

    axes: tuple[int, ...]
    body: Block

    region_names = ("body",)
    isolated = True
