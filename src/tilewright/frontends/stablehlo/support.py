"""Refuses a program that cannot be compiled, before any of it is imported."""

import graphlib
from collections.abc import Iterator, Mapping

from tilewright.errors import UnsupportedError
from tilewright.frontends.stablehlo.program import Foreign, Node, Program, Region, leaves
from tilewright.frontends.stablehlo.rules import RULES
from tilewright.frontends.stablehlo.rules.calls import callees
from tilewright.frontends.stablehlo.scope import rule_name
from tilewright.ir.maps import MAX_LOOPS
from tilewright.mlir.limits import MAX_NESTING

MAX_OPS = 1_000_000
"""Once calls are inlined, which can double a program at each level."""
_WINDOWED = ("stablehlo.convolution", "stablehlo.dynamic_conv", "stablehlo.select_and_scatter")
_MAX_WINDOWED_RANK = MAX_LOOPS // 3
"""Those ops take up to three loops for each axis."""


def refuse_unsupported(program: Program, entry: str, filename: str) -> None:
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
        order = list(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError as error:
        raise UnsupportedError(f"{filename}: the function {error.args[1][0]} recurses") from None
    inlined: dict[str, tuple[int, int]] = {}
    for name in order:
        count, depth = inlined[name] = _measure(program.functions[name], inlined)
        if count > MAX_OPS:
            raise UnsupportedError(f"{filename}: {name} inlines to more than {MAX_OPS:,} ops")
        if depth > MAX_NESTING:
            raise UnsupportedError(
                f"{filename}: calls and regions in {name} nest more than {MAX_NESTING} deep"
            )


def _measure(region: Region, functions: Mapping[str, tuple[int, int]]) -> tuple[int, int]:
    """The number of ops and the depth of a region, given those of the functions that it calls."""
    parts = [functions[name] for node in region.nodes for name in callees(node)]
    parts += [_measure(inner, functions) for node in region.nodes for inner in node.regions]
    return len(region.nodes) + sum(n for n, _ in parts), 1 + max((d for _, d in parts), default=0)


def _reasons(node: Node, program: Program) -> Iterator[str]:
    name = rule_name(node)
    label = f"the custom call {name}" if name[0] == "@" else name
    types = (leaf for x in (*node.operands, *node.results) for leaf in leaves(x.type))
    if name not in RULES:
        yield label
    elif foreign := next((type_ for type_ in types if isinstance(type_, Foreign)), None):
        if name != "func.call":
            yield f"{label} on {foreign.reason}"
    elif name in _WINDOWED and len(node.result.shape) > _MAX_WINDOWED_RANK:
        yield f"{label} on a rank above {_MAX_WINDOWED_RANK}"
    else:
        missing = (callee for callee in callees(node) if callee not in program.functions)
        yield from (f"a call to the external function {callee}" for callee in missing)


def _foreign_arguments(region: Region) -> Iterator[str]:
    for variable in region.arguments:
        for type_ in leaves(variable.type):
            if isinstance(type_, Foreign):
                yield f"an argument with {type_.reason}"
