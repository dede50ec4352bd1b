"""Models in which a rank or an axis depends on an input, and which so compile when called."""

import os
import sys
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from tilewright.api.build import build_artifact
from tilewright.api.request import Request
from tilewright.api.sources import Source
from tilewright.errors import UnsupportedError
from tilewright.runtime.inputs import as_array, in_order
from tilewright.runtime.memory import Array
from tilewright.runtime.model import Model
from tilewright.runtime.signature import TensorSpec

MAX_VARIANTS = 64
"""How many specialisations stay loaded. The oldest makes way, and remains in the cache."""


def compile_or_defer(request: Request, threads: int | None) -> Model:
    try:
        return Model(build_artifact(request, threads), threads)
    except UnsupportedError as error:
        if not _asks_for_inputs(error):
            raise
        return SpecializingModel(request, error, threads)


class SpecializingModel(Model):
    """Compiles a variant for each combination of the values and shapes that the importer needs."""

    _variants: dict[Hashable, Model]

    def __init__(self, request: Request, needs: Any, threads: int | None) -> None:
        self._request = replace(request, source=_snapshot(request.source), observe=None)
        self._reason = str(needs)
        self._inputs, self._outputs = (
            [TensorSpec(*x) for x in xs] for xs in (needs.inputs, needs.outputs)
        )
        self._names = [spec.name for spec in self._inputs]
        self._valued, self._shaped = frozenset(needs.values), frozenset(needs.shapes)
        self.threads = threads

    @property
    def inputs(self) -> list[TensorSpec]:
        return list(self._inputs)

    @property
    def outputs(self) -> list[TensorSpec]:
        return list(self._outputs)

    @property
    def metadata(self) -> dict[str, str]:
        from tilewright.frontends.onnx.loading import load_model
        from tilewright.frontends.onnx.model import metadata_of

        return metadata_of(load_model(self._request.source.content))

    def specialize(self, inputs: Sequence[Any]) -> Model:
        """The ordinary model that serves these inputs."""
        arrays = dict(zip(self._names, map(as_array, self._inputs, inputs), strict=True))
        while True:
            values = {name: arrays[name].copy() for name in sorted(self._valued)}
            shapes = {name: arrays[name].shape for name in sorted(self._shaped)}
            key = *((name, x.shape, x.tobytes()) for name, x in values.items()), *shapes.items()
            if (model := self._variants.get(key)) is not None:
                return model
            fixed = {**self._request.fixed_shapes(), **shapes}
            request = replace(self._request, shapes=fixed, values=values)
            try:
                artifact = request.fetch() or build_artifact(request, self._threads)
            except UnsupportedError as error:
                self._learn(error, values, shapes)
                continue
            model = Model(artifact, self._threads)
            self._variants = dict([*self._variants.items(), (key, model)][-MAX_VARIANTS:])
            return model

    def save(self, path: str | os.PathLike[str]) -> NoReturn:
        self._refuse()

    @property
    def artifact(self) -> NoReturn:  # type: ignore[override]
        self._refuse()

    def __reduce__(self) -> tuple[Any, ...]:
        source = self._request.source
        if source.path is not None:
            import onnx

            source = replace(source, content=onnx.load(source.path, "protobuf").SerializeToString())
        return compile_or_defer, (replace(self._request, source=source), self._chosen_threads)

    def link(self) -> NoReturn:
        self._refuse()

    def _forget_calls(self) -> None:
        super()._forget_calls()
        self._variants = {}

    def _run(self, arrays: tuple[Any, ...]) -> list[Array]:
        arrays = in_order(self._inputs, arrays)
        return self.specialize(arrays).run(arrays)

    def _learn(self, error: Any, values: dict[str, Array], shapes: dict[str, Any]) -> None:
        """Note what else the importer asks for. If that is nothing, the error stands."""
        if not _asks_for_inputs(error):
            raise error
        if set(error.values) <= values.keys() and set(error.shapes) <= shapes.keys():
            raise error
        self._valued, self._shaped = self._valued | {*error.values}, self._shaped | {*error.shapes}

    def _refuse(self) -> NoReturn:
        raise UnsupportedError(
            f"this model compiles only when it is called, because {self._reason}; "
            "`specialize(inputs)` gives one that is compiled for those inputs"
        )


def _asks_for_inputs(error: UnsupportedError) -> bool:
    frontend = sys.modules.get("tilewright.frontends.onnx")
    return frontend is not None and isinstance(error, frontend.NeedsInputs)


def _snapshot(source: Source) -> Source:
    """The caller may go on to change a `ModelProto`, or to delete a file."""
    if isinstance(source.content, bytes):
        return source
    if source.path is None:
        return replace(source, content=source.content.SerializeToString())
    import onnx

    model = onnx.load(source.path, "protobuf", load_external_data=False)
    # `_get_all_tensors` is the only walk that reaches attributes, subgraphs and functions.
    if any(tensor.external_data for tensor in onnx.external_data_helper._get_all_tensors(model)):
        return source
    return replace(source, content=source.read())
