"""Custom forms of modules, functions and globals, and of IREE's wrappers around values."""

import re

from tilewright.errors import UnsupportedError
from tilewright.mlir.syntax.directives import follow
from tilewright.mlir.syntax.operations import Parser
from tilewright.mlir.syntax.tree import (
    Attribute,
    FunctionType,
    Name,
    Operation,
    Region,
    WrittenType,
)

# Up to the first brace outside the arguments. A declaration has none, and ends with its line.
_SCRIPT_HEADER = re.compile(r"(?:\([^()]*+\)|\s++(?=->|attributes\b)|[^\S\n]++|[^{}()\n])*+")


def module(p: Parser, op: Operation) -> None:
    if p.peek("@"):
        p.symbol()
    follow(p, op, "(? attributes attrs ?)")
    if "transform.with_named_sequence" in op.attributes and _holds_only_a_script(p):
        op.regions.append(Region())
    else:
        op.regions.append(p.region())


def _holds_only_a_script(p: Parser) -> bool:
    """Skip a module of the transform dialect: it says how to compile, and computes nothing."""
    start = p.position
    if "func.func" not in p.balanced():
        return True
    p.move_to(start)
    return False


def script(p: Parser, op: Operation) -> None:
    """Skip a script of the transform dialect, from its header to the end of its region."""
    header = p.take(_SCRIPT_HEADER, "a script")[0]
    if header.rstrip().endswith("attributes"):
        p.balanced()
    if p.peek("{") and not p.peek("{-#"):
        p.balanced()
    p.attributes(op)


def _visibility(p: Parser, op: Operation) -> None:
    if word := next(filter(p.accept, ("public", "private", "nested")), None):
        op.attributes["sym_visibility"] = word


def function(p: Parser, op: Operation) -> None:
    def argument() -> tuple[Name, Attribute]:
        name = p.argument() if p.peek("%") else Name("", p.type())
        attributes = p.dictionary() if p.peek("{") else {}
        p.trailing_location()
        return name, attributes

    def result() -> tuple[WrittenType, Attribute]:
        return p.type(), p.dictionary() if p.peek("{") else {}

    _visibility(p, op)
    op.attributes["sym_name"] = p.symbol()
    inputs = p.items("(", argument, ")")
    results: list[tuple[WrittenType, Attribute]] = []
    if p.accept("->"):
        results = p.items("(", result, ")") if p.peek("(") else [(p.type(), {})]
    signature = FunctionType(tuple(n.type for n, _ in inputs), tuple(t for t, _ in results))
    op.attributes["function_type"] = signature
    op.attributes["arg_attrs"] = tuple(attributes for _, attributes in inputs)
    op.attributes["res_attrs"] = tuple(attributes for _, attributes in results)
    follow(p, op, "(? attributes attrs ?)")
    op.regions, start = [Region()], p.position
    try:
        if p.peek("{") and not p.peek("{-#"):
            op.regions = [p.region([name for name, _ in inputs if name.text])]
    except UnsupportedError as refusal:
        op.refusal = refusal
        p.move_to(start)
        p.balanced()


def global_(p: Parser, op: Operation) -> None:
    _visibility(p, op)
    follow(p, op, "(? mutable ?) @sym_name attrs")
    if op.name == "ml_program.global":
        follow(p, op, "(? ( $initial_value ) ?) : T attrs")
    else:
        follow(p, op, "(? : T ?) (? = $initial_value ?)")


def barrier(p: Parser, op: Operation) -> None:
    follow(p, op, "( %* ) attrs : T*" if p.peek("(") else "attrs %:")
    op.add_results(*(name.type for name in op.operands))


def assumption(p: Parser, op: Operation) -> None:
    def item() -> Name:
        name = p.operand()
        p.balanced()
        return name

    op.operands = p.several(item)
    follow(p, op, ": T* attrs")
    op.add_results(*(name.type for name in op.operands))


def dispatch_region(p: Parser, op: Operation) -> None:
    follow(p, op, "attrs (? [ %* ] ?)")
    if p.accept("->"):
        p.items("(", lambda: follow(p, op, "R sizes"), ")")
    follow(p, op, "attrs region")
    if p.accept("count"):
        p.balanced()
        follow(p, op, "-> ( T )")
        p.balanced()


def trace(p: Parser, op: Operation) -> None:
    follow(p, op, "label =")
    p.balanced()
    p.attributes(op)


def window(p: Parser, op: Operation) -> None:
    """Slice, update, load and store of the flow dialect. In generic form the indices come late."""
    follow(p, op, "% , %" if op.name.endswith(("update", "store")) else "%")
    tensors = len(op.operands)
    follow(p, op, "(? [ %* (? for %* ?) ] ?)")
    indices, op.operands = op.operands[tensors:], op.operands[:tensors]
    follow(p, op, ": T1 sizes" if op.name.endswith("store") else ": T0 sizes")
    if op.name.endswith("update"):
        part, into, *sizes = op.operands
        op.operands = [into]
        p.expect("->")
        if p.operands():
            p.expect("as")
        follow(p, op, "T0 sizes attrs =0")
        op.operands += [*indices, part, *sizes]
        return
    op.operands += indices
    result = {"slice": "-> R sizes", "store": "=1", "load": "=element"}[op.name.split(".")[-1]]
    follow(p, op, f"{result} attrs")


def tensor_import(p: Parser, op: Operation) -> None:
    follow(p, op, "(? on ( $affinity ) ?) (? wait ( % ) => ?)")
    fences, op.operands = op.operands, []
    follow(p, op, "(? consume ?) % label : T0 -> R sizes (? as R sizes ?) attrs")
    op.operands += fences
    op.results = op.results[-1:]


def tensor_barrier(p: Parser, op: Operation) -> None:
    follow(p, op, "join ( %: )")
    op.add_results(*(name.type for name in op.operands))
    follow(p, op, "=> %: attrs")
