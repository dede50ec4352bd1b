"""Turns a model into a module with one function, `main`."""

import json
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx

from tilewright.errors import UnsupportedError
from tilewright.frontends.library.dtypes import DType, element_of, is_unsigned
from tilewright.frontends.library.sizes import BroadcastBuilder
from tilewright.frontends.library.tensor import Tensor
from tilewright.frontends.onnx.facts import Facts
from tilewright.frontends.onnx.graph import read_initializers, run_graph
from tilewright.frontends.onnx.limits import check_model
from tilewright.frontends.onnx.loading import Source, TensorReader, dtype_of, load_model
from tilewright.frontends.onnx.protos import functions_of, opsets_of
from tilewright.frontends.onnx.scope import Context, Scope
from tilewright.frontends.onnx.signature import (
    NeedsInputs,
    Shapes,
    declare,
    declared_inputs,
    input_shapes,
)
from tilewright.frontends.onnx.support import check_support
from tilewright.ir.core import Function, Module, Port, Value
from tilewright.ir.rewrite import prune
from tilewright.ir.types import Array, TensorType

# Each import after the first only tidies sizes, so stopping early costs speed and nothing else.
_MOST_IMPORTS = 4


def import_onnx(
    source: Source,
    shapes: Shapes | None = None,
    values: Mapping[str, Any] | None = None,
    overridden: Collection[str] = (),
) -> Module:
    """`shapes` fixes sizes, by input or by symbol. `values` answers a `NeedsInputs`.

    An input that has an initializer is a weight, unless it is named in `overridden`.
    """
    model, reader = load_model(source), TensorReader(source)
    visits = check_model(model)
    check_support(model)
    inputs = declared_inputs(model.graph, overridden)
    outputs = tuple(declare(info, "output") for info in model.graph.output)
    dtypes = {x.name: np.dtype(x.dtype) for x in inputs}
    given = {name: np.asarray(x, dtypes[name]) for name, x in (values or {}).items()}
    fixed = {**(shapes or {}), **{name: x.shape for name, x in given.items()}}
    try:
        facts = Facts(input_shapes(inputs, fixed))
        weights = read_initializers(reader, model.graph)
        weights = {name: x for name, x in weights.items() if name not in overridden} | given
        for _ in range(_MOST_IMPORTS):
            arguments = {
                Value(TensorType(shape, element_of(dtype))): name
                for (name, dtype), shape in zip(dtypes.items(), facts.input_shapes(), strict=True)
            }
            context = Context(
                reader, functions_of(model), arguments, run_graph, iter(range(visits))
            )
            function = _import_main(model, context, facts, dtypes, weights)
            if not facts.learn(function.body):
                break
    except NeedsInputs as request:
        request.inputs, request.outputs = inputs, outputs
        raise
    files = json.dumps([str(path) for path in reader.files])
    return Module((function,), metadata_of(model) | {"external_data": files})


def _import_main(
    model: onnx.ModelProto,
    context: Context,
    facts: Facts,
    dtypes: Mapping[str, DType],
    weights: Mapping[str, Array],
) -> Function:
    builder = BroadcastBuilder((), facts.broadcasts())
    facts.emit_checks(builder)
    inputs = [
        Tensor(builder, value, dtypes[name]).reshape(map(facts.resolve, value.shape))
        for value, name in context.inputs.items()
        if name not in weights
    ]
    ports = tuple(Port(name, is_unsigned(dtype)) for name, dtype in dtypes.items())
    results = run_graph(Scope(context, builder, opsets_of(model)), model.graph, inputs, weights)
    outputs = []
    for info, result in zip(model.graph.output, results, strict=True):
        if not isinstance(result, Tensor):
            raise UnsupportedError(f"output {info.name!r} is not a tensor")
        outputs.append((Port(info.name, result.unsigned), result.value))
    body = prune(builder.finish(context.inputs, (value for _, value in outputs)))
    return Function("main", body, ports, tuple(port for port, _ in outputs))


def metadata_of(model: onnx.ModelProto) -> dict[str, str]:
    graph = model.graph
    # Before version 4 of the format, every initializer had to be listed as an input.
    listed = {info.name for info in graph.input} if model.ir_version >= 4 else set()
    overridable = [
        (t.name, dtype_of(t.data_type).name, list(t.dims))
        for t in graph.initializer
        if t.name in listed
    ]
    size_names = {
        info.name: [dim.dim_param or None for dim in info.type.tensor_type.shape.dim]
        for info in (*graph.input, *graph.output)
    }
    return {
        "overridable": json.dumps(overridable),
        "size_names": json.dumps(size_names),
        "producer_name": model.producer_name,
        "graph_name": model.graph.name,
        "graph_description": model.graph.doc_string,
        "description": model.doc_string,
        "domain": model.domain,
        "version": str(model.model_version),
        **{f"onnx:{entry.key}": entry.value for entry in model.metadata_props},
    }
