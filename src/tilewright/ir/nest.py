"""Loop nests over scalars: the form of a kernel's stages between distribution and vectorization."""

from dataclasses import dataclass

from tilewright.ir import dims
from tilewright.ir.core import Block, Op
from tilewright.ir.dims import Dim, Symbol


@dataclass(frozen=True, slots=True)
class Piece:
    """`count` tiles from `start` on, each of `unroll` vectors. If given, `size` points exist."""

    start: Dim
    count: Dim
    unroll: int
    size: Dim | None = None


@dataclass(frozen=True, slots=True)
class Loop:
    """`index` runs from 0 to `extent`, `unroll` vectors of `lanes` points at a time."""

    index: Symbol
    extent: Dim
    limit: Dim
    """A bound on `extent` that is the same for every workgroup."""
    unroll: int = 1
    lanes: int = 1
    tail: int | None = None
    """If known, `extent % step` is this or zero."""

    @property
    def step(self) -> int:
        return self.unroll * self.lanes

    def pieces(self) -> list[Piece]:
        """Whole tiles, and then ever smaller ones, that cover the loop."""
        whole = self.extent // self.step
        found = [Piece(0, whole, self.unroll)]
        start, rest = whole * self.step, self.extent % self.step
        tail = rest if isinstance(rest, int) else self.tail
        if tail:
            size = tail if tail % self.lanes else None
            found.append(Piece(start, dims.minimum(rest, 1), -(-tail // self.lanes), size))
        elif tail is None and self.lanes > 1:
            found.append(Piece(start, dims.ceildiv(rest, self.lanes), 1, rest))
        elif tail is None and self.unroll > 3:
            found += [Piece(start, rest // 2, 2), Piece(start + rest // 2 * 2, rest % 2, 1)]
        elif tail is None:
            found.append(Piece(start, rest, 1))
        return [piece for piece in found if piece.count != 0]


@dataclass(frozen=True, eq=False, repr=False)
class Parallel(Op):
    """Runs `body` at every point of `loops`, outermost first. The points are independent.

    With a `depth`, the body's `Reduce` takes that many steps of its first loop at a time, and
    does so for all points of the loops from number `panel` on before it takes the next.
    `staged` is the schedule's.
    """

    loops: tuple[Loop, ...]
    depth: int
    panel: int
    body: Block
    staged: int = 0

    region_names = ("body",)
    has_effects = True


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Op):
    """Carries its operands through `body` at every point of `loops`, in order.

    If there are `identities`, the points may be regrouped: parts start from them, `merge` puts
    two parts together, and `apply` puts the operands together with the total. `parts` and `block`
    are the schedule's.
    """

    loops: tuple[Loop, ...]
    parts: int
    block: int
    identities: tuple[float, ...]
    body: Block
    merge: Block
    apply: Block

    region_names = ("body", "merge", "apply")


@dataclass(frozen=True, eq=False, repr=False)
class Tile(Op):
    """A register tile: `body` for each point of `indices` below `sizes`, and each `lane`, at once.

    Loops and branches in the body are the same for all points, but for `Masked`.
    """

    indices: tuple[Symbol, ...]
    sizes: tuple[int, ...]
    lane: Symbol
    lanes: int
    body: Block

    region_names = ("body",)
    has_effects = True


@dataclass(frozen=True, eq=False, repr=False)
class Masked(Op):
    """In a tile, runs `body` on the lanes below `count`. The others yield their operands."""

    count: Dim
    body: Block

    region_names = ("body",)


@dataclass(frozen=True, eq=False, repr=False)
class Across(Op):
    """In a tile, puts the lanes of its operands together with `merge`."""

    merge: Block

    region_names = ("merge",)
    isolated = True


@dataclass(frozen=True, eq=False, repr=False)
class Strided(Op):
    """Loads a vector whose elements lie apart: `offset` is a function of `lane`.

    Only the first `count` lanes are wanted, and the others' offsets need not be in bounds.
    """

    offset: Dim
    lane: Symbol
    count: int


@dataclass(frozen=True, eq=False, repr=False)
class Dot(Op):
    """Operands: a total and two words, all `i32`. Adds the products of the words' narrow parts."""

    bits: int
    unsigned: tuple[bool, bool]
