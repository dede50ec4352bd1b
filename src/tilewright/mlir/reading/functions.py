"""Reads a function. Each `?` among its arguments starts as a symbol of its own."""

from collections.abc import Sequence

from tilewright.ir.clone import map_dims
from tilewright.ir.core import Block, Function, Port, Value
from tilewright.ir.dims import Symbol, symbols_of
from tilewright.ir.signatures import expect
from tilewright.ir.types import Type
from tilewright.mlir.reading.reader import Program, Reader, Unsupported, is_handle
from tilewright.mlir.reading.types import annotated_types, convert, get, make_type
from tilewright.mlir.syntax.tree import Name, Operation, WrittenType

CALLS = ("func.call", "util.call")
_VIEW = "!hal.buffer_view"


def read_function(program: Program, op: Operation) -> Function:
    """The functions that it calls must be read already."""
    if op.refusal is not None:
        raise op.refusal
    region = op.regions[0]
    tensors = [name.type for name in region.arguments if name.type.kind == "tensor"]
    annotated = "tilewright.shapes" in op.attributes or not any(None in t.shape for t in tensors)
    r = Reader(program, program.checked and annotated)
    with r.blame(op):
        signature, name = get(op, "function_type"), get(op, "sym_name")
        if not region.operations:
            raise Unsupported(f"@{name} has no body")
        last = region.operations[-1]
        expect(last.name in ("func.return", "util.return"), "must end with a return")
        program.parser.check(region.arguments, signature.inputs, op.position)
        program.parser.check(last.operands, signature.results, last.position)
        _type_views(program, op)
        inputs = _ports(program, op, "inputs", region.arguments)
        outputs = _ports(program, op, "outputs", last.operands)
        names = [name for name in region.arguments if not is_handle(name.type)]
        if r.checked:
            types = annotated_types(r, op, [name.type for name in names])
        else:
            types = [
                _fresh_type(r, n.type, port.name) for n, port in zip(names, inputs, strict=True)
            ]
            types, block = _unify(program, op, types)
        if r.checked or block is None:
            block = _read_body(r, op, types)
    # An importer's asynchronous entry always comes with a wrapper that waits for it.
    public = op.attributes.get("sym_visibility", "public") == "public"
    return Function(name, block, inputs, outputs, public and not name.endswith("$async"))


def _unify(program: Program, op: Operation, types: list[Type]) -> tuple[list[Type], Block | None]:
    """Read the body to learn which sizes must be equal. If none are, that reading serves."""
    free = symbols_of(*(size for type_ in types for size in Value(type_).shape))
    r = Reader(program, False, free)
    block = _read_body(r, op, types)
    return list(map_dims(tuple(types), r.resolve)), None if r.unified else block


def _read_body(r: Reader, op: Operation, types: Sequence[Type]) -> Block:
    arguments = [Value(type_) for type_ in types]
    return r.block(arguments, lambda: r.run(op.regions[0], arguments))


def _fresh_type(r: Reader, written: WrittenType, name: str) -> Type:
    sizes = enumerate(written.shape)
    return make_type(r, written, [Symbol(f"{name}_{a}") if n is None else n for a, n in sizes])


def _type_views(program: Program, function: Operation) -> None:
    """Give each buffer view the type of the tensor that it holds."""
    for op in function.regions[0].walk():
        pairs: list[tuple[Name, Name]] = []
        if op.name == "hal.tensor.import":
            pairs = [(op.operands[0], op.results[0])]
        elif op.name == "hal.tensor.export":
            pairs = [(op.results[0], op.operands[0])]
        elif op.name in CALLS:
            callee = program.members[op.attributes["callee"]].regions[0]
            inner = (*callee.arguments, *callee.operations[-1].operands)
            pairs = list(zip((*op.operands, *op.results), inner, strict=False))
        for view, tensor in pairs:
            if view.type.element == _VIEW:
                view.type = tensor.type


def _ports(program: Program, op: Operation, side: str, names: Sequence[Name]) -> tuple[Port, ...]:
    if f"tilewright.{side}" in op.attributes:
        ports: tuple[Port, ...] = convert(program, get(op, f"tilewright.{side}"), tuple[Port, ...])
        return ports
    written = op.attributes.get("arg_attrs" if side == "inputs" else "res_attrs") or ()
    found = []
    for position, name in enumerate(names):
        default = name.text[1:] if side == "inputs" else f"output{position}"
        attributes = written[position] if position < len(written) else {}
        label = attributes.get("iree.abi.name", attributes.get("ml_program.identifier", default))
        if not is_handle(name.type):
            found.append(Port(convert(program, label, str), name.type.element.startswith("ui")))
    return tuple(found)
