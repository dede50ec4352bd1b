"""A JAX function under construction, whose values come from XLA.

XLA compiles each op alone, so that it cannot keep extra precision from one to the next.
"""

from typing import NamedTuple

import jax
import numpy as np

from tests.fuzz.drafting import DoesNotFit, is_float, need
from tests.fuzz.graph import EXACT, Graph

_QUICKLY = {"xla_backend_optimization_level": 0}
REFUSALS = (TypeError, ValueError, IndexError, NotImplementedError)
"""How JAX says that operands do not fit, or that it cannot do something with a symbolic size."""


class Op(NamedTuple):
    function: object
    settings: dict

    def __call__(self, *operands):
        return jax.tree.leaves(self.function(*operands, **self.settings))


class JaxGraph(Graph):
    def op(self, function, *operands, accuracy=EXACT, **settings):
        return self.apply(Op(function, settings), operands, accuracy)

    def title(self, op):
        return op.function.__name__

    def evaluate(self, op, arrays):
        # XLA takes denormals for zero, and StableHLO does not.
        need(not any(map(_has_denormals, arrays)))
        try:
            lowered = jax.jit(lambda *xs: op(*xs)).lower(*arrays)
        except REFUSALS:
            raise DoesNotFit from None
        return [np.array(x) for x in lowered.compile(_QUICKLY)(*arrays)]

    def data(self, shape, dtype, kind):
        array = super().data(shape, dtype, kind)
        if is_float(dtype):
            array[_denormals(array)] = 0
        return array

    def function(self, *inputs):
        values = {x: jax.numpy.asarray(x.arrays[0]) for x in self.constants}
        values.update(zip(self.inputs, inputs, strict=True))
        for op, operands, results in self.nodes:
            values.update(zip(results, op(*map(values.get, operands)), strict=True))
        return [values[y] for y in self.outputs]

    def traced(self):
        """The function, exported with symbolic sizes if JAX can, and else for the first run."""
        jitted = jax.jit(self.function, keep_unused=True)
        dynamic = {n for x in self.inputs for n in x.shape if not isinstance(n, int)}
        if dynamic and all(min(size) > 0 for size in dynamic):
            names = ",".join("n{}_{}".format(*size) for size in dynamic)
            symbols = dict(zip(dynamic, jax.export.symbolic_shape(names), strict=True))
            types = [
                jax.ShapeDtypeStruct([symbols.get(n, n) for n in x.shape], x.dtype)
                for x in self.inputs
            ]
            try:
                return jax.export.export(jitted)(*types)
            except (*REFUSALS, jax.errors.InconclusiveDimensionOperation):
                pass
        self.runs = 1
        return jitted.lower(*(x.arrays[0] for x in self.inputs))


def _denormals(array):
    """With those of f64 that a conversion to f32 would make denormal."""
    least = max(float(jax.numpy.finfo(dtype).tiny) for dtype in (array.dtype, np.float32))
    return np.abs(array.astype(float)) < np.where(array == 0, 0, least)


def _has_denormals(array):
    return is_float(array.dtype) and _denormals(array).any()
