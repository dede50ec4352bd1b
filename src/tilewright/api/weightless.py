"""Code that is compiled once, and then bound to any weights of the same types."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from tilewright import mlir, pipeline
from tilewright.api.build import Build, options_of
from tilewright.api.request import Request
from tilewright.api.sources import Format, Source, open_source
from tilewright.codegen.driver.entry import parameters_of
from tilewright.ir.core import Module
from tilewright.runtime import abi
from tilewright.runtime.cache import Cache
from tilewright.runtime.memory import Array, Block
from tilewright.runtime.model import Model
from tilewright.runtime.signature import TensorSpec
from tilewright.transforms.prepare import PREPARE

_NAMES = "weights:names"


class Weightless:
    """The cache keeps the code alone, under a key that the weights' values have no part in."""

    def __init__(
        self, module: Module, precision: str = "highest", cache: bool = True, fixed: bool = False
    ) -> None:
        """`fixed` promises that the module's own weights are the only ones to be bound."""
        # Whether a scale may move into weights depends on their values. If those are fixed, the
        # key is taken after that is decided.
        disabled = frozenset(() if fixed else ["fold-scales"])
        request = Request(open_source(module), precision=precision, cache=cache, disabled=disabled)
        options = options_of(request)
        module = pipeline.lower(module, options, stop="simplify") if fixed else module
        text = mlir.print_module(module).encode(errors="surrogatepass")
        self._request = replace(request, source=Source(Format.MLIR, "<weightless>", text))
        self._entries: dict[str, Model | Build] = {}
        """A build holds the first weights, so it stays only until its code is there."""
        main = self._request.fetch()
        self._names = json.loads(main.metadata[_NAMES]) if main else {}
        found = {name: main if name == "main" else self._for(name).fetch() for name in self._names}
        if found and all(found.values()):
            self._entries = {name: Model(code) for name, code in found.items() if code}
        else:
            self._start(Build(module, options))
        self.packed: list[str] = self._names.get(PREPARE, [])
        """The weights that `bind` derives others from."""
        self.in_place: list[str] = self._names["main"]
        """The weights that the model reads, those that `prepare` makes included."""

    def bind(self, weights: Mapping[str, Array], threads: int | None = None) -> Model:
        """Runs `prepare`. The arrays are contiguous, and are never copied, even if unaligned."""
        if PREPARE in self._names:
            prepare = self._model(PREPARE).with_weights(
                [weights[name] for name in self.packed], threads
            )
            places = _side_by_side(prepare.outputs)
            prepare.run_into(list(places.values()))
            weights = {**weights, **places}
        return self._model("main").with_weights([weights[name] for name in self.in_place], threads)

    def _for(self, entry: str) -> Request:
        return self._request if entry == "main" else replace(self._request, function=entry)

    def _start(self, build: Build) -> None:
        """LLVM compiles `prepare` while Python lowers `main`, and `main` while `prepare` runs."""
        functions = build.scheduled.functions
        self._names = {f.name: [op.name for op in parameters_of(f).values()] for f in functions}
        builds = {PREPARE: build.prepare} if PREPARE in self._names else {}
        for name, entry in {**builds, "main": build}.items():
            self._entries[name], _ = entry, entry._code

    def _model(self, name: str) -> Model:
        if isinstance(entry := self._entries[name], Build):
            artifact = replace(entry.bare, metadata={_NAMES: json.dumps(self._names)})
            if key := self._for(name).key:
                Cache.from_environment().store(key, artifact)
            entry = self._entries[name] = Model(artifact)
        return entry


def _side_by_side(specs: Sequence[TensorSpec]) -> dict[str, Array]:
    """The bytes of each tensor, in one block: many small ones would not lie on huge pages."""
    sizes = [math.prod(map(int, spec.shape)) * spec.dtype.itemsize for spec in specs]
    *offsets, total = accumulate((n + -n % abi.ALIGNMENT for n in sizes), initial=0)
    image = Block(total).array((total,), np.dtype(np.uint8))
    return {s.name: image[i : i + n] for s, i, n in zip(specs, offsets, sizes, strict=True)}
