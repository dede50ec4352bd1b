"""What each suite times, and against whom."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from benchmarks import (
    engines,
    first_call,
    graphs,
    kernels,
    models,
    onnx_models,
    onnx_ops,
    processes,
    tables,
    training,
)
from benchmarks.contest import Contest, Engine, Result, Row
from benchmarks.workload import Workload


def _ours(label: str, **options: Any) -> Engine:
    return Engine(label, partial(engines.tilewright, **options))


TILEWRIGHT = _ours("Tilewright")
HIGH = _ours("Tilewright", precision="high")
FROM_ONNX = replace(_ours("From ONNX"), rival=False)
ORT = Engine("ORT", engines.onnxruntime)
OPENVINO = Engine("OpenVINO", engines.openvino)
IREE = Engine("IREE", engines.iree)
XLA = Engine("XLA", engines.xla)
EAGER = Engine("Eager", engines.eager)
INDUCTOR = Engine("Inductor", engines.inductor)
JITS = tuple(
    Engine(label, partial(training.jitted, ours=label == "Tilewright"))
    for label in ("Tilewright", "jax.jit")
)
SIX_PEERS = (ORT, OPENVINO, XLA, EAGER, INDUCTOR, IREE)

MODEL_TURN, KERNEL_TURN = 0.25, 0.04


@dataclass(frozen=True)
class Suite:
    about: str
    rows: tuple[Row, ...]
    seconds: float
    """The length of one engine's turn."""
    columns: tuple[tables.Column, ...] = (tables.SHARE,)
    run: Callable[[Contest, Row, list[Engine]], Result] = Contest.run


def _rows(
    workloads: Iterable[Workload], subject: Engine, *peers: Engine, tolerance: float = 1e-4
) -> tuple[Row, ...]:
    return tuple(Row(workload, subject, peers, tolerance) for workload in workloads)


def _without(name: str, workload: Workload) -> Row:
    titled = replace(workload, title=f"`{name}`: {workload.title}")
    return Row(titled, TILEWRIGHT, (_ours("Without", disabled=frozenset([name])),))


def _typed(workload: Workload) -> Row:
    """Engines round a 16-bit intermediate, or keep it in f32: one rounding of bf16 apart."""
    return Row(workload, TILEWRIGHT, (EAGER, XLA, ORT), 2**-8 if "16" in workload.key else 1e-4)


def _dynamo(backend: str, freezing: bool) -> Engine:
    return Engine(backend.title(), partial(engines.dynamo, backend=backend, freezing=freezing))


def _named(workloads: Iterable[Workload], names: str) -> list[Workload]:
    return [workload for workload in workloads if workload.key in names.split()]


_MINILM, _BERT, _VIT, _RESNET, _MOBILENET = models.MODELS
_UNTUNED_FOR_TORCH = _named(models.UNTUNED_MODELS, "distilbert whisper convnext")

