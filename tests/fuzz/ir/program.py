"""Builds the module of a case."""

import random
from functools import partial

from tests.fuzz.ir import computations, movements, oddities
from tests.fuzz.ir.draft import Draft
from tilewright.ir.core import Function, Module, Port
from tilewright.ir.rewrite import prune, rewrite
from tilewright.ir.verifier import verify

STEPS = {
    computations.source: 1,
    computations.binary: 8,
    computations.unary: 2,
    computations.function: 2,
    computations.convert: 2,
    computations.select: 2,
    computations.positional: 2,
    computations.reduction: 5,
    computations.arg_extreme: 1.5,
    computations.contraction: 7,
    computations.convolution: 3,
    computations.pooling: 1.5,
    computations.normalize: 2,
    computations.gather: 1.5,
    movements.transpose: 3,
    movements.broadcast: 1.5,
    movements.reshape: 4,
    movements.slice_: 2,
    movements.insert: 1,
    movements.pad: 1,
    movements.concat: 1.5,
    movements.tiled: 1,
    movements.order: 1,
    movements.scan: 0.5,
    movements.scatter: 0.5,
    movements.data_dependent_size: 0.5,
    movements.control_flow: 1,
    oddities.two_results: 1.5,
    oddities.spread: 1,
    oddities.computed_indices: 1.5,
    oddities.control_in_body: 1,
}


def build(case):
    """The module, its inputs for each run, and how many of its last results may round."""
    d = Draft(case)
    d.grow([("source", case.seed), *case.steps], STEPS)
    kept = [x.value for x in d.kept()]
    body = prune(d.b.finish(d.arguments, [*kept, *d.inexact]))
    inputs = tuple(Port(f"x{i}") for i in range(len(body.arguments)))
    outputs = tuple(Port(f"y{i}") for i in range(len(body.results)))
    module = Module((Function("main", body, inputs, outputs),))
    module = rewrite(module, partial(oddities.with_shuffled_loops, random.Random(case.seed)))
    verify(module)
    return module, d.inputs, len(d.inexact)
