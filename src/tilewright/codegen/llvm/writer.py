"""Collects the text of a module and of its functions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from tilewright.codegen.link import is_x86
from tilewright.codegen.llvm.text import Term, byte_array, literal, spell, word
from tilewright.ir.core import Block, Function, Op, Value
from tilewright.ir.dims import Monomial, Symbol
from tilewright.ir.memory import WORKERS
from tilewright.ir.scalar import Constant
from tilewright.ir.types import BufferType
from tilewright.runtime import abi
from tilewright.targets import Target

Rules: TypeAlias = Mapping[type[Op], Callable[["Writer", Any], Term | None]]
"""A rule returns the op's one result, or defines the results itself."""

CONTEXT = Term("ptr", "%context")


class Placed(NamedTuple):
    """A term, and the depth of the outermost scope that may use it."""

    term: Term
    depth: int
    displacement: int = 0
    """Bytes still to add to a pointer. They are added last, to fold into an addressing mode."""


@dataclass
class Unit:
    """A module's globals. Equal ones are defined once, so identical kernels compile once."""

    functions: Mapping[str, Function]
    target: Target
    rules: Rules
    definitions: list[str] = field(default_factory=list)
    names: dict[tuple[str, str], str] = field(default_factory=dict)
    callees: dict[str, str] = field(default_factory=dict)

    def define(self, stem: str, template: str, rest: str) -> str:
        """The name of the global whose text is `template`, with the name in it, then `rest`."""
        if (stem, rest) not in self.names:
            name = self.names[stem, rest] = f"@{stem}.{len(self.names)}"
            self.definitions.append(template.format(name) + rest)
        return self.names[stem, rest]

    def data(self, data: bytes, alignment: int) -> Term:
        rest = f"{byte_array(data)}, align {alignment}"
        return Term("ptr", self.define("data", "{} = private unnamed_addr constant ", rest))


@dataclass
class Scope:
    """The text of one region. It joins its parent's only when it is complete.

    So whatever is appended to an outer scope meanwhile lands just ahead of the inner one.
    """

    label: str
    """The basic block that is being written."""
    lines: list[str] = field(default_factory=list)
    known: dict[str, str] = field(default_factory=dict)


