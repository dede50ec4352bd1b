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


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def walk(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Each node, and the nodes of its subgraphs."""
    pending = [*nodes][::-1]
    while pending:
        yield (node := pending.pop())
        pending += reversed([inner for graph in subgraphs(node) for inner in graph.node])


def callee_of(node: onnx.NodeProto) -> tuple[str, str, str]:
    """The key in `functions_of` that the node would call."""
    return domain_of(node), node.op_type, node.overload


def functions_of(model: onnx.ModelProto) -> dict[tuple[str, str, str], onnx.FunctionProto]:
    return {(domain_of(f), f.name, f.overload): f for f in model.functions}
