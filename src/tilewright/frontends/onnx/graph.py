"""Imports the nodes of a graph in order, each by its rule or by expanding its function."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from tilewright.errors import Error, ParseError, UnsupportedError
from tilewright.frontends.library.tensor import Tensor
from tilewright.frontends.onnx import limits, schemas
from tilewright.frontends.onnx.loading import TensorReader
from tilewright.frontends.onnx.node import Node
from tilewright.frontends.onnx.protos import callee_of, domain_of, label, opsets_of, subgraphs, walk
from tilewright.frontends.onnx.rules import RULES, random
from tilewright.frontends.onnx.scope import Item, Scope
from tilewright.ir.core import Location
from tilewright.ir.types import Array

_LARGEST_COMPARED = 256
Attributes = dict[str, onnx.AttributeProto]


def read_initializers(reader: TensorReader, graph: onnx.GraphProto) -> dict[str, Array]:
    dense = {tensor.name: reader.read(tensor) for tensor in graph.initializer}
    return dense | {tensor.values.name: reader.read(tensor) for tensor in graph.sparse_initializer}


def run_graph(
    scope: Scope,
    graph: onnx.GraphProto,
    inputs: Sequence[Item],
    weights: Mapping[str, Array] | None = None,
) -> list[Item]:
    weights = read_initializers(scope.context.reader, graph) if weights is None else weights
    names = [info.name for info in graph.input if info.name not in weights]
    if len(names) != len(inputs):
        raise ParseError(f"graph {graph.name!r} takes {len(names)} inputs, not {len(inputs)}")
    scope.names.update(zip(names, inputs, strict=True))
    scope.names.update((name, scope.constant(array, name)) for name, array in weights.items())
    _run_nodes(scope, graph.node, named=True)
    return [scope.lookup(info.name) for info in graph.output]


def _in_order(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """As written, but each after its producers: graph optimisers do not always sort their nodes."""
    producers = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    started: set[int] = set()
    pending = [(i, False) for i in reversed(range(len(nodes)))]
    while pending:
        i, ready = pending.pop()
        if ready:
            yield nodes[i]
        elif i not in started:
            started.add(i)
            pending.append((i, True))
            pending += ((producers[x], False) for x in _reads(nodes[i]) if x in producers)


def _reads(node: onnx.NodeProto) -> list[str]:
    inner = list(walk([node]))[1:]
    graphs = [graph for n in (node, *inner) for graph in subgraphs(n)]
    local = {name for n in inner for name in n.output} | {x.name for g in graphs for x in g.input}
    used = [*(name for n in inner for name in n.input), *(x.name for g in graphs for x in g.output)]
    return [*node.input, *(name for name in used if name not in local)]


def _run_nodes(scope: Scope, nodes: Sequence[onnx.NodeProto], named: bool) -> None:
    """The nodes of a standard function are not `named`: users know only the op that it defines."""
    outer = scope.builder.origin
    for proto in _in_order(nodes):
        if named:
            scope.builder.origin = (Location(label(proto)),)
            if next(scope.context.visits, None) is None:
                raise UnsupportedError("loops repeat their nodes too often to be imported")
        try:
            inputs = [scope.lookup(name) if name else None for name in proto.input]
            outputs = _run_once(scope, proto, inputs)
        except Error as error:
            if named:
                error.args = (f"node {label(proto)!r} ({proto.op_type}): {error}",)
            raise
        if any(proto.output[len(outputs) :]):
            raise UnsupportedError(f"node {label(proto)!r}: output {len(outputs)} is not supported")
        scope.names.update(zip(proto.output, outputs, strict=False))
    scope.builder.origin = outer


def _run_once(scope: Scope, proto: onnx.NodeProto, inputs: list[Item]) -> Sequence[Item]:
    """Traced models repeat their nodes, and each repeat of a NonZero would have its own symbol."""
    key = _identity(scope, proto, inputs)
    if key is None or key not in scope.computed:
        outputs = [_admitted(scope, item) for item in _run_node(scope, proto, inputs)]
        if key is None:
            return outputs
        scope.computed[key] = outputs
    return scope.computed[key]


def _identity(scope: Scope, proto: onnx.NodeProto, inputs: list[Item]) -> tuple[Any, ...] | None:
    """What decides the node's outputs, or None if that is not quickly told."""
    domain, op, _ = callee = callee_of(proto)
    if op not in RULES.get(domain, ()) or op in random.RULES or callee in scope.context.functions:
        return None
    if any(isinstance(x, list) for x in inputs) or any(
        a.ref_attr_name or a.type == a.GRAPH or a.ByteSize() > _LARGEST_COMPARED
        for a in proto.attribute
    ):
        return None
    return (
        callee,
        scope.opsets.get(domain),
        tuple((type(x), x.value, x.dtype) if isinstance(x, Tensor) else None for x in inputs),
        tuple(attribute.SerializeToString() for attribute in proto.attribute),
        tuple(map(bool, proto.output)),
    )


