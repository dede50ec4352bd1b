"""Ops on buffers and vectors, which the last phases produce. Offsets count elements.

An `i1` takes one byte in memory. A *mask* is an optional last operand, of `i1` with as many lanes
as the value. A lane that it turns off touches no memory, and loads as zero.
"""

from dataclasses import dataclass
from typing import Literal

from tilewright.ir.core import Block, Op
from tilewright.ir.dims import Dim, Symbol

WORKERS = Symbol("workers", low=1)
"""How many threads may run one `Forall`. It is bound everywhere."""


@dataclass(frozen=True, eq=False, repr=False)
class Alloc(Op):
    """A buffer of `size` elements, aligned to a cache line. On the stack, `size` is an int."""

    size: Dim
    space: Literal["stack", "arena", "heap"]

    has_effects = True


@dataclass(frozen=True, eq=False, repr=False)
class View(Op):
    """The buffer that starts `offset` elements into its operand. Its element type may differ."""

    offset: Dim


@dataclass(frozen=True, eq=False, repr=False)
class Load(Op):
    """A scalar, or a vector of consecutive elements. Operands: a buffer, maybe a mask."""

    offset: Dim


@dataclass(frozen=True, eq=False, repr=False)
class Store(Op):
    """Operands: a scalar or a vector, a buffer, maybe a mask."""

    offset: Dim
    streaming: bool = False
    """Bypass the caches. The address must then be aligned to the vector's size."""

    has_effects = True


@dataclass(frozen=True, eq=False, repr=False)
class LoadAt(Op):
    """A gather. Operands: a buffer, an integer offset or a vector of them, maybe a mask."""


@dataclass(frozen=True, eq=False, repr=False)
class StoreAt(Op):
    """A scatter. Operands: a value, a buffer, its offset or offsets, maybe a mask."""

    has_effects = True


@dataclass(frozen=True, eq=False, repr=False)
class Prefetch(Op):
    """Asks for a line of its buffer in cache `level`. The offset need not be in bounds."""

    offset: Dim
    level: int

    has_effects = True


@dataclass(frozen=True, eq=False, repr=False)
class Broadcast(Op):
    """A vector with its scalar operand in every lane."""


@dataclass(frozen=True, eq=False, repr=False)
class Shuffle(Op):
    """Picks `lanes` from one vector, or two of one type end to end. A scalar picks one lane."""

    lanes: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Intrinsic(Op):
    """A call to a pure LLVM intrinsic, by its full name."""

    name: str


@dataclass(frozen=True, eq=False, repr=False)
class Forall(Op):
    """Runs `body` for each `index` below `count`, in any order, on up to `WORKERS` threads.

    No two bodies that run at once have the same `worker`, which is below `WORKERS`. The loop stays
    on the calling thread unless `threaded` is positive.
    """

    index: Symbol
    worker: Symbol
    count: Dim
    threaded: Dim
    body: Block

    region_names = ("body",)
    has_effects = True
