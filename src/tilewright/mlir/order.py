"""The comparators of top-k and sort: makes them strict orders, and recognises the plain ones."""

import math
from dataclasses import replace

from tilewright.ir.builder import Builder
from tilewright.ir.core import Block, Value
from tilewright.ir.rewrite import prune
from tilewright.ir.scalar import Arith, Compare

_MIRRORED = str.maketrans("gl", "lg")


def strict_order(body: Block) -> Block:
    """The comparator, such that the result does not depend on which pairs are compared.

    Ties keep their order, so `>=` means what `>` does. A NaN would tie with everything, so it
    gets a place: last if the comparison is ordered (`ogt`), and first if not (`ugt`).
    """
    test = body.results[0].op
    if not isinstance(test, Compare) or test.predicate[1:2] not in ("g", "l"):
        return body
    b = Builder(test.origin)
    b.ops += body.ops
    if not test.operands[0].element.is_float:
        before = b.compare(test.predicate[:2] + "t", *test.operands)
    elif keys := _keys(body, test):
        number, nan = keys if test.predicate[0] == "o" else keys[::-1]
        apart = b.arith("andi", b.compare("ord", number, number), b.compare("uno", nan, nan))
        before = b.arith("ori", b.compare(f"o{test.predicate[1]}t", *test.operands), apart)
    else:
        return body
    return prune(replace(body, ops=tuple(b.ops), results=(before,)))


def _keys(body: Block, test: Compare) -> tuple[Value, ...]:
    """The operand that comes from the first item alone, and the one from the second."""
    items = {argument: {position % 2} for position, argument in enumerate(body.arguments)}
    for op in body.ops:
        used = set[int]().union(*(items[operand] for operand in op.operands))
        items.update(dict.fromkeys(op.results, {0, 1} if op.regions else used))
    for keys in (test.operands, test.operands[::-1]):
        if [items[key] for key in keys] == [{0}, {1}]:
            return keys
    return ()


def last_value(body: Block) -> float | None:
    """The number that a plain comparator puts after all others."""
    predicate, element = _plain_order(body), body.arguments[0].element
    if predicate is None:
        return None
    descending = predicate[1] == "g"
    if element.is_float:
        return -math.inf if descending else math.inf
    if predicate[0] == "u":
        return 0 if descending else -1
    half = 1 << (element.bits - 1)
    return -half if descending else half - 1


def _plain_order(body: Block) -> str | None:
    """The predicate `p`, if the body orders numbers by `p(first argument, second argument)`."""
    test = body.results[0].op
    match test:
        case Arith(name="ori", operands=(ahead, Value(Arith(name="andi", operands=sides)))):
            if any(isinstance(x.op, Compare) and x.op.predicate == "uno" for x in sides):
                test = ahead.op
    if isinstance(test, Compare) and test.predicate[1:2] in ("g", "l"):
        if test.operands == body.arguments[:2]:
            return test.predicate
        if test.operands == body.arguments[1::-1]:
            return test.predicate.translate(_MIRRORED)
    return None
