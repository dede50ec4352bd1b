"""Parses operations in generic form, regions, and uses of values."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import cached_property

from tilewright.errors import UnsupportedError
from tilewright.mlir.syntax.attributes import ALIAS, AttributeParser
from tilewright.mlir.syntax.names import current_name
from tilewright.mlir.syntax.scanner import STRING, WORD, Source
from tilewright.mlir.syntax.tree import DYNAMIC, Name, Operation, Region, WrittenType

Form = Callable[["Parser", Operation], None]
"""Parses what follows an op's name in custom form."""

_VALUE = re.compile(r"(%[\w.$-]+)(?:#(\d{1,9}))?", re.ASCII)
_DEFINITION = re.compile(r"%[\w.$-]++(?::\d++)?(?:\s*+,\s*+%[\w.$-]++(?::\d++)?)*+\s*+=(?!>)")
_PROPERTIES = re.compile(r"<\s*+[{A-Za-z_]")
_LABEL = re.compile(r"\^[\w.$-]+", re.ASCII)
_DICTIONARY = re.compile(
    rf"\{{(?:\s++|//[^\n]*+)*+(?:\}}|(?:{WORD.pattern}|{STRING.pattern})\s*+[=,}}])", re.ASCII
)
_STATEMENT = re.compile(r'^[ \t]*+(?:%[^=\n"(]{1,200}=[ \t]*+)?"?([a-z_]+\.[\w.]+)[ ("]', re.M)
_ISOLATED = ("builtin.module", "func.func", "util.func", "util.initializer")


class Parser(AttributeParser):
    def __init__(
        self,
        source: Source,
        find_form: Callable[[str], Form | None],
        is_known: Callable[[str], bool],
    ) -> None:
        super().__init__(source)
        self._find_form, self._is_known = find_form, is_known
        self._scope: ChainMap[str, list[Name]] = ChainMap()

    def file(self) -> Region:
        top = Region()
        while not self.finished:
            if self.peek("{-#"):
                self.resource_section()
            elif self.sees(ALIAS):
                self.define_alias()
            else:
                top.operations.append(self.operation())
        return top

    def operation(self) -> Operation:
        start = self.position
        groups = self.several(self._result_group) if self.peek("%") else []
        if groups:
            self.expect("=")
        position, generic = self.position, self.peek('"')
        name = self.string() if generic else self.take(WORD, "an operation")[0]
        op = Operation(current_name(name), position)
        form = Parser._generic_form if generic else self._find_form(op.name)
        form = form if generic or self._is_known(op.name) else None
        if form is None and "." not in op.name:
            self.fail(f"expected an operation, found {op.name[:40]!r}", position)
        if form is None:
            raise self.unsupported(op)
        outer, self._scope = self._scope, ChainMap() if op.name in _ISOLATED else self._scope
        form(self, op)
        self._scope = outer
        op.place = self.trailing_location()
        if groups and (count := sum(size for _, size in groups)) != len(op.results):
            self.fail(f"{op.name} has {len(op.results)} results, but {count} are named", start)
        results = iter(op.results)
        for text, size in groups:
            self._define(text, [next(results) for _ in range(size)], start)
        return op

    def unsupported(self, op: Operation) -> Exception:
        """An unknown op hides where it ends, so the others are found by how their lines start."""
        others = [name for name in self._unknown_ops if name != op.name]
        message = f"the op {op.name} is not supported"
        message += f"; nor are {', '.join(others)}" if others else ""
        return self.source.error(op.position, message, UnsupportedError)

    @cached_property
    def _unknown_ops(self) -> list[str]:
        names = dict.fromkeys(current_name(found[1]) for found in _STATEMENT.finditer(self.text))
        return [n for n in names if not self._is_known(n) and not n.startswith("transform.")][:100]

    def _result_group(self) -> tuple[str, int]:
        return self.new_name(), max(self.integer(), 0) if self.accept(":") else 1

    def _generic_form(self, op: Operation) -> None:
        op.operands = self.items("(", self.operand, ")")
        if self.peek("["):
            raise self.unsupported(op)
        self.attributes(op)
        if self.peek("("):
            op.regions = self.items("(", self.region, ")")
        self.attributes(op)
        self.expect(":")
        position, signature = self.position, self.function_type()
        self.check(op.operands, signature.inputs, position)
        op.add_results(*signature.results)

    # Values

    def new_name(self) -> str:
        return self.take(_VALUE, "a value's name")[1]

    def _define(self, text: str, names: list[Name], position: int) -> None:
        if text in self._scope:
            self.fail(f"{text} is already defined", position)
        self._scope[text] = names
        for name in names:
            name.text = text

    def operand(self) -> Name:
        found = self.take(_VALUE, "a value")
        names, number = self._scope.get(found[1], ()), int(found[2] or 0)
        if number >= len(names):
            self.fail(f"{found[0]} is not defined", found.start())
        return names[number]

    def operands(self) -> list[Name]:
        """Maybe none. A name that `=` follows starts the next op."""
        present = self.peek("%") and not self.sees(_DEFINITION)
        return self.several(self.operand) if present else []

    def check(self, names: Sequence[Name], types: Sequence[WrittenType], position: int) -> None:
        if len(names) != len(types):
            self.fail(f"expected {len(names)} types, found {len(types)}", position)
        for name, type_ in zip(names, types, strict=True):
            if name.type != type_:
                self.fail(f"{name.text} has the type {name.type}, not {type_}", position)

    def types_of(self, names: Sequence[Name]) -> None:
        position = self.position
        self.check(names, self.several(self.type), position)

    def typed_operands(self) -> list[Name]:
        if names := self.operands():
            self.expect(":")
            self.types_of(names)
        return names

    def mixed(self, op: Operation, name: str, brackets: str = "[]") -> None:
        """A list of integers and values. The values become the next operands."""

        def item() -> int:
            if not self.peek("%"):
                return self.integer()
            op.operands.append(self.operand())
            return DYNAMIC

        op.attributes[name] = tuple(self.items(brackets[0], item, brackets[1]))

    def attributes(self, op: Operation) -> None:
        """Properties in angle brackets and a dictionary, if they stand here."""
        if self.sees(_PROPERTIES):
            self.expect("<")
            braces = self.peek("{")
            op.attributes |= self.dictionary(op.spans, "{" * braces, "}" if braces else ">")
            if braces:
                self.expect(">")
        if self.sees(_DICTIONARY):
            op.attributes |= self.dictionary(op.spans)

    # Regions

    def argument(self) -> Name:
        text = self.new_name()
        self.expect(":")
        name = Name(text, self.type())
        self.trailing_location()
        return name

    def region(self, arguments: Sequence[Name] = ()) -> Region:
        """A region of one block, whose arguments are given or follow its label."""
        start = self.position
        with self.nested():
            self.expect("{")
            region = Region(list(arguments))
            if self.match(_LABEL):
                if self.peek("("):
                    region.arguments += self.items("(", self.argument, ")")
                self.expect(":")
            self._scope = self._scope.new_child()
            for argument in region.arguments:
                self._define(argument.text, [argument], start)
            while not self.accept("}"):
                if self.peek("^"):
                    message = "a region of several blocks is not supported: use scf, not cf"
                    raise self.source.error(self.position, message, UnsupportedError)
                region.operations.append(self.operation())
            self._scope = self._scope.parents
        return region
