"""Links models into C programs, and runs those for other CPUs under QEMU."""

import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tilewright.codegen.library import run_zig, write_library

PIPE = Path(__file__).with_name("pipe.c")
_ARM_LIBC = "/usr/aarch64-linux-gnu"
# Nehalem has the instructions of x86-64-v2 and no later ones. The Cortex-A76 has dot products.
_EMULATORS = {
    "x86-64-v2": ["qemu-x86_64", "-cpu", "Nehalem"],
    "aarch64": ["qemu-aarch64", "-cpu", "cortex-a53", "-L", _ARM_LIBC],
    "aarch64+dotprod": ["qemu-aarch64", "-cpu", "cortex-a76", "-L", _ARM_LIBC],
}


def build(source, model, name, folder):
    pytest.importorskip("ziglang")
    write_library(model.artifact, folder / f"lib{name}.so")
    flags = ["-cflags", "-std=c99", "-Wall", "-Wextra", "-Werror", "--", str(source), "-I.", "-L."]
    flags += [f"-l{name}", "-rpath", "$ORIGIN", "-femit-bin=program"]
    run_zig("build-exe", model.artifact.machine, flags, folder)
    return str(folder / "program")


def emulator(target):
    command = _EMULATORS.get(target, [])
    has_libc = _ARM_LIBC not in command or Path(_ARM_LIBC).exists()
    if command and not (platform.machine() == "x86_64" and shutil.which(command[0]) and has_libc):
        pytest.skip("needs qemu-user and libc6-arm64-cross on x86-64")
    return command


def run_linked(model, inputs, folder):
    """The results of a model of fixed shapes, on the CPU that it is compiled for."""
    command = [*emulator(model.artifact.target), build(PIPE, model, "model", folder)]
    given = b"".join(array.tobytes() for array in inputs)
    done = subprocess.run(command, input=given, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
    results, start = [], 0
    for spec in model.outputs:
        count = int(np.prod(spec.shape))
        results.append(np.frombuffer(done.stdout, spec.dtype, count, start).reshape(spec.shape))
        start += results[-1].nbytes
    return results
