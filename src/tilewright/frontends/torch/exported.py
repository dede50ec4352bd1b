"""Imports an `ExportedProgram`, whose weights become parameters."""

import warnings
from typing import Any

import numpy as np
import sympy
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from tilewright.errors import UnsupportedError
from tilewright.frontends.library.creation import constant
from tilewright.frontends.library.sizes import require_at_most
from tilewright.frontends.library.tensor import Tensor, index
from tilewright.frontends.torch.decompositions import decompositions
from tilewright.frontends.torch.importer import Importer, is_number, name_of
from tilewright.frontends.torch.metadata import (
    SYMBOLIC,
    as_array,
    dtype_of,
    example,
    expression,
    to_dim,
)
from tilewright.ir.core import Module
from tilewright.ir.dims import Expr

_RESTATEMENTS = ("aten._assert_tensor_metadata", "aten.sym_constrain_range")
"""Ops that say again what the types and the range constraints say."""
_ASSERT = torch.ops.aten._assert_scalar.default
_RELATIONS = {"==": "eq", "!=": "ne", "<": "slt", "<=": "sle", ">": "sgt", ">=": "sge"}


def import_exported(program: torch.export.ExportedProgram) -> Module:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = program.run_decompositions(decompositions())
    signature, importer = program.graph_signature, Importer(guarded=False)
    if changed := [
        str(s.target) for s in signature.output_specs if s.kind != OutputKind.USER_OUTPUT
    ]:
        raise UnsupportedError(
            f"the program changes {', '.join(changed)}, but a compiled model keeps no state: "
            'export it in eval mode, or use torch.compile(backend="tilewright")'
        )
    stored, inputs = {**program.state_dict, **program.constants}, []
    for node, spec in zip(
        program.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True
    ):
        if spec.kind == InputKind.USER_INPUT:
            # Exporting has specialised the program to any other argument.
            inputs += [(node, None)] * isinstance(example(node), (torch.Tensor, *SYMBOLIC))
        elif node.users and isinstance(weight := stored.get(spec.target or ""), torch.Tensor):
            dtype_of(weight)
            importer.items[node] = constant(importer.builder, as_array(weight), str(spec.target))
    importer.take(inputs)
    _check_ranges(importer, program.range_constraints)
    for node in program.graph.find_nodes(op="call_function", target=_ASSERT):
        _check_assertion(importer, node)
    importer.run(node for node in program.graph.nodes if _is_work(node))
    if importer.refused:
        first = {reason: node.name for node, reason in reversed(importer.refused.items())}
        listed = ", ".join(f"{reason} at {name}" for reason, name in reversed(first.items()))
        raise UnsupportedError(f"unsupported PyTorch ops: {listed}")
    results: Any = program.graph.output_node().args[0]
    results = [importer.value(x) if isinstance(x, Node) else x for x in results if x is not None]
    return importer.finish([(_as_tensor(importer, x), f"output{i}") for i, x in enumerate(results)])


def _is_work(node: Node) -> bool:
    if node.op != "call_function" or name_of(node).startswith(_RESTATEMENTS):
        return False
    if node.target is _ASSERT:
        return False
    return not is_number(node) or name_of(node) == "aten._local_scalar_dense.default"


def _check_ranges(importer: Importer, ranges: Any) -> None:
    """Tracing takes a size to be 2 or more, but does not hold the program to that."""
    for expr, size in importer.sizes.items():
        if (bounds := ranges.get(expr)) is not None:
            message = f"the program is exported for {size} from {bounds.lower} to {bounds.upper}"
            if bounds.lower > 2:
                require_at_most(importer.builder, int(bounds.lower), size, message)
            if bounds.upper < 2**62:
                require_at_most(importer.builder, size, int(bounds.upper), message)


def _check_assertion(importer: Importer, node: Node) -> None:
    holds, message = node.args
    relation = expression(example(holds) if isinstance(holds, Node) else holds)
    if relation == sympy.true:
        return
    try:
        predicate = _RELATIONS[relation.rel_op]
        left, right = (to_dim(side, importer.sizes) for side in relation.args)
        importer.builder.require(predicate, left, right, str(message))
    except (AttributeError, UnsupportedError):
        importer.refused[node] = f"{name_of(node)} ({relation})"


def _as_tensor(importer: Importer, item: Any) -> Tensor:
    if isinstance(item, Expr):
        number = index(importer.builder, item)
        return number.with_value(importer.builder.fill((), number.value))
    return item if isinstance(item, Tensor) else constant(importer.builder, np.asarray(item))
