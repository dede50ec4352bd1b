"""Prints control flow as scf and func, and every other op in generic form."""

from collections.abc import Sequence
from itertools import repeat

from tilewright.ir.clone import attribute_names
from tilewright.ir.control import Call, For, If, While
from tilewright.ir.core import Op, Value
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
            _call(w, op)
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


def _call(w: Writer, op: Call) -> None:
    callee = w.functions[op.callee].body
    operands = w.cast(op.operands, callee.arguments)
    results = [Value(value.type) for value in callee.results]
    details = w.details(op.results)
    if w.types(results) != w.types(op.results):
        details["tilewright.shapes"] = w.attribute([value.shape for value in op.results])
    call = f"@{identifier(op.callee)}({w.uses(operands)}){dictionary(details)}"
    types = f"({w.types(operands)}) -> ({w.types(results)})"
    w.line(f"{w.define(results)}func.call {call} : {types}", op.origin)
    w.names.update(zip(op.results, map(w.use, w.cast(results, op.results)), strict=True))


def _arrow(w: Writer, op: Op) -> str:
    return f" -> ({w.types(op.results)})" if op.results else ""


def _if(w: Writer, op: If) -> None:
    w.line(f"{w.define(op.results)}scf.if {w.uses(op.operands)}{_arrow(w, op)} {{")
    with w.scope():
        w.body(op.then, "scf.yield", op.results)
    w.line("} else {")
    with w.scope():
        w.body(op.otherwise, "scf.yield", op.results)
    w.line("}" + dictionary(w.details(op.results)), op.origin)


def _carry(w: Writer, arguments: Sequence[Value], inits: Sequence[Value]) -> str:
    w.arguments(arguments, repeat("acc"))
    return commas(f"{w.use(a)} = {w.use(v)}" for a, v in zip(arguments, inits, strict=True))


def _for(w: Writer, op: For) -> None:
    limits = f"{w.dim(op.lower)} to {w.dim(op.upper)} step {w.dim(op.step)}"
    inits, results = w.cast(op.operands, op.results), w.define(op.results)
    with w.scope():
        w.bind(op.index, w.fresh(op.index.name or "i"))
        carried = f" iter_args({_carry(w, op.body.arguments, inits)})" if op.operands else ""
        w.header(f"{results}scf.for {w.dim(op.index)} = {limits}{carried}{_arrow(w, op)} {{")
        w.body(op.body, "scf.yield", op.results)
    attributes = {"tilewright.index": w.attribute(op.index)} | w.details(op.results)
    w.line("}" + dictionary(attributes | w.details(op.body.arguments, "body_shapes")), op.origin)


def _while(w: Writer, op: While) -> None:
    inits, results = w.cast(op.operands, op.before.arguments), w.define(op.results)
    with w.scope():
        types = f"({w.types(inits)}) -> ({w.types(op.results)})"
        w.header(f"{results}scf.while ({_carry(w, op.before.arguments, inits)}) : {types} {{")
        w.body(op.before, None)
        condition, *values = op.before.results
        w.line(f"scf.condition({w.use(condition)}) {w.typed(w.cast(values, op.results))}".rstrip())
    w.line("} do {")
    with w.scope():
        w.header(f"^bb0({commas(w.arguments(op.after.arguments, repeat('arg')))}):")
        w.body(op.after, "scf.yield", inits)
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
