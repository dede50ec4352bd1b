"""Finds every op of a model that has neither a rule nor a function body, before any is imported."""

from collections import defaultdict

import onnx
from onnx import defs

from tilewright.errors import UnsupportedError
from tilewright.frontends.onnx.protos import (
    callee_of,
    domain_of,
    functions_of,
    label,
    opsets_of,
    walk,
)
from tilewright.frontends.onnx.rules import RULES
from tilewright.frontends.onnx.schemas import OLDEST_OPSET, defining_schema, find_schema

_NODES_NAMED = 5


def is_supported(domain: str, op: str, opset: int) -> bool:
    schema = find_schema(domain, op, opset)
    if not domain and opset < OLDEST_OPSET:
        # An older model is fine as long as its ops did not change on the way.
        current = find_schema(domain, op, OLDEST_OPSET)
        if not schema or not current or schema.since_version != current.since_version:
            return False
    return op in RULES.get(domain, ()) or bool(schema and defining_schema(schema))


def check_support(model: onnx.ModelProto) -> None:
    functions = functions_of(model)
    opsets = opsets_of(model)
    newest = defs.onnx_opset_version()
    if opsets.get("", newest) > newest:
        raise UnsupportedError(
            f"the model has opset {opsets['']}, and the newest known is {newest}"
        )
    missing: dict[str, list[str]] = defaultdict(list)
    unvisited, pending = dict(functions), [(model.graph.node, opsets)]
    while pending:
        nodes, versions = pending.pop()
        for node in walk(nodes):
            domain, key = domain_of(node), callee_of(node)
            if called := unvisited.pop(key, None):
                pending.append((called.node, opsets | opsets_of(called)))
            elif key not in functions and not is_supported(*key[:2], versions.get(domain, 1)):
                missing[f"{domain}.{node.op_type}".lstrip(".")].append(repr(label(node)))
    if missing:
        lines = (
            f"\n  {ascii(op)[1:-1]}: {', '.join(nodes[:_NODES_NAMED])}"
            + (f" and {len(nodes) - _NODES_NAMED} more" if nodes[_NODES_NAMED:] else "")
            for op, nodes in sorted(missing.items())
        )
        old = f" before opset {OLDEST_OPSET}" * (opsets.get("", newest) < OLDEST_OPSET)
        raise UnsupportedError(f"these ops are not supported{old}:" + "".join(lines))
