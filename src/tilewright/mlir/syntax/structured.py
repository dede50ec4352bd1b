"""Custom forms of the linalg ops that a format alone cannot describe."""

import re

from tilewright.mlir.syntax.directives import follow
from tilewright.mlir.syntax.operations import Parser
from tilewright.mlir.syntax.tree import Name, Operation, Region, scalar

_PAYLOAD = re.compile(r"\{\s*[a-z_]+\.[\w.]+\s*[{}]")


def generic(p: Parser, op: Operation) -> None:
    if p.peek("#"):
        position, traits = p.position, p.attribute()
        if not isinstance(traits, dict):
            p.fail("expected a dictionary with indexing_maps and iterator_types", position)
        op.attributes |= traits
    follow(p, op, "attrs (? ins ( %: ) ?) (? outs ( %: ) ?) (? 'attrs = attrs ?) region ->R")


def index(p: Parser, op: Operation) -> None:
    op.attributes["dim"] = p.integer()
    follow(p, op, "attrs : R")


def fill(p: Parser, op: Operation) -> None:
    older = p.peek("(")
    follow(p, op, "( % , % ) attrs : T* ->R" if older else "attrs ins ( %: ) outs ( %: ) attrs ->R")


def elementwise(p: Parser, op: Operation) -> None:
    follow(p, op, "(? < &kind > ?) keys attrs ins ( %: ) outs ( %: ) attrs ->R")


def with_payload(p: Parser, op: Operation) -> None:
    """Map, reduce, transpose and broadcast, whose results have the types of their `outs`."""
    payload = None
    if op.name in ("linalg.map", "linalg.reduce") and p.sees(_PAYLOAD):
        p.expect("{")
        position = p.position
        payload = Operation(p.word(), position)
        follow(p, payload, "attrs }")
    follow(p, op, "attrs (? ins ( %: ) ?)")
    inputs = len(op.operands)
    follow(p, op, "outs ( %: ) keys attrs")
    op.add_results(*(name.type for name in op.operands[inputs:] if name.type.kind == "tensor"))
    if payload is not None:
        op.regions.append(_payload_region(op, payload, inputs))
    elif op.name in ("linalg.map", "linalg.reduce"):
        op.regions.append(p.region(p.items("(", p.argument, ")")))


def _payload_region(op: Operation, payload: Operation, inputs: int) -> Region:
    arguments = [Name("", scalar(name.type.element)) for name in op.operands]
    accumulators = arguments[inputs:] if op.name == "linalg.reduce" else []
    payload.operands = [*accumulators, *arguments[:inputs]]
    payload.add_results(*(argument.type for argument in arguments[inputs:]))
    return Region(arguments, [payload, Operation("linalg.yield", op.position, payload.results)])


def pack(p: Parser, op: Operation) -> None:
    follow(
        p, op, "attrs % (? padding_value ( %: ) ?) keys inner_tiles = [static_inner_tiles] into %"
    )
    # In generic form the destination is the second operand.
    op.operands.insert(1, op.operands.pop())
    iree = op.name.startswith("iree")
    follow(p, op, "attrs : ( T0 T1 ) ->R" if iree else "attrs : T0 -> T1 =1")
