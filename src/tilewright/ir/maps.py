"""Indexing maps: for each axis of an operand, an expression over the loops `d0, d1, ...`."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from tilewright.ir.dims import Apply, Dim, Symbol, substitute, symbols_of, terms_of

MAX_LOOPS = 64
LOOPS = tuple(Symbol(f"d{position}") for position in range(MAX_LOOPS))
_POSITIONS: dict[Dim, int] = {loop: position for position, loop in enumerate(LOOPS)}

Map: TypeAlias = tuple[Dim, ...]


def identity(rank: int) -> Map:
    return LOOPS[:rank]


def projection(loops: Iterable[int]) -> Map:
    """The map that indexes each axis by the given loop."""
    return tuple(LOOPS[loop] for loop in loops)


def loop_of(index: Dim) -> int | None:
    """The loop's position, if `index` is a loop and nothing more."""
    return _POSITIONS.get(index)


def loops_in(*indices: Dim) -> frozenset[int]:
    return frozenset(_POSITIONS[s] for s in symbols_of(*indices) if s in _POSITIONS)


def as_projection(indices: Map) -> tuple[int, ...] | None:
    """The loop of each axis, if every axis is indexed by a different loop and nothing more."""
    loops = tuple(_POSITIONS[index] for index in indices if index in _POSITIONS)
    return loops if len(set(loops)) == len(indices) else None


def is_affine(index: Dim) -> bool:
    """Whether `index` may stand in a map: loops, and sums, multiples and quotients of them."""
    for atoms, _ in terms_of(index):
        match atoms:
            case (Apply("floordiv" | "mod", inner, int()),) if is_affine(inner):
                pass
            case _ if len(atoms) > 1 or any(loop_of(atom) is None for atom in atoms):
                return False
    return True


def compose(indices: Map, loops: Sequence[Dim]) -> Map:
    """`indices`, with loop `i` replaced by `loops[i]`."""
    values = dict(zip(LOOPS, loops, strict=False))
    return tuple(substitute(index, values) for index in indices)


def invert(permutation: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))
