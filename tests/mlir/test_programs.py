"""Each program under programs/ is read in every form, and checked against IREE or NumPy."""

import iree.compiler
import iree.runtime
import numpy as np
import pytest

import tilewright
from tests.support.mlir import PROGRAMS, evaluate, inputs_for, read_back, through_iree
from tests.support.programs import assert_close
from tilewright.mlir import parse, print_module


def _softmax(a):
    return [np.exp(a) / np.exp(a).sum(1, keepdims=True)]


def _sort(keys, values):
    order = np.argsort(keys, 1, kind="stable")
    return [np.take_along_axis(x, order, 1) for x in (keys, values)]


def _classes(a):
    x = a + np.float32([np.nan, -np.inf, 1.5, -2])
    return [np.isnan(x), np.isinf(x), np.isfinite(x)]


def _elements(a):
    x, changed = a[1, 0], a.copy()
    changed[0, 1] = -x
    return [changed, np.array([[x, -x], [-x, x]]), np.full(len(a), -x)]


def _packs(a):
    padded = np.pad(a, ((0, 1), (0, 1)), constant_values=9)
    return [padded.reshape(3, 2, 2, 4).transpose(2, 0, 3, 1), a]


# IREE's code generator refuses these.
NUMPY = {
    "branches": lambda a, k: [np.tile(a, 2), -a] if k > 0 else [a, abs(a)],
    "casts": lambda a: [a * 2],
    "classes": _classes,
    "dynamic_tiles": lambda a: [np.pad(a, ((0, 0), (0, 2))).reshape(6, 2, 4), a],
    "elements": _elements,
    "forall": lambda a: [-a],
    "packs": _packs,
    "softmax": _softmax,
    "sort": _sort,
}


def run_in_iree(text, name, inputs):
    flags = ["--iree-llvmcpu-target-cpu=generic", "--iree-opt-const-eval=false"]
    binary = iree.compiler.compile_str(text, target_backends=["llvm-cpu"], extra_args=flags)
    results = iree.runtime.load_vm_flatbuffer(binary, driver="local-sync")[name](*inputs)
    return [np.array(x.to_host()) for x in (results if isinstance(results, tuple) else [results])]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_means_what_it_does_elsewhere(name):
    module = parse(PROGRAMS[name])
    inputs = inputs_for(module)
    found = evaluate(module, *inputs)
    assert_close(tilewright.compile(module, cache=False).run(inputs), found)
    expected = NUMPY[name](*inputs) if name in NUMPY else run_in_iree(PROGRAMS[name], name, inputs)
    assert_close(found, [x.astype(y.dtype) for x, y in zip(expected, found, strict=True)])


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_spelling_of_a_program_computes_the_same(name):
    text = PROGRAMS[name]
    module = parse(text)
    inputs = inputs_for(module)
    spellings = [
        through_iree(text, enable_debug_info=True),
        through_iree(text, enable_debug_info=True, print_generic_op_form=True),
        "\ufeff" + text.replace("\n", "\r\n"),
        read_back(module),
        through_iree(print_module(module, weights=True)),
        through_iree(print_module(module, weights=True), print_generic_op_form=True),
    ]
    for spelling in spellings:
        assert_close(evaluate(spelling, *inputs), evaluate(module, *inputs), 0, 0)
