"""The instructions that the vectorizer leads to, whatever tiles the cost model picks."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.support.contractions import matmul, multiply_add
from tests.support.kernels import V3, check_model, native
from tests.support.native import VECTOR_SPILL, inner_loops
from tests.support.programs import build_module, parameter, tensor
from tilewright.api.build import Build
from tilewright.codegen.link import is_x86
from tilewright.ir.dims import Symbol
from tilewright.ir.maps import LOOPS
from tilewright.ir.memory import Load, LoadAt, StoreAt
from tilewright.ir.types import F16, F32, F64, I8, I32, VectorType
from tilewright.pipeline import Options
from tilewright.targets import TARGETS


def extended(name, feature):
    return replace(TARGETS[name], features=TARGETS[name].features | {feature})


def check_inner_loop(module, target, instruction):
    def count(loop):
        return sum(bool(re.match(instruction, line)) for line in loop)

    loop = max(inner_loops(Build(module, Options(target)).lowered, target), key=count)
    assert count(loop) >= 8
    assert not [line for line in loop if re.search(VECTOR_SPILL, line)]


def contraction(source, result, body):
    weights = np.arange(192 * 192).reshape(192, 192).astype(source.dtype())
    return build_module(
        [tensor(96, 192, element=source)],
        lambda b, x: matmul(b, x, parameter(b, weights), body=body, element=result),
    )


@pytest.mark.parametrize(
    ("name", "instruction"),
    [("x86-64-v3", "vpmaxsd.*ymm"), ("x86-64-v4", "vpmaxsd.*zmm"), ("aarch64", r"smax.*\.4s")],
)
def test_a_max_plus_product_gets_a_register_tile(name, instruction):
    def body(b, x, y, best):
        return b.arith("maxsi", best, b.arith("addi", x, y))

    check_inner_loop(contraction(I32, I32, body), TARGETS[name], instruction)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        (TARGETS["x86-64-v2"], "pmaddwd"),
        (TARGETS["x86-64-v3"], "vpmaddwd.*ymm"),
        (TARGETS["x86-64-v4"], "vpmaddwd.*zmm"),
        (extended("x86-64-v3", "avxvnni"), r"(\{vex\}\s*)?vpdpbusd.*ymm"),
        (extended("x86-64-v4", "avx512vnni"), "vpdpbusd.*zmm"),
        (extended("aarch64", "dotprod"), "sdot"),
    ],
    ids=["v2", "v3", "v4", "avxvnni", "avx512vnni", "dotprod"],
)
def test_a_product_of_bytes_uses_dot_instructions(target, instruction):
    # x86 has an instruction for mixed signs, and NEON for equal ones.
    module = contraction(I8, I32, partial(multiply_add, unsigned=(is_x86(target), False)))
    check_inner_loop(module, target, instruction)


def check_whole_vectors(module):
    ops = [op for f in Build(module, Options(V3)).lowered.functions for op in f.body.walk()]
    assert any(isinstance(op, Load) and isinstance(op.types[0], VectorType) for op in ops)
    assert not [op for op in ops if isinstance(op, LoadAt | StoreAt)]
    check_model(native(module), module, tolerance=0)


@pytest.mark.parametrize(
    ("shape", "order", "element"),
    [
        ((64, 128), (1, 0), F32),
        ((64, 64), (1, 0), F64),
        ((64, 64), (1, 0), F16),
        ((Symbol("n"), 24, 40), (0, 2, 1), F32),
        ((32, 32, 3), (2, 0, 1), F32),
    ],
    ids=str,
)
def test_a_transpose_uses_no_gather(shape, order, element):
    types = [tensor(*shape, element=element)]
    check_whole_vectors(build_module(types, lambda b, x: b.transpose(x, order)))


@pytest.mark.parametrize("stride", [-4, -1, 2, 3])
def test_a_short_stride_uses_no_gather(stride):
    span = 42 * abs(stride)
    start = span * (stride < 0)
    check_whole_vectors(
        build_module([tensor(span + 1)], lambda b, x: b.slice(x, [start], [43], [stride]))
    )


def test_an_index_fits_32_bits_though_its_terms_do_not():
    index = LOOPS[0] // 1025 * 2**31 - 2**31
    module = build_module(
        [], lambda b: b.compute([2048], [], lambda b: b.convert(b.dim(index), I32))
    )
    check_model(native(module, disabled=["canonicalize", "hoist-prepare"]), module)


def test_lanes_may_lie_more_than_two_billion_elements_apart():
    module = build_module(
        [tensor(9, Symbol("n", low=1), element=I8)], lambda b, x: b.slice(x, [0, 0], [9, 1])
    )
    # Pages that are never written take no memory.
    x = np.zeros((9, 2**28 + 3), np.int8)
    x[:, 0] = range(9)
    assert native(module)(x).ravel().tolist() == list(range(9))
