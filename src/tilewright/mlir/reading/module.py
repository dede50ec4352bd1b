"""Reads a file: its text into a tree, and the tree's functions into the IR, callees first."""

from collections.abc import Iterator
from functools import cache
from graphlib import CycleError, TopologicalSorter

from tilewright.errors import ParseError, UnsupportedError
from tilewright.ir.core import Module
from tilewright.ir.verifier import VerificationError, verify
from tilewright.mlir.catalog import builtin_symbols
from tilewright.mlir.reading import (
    affine,
    attention,
    constants,
    control,
    indexed,
    linalg,
    ordered,
    reflection,
    scalars,
    tensors,
    wrappers,
)
from tilewright.mlir.reading.functions import CALLS, read_function
from tilewright.mlir.reading.reader import TERMINATORS, Program, Reader, Rule
from tilewright.mlir.reading.types import convert, declare_symbols
from tilewright.mlir.syntax.forms import SCRIPTS, find_form
from tilewright.mlir.syntax.operations import Parser
from tilewright.mlir.syntax.scanner import Source
from tilewright.mlir.syntax.tree import Operation, Region

_FUNCTIONS = ("func.func", "util.func")
_MEMBERS = (*_FUNCTIONS, "util.global", "ml_program.global")
_OTHERS = frozenset(
    (*_MEMBERS, *SCRIPTS, *TERMINATORS, "builtin.module", "tensor.parallel_insert_slice")
)


@cache
def _rules() -> dict[str, Rule]:
    rules = reflection.rules()
    upstream = (affine, constants, control, linalg, scalars, tensors)
    for dialect in (*upstream, attention, indexed, ordered, wrappers):
        rules |= dialect.RULES
    return rules


def parse(text: str, filename: str = "<text>", function: str | None = None) -> Module:
    """The program in `text`. If it has the `function` named, only what that needs is read."""
    rules = _rules()
    parser = Parser(Source(text, filename), find_form, lambda n: n in rules or n in _OTHERS)
    program = Program(parser, rules, dict(builtin_symbols()), checked=False)
    metadata: dict[str, str] = {}
    for op in _top_level(parser.file()):
        with Reader(program, False).blame(op):
            _declare(program, op, metadata)
    names = [name for name, op in program.members.items() if op.name in _FUNCTIONS]
    defined = [
        n for n in names if program.members[n].refusal or program.members[n].regions[0].operations
    ]
    for name in _callees_first(program, [function] if function in names else defined):
        program.functions[name] = read_function(program, program.members[name])
    module = Module(tuple(program.functions[n] for n in names if n in program.functions), metadata)
    try:
        verify(module)
    except VerificationError as error:
        position = parser.source.position(error.origin[0]) if error.origin else None
        if position is None:
            raise ParseError(f"{filename}: {error}") from None
        raise parser.source.error(position, error.message) from None
    return module


def _top_level(region: Region) -> Iterator[Operation]:
    for op in region.operations:
        yield op
        for inner in op.regions if op.name == "builtin.module" else ():
            yield from _top_level(inner)


def _declare(program: Program, op: Operation, metadata: dict[str, str]) -> None:
    parser = program.parser
    if op.name == "builtin.module":
        program.checked |= "tilewright.checked" in op.attributes
        program.symbols |= declare_symbols(op.attributes.get("tilewright.symbols", ()))
        for key, text in op.attributes.get("tilewright.metadata", {}).items():
            metadata[key] = convert(program, text, str)
    elif op.name in _MEMBERS:
        name = convert(program, op.attributes["sym_name"], str)
        if name in program.members:
            parser.fail(f"@{name} is already defined", op.position)
        if op.name in _FUNCTIONS and len(op.regions) != 1:
            parser.fail("a function has one region", op.position)
        program.members[name] = op
    elif op.name in program.rules or op.name in TERMINATORS:
        parser.fail(f"{op.name} must stand inside a function", op.position)
    elif op.name not in SCRIPTS:
        raise parser.unsupported(op)


def _callees_first(program: Program, roots: list[str]) -> list[str]:
    callees: dict[str, list[str]] = {}
    pending = roots[::-1]
    while pending:
        if (name := pending.pop()) in callees:
            continue
        callees[name] = []
        for op in program.members[name].regions[0].walk():
            if op.name in CALLS:
                callee = str(op.attributes.get("callee"))
                if callee not in program.members or program.members[callee].name not in _FUNCTIONS:
                    program.parser.fail(f"there is no function @{callee}", op.position)
                callees[name].append(callee)
        pending += callees[name]
    try:
        return list(TopologicalSorter(callees).static_order())
    except CycleError as cycle:
        op = program.members[cycle.args[1][0]]
        message = "a function that calls itself is not supported"
        raise program.parser.source.error(op.position, message, UnsupportedError) from None
