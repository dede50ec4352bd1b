"""Builds the graph of a case, and compares Tilewright's results with ONNX Runtime's."""

import onnx

from tests.fuzz.onnx import control, layers, movements, pointwise, quantized, windows
from tests.fuzz.onnx.graph import OnnxGraph
from tilewright import Error
from tilewright.frontends.onnx import NeedsInputs, import_onnx
from tilewright.ir.interpreter import interpret
from tilewright.ir.verifier import verify

STEPS = {
    pointwise.unary: 3,
    pointwise.function: 1.5,
    pointwise.activation: 1,
    pointwise.arithmetic: 4,
    pointwise.logic: 2,
    pointwise.variadic: 1.5,
    pointwise.division: 2,
    pointwise.power: 1,
    pointwise.shift: 0.3,
    pointwise.where: 1.5,
    pointwise.clip: 1,
    pointwise.cast: 3,
    movements.shape: 2,
    movements.creation: 2,
    movements.transpose: 2,
    movements.reshape: 3,
    movements.unit_axes: 2,
    movements.expand: 2,
    movements.slice_: 4,
    movements.concat: 2,
    movements.split: 1.5,
    movements.pad: 2,
    movements.rearrangement: 1.5,
    movements.gather: 3,
    movements.scatter: 2,
    movements.selection: 1.5,
    control.control_flow: 1.5,
    layers.reduction: 4,
    layers.order: 2,
    layers.cumulative: 1,
    layers.softmax: 1,
    layers.normalization: 1.5,
    layers.matmul: 2,
    layers.gemm: 1,
    layers.einsum: 1.5,
    layers.recurrence: 0.7,
    layers.attention: 1,
    windows.convolution: 3,
    windows.pooling: 3,
    windows.resize: 2,
    windows.grid_sample: 0.7,
    windows.regions: 0.5,
    windows.suppression: 0.5,
    quantized.quantize: 1,
    quantized.dequantize: 1,
    quantized.integer_matmul: 1,
    quantized.dequantized_product: 2,
    quantized.quantized_convolution: 1,
    quantized.few_bits: 1,
}


def build(case, arbitrate=False):
    graph = OnnxGraph(case, arbitrate)
    graph.grow(case.steps, STEPS)
    return graph.finish()


def describe(case):
    graph = build(case, arbitrate=True)
    return f"{onnx.printer.to_text(graph.model())}\n{graph.describe_inputs()}"


def check(case, blame=False):
    """Raises if the case fails. Returns remarks on where the peer was overruled."""
    try:
        _compare(build(case), case)
    except (AssertionError, Error):
        graph = build(case, arbitrate=True)
        if not graph.overruled:
            raise
    else:
        return []
    _compare(graph, case)
    return [f"ONNX Runtime departs from the specification in {op}" for op in graph.overruled]


def _compare(graph, case):
    if not graph.outputs:
        return
    model = graph.model()
    if case.native:
        graph.compare_native(model, case)
    else:
        names = [x.name for x in graph.inputs]
        graph.compare(lambda inputs: _interpret(model, dict(zip(names, inputs, strict=True))))


def _interpret(model, feed):
    values, shapes = {}, {}
    while True:
        try:
            module = import_onnx(model, shapes, values)
        except NeedsInputs as needs:
            if set(needs.values) <= set(values) and set(needs.shapes) <= set(shapes):
                raise
            values |= {name: feed[name] for name in needs.values}
            shapes |= {name: feed[name].shape for name in needs.shapes}
        else:
            verify(module)
            return interpret(module, [feed[port.name] for port in module["main"].inputs])
