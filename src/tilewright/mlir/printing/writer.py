"""The state of printing: lines, names in scope, and the SSA values that hold dimensions."""

import math
import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from typing import Any

import numpy as np

from tilewright.ir.core import Block, Module, Op, Origin, Value
from tilewright.ir.dims import Apply, Atom, Dim, Expr, Symbol, in_order, symbols_of
from tilewright.ir.maps import Map, loops_in
from tilewright.ir.types import Array, Encoding, Scalar, TensorType, Type
from tilewright.mlir.catalog import builtin_symbols
from tilewright.mlir.printing import spelling
from tilewright.mlir.printing.spelling import commas, dictionary, string

_RESERVED = ("min", "max", "mod", "floordiv", "ceildiv")


def unique(hint: str, taken: MutableMapping[str, int]) -> str:
    """A new identifier like `hint`, or the next number if the hint is empty."""
    hint = re.sub(r"\W|^(?=\d)", "_", hint[:48], flags=re.ASCII)
    while True:
        count = taken.get(hint, 0)
        taken[hint] = count + 1
        if not hint or not count:
            return hint or str(count)
        if (name := f"{hint}_{count}") not in taken:
            taken[name] = 1
            return name


class Writer:
    def __init__(
        self, module: Module, print_op: Callable[["Writer", Op], None], locations: bool
    ) -> None:
        self.functions = {function.name: function for function in module.functions}
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}
        self.symbols: dict[Symbol, str] = {}
        self.aliases: dict[str, str] = {}
        self.resources: dict[tuple[str, int], tuple[str, Array | None]] = {}
        self.inherited: Origin = ()
        """The origin of the op whose scalar body is being printed. Its ops do not repeat it."""
        self.dims: ChainMap[Dim, str] = ChainMap()
        self.recipes: ChainMap[Symbol, Callable[[], str]] = ChainMap()
        """For each symbol in scope, the text of an op that gives its value."""
        self._print_op, self._locations = print_op, locations
        self._taken: ChainMap[str, int] = ChainMap()
        self._symbol_names = dict.fromkeys((*_RESERVED, *builtin_symbols()), 1)
        self._global_names: dict[str, int] = {}

    # Lines and names

    def line(self, text: str, origin: Origin = ()) -> None:
        shown = self._locations and origin and origin != self.inherited
        suffix = spelling.location(origin) if shown else ""
        self.lines.append("  " * len(self._taken.maps) + text + suffix)

    def fresh(self, hint: str = "") -> str:
        return "%" + unique(hint, self._taken)

    def helper(self, text: str, hint: str = "") -> str:
        """Print an op that has no counterpart in the IR, and return its result."""
        name = self.fresh(hint)
        self.line(f"{name} = {text}")
        return name

    def define(self, values: Sequence[Value], count: int | None = None) -> str:
        """Name the results of an op, and return the text before the op's name."""
        count = len(values) if count is None else count
        if not count:
            return ""
        name = self.fresh()
        for position, value in enumerate(values):
            self.names[value] = name if count == 1 else f"{name}#{position}"
        return f"{name} = " if count == 1 else f"{name}:{count} = "

    def emit(self, op: Op, text: str) -> None:
        self.line(self.define(op.results) + text, op.origin)

    def uses(self, values: Iterable[Value]) -> str:
        # A value with no definition is a compiler's bug, which printing must help to find.
        return commas(self.names.get(value, "%undefined") for value in values)

    def use(self, value: Value) -> str:
        return self.uses((value,))

    def typed(self, values: Sequence[Value]) -> str:
        return f"{self.uses(values)} : {self.types(values)}" if values else ""

    # Regions

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = self._taken, self.dims, self.recipes, self.inherited
        self._taken = self._taken.new_child()
        self.dims, self.recipes = self.dims.new_child(), self.recipes.new_child()
        yield
        self._taken, self.dims, self.recipes, self.inherited = outer

    def header(self, text: str) -> None:
        """A line that belongs to the enclosing scope, but names values of this one."""
        self.lines.append("  " * (len(self._taken.maps) - 1) + text)

    def arguments(self, values: Sequence[Value], hints: Iterable[str]) -> list[str]:
        for value, hint in zip(values, hints, strict=False):
            self.names[value] = self.fresh(hint)
        self.bind_shapes(values)
        return [f"{self.use(value)}: {self.type(value.type)}" for value in values]

    def body(self, block: Block, terminator: str | None, like: Sequence[Value] = ()) -> None:
        """What the block yields is cast to the types of `like`, if that is given."""
        for op in block.ops:
            self._print_op(self, op)
        if terminator is not None:
            results = self.cast(block.results, like or block.results)
            self.line(f"{terminator} {self.typed(results)}".rstrip())

    def cast(self, values: Sequence[Value], like: Sequence[Value]) -> list[Value]:
        """The IR lets a static size meet a symbol across a region or a call. MLIR does not."""
        found = list(values)
        for position, (value, model) in enumerate(zip(values, like, strict=False)):
            if value.type != model.type and self.types([value]) != self.types([model]):
                found[position] = Value(model.type)
                text = f"tensor.cast {self.typed([value])} to {self.types([model])}"
                self.names[found[position]] = self.helper(text)
        return found

    # Types and attributes

    def alias(self, hint: str, text: str) -> str:
        if text not in self.aliases:
            self.aliases[text] = "#" + self.global_name(hint)
        return self.aliases[text]

    def global_name(self, hint: str) -> str:
        return unique(hint, self._global_names)

    def map(self, loops: int, indices: Map) -> str:
        return self.alias("map", spelling.affine_map(loops, indices))

    def type(self, type_: Type) -> str:
        return spelling.type_text(type_, self._encoding)

    def types(self, values: Iterable[Value]) -> str:
        return commas(self.type(value.type) for value in values)

    def _encoding(self, encoding: Encoding) -> str:
        loops = 1 + max(loops_in(*(i for indices in encoding.maps for i in indices)), default=-1)
        maps = [self.map(loops, indices) for indices in encoding.maps]
        return self.alias(encoding.role, spelling.encoding_text(encoding, maps))

    def attribute(self, item: Any) -> str:
        """Any field of an op."""
        match item:
            case None:
                return "unit"
            case bool():
                return str(item).lower()
            case int() | np.integer():
                return str(item)
            case float():
                return f"{spelling.number(np.asarray(item), Scalar.F64)} : f64"
            case str() | Enum():
                return string(item if isinstance(item, str) else str(item.value))
            case Expr():
                return string(spelling.expression(item, self._symbol_name))
            case np.ndarray():
                type_ = TensorType(item.shape, Scalar.of(item.dtype))
                return f"{spelling.dense(item, type_.element)} : {self.type(type_)}"
            case tuple() | list() | frozenset():
                parts = sorted(item) if isinstance(item, frozenset) else item
                return f"[{commas(map(self.attribute, parts))}]"
        assert is_dataclass(item), f"{item!r} cannot be printed"
        return dictionary(self.fields(item, [f.name for f in fields(item)])).lstrip() or "{}"

    def fields(self, item: Any, names: Iterable[str]) -> dict[str, str]:
        """The named fields of a dataclass, but for those that have their default."""
        defaults = {f.name: f.default for f in fields(item)}
        return {
            name: self.attribute(getattr(item, name))
            for name in names
            if defaults[name] is MISSING or getattr(item, name) != defaults[name]
        }

    def details(self, values: Sequence[Value], key: str = "shapes") -> dict[str, str]:
        """What MLIR's types cannot say: the dynamic sizes, and the padding of encodings."""
        if all(isinstance(size, int) for value in values for size in value.shape):
            return self.padding(values, key)
        shapes = self.attribute([value.shape for value in values])
        return {f"tilewright.{key}": shapes} | self.padding(values, key)

    def padding(self, values: Sequence[Value], key: str = "shapes") -> dict[str, str]:
        found = [v.type.encoding if isinstance(v.type, TensorType) else None for v in values]
        bounds = [encoding.padding for encoding in found if encoding is not None]
        name = "tilewright." + key.replace("shapes", "padding")
        return {name: self.attribute(bounds)} if bounds else {}

    # Dimensions

    def _symbol_name(self, atom: Atom) -> str | None:
        if not isinstance(atom, Symbol):
            return None
        if builtin_symbols().get(atom.name) is atom:
            return atom.name
        if atom not in self.symbols:
            self.symbols[atom] = unique(atom.name or "s", self._symbol_names)
        return self.symbols[atom]

    def declarations(self) -> list[str]:
        """The symbols, oldest first, since their age orders the terms of an expression."""
        declared = []
        for symbol in in_order(self.symbols):
            entries = {"id": string(self.symbols[symbol])}
            if symbol.name != self.symbols[symbol]:
                entries["name"] = string(symbol.name)
            for key, bound, default in (("low", symbol.low, 0), ("high", symbol.high, math.inf)):
                if bound != default:
                    entries[key] = string(str(bound)) if abs(bound) >= 2**63 else str(int(bound))
            declared.append(dictionary(entries).lstrip())
        return declared

    def bind_shapes(self, values: Iterable[Value]) -> None:
        def recipe(text: str, axis: int, type_: Type) -> Callable[[], str]:
            return lambda: f"tensor.dim {text}, {self.dim(axis)} : {self.type(type_)}"

        for value in values:
            for axis, size in enumerate(value.shape):
                if isinstance(size, Symbol) and size not in self.recipes:
                    self.recipes[size] = recipe(self.use(value), axis, value.type)

    def bind(self, symbol: Symbol, name: str) -> None:
        self.dims[symbol] = name
        self.recipes[symbol] = lambda: name

    def dim(self, dim: Dim) -> str:
        """An SSA value that holds `dim`, after printing the arithmetic that it needs."""
        if dim not in self.dims:
            hint = (
                dim.name if isinstance(dim, Symbol) else "" if isinstance(dim, Expr) else f"c{dim}"
            )
            self.dims[dim] = self.helper(self._arithmetic(dim), hint)
        return self.dims[dim]

    def mixed(self, dims: Iterable[Dim]) -> str:
        return f"[{commas(self.dim(d) if isinstance(d, Expr) else d for d in dims)}]"

    def dynamic(self, shape: Iterable[Dim]) -> str:
        return commas(self.dim(size) for size in shape if isinstance(size, Expr))

    def _arithmetic(self, dim: Dim) -> str:
        if not isinstance(dim, Expr):
            return f"arith.constant {dim} : index"
        if not all(symbol in self.recipes for symbol in symbols_of(dim)):
            return f'"tilewright.dim_value"() {{dim = {self.attribute(dim)}}} : () -> index'
        if isinstance(dim, Symbol):
            return self.recipes[dim]()
        operands: dict[Atom, str] = {}

        def name(atom: Atom) -> str | None:
            if isinstance(atom, Apply) and atom.operation not in ("min", "max"):
                return None
            return operands.setdefault(atom, f"s{len(operands)}")

        kind = "apply"
        parts: Sequence[Dim] = (dim,)
        if isinstance(dim, Apply) and dim.operation in ("min", "max"):
            kind, parts = dim.operation, (dim.left, dim.right)
        texts = commas([spelling.expression(part, name) for part in parts])
        values = commas([self.dim(atom) for atom in operands])
        return f"affine.{kind} affine_map<()[{commas(operands.values())}] -> ({texts})>()[{values}]"

    # Helpers that several ops share

    def empty(self, value: Value) -> str:
        """An undefined tensor of the type of `value`."""
        text = f"tensor.empty({self.dynamic(value.shape)}){dictionary(self.padding([value]))}"
        return self.helper(f"{text} : {self.type(value.type)}", "empty")

    def constant(self, number: float, element: Scalar) -> str:
        text = spelling.number(np.asarray(number).astype(element.dtype()), element)
        return self.helper(f"arith.constant {text}" + f" : {element}" * (element.bits > 1), "cst")


def prefixed(entries: Mapping[str, str]) -> dict[str, str]:
    return {f"tilewright.{name}": text for name, text in entries.items()}
