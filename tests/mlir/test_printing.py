"""What we print is valid MLIR, and reads back to the same program."""

import math

import numpy as np
import pytest

import tilewright
from tests.support.mlir import PROGRAMS, evaluate, inputs_for, read_back, through_iree
from tests.support.programs import assert_close, build_module, ops_of, parameter, tensor
from tilewright import pipeline
from tilewright.errors import InputError
from tilewright.ir import dims
from tilewright.ir.builder import build_block
from tilewright.ir.clone import attribute_names
from tilewright.ir.core import Function, Location, Module, Port
from tilewright.ir.dims import Symbol
from tilewright.ir.maps import LOOPS
from tilewright.ir.scalar import Constant, DimValue
from tilewright.ir.tensor import Empty, Generic, Layout, Parameter, Scatter
from tilewright.ir.types import F32, I32, INDEX, Scalar
from tilewright.mlir import parse, print_module
from tilewright.targets import host
from tilewright.transforms.entry import select_entry

D0, D1 = LOOPS[:2]


def outline(module):
    """Each op's kind, types and attributes. Constants and sizes may move, so they are left out."""
    return [
        (type(op), repr(op.types), [repr(getattr(op, name)) for name in attribute_names(type(op))])
        for function in module.functions
        for op in function.body.walk()
        if not isinstance(op, Constant | DimValue | Empty | Parameter)
    ]


def check(module, unregistered=False):
    again = read_back(module)
    assert outline(again) == outline(module)
    text = through_iree(print_module(module, weights=True), unregistered)
    inputs = inputs_for(module)
    assert_close(evaluate(text, *inputs), evaluate(module, *inputs), 0, 0)
    return again


def test_symbols_ports_origins_and_metadata_read_back():
    n, other = Symbol('batch "size"\n', 1, 64), Symbol('batch "size"\n', -math.inf)
    origin = (Location("/layer é\\0"), Location("m.py", 3, 4))

    def body(b, x, k):
        size = dims.minimum(n * n // 3, dims.maximum(b.bind(k, other), 0) % 5 + 1)
        return x, b.fill((size,), b.constant(1, F32))

    block = build_block([tensor(n, 2 * n), INDEX], body, origin)
    ports = (Port("x:0", unsigned=True), Port("k")), (Port("y"), Port(""))
    again = check(Module((Function("main", block, *ports),), {"phase": "import", "a b": '"'}))
    function = again["main"]
    batch, double = function.body.arguments[0].shape
    assert (batch.name, batch.low, batch.high, double) == (n.name, 1, 64, 2 * batch)
    assert (function.inputs, function.outputs) == ports
    assert function.body.ops[-1].origin == origin
    assert again.metadata == {"phase": "import", "a b": '"'}


@pytest.mark.parametrize("element", Scalar)
def test_constants_keep_their_bits(element):
    raw = np.random.default_rng(0).integers(0, 256, (2, 150, element.bytes), np.uint8)
    array = (raw & ((1 << min(element.bits, 8)) - 1)).view(element.dtype())[..., 0]
    type_ = tensor(2, 150, element=element)

    def body(b):
        return b.value(Constant, (), type_, array), b.value(Parameter, (), type_, "w", array.copy())

    text = print_module(build_module([], body), weights=True)
    for found in (*evaluate(text), *evaluate(through_iree(text))):
        assert found.tobytes() == array.tobytes()


def test_weights_are_left_out_unless_asked_for():
    module = build_module([], lambda b: parameter(b, np.arange(5000, dtype=np.float32), "w/0"))
    text = print_module(module)
    assert len(through_iree(text)) < 1000
    (op,) = ops_of(parse(text), Parameter)
    assert (op.name, op.array) == ("w/0", None)
    with pytest.raises(InputError, match="w/0"):
        tilewright.compile(parse(text), cache=False)


def test_inputs_that_linalg_cannot_index_keep_their_places():
    n = Symbol("n")

    def body(b, x, ids):
        def element(b, table, product, index, prefix, total):
            read = b.arith("addf", b.extract(table, [index], prefix), b.extract(table, [D1]))
            return b.arith("addf", total, b.arith("addf", read, product))

        inputs = [(x, None), (x, (dims.minimum(D0 * D1, 8),)), (ids, (D0,)), (x, (D1,))]
        return b.generic(inputs, [(b.fill((n,), b.constant(0, F32)), (D0,))], element, (n, 3))

    module = build_module([tensor(9), tensor(n, element=I32)], body)
    text = print_module(module)
    assert "linalg.generic" in text
    assert ops_of(check(module), Generic)[0].maps == ops_of(module, Generic)[0].maps


def test_undefined_padding_empty_slices_and_general_reshapes():
    n = Symbol("n")

    def body(b, x):
        layout = Layout((1, 0), (4, 2), (1, 0))
        whole = b.unpack(b.pack(x, layout), layout, x.shape)
        return b.reshape(whole, (2, n, 3)), b.slice(x, (0, 6), (n, 0))

    check(build_module([tensor(n, 6)], body))


def test_an_op_with_no_upstream_form_prints_in_generic_form():
    def body(b, indices, updates, into):
        keep = build_block([F32, F32], lambda _, new, old: new)
        return b.emit(Scatter, (indices, updates, into), [into.type], (1,), keep)

    module = build_module([tensor(2, 1, element=I32), tensor(2, 3, 2), tensor(3, 9)], body)
    assert '"tilewright.scatter"' in print_module(module)
    check(module, unregistered=True)


@pytest.mark.parametrize("name", ["aliases", "captures", "softmax", "topk", "growing", "constants"])
def test_every_phase_reads_back(name):
    module = select_entry(parse(PROGRAMS[name]))
    for phase in pipeline.PHASES:
        module = pipeline.lower(module, pipeline.Options(host()), stop=phase)
        through_iree(print_module(module, weights=True), unregistered=phase == "loops")
        again = read_back(module)
        assert outline(again) == outline(module)
        assert again.metadata == module.metadata
