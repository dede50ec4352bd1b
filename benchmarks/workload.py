"""A program with its inputs, in each form that an engine takes, and the folder that keeps them."""

import logging
import math
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import platformdirs

from tilewright.ir.types import Array

OPSET = 20
MOST_DRAWN = 5_000_011
"""A larger input repeats its values, because drawing them takes longer than the benchmark."""


def cache_folder() -> Path:
    default = platformdirs.user_cache_path("tilewright-benchmarks")
    return Path(os.environ.get("TILEWRIGHT_BENCH_DIR", default))


def cached(name: str, write: Callable[[Path], object]) -> Path:
    """The file `name` in the benchmark's cache. If it is missing, `write` makes it first."""
    path = cache_folder() / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            write(draft)
            draft.rename(path)
    return path


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    inputs: Callable[[], dict[str, Array]]
    module: Callable[[], Any] | None = None
    """Makes the `torch.nn.Module`, which takes the inputs in order."""
    formula: Callable[..., Any] | None = None
    """The program over an array namespace, for those that JAX can run too."""
    source: Callable[[], Path] | None = None
    """Gives the ONNX file, if that is not the export of `module`."""
    dynamic: tuple[str, ...] = ()
    """The inputs whose first axis is exported as a symbol."""
    flops: int | None = None
    """The arithmetic, if it is not that of the matmuls and convolutions of `module`."""
    compared: Callable[[Any], Array] = np.asarray
    """What is checked of a result, if not its elements."""

    @property
    def key(self) -> str:
        """The name on the command line."""
        return Path(self.name).name

    def onnx(self) -> Path:
        return self.source() if self.source else cached(f"{self.name}.onnx", self._export)

    def count_flops(self) -> int:
        if self.flops is not None or self.module is None:
            return self.flops or 0
        path = cached(f"{self.name}.flops", lambda path: path.write_text(str(self._trace_flops())))
        return int(path.read_text())

    def tensors(self) -> tuple[Any, ...]:
        return tuple(to_torch(array) for array in self.inputs().values())

    def _trace_flops(self) -> int:
        from torch.utils.flop_counter import FlopCounterMode

        assert self.module
        module = self.module()
        with FlopCounterMode(display=False) as counter:
            module(*self.tensors())
        return int(counter.get_total_flops())

    def _export(self, path: Path) -> None:
        import torch

        assert self.module
        names = list(self.inputs())
        axes = tuple({0: "rows"} if name in self.dynamic else None for name in names)
        with quiet():
            torch.onnx.export(
                self.module(),
                self.tensors(),
                path,
                input_names=names,
                opset_version=OPSET,
                dynamic_shapes=(axes,) if self.dynamic else None,
                external_data=False,
                verbose=False,
            )


def as_module(function: Callable[..., Any], network: Any = None) -> Any:
    """`function` as a module for inference that owns the weights of `network`."""
    import torch

    class Module(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, *inputs: Any) -> Any:
            return function(*inputs) if network is None else function(self.network, *inputs)

    return Module().eval().requires_grad_(False)


def to_torch(array: Array) -> Any:
    import torch

    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def random_inputs(
    shapes: Mapping[str, tuple[int, ...]], dtype: Any = np.float32, seed: int = 0
) -> dict[str, Array]:
    rng = np.random.default_rng(seed)
    if np.issubdtype(dtype, np.integer):
        return {name: rng.integers(-9, 10, shape, dtype) for name, shape in shapes.items()}

    def normal(shape: tuple[int, ...]) -> Array:
        drawn = rng.standard_normal(min(math.prod(shape), MOST_DRAWN), np.float32)
        return np.resize(drawn.astype(dtype, copy=False), shape)

    return {name: normal(shape) for name, shape in shapes.items()}


@contextmanager
def quiet() -> Iterator[None]:
    """Keeps an exporter's chatter out of the tables."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):
        yield
