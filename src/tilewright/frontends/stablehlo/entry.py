"""Chooses the entry point, refuses what cannot be compiled, and builds the function."""

import graphlib
import json
from collections.abc import Iterator

import numpy as np

from tilewright.errors import InputError, ParseError, UnsupportedError
from tilewright.frontends.library.dtypes import element_of
from tilewright.frontends.library.tensor import Tensor, scalar
from tilewright.frontends.stablehlo.program import Foreign, Node, Program, Region, Shaped, leaves
from tilewright.frontends.stablehlo.rules import RULES
from tilewright.frontends.stablehlo.rules.calls import callees
from tilewright.frontends.stablehlo.scope import Scope, as_tensor, flatten, rule_name, unflatten
from tilewright.frontends.stablehlo.sources import SIGNATURE, Argument
from tilewright.ir.builder import Builder
from tilewright.ir.core import Function, Module, Port, Value
from tilewright.ir.dims import Symbol
from tilewright.ir.rewrite import prune
from tilewright.ir.types import TensorType


def import_program(program: Program, filename: str, function: str | None) -> Module:
    name = _entry_name(program, filename, function)
    _refuse_unsupported(program, name, filename)
    region, builder = program.functions[name], Builder()
    symbols: dict[str, Symbol] = {}
    values, ports, tensors = [], [], []
    for argument in _signature(program, name):
        dtype = np.dtype(argument.dtype)
        if argument.fixed is not None:
            tensors.append(scalar(builder, argument.fixed, dtype))
            continue
        shape = (
            n if isinstance(n, int) else symbols.setdefault(n, Symbol(n)) for n in argument.shape
        )
        x = Tensor(builder, Value(TensorType(tuple(shape), element_of(dtype))), dtype)
        values.append(x.value)
        ports.append(Port(argument.name, x.unsigned))
        if argument.kept:
            tensors.append(x)
    items = Scope(program, RULES).run(region, builder, unflatten(region.arguments, tensors))
    results = [as_tensor(x) for x in flatten(items)]
    outputs = tuple(Port(f"result{i}", x.unsigned) for i, x in enumerate(results))
    body = prune(builder.finish(values, (x.value for x in results)))
    return Module((Function("main", body, tuple(ports), outputs),))


def _entry_name(program: Program, filename: str, function: str | None) -> str:
    if function is None and "main" not in program.functions and len(program.public) == 1:
        return program.public[0]
    if (function or "main") in program.functions:
        return function or "main"
    if not program.functions:
        raise ParseError(f"{filename}: expected a function, found none")
    found = ", ".join(program.public or program.functions)
    raise InputError(f"{filename}: there is no function {function or 'main'}; choose from {found}")


def _signature(program: Program, name: str) -> list[Argument]:
    if name == "main" and SIGNATURE in program.attributes:
        return [Argument(**fields) for fields in json.loads(program.attributes[SIGNATURE])]
    types = (leaf for x in program.functions[name].arguments for leaf in leaves(x.type))
    return [
        Argument(
            f"arg{i}",
            [f"arg{i}_{axis}" if n is None else n for axis, n in enumerate(type_.shape)],
            type_.dtype.name,
        )
        for i, type_ in enumerate(types)
        if isinstance(type_, Shaped)
    ]


def _refuse_unsupported(program: Program, entry: str, filename: str) -> None:
    """Name everything that the entry can reach and no rule takes, each at its first place."""
    refused: dict[str, str] = {}
    calls: dict[str, list[str]] = {}
    pending = [entry]
    while pending:
        if (name := pending.pop()) in calls:
            continue
        calls[name] = []
        for node in program.functions[name].walk():
            for reason in _reasons(node, program):
                refused.setdefault(reason, str(node.location))
            calls[name] += [callee for callee in callees(node) if callee in program.functions]
        pending += calls[name]
    if not refused:
        refused = dict.fromkeys(_foreign_arguments(program.functions[entry]), filename)
    if refused:
        listed = ", ".join(f"{reason} (at {place})" for reason, place in refused.items())
        raise UnsupportedError(f"unsupported StableHLO: {listed}")
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError as error:
        raise UnsupportedError(f"{filename}: the function {error.args[1][0]} recurses") from None


def _reasons(node: Node, program: Program) -> Iterator[str]:
    name = rule_name(node)
    label = f"the custom call {name}" if name[0] == "@" else name
    types = (leaf for x in (*node.operands, *node.results) for leaf in leaves(x.type))
    if name not in RULES:
        yield label
    elif foreign := next((type_ for type_ in types if isinstance(type_, Foreign)), None):
        if name != "func.call":
            yield f"{label} on {foreign.reason}"
    else:
        missing = (callee for callee in callees(node) if callee not in program.functions)
        yield from (f"a call to the external function {callee}" for callee in missing)


def _foreign_arguments(region: Region) -> Iterator[str]:
    for variable in region.arguments:
        for type_ in leaves(variable.type):
            if isinstance(type_, Foreign):
                yield f"an argument with {type_.reason}"
