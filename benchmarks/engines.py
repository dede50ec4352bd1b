"""Each engine at its best settings, as a call with NumPy in and out.

A loader keeps what it compiles on disk, so loading once builds ahead for a later measurement.
If it gives several calls, the fastest is timed.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from benchmarks.namespaces import for_jax
from benchmarks.workload import Workload, cache_folder, cached, quiet, to_torch
from tilewright.api import compile_request
from tilewright.api.request import Request
from tilewright.api.sources import open_source
from tilewright.ir.types import Array

Call: TypeAlias = Callable[[], Sequence[Array]]

_IREE_HOST = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-llvmcpu-stack-allocation-limit=1048576",
)
IREE_FLAGS = {
    "O3": (*_IREE_HOST, "--iree-opt-level=O3", "--iree-opt-data-tiling"),
    "O2": (
        *_IREE_HOST,
        "--iree-opt-level=O2",
        "--iree-global-opt-data-tiling",
        "--iree-global-opt-use-im2col-for-convs",
    ),
}


def tilewright(workload: Workload, threads: int, static: bool = False, **options: Any) -> Call:
    inputs = workload.inputs()
    shapes = {name: array.shape for name, array in inputs.items()} if static else None
    model = compile_request(Request(open_source(workload.onnx()), shapes, **options), threads)
    return partial(model.run, [inputs[port.name] for port in model.inputs])


def onnxruntime(workload: Workload, threads: int) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(workload.onnx(), options, ["CPUExecutionProvider"])
    return partial(session.run, [port.name for port in session.get_outputs()], workload.inputs())


def openvino(workload: Workload, threads: int) -> Call:
    import openvino

    # Left to itself, it computes in bf16 on CPUs that have such instructions.
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = openvino.Core().compile_model(workload.onnx(), "CPU", settings).create_infer_request()
    inputs = workload.inputs()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


def iree_commands(onnx: Path, flags: Sequence[str], vmfb: Path) -> list[list[str]]:
    tools, mlir = Path(sys.executable).parent, str(vmfb.with_suffix(".mlir"))
    return [
        [str(tools / "iree-import-onnx"), str(onnx), "-o", mlir],
        [str(tools / "iree-compile"), mlir, *flags, "-o", str(vmfb)],
    ]


def _compile_iree(onnx: Path, flags: Sequence[str], vmfb: Path) -> None:
    """An empty file records that IREE refuses the program with these flags."""
    commands = iree_commands(onnx, flags, vmfb)
    if any(subprocess.run(command, capture_output=True).returncode > 0 for command in commands):
        vmfb.write_bytes(b"")


def iree(workload: Workload, threads: int) -> list[Call]:
    from iree import runtime

    # Its workers' default stack is smaller than what the flags let a kernel take.
    stack = f"--task_worker_stack_size={4 << 20}"
    runtime.flags.parse_flags(f"--task_topology_max_group_count={threads}", stack)
    config = runtime.Config("local-task")
    inputs = [_aligned(array) for array in workload.inputs().values()]

    def load(path: Path) -> Call:
        module = runtime.VmModule.mmap(config.vm_instance, str(path))
        function = runtime.load_vm_module(module, config)["main_graph"]
        return lambda: [result.to_host() for result in _as_tuple(function(*inputs))]

    paths = [
        cached(f"{workload.name}.{name}.vmfb", partial(_compile_iree, workload.onnx(), flags))
        for name, flags in IREE_FLAGS.items()
    ]
    calls = [load(path) for path in paths if path.stat().st_size]
    if not calls:
        raise RuntimeError("iree-compile refuses the program")
    return calls


def xla(workload: Workload, threads: int) -> Call:
    import jax

    assert workload.formula
    jax.config.update("jax_enable_x64", True)  # type: ignore[no-untyped-call]
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # type: ignore[no-untyped-call]
    function = jax.jit(partial(workload.formula, for_jax()))
    inputs = [_aligned(array) for array in workload.inputs().values()]
    return lambda: [np.asarray(result) for result in _as_tuple(function(*inputs))]


def eager(workload: Workload, threads: int) -> Call:
    _set_up_torch(threads)
    assert workload.module
    return torch_call(workload.module().forward, workload)


def dynamo(workload: Workload, threads: int, backend: str, freezing: bool = True) -> Call:
    torch = _set_up_torch(threads, freezing)
    assert workload.module
    torch.compiler.reset()
    return torch_call(torch_compile(workload.module(), backend), workload)


def torch_compile(module: Any, backend: str) -> Any:
    import torch

    # A checkout that is not installed has no entry point.
    chosen = import_module("tilewright.torch").backend if backend == "tilewright" else backend
    return torch.compile(module.forward, backend=chosen, dynamic=False)


def inductor(workload: Workload, threads: int) -> Call:
    """`torch.compile` cannot cache a graph with frozen weights, so models are built ahead."""
    if workload.formula:
        return dynamo(workload, threads, "inductor", freezing=False)
    torch = _set_up_torch(threads, freezing=True)

    def build(path: Path) -> None:
        assert workload.module
        with quiet():
            program = torch.export.export(workload.module(), workload.tensors())
            torch._inductor.aoti_compile_and_package(program, package_path=str(path))

    package = cached(f"{workload.name}.{threads}.pt2", build)
    return torch_call(torch._inductor.aoti_load_package(str(package)), workload)


def _set_up_torch(threads: int, freezing: bool = False) -> Any:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache_folder() / "inductor")
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    import torch._inductor.config

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    torch._inductor.config.freezing = freezing
    return torch


def torch_call(function: Callable[..., Any], workload: Workload) -> Call:
    import torch

    inputs = list(workload.inputs().values())
    wrap: Callable[[Array], Any] = torch.from_numpy
    unwrap: Callable[[Any], Array] = torch.Tensor.numpy
    if inputs[0].dtype == ml_dtypes.bfloat16:
        wrap, unwrap = to_torch, lambda x: x.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return lambda: [unwrap(result) for result in _as_tuple(function(*map(wrap, inputs)))]


def _as_tuple(results: Any) -> Sequence[Any]:
    return results if isinstance(results, tuple | list) else (results,)


def _aligned(array: Array) -> Array:
    """XLA and IREE copy an input unless it starts on a cache line."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    result = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    result[...] = array
    return result