def _admitted(scope: Scope, item: Item) -> Item:
    """A node's output, within the limits."""
    if isinstance(item, list):
        limits.require_within(len(item), limits.LONGEST_SEQUENCE, "the length of a sequence")
    if not isinstance(item, Tensor):
        return item
    limits.check_shape(item.shape)
    shape = tuple(map(scope.shortened, item.shape))
    return item if shape == item.shape else item.reshape(shape)


def _run_node(scope: Scope, proto: onnx.NodeProto, inputs: list[Item]) -> Sequence[Item]:
    domain, op = domain_of(proto), proto.op_type
    attributes = _attributes(scope, proto)
    rule = RULES.get(domain, {}).get(op)
    function = scope.context.functions.get(callee_of(proto))
    if function is not None:
        return _call(scope, function, inputs, attributes, named=True)
    version = scope.opsets.get(domain, 1)
    if schema := schemas.find_schema(domain, op, version):
        schemas.check_node(proto, schema, inputs)
        attributes = {default.name: default for default in schemas.defaults(schema)} | attributes
        for name, position in schemas.promoted_attributes(schema).items():
            if name in attributes:
                inputs += [None] * (position + 1 - len(inputs))
                inputs[position] = _as_input(scope, attributes.pop(name), inputs[0])
    try:
        if rule is not None:
            values = {name: _value(scope, attribute) for name, attribute in attributes.items()}
            outputs = rule(Node(scope, op, version, inputs, values, proto.output))
            return outputs if isinstance(outputs, tuple) else (outputs,)
        defining = schema and schemas.defining_schema(schema)
        if not defining:
            raise UnsupportedError(f"{op} is not supported")
        attributes = {default.name: default for default in schemas.defaults(defining)} | attributes
        body = schemas.function_body(defining, list(attributes.values()), inputs, proto.output)
        return _call(scope, body, inputs, attributes, named=False)
    except (IndexError, ValueError, OverflowError, ZeroDivisionError) as error:
        # Rules unpack shapes and lists of attributes by the lengths that the standard gives them.
        shapes = [list(x.shape) for x in inputs if isinstance(x, Tensor)]
        raise ParseError(f"its attributes do not fit inputs of shapes {shapes}") from error
    except (TypeError, AttributeError) as error:
        if schema is not None:
            raise
        # Nothing has checked the attributes of an op that the onnx package does not know.
        raise ParseError("an attribute or an input is missing, or has the wrong type") from error


def _attributes(scope: Scope, proto: onnx.NodeProto) -> Attributes:
    """The node's attributes, with those that refer to the enclosing call's filled in."""
    found = {}
    for attribute in proto.attribute:
        if not attribute.ref_attr_name:
            found[attribute.name] = attribute
        elif attribute.ref_attr_name in scope.arguments:
            found[attribute.name] = copy = onnx.AttributeProto()
            copy.CopyFrom(scope.arguments[attribute.ref_attr_name])
            copy.name = attribute.name
    return found


def _value(scope: Scope, attribute: onnx.AttributeProto) -> Any:
    match value := helper.get_attribute_value(attribute):
        case bytes():
            return value.decode(errors="replace")
        case [bytes(), *_]:
            return [text.decode(errors="replace") for text in value]
        case onnx.TensorProto() | onnx.SparseTensorProto():
            return scope.context.reader.read(value)
    return value


def _as_input(scope: Scope, attribute: onnx.AttributeProto, data: Item) -> Tensor:
    if attribute.type == attribute.FLOAT and isinstance(data, Tensor):
        return scope.constant(np.array(attribute.f, np.float32)).astype(data.dtype)
    dtype = np.float32 if attribute.type == attribute.FLOATS else np.int64
    return scope.constant(np.array(helper.get_attribute_value(attribute), dtype))


def _call(
    scope: Scope,
    function: onnx.FunctionProto,
    inputs: Sequence[Item],
    attributes: Attributes,
    named: bool,
) -> list[Item]:
    if len(inputs) > len(function.input):
        raise ParseError(f"function {function.name!r} takes only {len(function.input)} inputs")
    names = {name: inputs[i] if i < len(inputs) else None for i, name in enumerate(function.input)}
    inner = replace(
        scope,
        opsets={**scope.opsets, **opsets_of(function)},
        names=ChainMap(names),
        arguments={default.name: default for default in function.attribute_proto} | attributes,
    )
    _run_nodes(inner, function.node, named)
    # A standard body leaves out the optional outputs that the node does not ask for.
    return [inner.lookup(x) if named or x in inner.names else None for x in function.output]
