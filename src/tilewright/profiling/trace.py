"""Compiles a model, and keeps what a profile needs to know about how that went."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from tilewright import mlir, pipeline
from tilewright.api.build import Build, options_of
from tilewright.api.importing import import_module
from tilewright.api.request import Request
from tilewright.codegen.driver.outline import OUTLINED, kernels_of
from tilewright.codegen.link import assembly
from tilewright.codegen.llvm import emit_llvm
from tilewright.ir.builder import build_block
from tilewright.ir.clone import clone
from tilewright.ir.control import Call
from tilewright.ir.core import Function, Location, Module, Op
from tilewright.ir.fingerprint import fingerprint
from tilewright.ir.rewrite import Remark
from tilewright.runtime import abi
from tilewright.runtime.model import Model

_TIDYING = frozenset({"canonicalize", "cse", "fold-unit-dims"})
_EXPLAINED = pipeline.OPTIONAL - _TIDYING


@dataclass(frozen=True)
class Note:
    transform: str
    declined: str | None = None
    """The reason, if it left the op alone."""


class Trace:
    def __init__(self, request: Request, threads: int | None, explain: bool = False) -> None:
        """To `explain` costs time: each pass's result is compared with the one before."""
        self._request, self._explain = request, explain
        self._remarks: list[Remark] = []
        self._notes: dict[Location, list[Note]] = defaultdict(list)
        self._forms: dict[Location, set[Hashable]] | None = None
        options = options_of(request)
        if explain:
            options = replace(options, remarks=self._remarks)
        self._build = Build(import_module(request), options, self._observe)
        self.model = Model(self._build.artifact(threads=threads), threads)
        self.main = self._build.scheduled["main"]
        self.kernels = kernels_of(self.main)

    def _observe(self, name: str, module: Module) -> None:
        if self._request.observe:
            self._request.observe(name, module)
        if not self._explain or all(f.name != "main" for f in module.functions):
            return
        forms: dict[Location, set[Hashable]] = defaultdict(set)
        for op in module["main"].body.walk():
            for place in op.origin if op.regions else ():
                forms[place].add(hash(fingerprint(op)))
        if name in _EXPLAINED and self._forms is not None:
            for place in (place for place in forms if forms[place] != self._forms.get(place)):
                self._notes[place].append(Note(name))
        for remark in self._remarks:
            for place in remark.origin:
                self._notes[place].append(Note(name, remark.reason))
        self._remarks.clear()
        self._forms = forms

    def notes(self, op: Op) -> dict[Note, list[Location]]:
        """What each transform did, and to which of the kernel's nodes. Those applied come first."""
        places: dict[Note, list[Location]] = defaultdict(list)
        for place in op.origin:
            notes = dict.fromkeys(self._notes[place])
            for note in notes:
                # A node is several ops, and a transform that took one has declined the others.
                if not note.declined or Note(note.transform) not in notes:
                    places[note].append(place)
        return dict(sorted(places.items(), key=lambda item: item[0].declined is not None))

    @cached_property
    def functions(self) -> dict[Op, Function]:
        """The lowered function of each kernel. Equal kernels share one."""
        lowered = self._build.lowered
        stems = tuple(kind.__name__.lower() for kind in OUTLINED)
        by_name = {function.name: function for function in lowered.functions}

        def called(function: Function) -> Iterator[Function]:
            """A long driver calls its kernels through functions that hold parts of it."""
            for op in function.body.walk():
                if isinstance(op, Call):
                    callee = by_name[op.callee]
                    yield from [callee] if op.callee.startswith(stems) else called(callee)

        return dict(zip(self.kernels, called(lowered[abi.RUN]), strict=True))

    def ir(self, op: Op) -> str:
        block = build_block(
            (operand.type for operand in op.operands),
            lambda b, *values: b.append(clone(op, dict(zip(op.operands, values, strict=True)))),
        )
        function = Function(self.functions[op].name, block)
        return mlir.print_module(Module((function,)), locations=False)

    def assembly(self, op: Op) -> str:
        """Its labels and instructions, with those of its parallel tasks."""
        lowered, target = self._build.lowered, self._build.options.target
        functions = tuple(replace(f, public=f is self.functions[op]) for f in lowered.functions)
        text = assembly(emit_llvm(replace(lowered, functions=functions), target), target)
        return "\n".join(x for x in text.splitlines() if x and not x.startswith(("\t.", ".LCPI")))
