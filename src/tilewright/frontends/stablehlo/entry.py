"""Chooses the entry point, and builds the function."""

import json

import numpy as np

from tilewright.errors import InputError, ParseError
from tilewright.frontends.library.dtypes import element_of
from tilewright.frontends.library.tensor import Tensor, scalar
from tilewright.frontends.stablehlo.program import Program, Shaped, leaves
from tilewright.frontends.stablehlo.rules import RULES
from tilewright.frontends.stablehlo.scope import Scope, as_tensor, flatten, unflatten
from tilewright.frontends.stablehlo.sources import SIGNATURE, Argument
from tilewright.frontends.stablehlo.support import refuse_unsupported
from tilewright.ir.builder import Builder
from tilewright.ir.core import Function, Module, Port, Value
from tilewright.ir.dims import Symbol
from tilewright.ir.rewrite import prune
from tilewright.ir.types import TensorType


def import_program(program: Program, filename: str, function: str | None) -> Module:
    name = _entry_name(program, filename, function)
    refuse_unsupported(program, name, filename)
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