class Writer:
    """Writes one function. With a `parent`, what it does not define comes from a closure."""

    CLOSURE_HEADER = ("ptr", "i32")
    """A closure starts with the context and a status."""

    def __init__(self, unit: Unit, parent: Writer | None = None) -> None:
        self.unit, self.parent = unit, parent
        self.x86 = is_x86(unit.target)
        self.scopes = [Scope("entry")]
        self.bound: dict[Value | Symbol, Placed] = {}
        self.products: dict[tuple[Monomial, int], tuple[Placed, Scope]] = {}
        """Terms of dimensions, each good while its scope is open and no symbol is bound anew."""
        self.captures: list[Term] = []
        self.allocations: list[str] = []
        self.exits: list[tuple[str, str]] = []
        """The status of each early return, and the block that it comes from."""
        self.may_fail = False
        self.streams = False
        self.is_entry = False
        self._closures: dict[str, Term] = {}
        self._serials = itertools.count()

    # Values

    def __getitem__(self, value: Value) -> Term:
        placed = self.find(value)
        return self.displace(placed.term, placed.displacement)

    def operands(self, op: Op) -> list[Term]:
        return [self[value] for value in op.operands]

    def define(self, keys: Iterable[Value | Symbol], terms: Iterable[Term]) -> None:
        depth = len(self.scopes) - 1
        for key, term in zip(keys, terms, strict=True):
            if key in self.bound:
                self.products.clear()
            self.bound[key] = Placed(term, depth)

    def find(self, key: Value | Symbol) -> Placed:
        placed = self.bound.get(key)
        if placed is None:
            placed = self.bound[key] = Placed(self._import(key), 0)
        return placed

    def _import(self, key: Value | Symbol) -> Term:
        if isinstance(key, Value) and isinstance(key.op, Constant):
            if isinstance(key.type, BufferType):
                return self.unit.data(key.op.value.tobytes(), abi.ALIGNMENT)
            return literal(key.op.value, key.type)
        if key is WORKERS:
            slot = self.hoist(0, "ptr", _offset(CONTEXT, abi.Context.WORKERS * abi.WORD))
            return self.hoist(0, "i64", f"load i64, {slot}")
        assert self.parent is not None, f"{key} is used where it is not defined"
        outer = self.parent.find(key)
        self.captures.append(self.parent.displace(outer.term, outer.displacement))
        fields = ", ".join((*self.CLOSURE_HEADER, *(term.type for term in self.captures)))
        position = len(self.CLOSURE_HEADER) + len(self.captures) - 1
        slot = self.hoist(0, "ptr", field_of(fields, "%closure", position))
        return self.hoist(0, outer.term.type, f"load {outer.term.type}, {slot}")

    # Instructions

    def fresh(self, prefix: str = "%v") -> str:
        return f"{prefix}{next(self._serials)}"

    def line(self, text: str) -> None:
        self.scopes[-1].lines.append(f"  {text}")

    def let(self, type_: str, text: str) -> Term:
        name = self.fresh()
        self.scopes[-1].lines.append(f"  {name} = {text}")
        return Term(type_, name)

    def hoist(self, depth: int, type_: str, text: str) -> Term:
        """An instruction that cannot trap, computed once in the scope at `depth`."""
        scope = self.scopes[depth]
        if text not in scope.known:
            name = scope.known[text] = self.fresh()
            scope.lines.append(f"  {name} = {text}")
        return Term(type_, scope.known[text])

    def binary(self, opcode: str, left: Term, right: Term | float) -> Term:
        right = right if isinstance(right, Term) else left.splat(right)
        return self.let(left.type, f"{opcode} {left}, {right.name}")

    def compare(self, opcode: str, left: Term, right: Term | float) -> Term:
        return Term(left.shaped("i1"), self.binary(opcode, left, right).name)

    def select(self, condition: Term, then: Term, otherwise: Term) -> Term:
        return self.let(then.type, f"select {condition}, {then}, {otherwise}")

    def cast(self, opcode: str, value: Term, element: str) -> Term:
        type_ = value.shaped(element)
        return value if type_ == value.type else self.let(type_, f"{opcode} {value} to {type_}")

    def call(self, type_: str, callee: str, *arguments: object) -> Term:
        """LLVM declares an intrinsic by itself, and completes its name from the types."""
        text = f"call {type_} {callee}({', '.join(map(str, arguments))})"
        if type_ != "void":
            return self.let(type_, text)
        self.line(text)
        return Term(type_, "")

    def displace(self, pointer: Term, count: int) -> Term:
        return self.let("ptr", _offset(pointer, count)) if count else pointer

    def load_word(self, type_: str, table: Term, position: int) -> Term:
        return self.let(type_, f"load {type_}, {self.displace(table, position * abi.WORD)}")

    def allocate(self, type_: str) -> Term:
        name = self.fresh()
        self.allocations.append(f"  {name} = alloca {type_}, align {abi.ALIGNMENT}")
        return Term("ptr", name)

    def closure(self, fields: str) -> Term:
        """Room for a structure that is dead once the next call returns, so it can be shared."""
        if fields not in self._closures:
            self._closures[fields] = self.allocate(f"{{{fields}}}")
        return self._closures[fields]

    # Control flow

    @property
    def label(self) -> str:
        return self.scopes[-1].label

    def start(self, label: str) -> None:
        self.scopes[-1].lines.append(f"{label}:")
        self.scopes[-1].label = label

    @contextmanager
    def nested(self, label: str) -> Iterator[Scope]:
        """A scope that starts in the block `label`. The caller places it with `attach`."""
        self.scopes.append(Scope(label))
        yield self.scopes[-1]
        self.scopes.pop()

    def attach(self, label: str, scope: Scope, phis: Iterable[str] = ()) -> None:
        self.scopes[-1].lines += (f"{label}:", *(f"  {phi}" for phi in phis), *scope.lines)

    def leave(self, status: abi.Status | Term, branch: str = "br label %exit") -> None:
        self.may_fail |= status is not abi.Status.CANCELLED
        self.exits.append((status.name if isinstance(status, Term) else f"{status:d}", self.label))
        self.line(branch)

    def return_if(self, condition: Term, status: abi.Status | Term) -> None:
        onward = self.fresh("ok")
        self.leave(status, f"br {condition}, label %exit, label %{onward}, !prof !0")
        self.start(onward)

    def block(self, block: Block) -> list[Term]:
        """Write the ops, and return what they yield."""
        rules = self.unit.rules
        for op in block.ops:
            assert type(op) in rules, f"{type(op).__name__} was not lowered"
            result = rules[type(op)](self, op)
            if result is not None:
                self.bound[op.results[0]] = Placed(result, len(self.scopes) - 1)
        return [self[value] for value in block.results]

    def parameters(self, values: Iterable[Value]) -> list[Term]:
        values = tuple(values)
        terms = [Term(spell(value.type), self.fresh()) for value in values]
        self.define(values, terms)
        return terms

    def join(self) -> Term:
        """Gather every way out of the function in one block, and return the status."""
        sources = [*self.exits, (f"{abi.Status.OK:d}", self.label)]
        self.line("br label %exit")
        self.start("exit")
        status = self.let("i32", phi("i32", sources))
        if self.streams and self.x86:
            self.call("void", "@llvm.x86.sse.sfence")
        return status

    def finish(self, parameters: Iterable[object], attributes: str) -> str:
        """What follows the function's name in its definition."""
        header = f"({', '.join(map(str, parameters))}) {attributes} {{"
        return "\n".join((header, "entry:", *self.allocations, *self.scopes[0].lines, "}"))


def phi(type_: str, sources: Iterable[tuple[str, str]]) -> str:
    return f"phi {type_} {', '.join(f'[{name}, %{label}]' for name, label in sources)}"


def field_of(fields: str, structure: str, position: int) -> str:
    return f"getelementptr {{{fields}}}, ptr {structure}, i32 0, i32 {position}"


def _offset(pointer: Term, count: int) -> str:
    return f"getelementptr i8, {pointer}, {word(count)}"
