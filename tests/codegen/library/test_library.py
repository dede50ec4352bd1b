"""Libraries are linked into C programs, and those for other CPUs run under QEMU."""

import ctypes
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tilewright
from tests.support.emulated import PIPE, build, emulator, run_linked
from tests.support.encoder import VOCABULARY, encoder
from tests.support.models import elementwise, onnx_model
from tests.support.programs import assert_close, build_module, random_inputs, tensor
from tilewright.codegen.library import write_library
from tilewright.codegen.library.interface import MAX_RANK, Status
from tilewright.codegen.math import FUNCTIONS
from tilewright.ir.maps import identity
from tilewright.ir.scalar import MATH
from tilewright.ir.types import BF16, F16, F32, F64, I8, I32

pytest.importorskip("ziglang")

EXAMPLE = Path(__file__).parents[3] / "examples/embed.c"
EMULATORS = ["x86-64-v2", "aarch64"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Shared, so that Zig builds the start-up code of a program once."""
    return tmp_path_factory.mktemp("programs")


def check_against_host(source, inputs, target, folder, tolerance=1e-5, **options):
    found = run_linked(tilewright.compile(source, target=target, **options), inputs, folder)
    wanted = tilewright.compile(source, **options).run(inputs)
    assert_close(found, wanted, rtol=tolerance, atol=tolerance)


def test_the_example_embeds_sentences_of_any_length(folder):
    model = tilewright.compile(encoder())
    program = build(EXAMPLE, model, "encoder", folder)
    for ids in ([7], list(range(3, 90))):
        printed = subprocess.check_output([program, *map(str, ids)], text=True)
        wanted = model([ids], [[1] * len(ids)])[0].mean(axis=0)
        np.testing.assert_allclose(np.array(printed.split(), float), wanted, atol=1e-5)
    failed = subprocess.run([program, str(VOCABULARY)], capture_output=True, text=True)
    assert failed.returncode == 1 and "out of range" in failed.stderr


@pytest.mark.parametrize("target", ["host", *EMULATORS])
def test_an_encoder_agrees_with_the_host(target, folder):
    rng = np.random.default_rng(0)
    inputs = [rng.integers(0, limit, (3, 77)) for limit in (VOCABULARY, 2)]
    check_against_host(encoder(), inputs, target, folder, 1e-4, shapes={"batch": 3, "length": 77})


@pytest.mark.parametrize("target", EMULATORS)
def test_math_and_conversions_agree_with_the_host(target, folder):
    """Linking fails if LLVM calls a helper that the C library lacks."""

    def convert(b, x, _):
        narrow = [b.convert(x, element) for element in (F16, BF16, I8, I32)]
        return [*narrow, *(b.convert(value, F64) for value in narrow)]

    def body(b, *tensors):
        results = []
        for x in tensors:
            names = [name for name in FUNCTIONS if not name.endswith("i")]
            results += [elementwise(b, name, *[x] * MATH[name]) for name in names]
            results += [elementwise(b, name, x, 0.75) for name in ("remf", "maximumf", "minnumf")]
            results += [elementwise(b, name, x) for name in ("round", "floor")]
            results += b.compute(x.shape, [(x, identity(1))] * 2, convert)
        return results

    module = build_module([tensor(32, element=F32), tensor(32, element=F64)], body)
    inputs = random_inputs(module)
    for array in inputs:
        array[:8] = np.nan, np.inf, -np.inf, 0, 1e-40, 3e12, -1e5, 300
    check_against_host(module, inputs, target, folder)


def test_a_cpu_that_lacks_instructions_is_reported(folder):
    command = emulator("x86-64-v2")
    model = onnx_model([("Relu", "x", "y")], {"x": ("float32", [64])}, "y")
    program = build(PIPE, tilewright.compile(model, target="x86-64-v3"), "model", folder)
    done = subprocess.run([*command, program], input=bytes(256), capture_output=True)
    assert done.returncode == Status.UNSUPPORTED_CPU and b"x86-64-v3" in done.stderr


def test_names_stay_text_in_the_header(folder):
    name = '*/ "a\\\n??/ $name é #error'
    model = onnx_model([("Neg", [name], "y")], {name: ("float32", [1])}, "y")
    source = folder / "name.c"
    source.write_text(
        '#include <stdio.h>\n#include "lib3d net.h"\n'
        "int main(void) { return fputs(model_3d_net_inputs[0].name, stdout) < 0; }"
    )
    program = build(source, tilewright.compile(model), "3d net", folder)
    assert subprocess.check_output([program]).decode() == name


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * MAX_RANK),
    )


@pytest.fixture(scope="module")
def negation():
    return tilewright.compile(onnx_model([("Neg", "x", "y")], {"x": ("float32", ["n", 2])}, "y"))


def test_bad_input_gets_a_status_and_a_message(negation, tmp_path):
    write_library(negation.artifact, tmp_path / "libneg.so")
    library, x = ctypes.CDLL(tmp_path / "libneg.so"), np.ones((4, 2), np.float32)
    output, message, float32 = Tensor(), ctypes.c_char_p(), 14

    def run(data=x.ctypes.data, dtype=float32, shape=(3, 2)):
        given = Tensor(data, dtype, len(shape), shape)
        status = library.neg_run(*map(ctypes.byref, (given, output, message)))
        assert status == Status.OK or output.data is None
        return status, (message.value or b"").decode()

    unfit = "input 'x': float32[n, 2] has another dtype or rank, or a negative size"
    unusable = "the data of input 'x' is null or misaligned"
    assert run(dtype=0) == run(shape=(6,)) == run(shape=(-1, 2)) == (Status.BAD_INPUT, unfit)
    assert run(data=None) == run(data=x.ctypes.data + 1) == (Status.BAD_INPUT, unusable)
    assert run(shape=(2, 3))[0] == Status.FAILED and "x" in message.value.decode()
    assert run(shape=(2**44, 2)) == (Status.OUT_OF_MEMORY, "out of memory")
    assert library.neg_run(None, None, None) == Status.BAD_INPUT
    assert run(data=None, shape=(0, 2)) == run() == (Status.OK, "")
    assert (output.dtype, output.shape[: output.rank]) == (float32, [3, 2])
    assert (ctypes.c_float * 6).from_address(output.data)[:] == [-1] * 6
    assert not hasattr(library, "tilewright_run")


def test_a_failure_leaves_the_old_files(negation, tmp_path):
    files = [tmp_path / "libneg.so", tmp_path / "libneg.h"]
    for file in files:
        file.write_text("old")
    with pytest.raises(tilewright.ArtifactError, match="linking failed"):
        write_library(replace(negation.artifact, code=b"junk"), files[0])
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old", "old"]
    with pytest.raises(tilewright.ArtifactError, match="cannot write"):
        write_library(negation.artifact, tmp_path / "missing/libneg.so")
