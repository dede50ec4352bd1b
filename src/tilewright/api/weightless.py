"""Code that is compiled once, and then bound to any weights of the same types."""

import json
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tilewright import mlir
from tilewright.api.build import Build, options_of
from tilewright.api.request import Request
from tilewright.api.sources import Format, Source
from tilewright.codegen.driver.entry import parameters_of
from tilewright.ir.core import Module
from tilewright.runtime.artifact import Artifact
from tilewright.runtime.cache import Cache
from tilewright.runtime.memory import Array
from tilewright.runtime.model import Model
from tilewright.transforms.prepare import PREPARE

_NAMES, _PREPARES = "weights:names", "weights:prepares"


class Weightless:
    """The cache keeps the code alone, under a key that the weights' values have no part in."""

    def __init__(self, module: Module, precision: str = "highest", cache: bool = True) -> None:
        text = mlir.print_module(module).encode(errors="surrogatepass")
        request = Request(
            Source(Format.MLIR, "<weightless>", text), precision=precision, cache=cache
        )
        build = Build(module, options_of(request))
        self._main = Model(_code(build, request, "main"))
        prepares = json.loads(self._main.artifact.metadata[_PREPARES])
        self._prepare = Model(_code(build, request, PREPARE)) if prepares else None
        self.packed = _names(self._prepare) if self._prepare else []
        """The weights that `bind` derives others from."""
        self.in_place = _names(self._main)
        """The weights that the model reads, those that `prepare` makes included."""

    def bind(self, weights: Mapping[str, Array], threads: int | None = None) -> Model:
        """The arrays must be contiguous. This runs `prepare`, and compiles nothing."""
        if self._prepare:
            prepare = self._prepare.with_weights([weights[name] for name in self.packed], threads)
            names = (spec.name for spec in prepare.outputs)
            weights = {**weights, **dict(zip(names, prepare.run(()), strict=True))}
        table = [np.require(weights[name], requirements=["C", "A"]) for name in self.in_place]
        return self._main.with_weights(table, threads)


def _code(build: Build, request: Request, entry: str) -> Artifact:
    request = replace(request, function=entry)
    if artifact := request.fetch():
        return artifact
    prepares = any(function.name == PREPARE for function in build.scheduled.functions)
    build = build.prepare if entry == PREPARE else build
    names = [op.name for op in parameters_of(build.scheduled["main"]).values()]
    artifact = replace(
        build.bare, metadata={_NAMES: json.dumps(names), _PREPARES: json.dumps(prepares)}
    )
    if request.key:
        Cache.from_environment().store(request.key, artifact)
    return artifact


def _names(model: Model) -> list[str]:
    return list(json.loads(model.artifact.metadata[_NAMES]))
