"""Steps for ONNX's ops that hold graphs."""

import numpy as np
from onnx import helper, numpy_helper

from tests.fuzz.drafting import need
from tests.fuzz.graph import CHOICE
from tests.fuzz.onnx.graph import declared
from tests.fuzz.onnx.movements import RANKS, an_axis


def control_flow(d):
    x = d.tensor(["float32", "int64", "int32"], RANKS, CHOICE)
    tag = f"in{len(d.nodes)}_"

    def body(inputs, *nodes):
        """Each input is a name, a type and a rank; each node is an op, a result and operands."""
        return helper.make_graph(
            [
                helper.make_node(op, [tag + n for n in operands], [tag + name], **attributes)
                for op, name, operands, attributes in nodes
            ],
            tag,
            [declared(tag + name, dtype, [None] * rank) for name, dtype, rank in inputs],
            [helper.make_empty_tensor_value_info(tag + node[1]) for node in nodes],
        )

    combine = d.one_of("Add", "Sub", "Max")
    match d.one_of("If", "Loop", "Scan"):
        case "If":
            values = [d.data([d.static_size()], x.dtype, "plain") for _ in range(2)]
            first, second = (
                body([], ("Constant", name, "", {"value": numpy_helper.from_array(value)}))
                for name, value in zip("ab", values, strict=True)
            )
            need(d.opset >= 11)
            return d.op("If", d.operand((), "bool"), then_branch=first, else_branch=second)
        case "Loop":
            grows = d.opset >= 11 and d.chance(0.3)
            step = ("Concat", "y", "xx", {"axis": d.axis(x)}) if grows else (combine, "y", "xx", {})
            inputs = [("i", "int64", 0), ("c", "bool", 0), ("x", x.dtype, x.rank)]
            graph = body(inputs, ("Identity", "d", "c", {}), step, ("Neg", "z", "i", {}))
            trips, go = d.between(0, 4, ()), d.given(np.array(d.chance(0.9)), d.chance(0.5))
            return d.op("Loop", trips, go, x, body=graph, outputs=2)
    need(d.opset >= 9 and 0 not in x.least)
    axis = an_axis(d, x)
    state = d.operand([n for i, n in enumerate(x.shape) if i != axis % x.rank], x.dtype, CHOICE)
    inputs = [(name, x.dtype, x.rank - 1) for name in "sx"]
    return d.op(
        "Scan",
        state,
        x,
        body=body(inputs, (combine, "t", "sx", {}), ("Neg", "y", "t", {})),
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_output_axes=d.maybe([an_axis(d, x)]),
        scan_input_directions=d.maybe([1]),
        scan_output_directions=d.maybe([1]),
        outputs=2,
    )
