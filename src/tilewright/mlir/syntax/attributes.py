"""Parses types, attributes and locations, and keeps the aliases that a file defines."""

import math
import re
from typing import Any, NamedTuple

from tilewright.ir.core import Location, Origin
from tilewright.mlir.limits import MAX_ALIAS_GROWTH, MAX_ELEMENTS, MAX_RANK, MAX_SPARSE_ELEMENTS
from tilewright.mlir.syntax.affine import parse_affine_map
from tilewright.mlir.syntax.scanner import STRING, WORD, Scanner, Source
from tilewright.mlir.syntax.tree import (
    Attribute,
    Bits,
    Elements,
    FunctionType,
    Opaque,
    Place,
    Typed,
    WrittenType,
    scalar,
)

ALIAS = re.compile(r"[#!][\w.$-]+", re.ASCII)
_SCALAR = re.compile(r"(?:[su]?i\d+|index|b?f16|t?f32|f\d+\w*)(?![\w.$])", re.ASCII)
_PLAIN_TYPE = re.compile(r"tensor<[\w?]++>|(?:[if]\d++|index)(?![\w.$])", re.ASCII)
_SIZE = re.compile(r"(\d{1,19}|\?|\*|\[\d+\])\s*x", re.ASCII)
_NUMBER = re.compile(r"-?(?:(0x[0-9A-Fa-f]{1,40})|\d{1,400}(\.\d*(?:[eE][-+]?\d+)?)?)", re.ASCII)
_ALIAS_USE = re.compile(rf"{STRING.pattern}?|//[^\n]*|{ALIAS.pattern}|\s+", re.ASCII)
_WORDS = {"true": True, "false": False, "unit": None, "?": None}
_ENCODINGS = ("#iree_encoding.encoding", "#iree_linalg_ext.encoding")
_MAX_PLACES = 16


class _Alias(NamedTuple):
    value: Attribute
    span: tuple[int, int] | None
    length: int
    depth: int


