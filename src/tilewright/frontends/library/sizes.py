"""Agreement between sizes: those that must be equal, and those that broadcast."""

import math
from collections.abc import Iterable, Sequence
from functools import reduce

from tilewright.errors import ParseError
from tilewright.ir import dims
from tilewright.ir.builder import Builder
from tilewright.ir.control import Assert
from tilewright.ir.core import Origin
from tilewright.ir.dims import Apply, Dim, Symbol

_MOST_COMPLEX = 64
_LARGEST_FACTOR = 2**40
_MOST_SOURCES = 16


class Broadcast(Symbol):
    """The size that `sources` broadcast to, where only the run tells which of them are 1."""

    __slots__ = ("sources",)

    def __init__(self, sources: frozenset[Dim]) -> None:
        super().__init__("broadcast", min(max(dims.bounds(s)[0], 0) for s in sources))
        self.sources = sources


class BroadcastBuilder(Builder):
    """A builder that remembers, or was told beforehand, what sets of sizes broadcast to."""

    def __init__(self, origin: Origin, broadcasts: dict[frozenset[Dim], Dim]) -> None:
        super().__init__(origin)
        self.broadcasts = broadcasts


def placed(builder: Builder, message: str) -> str:
    """A message for a run-time check, which names the op that is being built."""
    return f"{builder.origin[0]}: {message}" if builder.origin else message


def require_equal(builder: Builder, left: Dim, right: Dim, what: str = "sizes") -> Dim:
    """Check that two sizes are equal, now or at run time. Returns the simpler of them."""
    if left == right:
        return left
    message = f"{what} must be equal, but are {left} and {right}"
    if isinstance(left, int) and isinstance(right, int):
        raise ParseError(message)
    builder.require("eq", left, right, placed(builder, message))
    return min(left, right, key=complexity)


def require_at_most(builder: Builder, left: Dim, right: Dim, message: str) -> None:
    if isinstance(left, int) and isinstance(right, int) and left > right:
        raise ParseError(message)
    builder.require("sle", left, right, placed(builder, message))


def complexity(size: Dim, broadcast: int = 16) -> int:
    """Ranks the spellings of one size. A pass can prove more about a simpler one."""
    score = 0
    for atoms, _ in dims.terms_of(size):
        for atom in atoms:
            if isinstance(atom, Apply):
                score += 4 + complexity(atom.left, broadcast) + complexity(atom.right, broadcast)
            else:
                score += broadcast if isinstance(atom, Broadcast) else 1
    return score


def is_unwieldy(size: Dim) -> bool:
    """Whether proofs about an expression would take too long, or its numbers near 64 bits."""
    return complexity(size, broadcast=1) > _MOST_COMPLEX or _has_huge_number(size)


def _has_huge_number(size: Dim) -> bool:
    for atoms, factor in dims.terms_of(size):
        if abs(factor) > (_LARGEST_FACTOR if atoms else 2**63):
            return True
        for atom in atoms:
            match atom:
                case Apply("floordiv", _, int(divisor)) if divisor > _LARGEST_FACTOR:
                    return True
                case Apply(_, left, right) if _has_huge_number(left) or _has_huge_number(right):
                    return True
    return False


def broadcast_shapes(builder: Builder, shapes: Iterable[Sequence[Dim]]) -> tuple[Dim, ...]:
    listed = list(shapes)
    rank = max(map(len, listed))
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in listed]
    return tuple(
        reduce(lambda a, b: _broadcast_sizes(builder, a, b), sizes)
        for sizes in zip(*padded, strict=True)
    )


def may_stretch(size: Dim, target: Dim) -> bool:
    """Whether `size` can be 1 while `target`, which it broadcasts to, is something else."""
    low, high = dims.bounds(size)
    if size == target or not low <= 1 <= high or _sources(size) == _sources(target):
        return False
    steps = math.gcd(*(factor for atoms, factor in dims.terms_of(size) if atoms))
    if steps > 1 and size % steps != 1:
        return False
    if isinstance(size, Symbol) and dims.substitute(target, {size: 1}) == 1:
        return False
    return _unclamped(size) != _unclamped(target)


def _unclamped(size: Dim) -> Dim:
    """A size that is 1 exactly when `size` is, as n is for min(n, 512)."""
    match size:
        case Apply("min", inner, int(limit)) if limit > 1:
            return _unclamped(inner)
        case Apply("max", inner, int(limit)) if limit < 1:
            return _unclamped(inner)
    return size


def _sources(size: Dim) -> frozenset[Dim]:
    return size.sources if isinstance(size, Broadcast) else frozenset((size,))


def _broadcast_sizes(builder: Builder, left: Dim, right: Dim) -> Dim:
    if right == 1 or left == right:
        return left
    if left == 1:
        return right
    sources = _sources(left) | _sources(right)
    for size in (left, right):
        if _sources(size) == sources:
            return size
    if len(sources) > _MOST_SOURCES:
        sources = frozenset((left, right))
    stretching = [a for a, b in ((left, right), (right, left)) if may_stretch(a, b)]
    if not stretching:
        return require_equal(builder, left, right, "sizes that broadcast")
    known = builder.broadcasts if isinstance(builder, BroadcastBuilder) else {}
    if len(stretching) == 1:
        result = right if stretching[0] == left else left
    elif sources in known:
        result = known[sources]
    else:
        is_one = builder.compare("eq", builder.dim(left), 1)
        chosen = builder.select(is_one, builder.dim(right), builder.dim(left))
        result = known[sources] = builder.bind(chosen, Broadcast(sources))
    for size in (left, right):
        if size != result:
            value = builder.dim(size)
            equal = builder.compare("eq", value, builder.dim(result))
            fits = builder.arith("ori", equal, builder.compare("eq", value, 1))
            message = placed(builder, f"sizes {left} and {right} do not broadcast")
            builder.emit(Assert, (fits,), (), message)
    return result
