"""Small readings of ONNX's messages."""

from collections.abc import Iterable, Iterator

import onnx


def domain_of(proto: onnx.NodeProto | onnx.OperatorSetIdProto | onnx.FunctionProto) -> str:
    return "" if proto.domain == "ai.onnx" else str(proto.domain)


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in owner.opset_import}


def label(proto: onnx.NodeProto) -> str:
    """A node's name, or failing that its first output's."""
    return str(proto.name or next(filter(None, proto.output), proto.op_type))


def walk(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Each node, and the nodes of its subgraphs."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from walk(attribute.g.node)


def functions_of(model: onnx.ModelProto) -> dict[tuple[str, str, str], onnx.FunctionProto]:
    return {(domain_of(f), f.name, f.overload): f for f in model.functions}
