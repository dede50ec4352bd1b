"""Replaces Dynamo's guards on the insides of a frozen module by one that is as strict, and quicker.

Dynamo walks the whole tree of modules before each call, which can take a sixth of a small model's
time. Nearly all that it reads lies in dictionaries, whose versions tell that nothing has changed.
Only a dictionary with a new version is compared with what was traced.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._C._dynamo.guards import dict_version
from torch._dynamo import source as sources
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._guards import ChainedSource, Guard, Source
from torch.fx import GraphModule
from torch.nn import Module

_REGISTRIES = ("_modules", "_parameters", "_buffers")
_ATTRIBUTES = (sources.AttrSource, sources.UnspecializedParamBufferSource)
_ON_VALUES = ("CONSTANT_MATCH", "EQUALS_MATCH", "SEQUENCE_LENGTH")
_ABSENT = object()


@dataclass(eq=False)
class _Table:
    """The attributes of a module, or one of its registries, and what tracing found there."""

    owner: Any
    keys: list[str] | None
    expected: dict[str, Any] = field(default_factory=dict)

    @property
    def entries(self) -> dict[str, Any]:
        return self.owner if self.keys is not None else vars(self.owner)  # type: ignore[no-any-return]

    def holds(self) -> bool:
        entries = self.entries
        return self.keys in (None, list(entries)) and all(
            _same(entries.get(key, _ABSENT), value) for key, value in self.expected.items()
        )


@dataclass(frozen=True, eq=False)
class _Place:
    table: _Table
    key: str

    @property
    def value(self) -> Any:
        return self.table.entries.get(self.key, _ABSENT)

    def pin(self) -> None:
        self.table.expected[self.key] = self.value


class _Check:
    def __init__(
        self, root: Module, tables: list[_Table], aliases: list[tuple[_Place, _Place]]
    ) -> None:
        self._root, self._aliases = root, aliases
        self._tables = sorted(tables, key=lambda table: table.keys is not None)
        self._modules = [table.owner for table in tables if table.keys is None]
        self._registries = [table.owner for table in tables if table.keys is not None]
        self._types = list(map(type, self._modules))
        self._versions = self._current_versions()

    def __call__(self, module: object) -> bool:
        if module is not self._root or list(map(type, self._modules)) != self._types:
            return False
        versions = self._current_versions()
        if versions != self._versions:
            compared = zip(self._tables, versions, self._versions, strict=True)
            if not all(new == old or table.holds() for table, new, old in compared):
                return False
            if any(first.value is not second.value for first, second in self._aliases):
                return False
            self._versions = versions
        return True

    def _current_versions(self) -> list[int]:
        attributes: Iterator[Any] = map(vars, self._modules)
        return [*map(dict_version, attributes), *map(dict_version, self._registries)]


class _Tree:
    """Takes over guards on what is reached from one module through dictionaries alone."""

    def __init__(self, source: Source, root: Module) -> None:
        self._source, self._root = source, root
        self._tables: dict[int, _Table] = {}
        self._places: dict[str, _Place | None] = {}
        self._aliases: list[tuple[_Place, _Place]] = []

    def condense(self, guards: list[Guard]) -> list[Guard]:
        rest = [guard for guard in guards if not self._take(guard)]
        check = _Check(self._root, list(self._tables.values()), self._aliases)

        def frozen_module(builder: Any, guard: Guard) -> None:
            reason = f"{guard.name} is another module than the frozen one, or has changed"
            builder.get_guard_manager(guard).add_lambda_guard(check, [reason], None)

        return [*rest, self._source.make_guard(frozen_module)]

    def _take(self, guard: Guard) -> bool:
        kind, keywords = guard.create_fn_name(), getattr(guard.create_fn, "keywords", {})
        if (place := self._place(guard.originating_source)) is None:
            return False
        if kind == "DUPLICATE_INPUT" and (first := self._place(keywords["source_b"])):
            self._aliases.append((first, place))
            return True
        if kind == "NOT_PRESENT_IN_GENERIC_DICT" and isinstance(place.value, Module):
            _Place(self._table(place.value), keywords["attr"]).pin()
        elif kind == "TYPE_MATCH" and _is_structure(place):
            self._table(place.value)
        elif kind != "ID_MATCH" and not (kind in _ON_VALUES and _is_literal(place.value)):
            return False
        place.pin()
        return True

    def _place(self, source: Source) -> _Place | None:
        if source.name not in self._places:
            self._places[source.name] = self._find(source)
        return self._places[source.name]

    def _find(self, source: Any) -> _Place | None:
        """Pins the way to the place, but not the place itself."""
        while isinstance(source, sources.NNModuleSource):
            source = source.base
        kind: type
        if type(source) in _ATTRIBUTES:
            key, kind = source.member, Module
        elif type(source) is sources.DictGetItemSource and isinstance(source.index, str):
            key, kind = source.index, dict
        else:
            return None
        owner: Any = self._root
        if source.base.name != self._source.name:
            if (parent := self._place(source.base)) is None or not _is_structure(parent):
                return None
            parent.pin()
            owner = parent.value
        if not isinstance(owner, kind) or key not in (table := self._table(owner)).entries:
            return None
        return _Place(table, key)

    def _table(self, owner: Any) -> _Table:
        keys = None if isinstance(owner, Module) else list(owner)
        return self._tables.setdefault(id(owner), _Table(owner, keys))


def condense_guards(graph: GraphModule) -> None:
    """Freezing ties a graph to its weights, so tying it to their modules as well loses nothing."""
    weights = getattr(graph, "_param_name_to_source", None)
    if not weights:
        return
    output: Any = InstructionTranslator.current_tx().output
    values: dict[str, Any] = {}
    roots: dict[str, Source] = {}
    for weight in weights.values():
        for source in reversed(list(_chain(weight))):
            if source.name not in values:
                values[source.name] = output.resolve_source_value(source)
            if isinstance(values[source.name], Module):
                roots.setdefault(source.name, source)
                break
    guards = list(output.guards)
    for name, source in roots.items():
        guards = _Tree(source, values[name]).condense(guards)
    output.guards.clear()
    for guard in guards:
        output.guards.add(guard, collect_debug_stack=False)


def _chain(source: Source) -> Iterator[Source]:
    yield source
    while isinstance(source, ChainedSource):
        yield (source := source.base)


def _is_structure(place: _Place) -> bool:
    value = place.value
    return isinstance(value, Module) or (place.key in _REGISTRIES and type(value) is dict)


def _is_literal(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_literal, value))
    return value is None or type(value) in (bool, int, float, str, torch.dtype)


def _same(found: Any, expected: Any) -> bool:
    literals = _is_literal(found) and _is_literal(expected)
    return found is expected or (literals and repr(found) == repr(expected))
