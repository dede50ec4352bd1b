"""Turns a model into a module with one function, `main`."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from tilewright.errors import UnsupportedError
from tilewright.frontends.library.dtypes import element_of, is_unsigned
from tilewright.frontends.library.sizes import BroadcastBuilder
from tilewright.frontends.library.tensor import Tensor
from tilewright.frontends.onnx.facts import Facts
from tilewright.frontends.onnx.graph import read_initializers, run_graph
from tilewright.frontends.onnx.loading import Source, TensorReader, load_model
from tilewright.frontends.onnx.scope import Context, Scope
from tilewright.frontends.onnx.signature import (
    NeedsInputs,
    Shapes,
    declare,
    declared_inputs,
    input_shapes,
)
from tilewright.frontends.onnx.support import check_support, domain_of, opsets_of
from tilewright.ir import dims
from tilewright.ir.core import Function, Module, Port, Value
from tilewright.ir.rewrite import prune
from tilewright.ir.types import Array, TensorType

# Each import after the first only tidies sizes, so stopping early costs speed and nothing else.
_MOST_IMPORTS = 4


def import_onnx(
    source: Source, shapes: Shapes | None = None, values: Mapping[str, Any] | None = None
) -> Module:
    """`shapes` fixes sizes, by input or by symbol. `values` answers a `NeedsInputs`."""
    model, reader = load_model(source), TensorReader(source)
    functions = {(domain_of(f), f.name, f.overload): f for f in model.functions}
    check_support(model, functions)
    inputs = declared_inputs(model.graph)
    outputs = tuple(declare(info, "output") for info in model.graph.output)
    given = {
        x.name: np.asarray(values[x.name], x.dtype)
        for x in inputs
        if x.name in (values or {}) and values
    }
    try:
        sizes = input_shapes(inputs, {**(shapes or {}), **{k: x.shape for k, x in given.items()}})
        dtypes = [np.dtype(x.dtype) for x in inputs]
        arguments = [
            Value(TensorType(s, element_of(t))) for s, t in zip(sizes, dtypes, strict=True)
        ]
        ports = [Port(x.name, is_unsigned(t)) for x, t in zip(inputs, dtypes, strict=True)]
        weights = read_initializers(reader, model.graph) | given
        facts = Facts(dims.symbols_of(*(size for shape in sizes for size in shape)))
        names = {argument: port.name for argument, port in zip(arguments, ports, strict=True)}
        for _ in range(_MOST_IMPORTS):
            context = Context(reader, functions, facts, names, run_graph)
            function = _import_main(model, context, ports, weights)
            if not facts.learn(function.body):
                break
    except NeedsInputs as request:
        request.inputs, request.outputs = inputs, outputs
        raise
    files = json.dumps([str(path) for path in reader.files])
    return Module((function,), metadata_of(model) | {"external_data": files})


def _import_main(
    model: onnx.ModelProto, context: Context, ports: Sequence[Port], weights: Mapping[str, Array]
) -> Function:
    builder = BroadcastBuilder((), context.facts.broadcasts())
    context.facts.emit_checks(builder)
    inputs = [
        Tensor(builder, value, value.element.dtype(port.unsigned)).reshape(
            map(context.facts.resolve, value.shape)
        )
        for value, port in zip(context.inputs, ports, strict=True)
        if port.name not in weights
    ]
    results = run_graph(Scope(context, builder, opsets_of(model)), model.graph, inputs, weights)
    outputs = []
    for info, result in zip(model.graph.output, results, strict=True):
        if not isinstance(result, Tensor):
            raise UnsupportedError(f"output {info.name!r} is not a tensor")
        outputs.append((Port(info.name, result.unsigned), result.value))
    body = prune(builder.finish(context.inputs, (value for _, value in outputs)))
    return Function("main", body, tuple(ports), tuple(port for port, _ in outputs))


def metadata_of(model: onnx.ModelProto) -> dict[str, str]:
    return {
        "producer_name": model.producer_name,
        "graph_name": model.graph.name,
        "graph_description": model.graph.doc_string,
        "description": model.doc_string,
        "domain": model.domain,
        "version": str(model.model_version),
        **{f"onnx:{entry.key}": entry.value for entry in model.metadata_props},
    }
