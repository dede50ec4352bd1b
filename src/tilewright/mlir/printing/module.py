"""Prints a module: its functions, and around them the aliases, symbols and weights they use."""

from tilewright.ir.core import Function, Module, Op, Port
from tilewright.ir.types import Array
from tilewright.mlir.printing.control import print_control, print_generic_form
from tilewright.mlir.printing.scalars import print_scalar
from tilewright.mlir.printing.spelling import commas, dictionary, identifier, string
from tilewright.mlir.printing.structured import print_structured
from tilewright.mlir.printing.tensors import print_tensor
from tilewright.mlir.printing.writer import Writer

# A resource starts with its alignment, as a little-endian 32-bit number.
_ALIGNMENT = (64).to_bytes(4, "little").hex()


def print_module(module: Module, weights: bool = False, locations: bool = True) -> str:
    """MLIR text that `parse` reads back. To compile again, it needs its `weights`."""
    writer = Writer(module, _print_op, locations)
    for function in module.functions:
        _print_function(writer, function)
    attributes = {"tilewright.checked": "unit"}
    if module.metadata:
        entries = {key: string(text) for key, text in module.metadata.items()}
        attributes["tilewright.metadata"] = dictionary(entries).lstrip()
    if symbols := writer.declarations():
        separator = ",\n    " if len(symbols) > 3 else ", "
        attributes["tilewright.symbols"] = f"[{separator.join(symbols)}]"
    lines = [f"{name} = {text}" for text, name in writer.aliases.items()]
    lines += [f"module attributes{dictionary(attributes)} {{", *writer.lines, "}"]
    blobs = [
        _resource(key, array)
        for key, array in writer.resources.values()
        if weights and array is not None
    ]
    if blobs:
        lines += ["{-#", "  dialect_resources: {", "    builtin: {", ",\n".join(blobs), "    }"]
        lines += ["  }", "#-}"]
    return "\n".join([*lines, ""])


def _resource(key: str, array: Array) -> str:
    return f'      {key}: "0x{_ALIGNMENT}{array.tobytes().hex()}"'


def _print_function(writer: Writer, function: Function) -> None:
    body = function.body
    with writer.scope():
        hints = [port.name or "arg" for port in function.inputs]
        hints += [f"arg{i}" for i in range(len(hints), len(body.arguments))]
        arguments = writer.arguments(body.arguments, hints)
        attributes = writer.details(body.arguments)
        implied = {
            "inputs": tuple(Port(writer.use(argument)[1:]) for argument in body.arguments),
            "outputs": tuple(Port(f"output{i}") for i in range(len(body.results))),
        }
        for name, ports in implied.items():
            if getattr(function, name) != ports:
                attributes[f"tilewright.{name}"] = writer.attribute(getattr(function, name))
        results = writer.types(body.results)
        writer.header(
            f"func.func {'' if function.public else 'private '}@{identifier(function.name)}"
            f"({commas(arguments)})"
            + (f" -> {results}" if len(body.results) == 1 else f" -> ({results})" * bool(results))
            + (f" attributes{dictionary(attributes)}" if attributes else "")
            + " {"
        )
        writer.body(body, "func.return")
    writer.line("}")


def _print_op(writer: Writer, op: Op) -> None:
    printers = (print_scalar, print_tensor, print_structured, print_control)
    if not any(printer(writer, op) for printer in printers):
        print_generic_form(writer, op)
