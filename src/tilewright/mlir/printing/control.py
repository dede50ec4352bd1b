"""Prints control flow as scf and func, and every other op in generic form."""

from itertools import repeat

from tilewright.ir.clone import attribute_names
from tilewright.ir.control import Call, For, If, While
from tilewright.ir.core import Op
from tilewright.ir.kernel import Kernel
from tilewright.mlir.catalog import op_name
from tilewright.mlir.printing.spelling import commas, dictionary, identifier
from tilewright.mlir.printing.writer import Writer, prefixed


def print_control(w: Writer, op: Op) -> bool:
    match op:
        case If():
            _if(w, op)
        case For():
            _for(w, op)
        case While():
            _while(w, op)
        case Call():
            call = f"@{identifier(op.callee)}({w.uses(op.operands)})"
            types = f"({w.types(op.operands)}) -> ({w.types(op.results)})"
            w.emit(op, f"func.call {call}{dictionary(w.details(op.results))} : {types}")
        case Kernel() if type(op) is Kernel and _takes_operands_as_they_are(op):
            _kernel(w, op)
        case _:
            return False
    w.bind_shapes(op.results)
    return True


def print_generic_form(w: Writer, op: Op) -> None:
    """`"tilewright.name"(operands) (regions) {fields} : types`, for any kind of op."""
    text = f'{w.define(op.results)}"{op_name(type(op))}"({w.uses(op.operands)})'
    attributes = w.fields(op, attribute_names(type(op))) | w.details(op.results)
    for position, (name, block) in enumerate(zip(op.region_names, op.regions, strict=True)):
        w.line("}, {" if position else text + " ({")
        text = "})"
        attributes |= w.details(block.arguments, f"{name}_shapes")
        with w.scope():
            if block.arguments:
                w.header(f"^bb0({commas(w.arguments(block.arguments, repeat('arg')))}):")
            w.body(block, None)
            w.line(
                f'"tilewright.yield"({w.uses(block.results)}) : ({w.types(block.results)}) -> ()'
            )
    types = f"({w.types(op.operands)}) -> ({w.types(op.results)})"
    w.line(f"{text}{dictionary(attributes)} : {types}", op.origin)
    w.bind_shapes(op.results)


def _arrow(w: Writer, op: Op) -> str:
    return f" -> ({w.types(op.results)})" if op.results else ""


def _if(w: Writer, op: If) -> None:
    w.line(f"{w.define(op.results)}scf.if {w.uses(op.operands)}{_arrow(w, op)} {{")
    with w.scope():
        w.body(op.then, "scf.yield")
    w.line("} else {")
    with w.scope():
        w.body(op.otherwise, "scf.yield")
    w.line("}" + dictionary(w.details(op.results)), op.origin)


def _carry(w: Writer, op: For | While) -> str:
    arguments = op.regions[0].arguments
    w.arguments(arguments, repeat("acc"))
    return commas(f"{w.use(a)} = {w.use(v)}" for a, v in zip(arguments, op.operands, strict=True))


def _for(w: Writer, op: For) -> None:
    limits = f"{w.dim(op.lower)} to {w.dim(op.upper)} step {w.dim(op.step)}"
    results = w.define(op.results)
    with w.scope():
        w.bind(op.index, w.fresh(op.index.name or "i"))
        carried = f" iter_args({_carry(w, op)})" if op.operands else ""
        w.header(f"{results}scf.for {w.dim(op.index)} = {limits}{carried}{_arrow(w, op)} {{")
        w.body(op.body, "scf.yield")
    attributes = {"tilewright.index": w.attribute(op.index)} | w.details(op.results)
    w.line("}" + dictionary(attributes | w.details(op.body.arguments, "body_shapes")), op.origin)


def _while(w: Writer, op: While) -> None:
    results = w.define(op.results)
    with w.scope():
        types = f"({w.types(op.operands)}) -> ({w.types(op.results)})"
        w.header(f"{results}scf.while ({_carry(w, op)}) : {types} {{")
        w.body(op.before, None)
        condition, *values = op.before.results
        w.line(f"scf.condition({w.use(condition)}) {w.typed(values)}".rstrip())
    w.line("} do {")
    with w.scope():
        w.header(f"^bb0({commas(w.arguments(op.after.arguments, repeat('arg')))}):")
        w.body(op.after, "scf.yield")
    attributes = w.details(op.results) | w.details(op.before.arguments, "before_shapes")
    attributes |= w.details(op.after.arguments, "after_shapes")
    w.line("}" + f" attributes{dictionary(attributes)}" * bool(attributes), op.origin)


def _takes_operands_as_they_are(op: Kernel) -> bool:
    return [v.type for v in op.operands] == [
        v.type for v in op.body.arguments
    ] and op.types == tuple(v.type for v in op.body.results)


def _kernel(w: Writer, op: Kernel) -> None:
    """A region that captures its operands, so that MLIR's tools can verify and run it."""
    w.line(f"{w.define(op.results)}scf.execute_region{_arrow(w, op)} {{")
    with w.scope():
        w.names.update(zip(op.body.arguments, map(w.use, op.operands), strict=True))
        w.body(op.body, "scf.yield")
    attributes = {"kernel": "unit"} | w.fields(op, attribute_names(Kernel))
    w.line("}" + dictionary(prefixed(attributes)), op.origin)
