"""Builds small programs, draws inputs for them, and compares what they compute."""

import numpy as np

from tilewright.ir import dims
from tilewright.ir.builder import build_block
from tilewright.ir.core import Function, Module, Port
from tilewright.ir.interpreter import interpret
from tilewright.ir.tensor import Parameter
from tilewright.ir.types import F32, I1, Scalar, TensorType
from tilewright.ir.verifier import verify


def tensor(*shape, element=F32):
    return TensorType(shape, element)


def build_function(types, body, name="main", public=True):
    """`body` takes a builder and one value for each type, and returns the results."""
    block = build_block(types, body)
    inputs = tuple(Port(f"input{i}") for i in range(len(block.arguments)))
    outputs = tuple(Port(f"output{i}") for i in range(len(block.results)))
    return Function(name, block, inputs, outputs, public)


def build_module(types, body):
    module = Module((build_function(types, body),))
    verify(module)
    return module


def parameter(builder, array, name="weight"):
    return builder.value(
        Parameter, (), TensorType(array.shape, Scalar.of(array.dtype)), name, array
    )


def random_array(rng, shape, element):
    if element.is_float:
        return np.asarray(rng.standard_normal(shape)).astype(element.dtype())
    low, high = (0, 2) if element is I1 else (-8, 8)
    return np.asarray(rng.integers(low, high, shape)).astype(element.dtype())


def random_inputs(module, sizes=None, seed=0):
    """Inputs for `main`. `sizes` gives symbols by name; the others get small distinct primes."""
    arguments = module["main"].body.arguments
    symbols = dims.in_order(dims.symbols_of(*(n for a in arguments for n in a.shape)))
    primes = (5, 3, 7, 2, 11, 13)
    values = {s: (sizes or {}).get(s.name, primes[i % 6]) for i, s in enumerate(symbols)}
    rng = np.random.default_rng(seed)
    return [
        random_array(rng, [dims.evaluate(n, values) for n in a.shape], a.element) for a in arguments
    ]


def assert_close(found, expected, rtol=1e-5, atol=1e-5):
    """Two lists of arrays have the same shapes, dtypes and values. Integers must be equal."""
    assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in expected]
    for a, b in zip(found, expected, strict=True):
        if Scalar.of(a.dtype).is_float:
            np.testing.assert_allclose(a.astype(np.float64), b.astype(np.float64), rtol, atol)
        else:
            np.testing.assert_array_equal(a, b)


def check_pass(transform, module, inputs=None, sizes=None, **tolerances):
    """The module after `transform`, which must be valid and compute what it did before."""
    inputs = random_inputs(module, sizes) if inputs is None else inputs
    result = transform(module)
    verify(result)
    assert_close(interpret(result, inputs), interpret(module, inputs), **tolerances)
    return result


def ops_of(module, kind, function="main"):
    """The ops of one kind, at any depth."""
    return [op for op in module[function].body.walk() if isinstance(op, kind)]
