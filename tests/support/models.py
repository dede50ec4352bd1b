"""Compiles small programs through the whole pipeline, for tests of the driver and the runtime."""

import subprocess
import sys
import textwrap

import numpy as np

import tilewright
from tests.support.programs import assert_close, build_module, parameter, random_inputs, tensor
from tilewright.ir.builder import build_block
from tilewright.ir.control import While
from tilewright.ir.dims import Symbol
from tilewright.ir.interpreter import interpret
from tilewright.ir.maps import identity
from tilewright.ir.types import F32, I64


def elementwise(b, name, *operands):
    """An operand is a tensor, or a number after the first."""
    tensors = [x for x in operands if not isinstance(x, int | float)]
    numbers = operands[len(tensors) :]
    inputs = [(x, identity(len(x.shape))) for x in tensors]
    return b.compute(tensors[0].shape, inputs, lambda b, *xs: b.arith(name, *xs, *numbers))[0]


def check_native(module, *size_sets, inputs=None):
    """Native code agrees with the interpreter at each set of sizes, and leaves its inputs alone."""
    model = tilewright.compile(module, cache=False, threads=2)
    for sizes in size_sets or [None]:
        arrays = random_inputs(module, sizes) if inputs is None else inputs
        copies = [array.copy() for array in arrays]
        assert_close(model.run(arrays), interpret(module, copies))
        assert_close(arrays, copies, rtol=0, atol=0)
    return model


def doubling(*shape, element=F32):
    add = "addf" if element.is_float else "addi"
    return build_module([tensor(*shape, element=element)], lambda b, x: elementwise(b, add, x, x))


def shifted(weights):
    """`x + weights`, for any number of rows."""

    def body(b, x):
        loops = identity(2)
        inputs = [(x, loops), (parameter(b, weights), loops[1:])]
        return b.compute(x.shape, inputs, lambda b, x, w: b.arith("addf", x, w))

    return build_module([tensor(Symbol("rows"), len(weights))], body)


def counting():
    """Counts from zero until it meets its input, which for a negative one is never."""

    def body(b, goal):
        limit = b.extract(goal, [])
        before = build_block([I64], lambda b, n: (b.compare("ne", n, limit), n))
        after = build_block([I64], lambda b, n: b.arith("addi", n, 1))
        return b.emit(While, [b.constant(0, I64)], [I64], before, after)

    return build_module([tensor(element=I64)], body)


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def run_python(script, *arguments, **options):
    """What a new interpreter prints."""
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def onnx_model(nodes, inputs, outputs, weights=None):
    """`inputs` maps a name to a dtype and a shape."""
    from onnx import helper, numpy_helper

    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in inputs.items()
    ]
    graph = helper.make_graph(
        [helper.make_node(*node) for node in nodes],
        "graph",
        declared,
        list(map(helper.make_empty_tensor_value_info, outputs)),
        [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])


def adding_onnx(amount):
    """Adds up to `amount` to each of 2000 columns."""
    weights = {"w": np.linspace(0, amount, 2000, dtype=np.float32)}
    return onnx_model([("Add", "xw", "y")], {"x": ("float32", ["rows", 2000])}, "y", weights)
