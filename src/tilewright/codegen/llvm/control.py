"""Branches and loops. Carried values become phis."""

from collections.abc import Callable, Sequence

from tilewright.codegen.llvm.index import compute
from tilewright.codegen.llvm.text import Term
from tilewright.codegen.llvm.writer import CONTEXT, Rules, Writer, phi
from tilewright.ir.control import For, If, While
from tilewright.ir.core import Block, Value
from tilewright.ir.dims import Symbol, at_most, bounds, coefficient
from tilewright.ir.memory import Load, Store, View
from tilewright.runtime import abi

_UNPOLLED_ITERATIONS = 4096
"""A loop around more than this looks for a cancellation at each of its own iterations."""
_LONG_LOOP, _CHEAP_POLL = 2**24, 256
"""So does one that may run longer than the first in all, around at least the second."""

Edge = tuple[Sequence[Term], str]
"""The values that arrive in a block, and the label that they come from."""


def poll(w: Writer) -> None:
    """Return from the function if the run is cancelled."""
    slot = w.displace(CONTEXT, abi.Context.CANCEL * abi.WORD)
    flag = w.let("i64", f"load atomic volatile i64, {slot} monotonic, align {abi.WORD}")
    w.return_if(w.compare("icmp ne", flag, 0), abi.Status.CANCELLED)


def repeat(
    w: Writer,
    index: Symbol,
    span: tuple[Term, Term],
    step: Term,
    body: Callable[[], list[Term]],
    carried: Sequence[Value] = (),
    inits: Sequence[Term] = (),
    is_entered: bool = False,
) -> list[Term]:
    """A loop with its test at the bottom, and one ahead of it unless it `is_entered` for sure."""
    lower, upper = span
    head, done = w.fresh("loop"), w.fresh("done")
    with w.nested(head) as scope:
        phis = [Term("i64", w.fresh()), *w.parameters(carried)]
        w.define([index], phis[:1])
        yielded = body()
        following = w.binary("add nsw", phis[0], step)
        if step.name == "1" or (_is_small(step) and _is_small(lower)):
            again = w.compare("icmp slt", following, upper)
        else:
            # A large step, or a start near the largest integer, could overflow.
            again = w.compare("icmp ugt", w.binary("sub", upper, phis[0]), step)
        w.line(f"br {again}, label %{head}, label %{done}")
    before = w.label
    if is_entered:
        w.line(f"br label %{head}")
    else:
        w.line(f"br {w.compare('icmp slt', lower, upper)}, label %{head}, label %{done}")
    edges = [([lower, *inits], before), ([following, *yielded], scope.label)]
    w.attach(head, scope, _phis(phis, edges))
    w.start(done)
    return yielded if is_entered else _merge(w, [(inits, before), (yielded, scope.label)])


def _is_small(term: Term) -> bool:
    return term.name.isdigit() and int(term.name) < 2**16


def _phis(targets: Sequence[Term], edges: Sequence[Edge]) -> list[str]:
    return [
        f"{target.name} = {phi(target.type, ((terms[i].name, label) for terms, label in edges))}"
        for i, target in enumerate(targets)
    ]


def _merge(w: Writer, edges: Sequence[Edge]) -> list[Term]:
    results = [Term(term.type, w.fresh()) for term in edges[0][0]]
    for line in _phis(results, edges):
        w.line(line)
    return results


def _for(w: Writer, op: For) -> None:
    def body() -> list[Term]:
        if w.is_entry or _must_poll(op):
            poll(w)
        return w.block(op.body)

    span = compute(w, op.lower), compute(w, op.upper)
    is_entered = at_most(op.lower + 1, op.upper)
    step, inits = compute(w, op.step), w.operands(op)
    w.define(
        op.results, repeat(w, op.index, span, step, body, op.body.arguments, inits, is_entered)
    )


def _must_poll(op: For) -> bool:
    inner = _most_iterations(op.body)
    if inner > _UNPOLLED_ITERATIONS:
        return True
    if _trips(op) * max(inner, 1) <= _LONG_LOOP:
        return False
    # The hot loops walk through a buffer, whose size bounds their time.
    accesses = (each for each in op.body.walk() if isinstance(each, Load | Store | View))
    walks = any(coefficient(each.offset, op.index) not in (None, 0) for each in accesses)
    return inner >= _CHEAP_POLL or not walks


def _trips(op: For) -> float:
    return max(bounds(op.upper - op.lower)[1], 0) / max(bounds(op.step)[0], 1)


def _most_iterations(block: Block) -> float:
    """A bound on how often the innermost loops of `block` run."""
    total = 0.0
    for op in block.ops:
        inner = sum(map(_most_iterations, op.regions))
        total += trips * max(inner, 1) if isinstance(op, For) and (trips := _trips(op)) else inner
    return total


def _while(w: Writer, op: While) -> None:
    inits = w.operands(op)
    head, onward, done = w.fresh("while"), w.fresh("do"), w.fresh("done")
    with w.nested(head) as scope:
        phis = w.parameters(op.before.arguments)
        condition, *passed = w.block(op.before)
        with w.nested(onward) as after:
            w.define(op.after.arguments, passed)
            poll(w)
            yielded = w.block(op.after)
            w.line(f"br label %{head}")
        w.line(f"br {condition}, label %{onward}, label %{done}")
        w.attach(onward, after)
    w.line(f"br label %{head}")
    w.attach(head, scope, _phis(phis, [(inits, w.label), (yielded, after.label)]))
    w.start(done)
    w.define(op.results, passed)


def _if(w: Writer, op: If) -> None:
    labels, done = [w.fresh("then"), w.fresh("else")], w.fresh("done")
    scopes, edges = [], []
    for label, block in zip(labels, op.regions, strict=True):
        with w.nested(label) as scope:
            edges.append((w.block(block), scope.label))
            w.line(f"br label %{done}")
        scopes.append(scope)
    w.line(f"br {w[op.operands[0]]}, label %{labels[0]}, label %{labels[1]}")
    for label, scope in zip(labels, scopes, strict=True):
        w.attach(label, scope)
    w.start(done)
    w.define(op.results, _merge(w, edges))


RULES: Rules = {For: _for, While: _while, If: _if}
