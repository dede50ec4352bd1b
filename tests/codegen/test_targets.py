"""Each target gets tiles that fit its registers, and its schedules are right on any CPU."""

import re
from dataclasses import replace

import numpy as np
import pytest

import tilewright
from tests.support.encoder import VOCABULARY, encoder
from tests.support.models import onnx_model
from tests.support.native import RUNNABLE, VECTOR_SPILL, inner_loops
from tilewright.api.build import Build
from tilewright.frontends.onnx import import_onnx
from tilewright.pipeline import Options
from tilewright.targets import TARGETS

MULTIPLY = {
    "x86-64-v3": r"vfmadd\d+ps.*%ymm",
    "x86-64-v4": r"vfmadd\d+ps.*%zmm",
    "aarch64": r"fmla.*\.4s",
}
CONTRACTIONS = {
    "matmul": ("MatMul", ["rows", 384], (384, 384)),
    "convolution": ("Conv", [1, 64, 30, 30], (128, 64, 3, 3)),
}


@pytest.mark.parametrize("name", MULTIPLY)
@pytest.mark.parametrize("kind", CONTRACTIONS)
def test_fma_loops_use_whole_vectors_and_do_not_spill(kind, name):
    op, shape, weight_shape = CONTRACTIONS[kind]
    weights = {"w": np.random.default_rng(0).random(weight_shape, np.float32)}
    model = onnx_model([(op, "xw", "y")], {"x": ("float32", shape)}, "y", weights)
    target = TARGETS[name]

    def multiplies(loop):
        return sum(bool(re.match(MULTIPLY[name], line)) for line in loop)

    loop = max(
        inner_loops(Build(import_onnx(model), Options(target)).lowered, target), key=multiplies
    )
    assert multiplies(loop) >= target.fma_units * target.fma_latency
    assert not [line for line in loop if re.search(VECTOR_SPILL, line)]


@pytest.mark.parametrize("name", ["x86-64-v3", "x86-64-v4"])
def test_the_schedules_of_a_target_on_the_simplest_instructions_of_this_cpu(name):
    here = RUNNABLE[0]
    target = replace(TARGETS[name], triple=here.triple, cpu=here.cpu, features=here.features)
    model = tilewright.Model(
        Build(import_onnx(encoder(), {"batch": 2}), Options(target)).artifact()
    )
    inputs = [np.random.default_rng(0).integers(0, limit, (2, 37)) for limit in (VOCABULARY, 2)]
    np.testing.assert_allclose(model(*inputs), tilewright.compile(encoder())(*inputs), atol=1e-4)
