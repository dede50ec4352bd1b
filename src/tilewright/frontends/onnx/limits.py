"""Bounds that keep the time and memory of an import in proportion to the file."""

import math
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

import onnx

from tilewright.errors import ParseError, UnsupportedError
from tilewright.frontends.onnx.protos import callee_of, functions_of, subgraphs, walk
from tilewright.ir.dims import Dim

DEEPEST = 32
"""Subgraphs and function calls together."""
HIGHEST_RANK = 32
MOST_ELEMENTS = 2**60
MOST_SPARSE_ELEMENTS = 2**28
LONGEST_SEQUENCE = 4096
LONGEST_SHAPE = 2**16
"""A tensor whose elements are sizes, such as the parts of a Split."""
MOST_ADDED_NODES = 1_000_000
"""By writing out the calls of functions."""

_SPARE_VISITS = 20_000
_VISITS_PER_NODE = 16


def require_within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise UnsupportedError(f"{what} is {count:,}, and the limit is {limit:,}")


def check_shape(shape: Sequence[Dim]) -> None:
    require_within(len(shape), HIGHEST_RANK, "the rank")
    count = math.prod(size for size in shape if isinstance(size, int) and size)
    require_within(count, MOST_ELEMENTS, "the number of elements")


def check_model(model: onnx.ModelProto) -> int:
    """How many nodes an import may visit. It repeats a loop's body to unroll or retype it."""
    functions = functions_of(model)
    bodies = {key: list(walk(function.node)) for key, function in functions.items()}
    calls = {key: functions.keys() & map(callee_of, nodes) for key, nodes in bodies.items()}
    extents: dict[tuple[str, str, str], tuple[int, int]] = {}

    def extent(nodes: Iterable[onnx.NodeProto], level: int) -> tuple[int, int]:
        """The number of nodes with calls written out, and the deepest level that they reach."""
        require_within(level, DEEPEST, "the nesting of subgraphs and functions")
        count, deepest = 0, level
        for node in nodes:
            inner = [extent(graph.node, level + 1) for graph in subgraphs(node)]
            if called := extents.get(callee_of(node)):
                inner.append((called[0], level + 1 + called[1]))
            count += 1 + sum(size for size, _ in inner)
            deepest = max([deepest, *(depth for _, depth in inner)])
        require_within(deepest, DEEPEST, "the nesting of subgraphs and functions")
        return count, deepest

    try:
        for key in TopologicalSorter(calls).static_order():
            extents[key] = extent(functions[key].node, 0)
    except CycleError as error:
        raise ParseError(f"function {error.args[1][0][1]!r} calls itself") from None
    count, _ = extent(model.graph.node, 0)
    nodes = [*walk(model.graph.node), *(node for body in bodies.values() for node in body)]
    require_within(count - len(nodes), MOST_ADDED_NODES, "the number of nodes that calls add")
    _check_sparse(model.graph, nodes)
    return _SPARE_VISITS + _VISITS_PER_NODE * count


def _check_sparse(main: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> None:
    graphs = [main, *(graph for node in nodes for graph in subgraphs(node))]
    tensors = [tensor for graph in graphs for tensor in graph.sparse_initializer]
    tensors += (a.sparse_tensor for n in nodes for a in n.attribute if a.HasField("sparse_tensor"))
    count = sum(abs(math.prod(tensor.dims[:HIGHEST_RANK])) for tensor in tensors)
    require_within(count, MOST_SPARSE_ELEMENTS, "the number of elements in sparse tensors")
