"""`InferenceSession`, as callers of ONNX Runtime know it."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright import api
from tilewright.api.request import Request
from tilewright.api.sources import open_source
from tilewright.dtypes import dtype_named
from tilewright.errors import Error, InputError, ParseError
from tilewright.onnx import exceptions
from tilewright.onnx.options import PROVIDER, RunOptions, SessionOptions
from tilewright.onnx.values import IOBinding, OrtValue, type_name
from tilewright.runtime.memory import Array

Names = Sequence[str] | None
Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    description: str
    domain: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: object = None,
        **unused: object,
    ) -> None:
        self._source, self._options = path_or_bytes, sess_options or SessionOptions()
        # Some of ONNX Runtime's clients read this private attribute.
        self._model_path = None if isinstance(path_or_bytes, bytes) else path_or_bytes
        self.set_providers(providers)
        self._model = self._compile()
        self._metadata = self._model.metadata
        self._inputs = [spec.name for spec in self._model.inputs]
        self._positions = {spec.name: i for i, spec in enumerate(self._model.outputs)}
        self._overridable = {x.name for x in self.get_overridable_initializers()}
        self._variants = {(frozenset[str](), False): self._model}

    def _compile(self, overridden: frozenset[str] = frozenset(), untied: bool = False) -> api.Model:
        """If `untied`, each dynamic size is a symbol of its own, whatever the file calls it."""
        options, source = self._options, self._source
        if isinstance(source, str | os.PathLike) and not os.path.exists(source):
            raise exceptions.NoSuchFile(f"cannot read {os.fspath(source)}: there is no such file")
        try:
            request = Request(
                open_source(source),
                self._untied_shapes() if untied else self._free_dimensions(),
                fast_math=getattr(options, "fast_math", False),
                precision=getattr(options, "precision", "highest"),
                overridden=overridden,
            )
            return api.compile_request(request, options.intra_op_num_threads or None)
        except Error as error:
            if isinstance(error, ParseError) and not str(error).startswith(("node ", "tensor ")):
                raise exceptions.InvalidProtobuf(*error.args) from None
            raise exceptions.translated(error) from None

    def _untied_shapes(self) -> dict[str, Any]:
        return {
            x.name: [n if isinstance(n, int) else f"{x.name}_{i}" for i, n in enumerate(x.shape)]
            for x in self._model.inputs
            if x.shape
        }

    def _free_dimensions(self) -> dict[str, Any]:
        """One set of options often serves several models, so a name that is unknown is ignored."""
        if not (sizes := getattr(self._options, "free_dimensions", None)):
            return {}
        from tilewright.frontends.onnx.loading import load_model
        from tilewright.frontends.onnx.signature import declared_inputs

        inputs = declared_inputs(load_model(self._source).graph)
        known = {name for x in inputs for name in x.shape or ()}
        return {name: size for name, size in sizes.items() if name in known}

    def run(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """No names, or an empty list, means all outputs."""
        if run_options is not None and run_options.terminate:
            raise exceptions.Fail("the run was not started, since its terminate flag is set")
        if missing := [name for name in self._inputs if name not in input_feed]:
            raise exceptions.MissingInput(f"required inputs {missing} are missing from the feed")
        if unknown := [name for name in output_names or () if name not in self._positions]:
            message = f"{unknown[0]!r} is not one of the outputs {list(self._positions)}"
            raise exceptions.InvalidArgument(message)
        overridden = frozenset(self._overridable.intersection(input_feed))
        feed = {name: x.numpy() if type(x) is OrtValue else x for name, x in input_feed.items()}
        try:
            try:
                results = self._variant(overridden, untied=False).run(feed)
            except InputError:
                if not self._has_namesakes_that_differ(feed):
                    raise
                results = self._variant(overridden, untied=True).run(feed)
        except Error as error:
            raise exceptions.translated(error) from None
        return (
            [results[self._positions[name]] for name in output_names] if output_names else results
        )

    def _variant(self, overridden: frozenset[str], untied: bool) -> api.Model:
        if (overridden, untied) not in self._variants:
            self._variants[overridden, untied] = self._compile(overridden, untied)
        return self._variants[overridden, untied]

    def _has_namesakes_that_differ(self, feed: Mapping[str, Any]) -> bool:
        """ONNX Runtime lets sizes of one name differ, and files that misname them rely on it."""
        found = {
            (name, size)
            for x in self._model.inputs
            for name, size in zip(x.shape or (), getattr(feed[x.name], "shape", ()), strict=False)
            if isinstance(name, str)
        }
        return len(dict(found)) < len(found)

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if not iobinding.places:
            raise exceptions.InvalidArgument("no output is bound")
        iobinding.deliver(self.run(list(iobinding.places), iobinding.inputs, run_options))

    def get_inputs(self) -> list[NodeArg]:
        return self._describe(self._model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return self._describe(self._model.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Feeding some of these compiles the model again, once for each set of names."""
        listed = json.loads(self._metadata.get("overridable", "[]"))
        return [
            NodeArg(name, type_name(dtype_named(dtype)), shape) for name, dtype, shape in listed
        ]

    def _describe(self, specs: Sequence[api.TensorSpec]) -> list[NodeArg]:
        """A dynamic size has the name that the file gives it, or None."""
        declared = json.loads(self._metadata.get("size_names", "{}"))
        described = []
        for spec in specs:
            shape: list[int | str | None] = list(spec.shape or ())
            if len(names := declared.get(spec.name, ())) == len(shape):
                shape = [
                    n if isinstance(n, int) else name for n, name in zip(shape, names, strict=True)
                ]
            described.append(NodeArg(spec.name, type_name(spec.dtype), shape))
        return described

    def get_modelmeta(self) -> ModelMetadata:
        found = self._metadata
        texts = "producer_name graph_name graph_description description domain".split()
        return ModelMetadata(
            **{key: found.get(key, "") for key in texts},
            version=int(found.get("version", 0)),
            custom_metadata_map={k[5:]: text for k, text in found.items() if k.startswith("onnx:")},
        )

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(self, providers: Providers = None, provider_options: object = None) -> None:
        names = [entry if isinstance(entry, str) else entry[0] for entry in providers or ()]
        if others := [name for name in names if name != PROVIDER]:
            warnings.warn(f"{others} are not available; the model runs on the CPU", stacklevel=3)

    def end_profiling(self) -> str:
        """No file is written: `tilewright profile` times a model's kernels."""
        return ""

    def disable_fallback(self) -> None:
        """There is no other provider to fall back to."""

    enable_fallback = disable_fallback
