"""What the onnx package knows about an op: its versions, its defaults and its function body."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import onnx
from onnx import defs, helper

from tilewright.errors import ParseError
from tilewright.frontends.library.tensor import Tensor
from tilewright.frontends.onnx.scope import Item

OLDEST_OPSET = 7
# Attributes that became inputs under another name.
_RENAMED = {("Pad", "value"): "constant_value", ("TopK", "k"): "K"}


@cache
def find_schema(domain: str, op: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


@cache
def defaults(schema: defs.OpSchema) -> tuple[onnx.AttributeProto, ...]:
    return tuple(a.default_value for a in schema.attributes.values() if a.default_value.type)


@cache
def promoted_attributes(schema: defs.OpSchema) -> dict[str, int]:
    """The attributes that the newest version takes as inputs, with their positions there."""
    op = schema.name
    inputs = [formal.name for formal in defs.get_schema(op, schema.domain).inputs]
    names = {name: _RENAMED.get((op, name), name) for name in schema.attributes}
    return {old: inputs.index(new) for old, new in names.items() if new in inputs}


def check_node(proto: onnx.NodeProto, schema: defs.OpSchema, inputs: Sequence[Item]) -> None:
    """Counts, attribute types and element types. The rules check the shapes."""
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise ParseError(f"{len(inputs)} inputs are too few or too many")
    if not schema.min_output <= len(proto.output) <= schema.max_output:
        raise ParseError(f"{len(proto.output)} outputs are too few or too many")
    formal: dict[str, Any] = schema.attributes
    given = {attribute.name: attribute.type for attribute in proto.attribute}
    for name, type_ in given.items():
        # Bernoulli's own body passes on a seed of the wrong type, and seeds are not used.
        if name in formal and type_ != int(formal[name].type) and name != "seed":
            raise ParseError(f"the attribute {name} must have type {formal[name].type.name}")
        # Runtimes keep their own notes in attributes, under names that start with "_".
        if name not in formal and not name.startswith("_") and schema.name != "LayerNormalization":
            raise ParseError(f"version {schema.since_version} has no attribute {name!r}")
    if missing := [name for name, a in formal.items() if a.required and name not in given]:
        raise ParseError(f"the attribute {missing[0]} is missing")


@cache
def defining_schema(schema: defs.OpSchema) -> defs.OpSchema | None:
    """The first version, from this one on, that the standard defines as a function."""
    for opset in range(schema.since_version, defs.onnx_opset_version() + 1):
        later = find_schema(schema.domain, schema.name, opset)
        if later and (later.has_function or later.has_context_dependent_function):  # type: ignore[attr-defined]
            return later
    return None


def function_body(
    schema: Any,
    attributes: Sequence[onnx.AttributeProto],
    inputs: Sequence[Item],
    outputs: Sequence[str],
) -> onnx.FunctionProto:
    """The newest body that the schema has, made for a node like this."""
    if schema.has_function:
        body = schema.get_function_with_opset_version(max(schema.function_opset_versions))
    else:
        names = ["" if x is None else f"input{i}" for i, x in enumerate(inputs)]
        node = helper.make_node(schema.name, names, outputs, domain=schema.domain)
        node.attribute.extend(attributes)
        body = schema.get_context_dependent_function_with_opset_version(
            max(schema.context_dependent_function_opset_versions),
            node.SerializeToString(),
            [_type_of(x).SerializeToString() for x in inputs],
        )
    if not body:
        raise ParseError("the standard defines no result for these inputs and attributes")
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(body)
    return function


def _type_of(x: Item) -> onnx.TypeProto:
    if not isinstance(x, Tensor):
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else None for size in x.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), shape)
