"""A small language for custom forms, after MLIR's own `assemblyFormat`.

A format is a list of directives separated by spaces. Anything not listed is a literal token, and so
is anything after an apostrophe.

    %  %*  %:       an operand; a list of them; a list followed by a colon and its types
    [name]          integers and operands in brackets, the integers kept as attribute `name`
    $name  &name    an attribute; a bare word kept as one
    @name           a reference to a symbol
    attrs  flags    an optional dictionary; optional `fastmath<...>` and its like
    keys            any number of `name = attribute` and `name(attribute)`
    label           an optional string, kept as attribute `name`
    region          a region whose block has a label
    T0  T1  T*  T   the type of that operand; of every operand; types that need no check
    R  R*  ->R  F   a result's type; several; those after an optional arrow; a function type
    S               one type for every operand and the result
    sizes           an optional `{%a, %b}` after a type, whose values become operands
    =0  =index ...  a result whose type follows from something else
    (? ... ?)       present if its first literal, or its region, is
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from tilewright.mlir.syntax.operations import Form, Parser
from tilewright.mlir.syntax.tree import Operation, WrittenType, scalar

_ROUNDING = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")
_FLAG = re.compile(
    r"(?:fastmath|overflow)\s*<[^<>]*>|(?:exact|nneg|nofold|disjoint|is_sorted"
    rf"|{'|'.join(_ROUNDING)})\b(?!\.)"
)
_KEY = re.compile(
    r"(?!attrs\b|inner_tiles\b)([a-z_]+)\s*=|(dimensions?|inclusive|unique_indices|is_stable|is_sorted)\s*\("
)
_SIZES = re.compile(r"\{\s*%")


@cache
def compile_format(text: str) -> Form:
    stack: list[list[tuple[str, Form]]] = [[]]
    for token in text.split():
        if token == "(?":
            stack.append([])
        elif token == "?)":
            group = stack.pop()
            stack[-1].append((token, _optional(group[0][0], _sequence(group))))
        else:
            stack[-1].append((token, _directive(token)))
    return _sequence(stack[0])


def _sequence(steps: list[tuple[str, Form]]) -> Form:
    def parse(p: Parser, op: Operation) -> None:
        for _, step in steps:
            step(p, op)

    return parse


def _optional(anchor: str, group: Form) -> Form:
    token = "{" if anchor == "region" else anchor.removeprefix("'")
    return lambda p, op: group(p, op) if p.peek(token) else None


def _directive(token: str) -> Form:
    if token in _FIXED:
        return _FIXED[token]
    kind, name = token[0], token[1:]
    if kind == "T" and name.isdigit():
        return lambda p, op: _check_type(p, op, int(name))
    if kind == "[" and name:
        return lambda p, op: p.mixed(op, name[:-1])
    if kind == "=" and name not in ("", ">"):
        return lambda p, op: op.add_results(_implied_type(p, op, name))
    readers: dict[str, Callable[[Parser], object]] = {
        "$": Parser.attribute,
        "&": Parser.name,
        "@": Parser.symbol,
    }
    if kind in readers:
        return lambda p, op: op.attributes.__setitem__(name, readers[kind](p))
    return lambda p, _: p.expect(token.removeprefix("'"))


def _check_type(p: Parser, op: Operation, operand: int) -> None:
    position = p.position
    p.check(op.operands[operand : operand + 1], [p.type()], position)


def _implied_type(p: Parser, op: Operation, rule: str) -> WrittenType:
    match rule:
        case "element":
            return scalar(op.operands[0].type.element)
        case "bool":
            return replace(op.operands[0].type, element="i1")
        case _ if rule.isdigit():
            if int(rule) >= len(op.operands):
                p.fail(f"{op.name} has too few operands", op.position)
            return op.operands[int(rule)].type
    return scalar(rule)


def _constant_type(p: Parser, op: Operation) -> None:
    if not op.results:
        value = op.attributes["value"]
        default = {bool: "i1", int: "i64", float: "f64"}.get(type(value))
        type_ = scalar(default) if default else getattr(value, "type", None)
        op.add_results(type_ or p.fail("expected a constant with a type", op.position))


def _same_type(p: Parser, op: Operation) -> None:
    position, type_ = p.position, p.type()
    p.check(op.operands, [type_] * len(op.operands), position)
    op.add_results(type_)


def _function_type(p: Parser, op: Operation) -> None:
    position, signature = p.position, p.function_type()
    p.check(op.operands, signature.inputs, position)
    op.add_results(*signature.results)


def _arrow(p: Parser, op: Operation) -> None:
    if p.accept("->"):
        op.add_results(*(p.result_types() if p.peek("(") else p.several(p.type)))


def _flags(p: Parser, op: Operation) -> None:
    while flag := p.match(_FLAG):
        if flag[0] in _ROUNDING:
            op.attributes["roundingmode"] = _ROUNDING.index(flag[0])


def _keys(p: Parser, op: Operation) -> None:
    while key := p.match(_KEY):
        op.attributes[key[1] or key[2]] = p.attribute()
        if key[2]:
            p.expect(")")


def _sizes(p: Parser, op: Operation) -> None:
    if p.sees(_SIZES) and p.position == p.previous_end:
        op.operands += p.items("{", p.operand, "}")


def _label(p: Parser, op: Operation) -> None:
    if p.peek('"'):
        op.attributes["name"] = p.string()


def _unchecked_types(p: Parser, _: Operation) -> None:
    p.several(p.type)


_FIXED: dict[str, Form] = {
    "%": lambda p, op: op.operands.append(p.operand()),
    "%*": lambda p, op: op.operands.extend(p.operands()),
    "%:": lambda p, op: op.operands.extend(p.typed_operands()),
    "attrs": Parser.attributes,
    "flags": _flags,
    "keys": _keys,
    "sizes": _sizes,
    "label": _label,
    "region": lambda p, op: op.regions.append(p.region()),
    "T*": lambda p, op: p.types_of(op.operands),
    "T": _unchecked_types,
    "R": lambda p, op: op.add_results(p.type()),
    "R*": lambda p, op: op.add_results(*p.several(p.type)),
    "->R": _arrow,
    "F": _function_type,
    "S": _same_type,
    "=value": _constant_type,
}


def follow(p: Parser, op: Operation, text: str) -> None:
    compile_format(text)(p, op)