class AttributeParser(Scanner):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._aliases: dict[str, _Alias] = {}
        self.resources: dict[str, tuple[int, int]] = {}
        self._expanded = self._sparse = 0
        self._places: dict[str, Place] = {}
        self._origins: dict[str, Origin] = {}
        self._types: dict[str, WrittenType] = {}

    # Aliases and resources

    def define_alias(self) -> None:
        found = self.take(ALIAS, "an alias")
        name = found[0]
        if name in self._aliases:
            self.fail(f"the alias {name} is already defined", found.start())
        self.expect("=")
        if self.peek("loc"):
            self._places[name] = self.trailing_location()
            self._aliases[name] = _Alias(Opaque("loc", ""), None, 0, 0)
            return
        start, expanded, self.deepest = self.position, self._expanded, 0
        value = self.attribute()
        length = self.previous_end - start + self._expanded - expanded
        self._aliases[name] = _Alias(value, (start, self.previous_end), length, self.deepest)

    def _use_alias(self, name: str) -> Attribute:
        """Aliases of aliases could stand for far more than the file holds."""
        alias = self._aliases[name]
        self._expanded += alias.length
        if self._expanded > MAX_ALIAS_GROWTH * max(len(self.text), 1 << 15):
            self.fail(f"aliases stand for more than {MAX_ALIAS_GROWTH} times the size of the file")
        with self.nested(alias.depth):
            return alias.value

    def balanced(self) -> str:
        text = super().balanced()
        for use in _ALIAS_USE.finditer(text):
            if use[0] in self._aliases:
                self._use_alias(use[0])
        return text

    def written_out(self, start: int, end: int) -> str:
        """That text on one line, with no aliases."""

        def expand(use: re.Match[str]) -> str:
            if use[0].isspace() or use[0].startswith("//"):
                return " "
            alias = self._aliases.get(use[0])
            if alias is None or (alias.span and alias.span[1] > start):
                return use[0]
            return self.written_out(*alias.span) if alias.span else "loc(unknown)"

        return _ALIAS_USE.sub(expand, self.text[start:end])

    def resource_section(self) -> None:
        """`{-# section: { dialect: { name: "0x..." } } #-}`."""

        def entry() -> None:
            name = self.name()
            self.expect(":")
            if self.peek("{"):
                with self.nested():
                    self.items("{", entry, "}")
            elif self.peek('"0x'):
                self.resources[name] = self._span_until('"', self.position + 1)
            else:
                self.attribute()

        self.items("{-#", entry, "#-}")

    def _span_until(self, closing: str, start: int) -> tuple[int, int]:
        end = self.text.find(closing, start)
        if end < 0:
            self.fail(f"this constant has no closing {closing}")
        self.move_to(end + 1)
        return start, end

    # Types

    def type(self) -> WrittenType:
        plain = self.sees(_PLAIN_TYPE)
        if plain is None:
            return self._type()
        if plain[0] in self._types:
            self.move_to(plain.end())
        else:
            self._types[plain[0]] = self._type()
        return self._types[plain[0]]

    def _type(self) -> WrittenType:
        start = self.position
        if found := self.match(_SCALAR):
            return scalar(found[0])
        kind: Any = next(filter(self.accept, ("tensor", "vector", "memref")), None)
        if kind is not None:
            with self.nested():
                return self._shaped_type(kind, start)
        if self.peek("!") and (found := self.match(ALIAS)):
            if found[0] in self._aliases:
                type_ = self._use_alias(found[0])
                return type_ if isinstance(type_, WrittenType) else self.expected("a type")
            if "." not in found[0]:
                self.fail(f"the type alias {found[0]} is not defined", start)
        elif not any(map(self.accept, ("complex", "tuple", "none"))):
            self.expected("a type")
        if self.peek("<") and self.position == self.previous_end:
            self.balanced()
        return WrittenType("other", self.text[start : self.previous_end])

    def _shaped_type(self, kind: Any, start: int) -> WrittenType:
        self.expect("<")
        sizes = []
        while size := self.match(_SIZE):
            sizes.append(size[1])
            if len(sizes) > MAX_RANK:
                self.fail(f"a tensor has at most {MAX_RANK} dimensions", start)
        element = self.type()
        extras = self.several(self.attribute) if self.accept(",") else [None]
        self.expect(">")
        if not all(size == "?" or size.isdigit() for size in sizes):
            return WrittenType("other", self.text[start : self.previous_end])
        shape = tuple(None if size == "?" else int(size) for size in sizes)
        if math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
            self.fail("a tensor has at most 2^60 elements", start)
        return WrittenType(kind, str(element), shape, extras[0])

    def result_types(self) -> list[WrittenType]:
        return self.items("(", self.type, ")") if self.peek("(") else [self.type()]

    def function_type(self) -> FunctionType:
        inputs = self.items("(", self.type, ")")
        self.expect("->")
        return FunctionType(tuple(inputs), tuple(self.result_types()))

    # Attributes

    def attribute(self) -> Attribute:
        with self.nested():
            match self.text[self.position : self.position + 1]:
                case "[":
                    return tuple(self.items("[", self.attribute, "]"))
                case "{":
                    return self.dictionary()
                case "(":
                    return self.function_type()
                case '"':
                    return self.string()
                case "@":
                    return self.symbol()
                case "#":
                    return self._dialect_attribute()
            if self.sees(_NUMBER):
                value = self._number()
                return Typed(value, self.type()) if self.accept(":") else value
            return self._keyword_attribute()

    def _number(self) -> int | float:
        if self.peek("true") or self.peek("false"):
            return self.word() == "true"
        found = self.take(_NUMBER, "a number")
        return Bits(found[0], 16) if found[1] else float(found[0]) if found[2] else int(found[0])

    def symbol(self) -> str:
        self.expect("@")
        name = self.name()
        while self.accept("::@"):
            name = self.name()
        return name

    def dictionary(
        self,
        spans: dict[str, tuple[int, int]] | None = None,
        opening: str = "{",
        closing: str = "}",
    ) -> dict[str, Attribute]:
        def entry() -> tuple[str, Attribute]:
            name = self.name()
            if not self.accept("="):
                return name, None
            start, value = self.position, self.attribute()
            if spans is not None:
                spans[name] = start, self.previous_end
            return name, value

        return dict(self.items(opening, entry, closing))

    def _dialect_attribute(self) -> Attribute:
        found = self.take(ALIAS, "an attribute")
        if found[0] in self._aliases:
            return self._use_alias(found[0])
        if "." not in found[0] and not self.peek("<"):
            self.fail(f"the alias {found[0]} is not defined", found.start())
        body: Attribute = ""
        if found[0] in _ENCODINGS:
            body = dict(self.items("<", self._encoding_parameter, ">"))
        elif self.peek("<"):
            body = self.balanced()
        return Opaque(found[0], body, self.type() if self.accept(":") else None)

    def _encoding_parameter(self) -> tuple[str, Attribute]:
        name = self.word()
        self.expect("=")
        return name, self.word() if name in ("op_type", "role", "user") else self.attribute()

    def _keyword_attribute(self) -> Attribute:
        for word, value in _WORDS.items():
            if self.accept(word):
                return value
        if self.accept("affine_map"):
            self.expect("<")
            map_ = parse_affine_map(self)
            self.expect(">")
            return map_
        if self.accept("array"):
            self.expect("<")
            self.type()
            self.accept(":")
            return tuple(self.items("", self._number, ">"))
        if any(map(self.peek, ("dense", "dense_resource", "sparse"))):
            return self._elements()
        if self.peek("loc"):
            self.trailing_location()
            return Opaque("loc", "")
        if self.accept("distinct"):
            self.balanced()
            return Opaque("distinct", self.balanced())
        if other := next(filter(self.accept, ("affine_set", "strided")), None):
            return Opaque(other, self.balanced(), self.type() if self.accept(":") else None)
        if not self.sees(WORD) and not self.peek("!"):
            self.expected("an attribute")
        return self.type()

    def _elements(self) -> Elements:
        kind = self.word()
        named = kind == "dense_resource"
        self.expect("<")
        start = self.position
        resource = self.name() if named else None
        if named:
            self.expect(">")
        span = (start, start) if named else self._span_until(">", start)
        self.expect(":")
        constant = Elements(self.type(), span, resource, kind == "sparse")
        if constant.sparse:
            self._sparse += math.prod(size or 0 for size in constant.type.shape)
            if self._sparse > MAX_SPARSE_ELEMENTS:
                self.fail("sparse constants have at most 2^28 elements in all", start)
        return constant

    # Locations

    def trailing_location(self) -> Place:
        if not self.accept("loc"):
            return ()
        self.expect("(")
        place = self._location()
        self.expect(")")
        return place

    def _location(self) -> Place:
        with self.nested():
            if alias := self.match(ALIAS):
                return (alias[0],)
            if self.accept("unknown"):
                return ()
            if self.accept("fused"):
                if self.peek("<"):
                    self.balanced()
                return tuple(p for part in self.items("[", self._location, "]") for p in part)
            if self.accept("callsite"):
                self.expect("(")
                callee = self._location()
                self.expect("at")
                caller = self._location()
                self.expect(")")
                return callee or caller
            return (self._named_location(),)

    def _named_location(self) -> Location:
        name = self.string()
        if self.peek("("):
            self.balanced()
        line, column = (self.integer() if self.accept(":") else 0 for _ in range(2))
        if self.accept("to"):
            if not self.peek(":"):
                self.integer()
            self.expect(":")
            self.integer()
        return Location(name, line, column)

    def origin(self, place: Place) -> Origin:
        """Call this once the whole file is read. An alias may use those defined before it."""
        if len(self._origins) < len(self._places):
            self._origins = dict.fromkeys(self._places, ())
            for name, defined in self._places.items():
                self._origins[name] = self.origin(defined)[:_MAX_PLACES]
        parts = (self._origins.get(at, ()) if isinstance(at, str) else (at,) for at in place)
        return tuple(dict.fromkeys(location for part in parts for location in part))
