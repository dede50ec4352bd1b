"""Recognises the plain comparators of top-k and sort."""

import math

from tilewright.ir.core import Block
from tilewright.ir.scalar import Compare

_MIRRORED = str.maketrans("gl", "lg")


def plain_order(body: Block) -> str | None:
    """The predicate `p`, if all that the body yields is `p(first argument, second argument)`."""
    match body.results[0].op:
        case Compare(operands=operands, predicate=predicate) if predicate[1:2] in "gl":
            if operands == body.arguments[:2]:
                return predicate
            if operands == body.arguments[1::-1]:
                return predicate.translate(_MIRRORED)
    return None


def last_value(body: Block) -> float | None:
    """The value that a plain comparator puts after all others."""
    predicate, element = plain_order(body), body.arguments[0].element
    if predicate is None:
        return None
    descending = predicate[1] == "g"
    if element.is_float:
        return -math.inf if descending else math.inf
    if predicate[0] == "u":
        return 0 if descending else -1
    half = 1 << (element.bits - 1)
    return -half if descending else half - 1
