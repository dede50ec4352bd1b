"""Builds the function of a case, and compares Tilewright's results with XLA's."""

import re

import jax

from tests.fuzz.jax import layers, movements, pointwise
from tests.fuzz.jax.graph import JaxGraph
from tests.support.stablehlo import imported
from tilewright.ir.interpreter import interpret

STEPS = {
    pointwise.unary: 2,
    pointwise.binary: 3,
    pointwise.arithmetic: 2,
    pointwise.function: 2,
    pointwise.select: 1.5,
    pointwise.convert: 3,
    pointwise.bits: 1,
    pointwise.random_bits: 0.2,
    movements.rearrangement: 4,
    movements.slice_: 1.5,
    movements.concat: 1,
    movements.pad: 2,
    movements.dynamic_slice: 2,
    movements.gather: 3,
    movements.scatter: 3,
    movements.control_flow: 1.5,
    layers.reduction: 3,
    layers.order: 2.5,
    layers.cumulative: 1.5,
    layers.contraction: 3,
    layers.convolution: 3,
    layers.pooling: 3,
}


def build(case):
    graph = JaxGraph(case)
    with jax.enable_x64():
        graph.grow(case.steps, STEPS)
    return graph.finish()


def describe(case):
    graph = build(case)
    with jax.enable_x64():
        program = graph.traced()
    text = program.mlir_module() if isinstance(program, jax.export.Exported) else program.as_text()
    text = re.sub(r"(?m)^#loc.*\n| loc\(.*?\)", "", text)
    return f"{text}\n{graph.describe_inputs()}"


def check(case, blame=False):
    graph = build(case)
    if not graph.outputs:
        return
    with jax.enable_x64():
        program = graph.traced()
    if case.native:
        graph.compare_native(program, case)
    else:
        module = imported(program)
        graph.compare(lambda inputs: interpret(module, inputs))
