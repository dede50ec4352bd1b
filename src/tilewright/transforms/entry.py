"""Chooses the function that a model runs, and fixes the sizes that its caller knows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from tilewright.errors import InputError
from tilewright.ir import dims
from tilewright.ir.clone import clone_block
from tilewright.ir.control import Call
from tilewright.ir.core import Function, Module, Op, Port
from tilewright.ir.dims import Dim, Symbol
from tilewright.ir.rewrite import Rewrite, Rewriter, rewrite
from tilewright.ir.tensor import Parameter


def select_entry(module: Module, name: str | None = None) -> Module:
    """Call the entry `main`, and make the other functions private."""
    names = [function.name for function in module.functions]
    public = [function.name for function in module.functions if function.public]
    if name is None:
        if "main" not in names and len(public) != 1:
            raise InputError(f"choose an entry with `function`: the public ones are {public}")
        name = "main" if "main" in names else public[0]
    if name not in names:
        raise InputError(f"there is no function {name!r}: the module has {names}")
    ops = module[name].body.walk()
    is_prepared = any(isinstance(op, Parameter) and op.array is None for op in ops)
    reserved = ("main",) if is_prepared else ("main", "prepare")
    suffix = "_" * max(map(len, names))
    renamed = {old: old + suffix for old in names if old in reserved} | {name: "main"}

    def rename_callee(b: Rewriter, op: Op) -> Rewrite:
        if isinstance(op, Call) and op.callee in renamed:
            return b.append(replace(op, callee=renamed[op.callee]))
        return None

    def rename(function: Function) -> Function:
        new = renamed.get(function.name, function.name)
        return replace(_with_ports(function), name=new, public=new in ("main", "prepare"))

    module = rewrite(module, rename_callee) if len(names) > 1 else module
    return replace(module, functions=tuple(map(rename, module.functions)))


def fix_shapes(module: Module, shapes: Mapping[str, Any]) -> Module:
    """`shapes` has a shape for the name of an input of `main`, or a size for that of a symbol."""
    main = module["main"]
    inputs = {p.name: a.shape for p, a in zip(main.inputs, main.body.arguments, strict=True)}
    symbols = dims.in_order(dims.symbols_of(*(size for shape in inputs.values() for size in shape)))
    wanted: list[tuple[str, Dim, Any]] = []
    for key, given in shapes.items():
        matches = [(key, symbol, given) for symbol in symbols if symbol.name == key]
        if isinstance(given, Integral) and key in inputs and not matches:
            given = (given,)
        if key in inputs and isinstance(given, Sequence):
            if len(given) != len(inputs[key]):
                raise InputError(f"input {key!r} has shape {inputs[key]}, unlike {given}")
            wanted += [(key, *pair) for pair in zip(inputs[key], given, strict=True)]
        elif matches:
            wanted += matches
        else:
            raise InputError(
                f"shapes has {key!r}: {given!r}, but takes a shape for one of the inputs "
                f"{list(inputs)}, or a size for one of the symbols {list(map(str, symbols))}"
            )
    values: dict[Symbol, Dim] = {}
    for key, size, fixed in sorted(wanted, key=lambda item: not isinstance(item[1], Symbol)):
        if not isinstance(fixed, Integral) or not 0 <= int(fixed) < 2**62:
            raise InputError(f"shapes has {fixed!r} for {key!r}, which is not a size")
        if isinstance(size, Symbol):
            values.setdefault(size, int(min(max(int(fixed), size.low), size.high)))
        if (found := dims.substitute(size, values)) != int(fixed):
            raise InputError(f"shapes gives {key!r} the size {fixed}, where it must be {found}")
    fixed_main = main.with_body(clone_block(main.body, {}, values))
    return replace(
        module, functions=tuple(fixed_main if f is main else f for f in module.functions)
    )


def _with_ports(function: Function) -> Function:
    def numbered(stem: str, count: int) -> tuple[Port, ...]:
        return tuple(Port(f"{stem}{position}") for position in range(count))

    return replace(
        function,
        inputs=function.inputs or numbered("input", len(function.body.arguments)),
        outputs=function.outputs or numbered("output", len(function.body.results)),
    )
