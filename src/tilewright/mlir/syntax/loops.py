"""Custom forms of scf's loops and switches, and of affine's conversions between indices."""

from tilewright.mlir.syntax.directives import follow
from tilewright.mlir.syntax.operations import Parser
from tilewright.mlir.syntax.tree import Name, Operation, scalar


def _assignments(p: Parser, op: Operation) -> list[Name]:
    """`(%argument = %operand, ...)`. Returns the arguments."""

    def item() -> Name:
        text = p.new_name()
        follow(p, op, "= %")
        return Name(text, op.operands[-1].type)

    return p.items("(", item, ")")


def for_(p: Parser, op: Operation) -> None:
    if p.accept("unsigned"):
        op.attributes["unsignedCmp"] = None
    index = p.new_name()
    follow(p, op, "= % to % step %")
    carried = _assignments(p, op) if p.accept("iter_args") else []
    follow(p, op, "->R (? : T0 ?)")
    p.check(op.operands[3:], [result.type for result in op.results], op.position)
    op.regions.append(p.region([Name(index, op.operands[0].type), *carried]))
    p.attributes(op)


def while_(p: Parser, op: Operation) -> None:
    carried = _assignments(p, op) if p.peek("(") else []
    follow(p, op, ": F")
    op.regions.append(p.region(carried))
    follow(p, op, "do region (? attributes attrs ?)")


def forall(p: Parser, op: Operation) -> None:
    indices = [Name(text, scalar("index")) for text in p.items("(", p.new_name, ")")]
    if p.accept("in"):
        p.mixed(op, "staticUpperBound", "()")
        op.attributes["staticLowerBound"] = (0,) * len(indices)
        op.attributes["staticStep"] = (1,) * len(indices)
    else:
        for word, name in (("=", "LowerBound"), ("to", "UpperBound"), ("step", "Step")):
            p.expect(word)
            p.mixed(op, f"static{name}", "()")
    shared = _assignments(p, op) if p.accept("shared_outs") else []
    follow(p, op, "->R")
    op.regions.append(p.region([*indices, *shared]))
    p.attributes(op)


def parallel(p: Parser, op: Operation) -> None:
    indices = [Name(text, scalar("index")) for text in p.items("(", p.new_name, ")")]
    follow(p, op, "= ( %* ) to ( %* ) step ( %* ) (? init ( %* ) ?) ->R")
    op.regions.append(p.region(indices))
    p.attributes(op)


def reduce(p: Parser, op: Operation) -> None:
    follow(p, op, "(? ( %: ) ?)")
    op.regions = p.several(p.region) if op.operands else []
    p.attributes(op)


def index_switch(p: Parser, op: Operation) -> None:
    follow(p, op, "% attrs ->R")
    cases = []
    while p.accept("case"):
        cases.append(p.integer())
        op.regions.append(p.region())
    p.expect("default")
    op.regions.insert(0, p.region())
    op.attributes["cases"] = tuple(cases)


def delinearize(p: Parser, op: Operation) -> None:
    follow(p, op, "% into")
    p.mixed(op, "static_basis", "()")
    follow(p, op, "attrs : R*")


def linearize(p: Parser, op: Operation) -> None:
    follow(p, op, "flags [ %* ] by")
    p.mixed(op, "static_basis", "()")
    follow(p, op, "attrs : R")
