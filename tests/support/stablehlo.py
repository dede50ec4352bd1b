"""Runs StableHLO through the front end and the interpreter, and through two oracles."""

import jax
import numpy as np
from jaxlib.mlir.dialects import stablehlo

from tests.support.programs import assert_close
from tilewright.frontends.stablehlo import bindings, import_stablehlo, jax_bytecode
from tilewright.ir.interpreter import interpret
from tilewright.ir.types import Scalar
from tilewright.ir.verifier import verify


def normal(*shape, dtype="float32", seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(dtype)


def imported(source, **options):
    module = import_stablehlo(jax_bytecode(source) or source, **options)
    verify(module)
    return module


def run(source, *inputs):
    return [np.asarray(x) for x in interpret(imported(source), inputs)]


def check_against_jax(function, *inputs, **tolerances):
    jitted = jax.jit(function)
    expected = [np.asarray(x) for x in jax.tree.leaves(jitted(*inputs))]
    assert_close(run(jitted.lower(*inputs), *inputs), expected, **tolerances)


def type_of(array):
    element = "u" * (array.dtype.kind == "u") + str(Scalar.of(array.dtype))
    return f"tensor<{''.join(f'{n}x' for n in array.shape)}{element}>"


def one_op(name, inputs, results, details=""):
    """A program that applies one op, in generic form, to its arguments."""
    types = [x if isinstance(x, str) else type_of(x) for x in inputs]
    arguments = ", ".join(f"%x{i}: {type_}" for i, type_ in enumerate(types))
    names, outputs = ", ".join(f"%x{i}" for i in range(len(types))), ", ".join(results)
    return f"""func.func @main({arguments}) -> ({outputs}) {{
      %y:{len(results)} = "{name}"({names}) {details} : ({", ".join(types)}) -> ({outputs})
      return {", ".join(f"%y#{i}" for i in range(len(results)))} : {outputs}
    }}"""


def reference(text, *inputs):
    """The results of the interpreter that comes with the specification."""
    with bindings.new_context():
        attributes = [
            bindings.ir.DenseElementsAttr.get(x.copy(), signless=x.dtype.kind != "u")
            for x in inputs
        ]
        results = stablehlo.eval_module(bindings.parse(text, "test"), attributes)
        return [np.array(bindings.ir.DenseElementsAttr(x)) for x in results]


def check_against_reference(text, *inputs, **tolerances):
    assert_close(run(text, *inputs), reference(text, *inputs), **tolerances)