SUITES = {
    "models": Suite(
        "Five models with static shapes",
        _rows(models.MODELS, TILEWRIGHT, ORT, OPENVINO, IREE, EAGER, INDUCTOR),
        MODEL_TURN,
    ),
    "dynamic": Suite(
        "The published MiniLM, compiled once for all shapes",
        _rows(models.DYNAMIC, TILEWRIGHT, ORT, OPENVINO),
        MODEL_TURN,
    ),
    "untuned-models": Suite(
        "Models that are timed but never tuned for",
        _rows(models.UNTUNED_MODELS, TILEWRIGHT, ORT, OPENVINO),
        MODEL_TURN,
    ),
    "onnx-models": Suite(
        "Speech, detection, recurrent and generative models",
        _rows(onnx_models.MODELS, TILEWRIGHT, ORT)
        # ONNX Runtime's spectrograms at two levels of optimisation are nearly this far apart.
        + _rows([onnx_models.KOKORO_VOICE], TILEWRIGHT, ORT, tolerance=0.25),
        MODEL_TURN,
        (tables.ERROR,),
    ),
    "onnx-ops": Suite(
        "One ONNX op of each family", _rows(onnx_ops.OPS, TILEWRIGHT, ORT), KERNEL_TURN / 2, ()
    ),
    "kernels": Suite(
        "Thirteen kernels", _rows(kernels.KERNELS, TILEWRIGHT, *SIX_PEERS), KERNEL_TURN
    ),
    "untuned-kernels": Suite(
        "Kernels of the same kinds with odd sizes, other axes and other bodies",
        _rows(kernels.UNTUNED_KERNELS, TILEWRIGHT, *SIX_PEERS),
        KERNEL_TURN / 2,
    ),
    "sizes": Suite(
        "Memory-bound kernels from 10^3 to 10^8 elements",
        _rows(kernels.SWEEP, TILEWRIGHT, EAGER),
        KERNEL_TURN,
        (tables.OVER_LIMIT,),
    ),
    "types": Suite("Element types", tuple(map(_typed, kernels.ELEMENT_TYPES)), KERNEL_TURN),
    "dynamic-kernels": Suite(
        "What a dynamic first dimension costs",
        _rows(kernels.DYNAMIC_KERNELS, _ours("Dynamic"), _ours("Static", static=True)),
        KERNEL_TURN,
    ),
    "fast-math": Suite(
        "The gain and the error of fast_math",
        _rows(
            _named(kernels.KERNELS + kernels.UNTUNED_KERNELS, "softmax elementwise gelu swiglu"),
            _ours("fast_math", fast_math=True),
            _ours("Default"),
            tolerance=1e-3,
        ),
        KERNEL_TURN,
        (tables.ERROR,),
    ),
    "threads": Suite(
        "All threads against one",
        _rows(models.MODELS, TILEWRIGHT, replace(_ours("One thread"), threads=1), tolerance=0),
        MODEL_TURN,
        (),
    ),
    "precision": Suite(
        'precision="high" against the peers in f32',
        _rows((_MINILM, _BERT, _VIT, _RESNET), HIGH, ORT, OPENVINO, tolerance=2e-3),
        MODEL_TURN,
        (tables.ERROR,),
    ),
    "untuned-precision": Suite(
        "The same on models that it was not tuned for",
        _rows((*models.UNTUNED_MODELS, _MOBILENET), HIGH, ORT, OPENVINO, tolerance=2e-3),
        MODEL_TURN,
        (tables.ERROR,),
    ),
    "quantized": Suite(
        "Quantized models, with their errors from the float originals",
        tuple(
            Row(workload, TILEWRIGHT, (ORT,), original=models.FLOAT_ORIGINALS[workload.name])
            for workload in models.QUANTIZED
        ),
        MODEL_TURN,
        (tables.ERROR, tables.PEER_ERROR),
    ),
    "weights": Suite(
        "A matrix-vector product as its weights get narrower",
        _rows(graphs.NARROW_WEIGHTS, TILEWRIGHT, ORT)
        + _rows(graphs.ROUNDED_ACTIVATIONS, TILEWRIGHT, ORT, tolerance=2e-2),
        2 * KERNEL_TURN,
        (tables.ERROR,),
    ),
    "weights-rows": Suite(
        "The same product with 64 rows", _rows(graphs.MANY_ROWS, TILEWRIGHT, ORT), MODEL_TURN, ()
    ),
    "ablation": Suite(
        "Each core transform on and off",
        (
            _without("split-reduction", kernels.BY_NAME["sum"]),
            _without("split-reduction", kernels.BY_NAME["deep_matmul"]),
            _without("split-reduction", kernels.BY_NAME["top10"]),
            _without("set-encoding", kernels.BY_NAME["matmul"]),
            _without("set-encoding", _MINILM),
            _without("propagate-layout", _RESNET),
            _without("propagate-layout", _MOBILENET),
            _without("tile-reduction", kernels.BY_NAME["row_sums"]),
            _without("fuse", kernels.BY_NAME["layer_norm"]),
            _without("fuse", _MINILM),
        ),
        2 * KERNEL_TURN,
        (),
    ),
    "jax-kernels": Suite(
        "The thirteen kernels through tilewright.jax.jit",
        _rows(kernels.KERNELS, *JITS),
        KERNEL_TURN,
    ),
    "jax-untuned-kernels": Suite(
        "The untuned kernels through tilewright.jax.jit",
        _rows(kernels.UNTUNED_KERNELS, *JITS),
        KERNEL_TURN / 2,
    ),
    "jax-training": Suite("Training steps in JAX", _rows(training.STEPS, *JITS), MODEL_TURN, ()),
    "torch": Suite(
        "torch.compile at its default settings",
        _rows(models.MODELS, _dynamo("tilewright", False), _dynamo("inductor", False)),
        MODEL_TURN,
    ),
    "torch-frozen": Suite(
        "torch.compile with frozen weights",
        _rows(models.MODELS, _dynamo("tilewright", True), INDUCTOR, FROM_ONNX),
        MODEL_TURN,
        (tables.OVER_ONNX,),
    ),
    "torch-untuned": Suite(
        "torch.compile at its default settings, on models that are never tuned for",
        _rows(_UNTUNED_FOR_TORCH, _dynamo("tilewright", False), _dynamo("inductor", False)),
        MODEL_TURN,
        (),
    ),
    "torch-untuned-frozen": Suite(
        "torch.compile with frozen weights, on models that are never tuned for",
        _rows(_UNTUNED_FOR_TORCH, _dynamo("tilewright", True), INDUCTOR),
        MODEL_TURN,
        (),
    ),
    "torch-first-call": Suite(
        "The first call of torch.compile from cold caches, once each",
        _rows(models.MODELS, first_call.engine("tilewright"), first_call.engine("inductor")),
        0,
        (),
        first_call.run,
    ),
    "compile": Suite(
        "Compilation from a cold cache, once each",
        _rows(models.MODELS, processes.COMPILE, processes.IREE_COMPILE),
        0,
        (tables.MEMORY, tables.PEER_MEMORY),
        partial(processes.run, warm=False),
    ),
    "untuned-compile": Suite(
        "Compilation of the untuned models from a cold cache, once each",
        _rows(models.UNTUNED_MODELS, processes.COMPILE, processes.IREE_COMPILE),
        0,
        (tables.MEMORY, tables.PEER_MEMORY),
        partial(processes.run, warm=False),
    ),
    "graph-length": Suite(
        "Compilation of a graph, and of one ten times as long",
        _rows(graphs.GRAPH_LENGTHS, processes.COMPILE),
        0,
        (tables.MEMORY,),
        partial(processes.run, warm=False),
    ),
    "start-up": Suite(
        "From the start of a process to its first result, with a warm cache",
        _rows(models.MODELS, processes.START, processes.ORT_START),
        0,
        (tables.MEMORY, tables.PEER_MEMORY),
        partial(processes.run, warm=True),
    ),
}
