"""The ONNX models that people have: published voices, and exports with dynamic shapes."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from shutil import copyfile
from typing import Any

import numpy as np

from benchmarks.workload import OPSET, Workload, as_module, cached, quiet, random_inputs, to_torch
from tilewright.ir.types import Array

Inputs = dict[str, Array]

VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS, SHARED_HEADS, HEAD_SIZE = 30, 3, 64
_TIMM_NAMES: tuple[tuple[str, Any], ...] = (
    (r"^(conv|bn)1", r"embedder.embedder.\1"),
    (r"^layer(\d)", lambda match: f"encoder.stages.{int(match[1]) - 1}.layers"),
    (r"(conv|bn)(\d)", lambda match: f"layer.{int(match[2]) - 1}.{match[1]}"),
    (r"downsample\.0", "shortcut.conv"),
    (r"downsample\.1", "shortcut.bn"),
    (r"\.conv\.", ".convolution."),
    (r"\.bn\.", ".normalization."),
)


def _published(
    name: str, title: str, place: tuple[str, str], inputs: Callable[[], Inputs]
) -> Workload:
    def download(path: Path) -> None:
        from huggingface_hub import hf_hub_download

        copyfile(hf_hub_download(*place), path)

    return Workload(name, title, inputs, source=partial(cached, f"{name}.onnx", download))


def _ids(low: int, high: int, length: int) -> Array:
    return np.random.default_rng(0).integers(low, high, (1, length))


def _piper_inputs() -> Inputs:
    """Both noise scales are 0, so that engines can be compared."""
    ids = _ids(14, 60, 101)
    ids[:, 1::2] = 0
    return {"input": ids, "input_lengths": np.array([101]), "scales": np.array([0, 1, 0], "f")}


def _kokoro_inputs() -> Inputs:
    style = random_inputs({"style": (1, 256)})["style"] / 10
    ids = np.pad(_ids(43, 69, 20), ((0, 0), (1, 1)))
    return {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}


def _exported(
    name: str,
    module: Callable[[], Any],
    example: Callable[[], Inputs],
    axes: Mapping[str, Mapping[int, str]],
    outputs: Sequence[str],
) -> Callable[[], Path]:
    """By tracing, as most published files were made: it leaves shape arithmetic in the graph."""

    def write(path: Path) -> None:
        import torch

        inputs = example()
        with quiet():
            torch.onnx.export(
                module(),
                tuple(map(to_torch, inputs.values())),
                path,
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_axes=axes,
                opset_version=OPSET,
                dynamo=False,
            )

    return partial(cached, f"{name}.onnx", write)


def _pretrained(kind: str, repository: str, **options: Any) -> Any:
    import torch
    import transformers

    loader = getattr(transformers, kind).from_pretrained
    return loader(repository, attn_implementation="eager", dtype=torch.float32, **options)


def _causal_mask(queries: Any, keys: Any) -> Any:
    import torch

    hidden = torch.arange(keys) > torch.arange(queries)[:, None] + (keys - queries)
    return (hidden * torch.finfo(torch.float32).min)[None, None]


def _whisper_encoder() -> Any:
    return as_module(
        lambda net, x: net(x)[0], _pretrained("AutoModel", "openai/whisper-tiny").encoder
    )


def _whisper_decoder() -> Any:
    def decode(net: Any, ids: Any, audio: Any) -> Any:
        mask = _causal_mask(ids.shape[1], ids.shape[1])
        states = net.model.decoder(ids, mask, audio, use_cache=False)
        return net.proj_out(states[0])

    return as_module(decode, _pretrained("WhisperForConditionalGeneration", "openai/whisper-tiny"))


def _whisper_decoder_inputs() -> Inputs:
    return {"input_ids": _ids(0, 50000, 24), **random_inputs({"audio": (1, 1500, 384)})}


def _detr() -> Any:
    """With the backbone's weights in Transformers' own ResNet, so that timm is not needed."""
    import transformers
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    repository = "facebook/detr-resnet-50"
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(backbone_config=backbone, num_labels=91)
    network = _pretrained("DetrForObjectDetection", repository, config=config)
    weights = {}
    for name, tensor in load_file(hf_hub_download(repository, "model.safetensors")).items():
        _, found, name = name.partition("conv_encoder.model.")
        for pattern, replacement in _TIMM_NAMES:
            name = re.sub(pattern, replacement, name)
        if found and "num_batches" not in name:
            weights[name] = tensor
    network.model.backbone.model.load_state_dict(weights)
    return as_module(lambda net, x: net(x)[:2], network)


def _lstm() -> Any:
    import torch

    torch.manual_seed(0)
    return as_module(lambda net, x: net(x)[0], torch.nn.LSTM(128, 256, num_layers=2))


def _cache_names(prefix: str) -> list[str]:
    return [f"{prefix}.{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]


def _smollm() -> Any:
    import torch
    import transformers

    def step(net: Any, ids: Any, *past: Any) -> Any:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        count, seen = ids.shape[1], past[0].shape[2]
        positions = torch.arange(seen, seen + count)[None]
        logits = net(ids, _causal_mask(count, seen + count), positions, cache).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    return as_module(step, _pretrained("AutoModelForCausalLM", SMOLLM))


def smollm_inputs(count: int, seen: int) -> Inputs:
    shapes = dict.fromkeys(_cache_names("past"), (1, SHARED_HEADS, seen, HEAD_SIZE))
    return {"input_ids": _ids(100, 40000, count), **random_inputs(shapes)}


SMOLLM_FILE = _exported(
    "smollm",
    _smollm,
    partial(smollm_inputs, 4, 3),
    {"input_ids": {0: "batch", 1: "tokens"}}
    | {n: {0: "batch", 2: "seen"} for n in _cache_names("past")},
    ["logits", *_cache_names("present")],
)


def _traced(
    name: str,
    title: str,
    module: Callable[[], Any],
    inputs: Callable[[], Inputs],
    axes: Mapping[str, Mapping[int, str]],
    *outputs: str,
) -> Workload:
    return Workload(name, title, inputs, source=_exported(name, module, inputs, axes, outputs))


MODELS = (
    _published("piper", "Piper, ljspeech-medium, 101 phonemes", VOICE, _piper_inputs),
    _traced(
        "whisper_encoder",
        "Whisper-tiny encoder, 30 s",
        _whisper_encoder,
        partial(random_inputs, {"features": (1, 80, 3000)}),
        {"features": {0: "batch"}},
        "audio",
    ),
    _traced(
        "whisper_decoder",
        "Whisper-tiny decoder, 24 tokens",
        _whisper_decoder,
        _whisper_decoder_inputs,
        {"input_ids": {0: "batch", 1: "tokens"}, "audio": {0: "batch"}},
        "logits",
    ),
    _traced(
        "detr",
        "DETR, 480×640",
        _detr,
        partial(random_inputs, {"pixel_values": (1, 3, 480, 640)}),
        {"pixel_values": {0: "batch", 2: "height", 3: "width"}},
        "logits",
        "boxes",
    ),
    _traced(
        "lstm",
        "Two-layer LSTM of width 256, 200 steps",
        _lstm,
        partial(random_inputs, {"x": (200, 1, 128)}),
        {"x": {0: "steps", 1: "batch"}},
        "y",
    ),
    Workload(
        "smollm_prompt",
        "SmolLM2-135M, a prompt of 64",
        partial(smollm_inputs, 64, 0),
        source=SMOLLM_FILE,
    ),
    Workload(
        "smollm_step",
        "SmolLM2-135M, a token after 128",
        partial(smollm_inputs, 1, 128),
        source=SMOLLM_FILE,
    ),
)


def spectrogram(waveform: Array) -> Array:
    """Magnitudes, compressed as loudness is. `onnx_kokoro` says why samples cannot be compared."""
    frames = np.lib.stride_tricks.sliding_window_view(np.ravel(waveform), 1024)[::256]
    return np.asarray(np.abs(np.fft.rfft(frames * np.hanning(1024))) ** 0.3)


KOKORO_VOICE = replace(
    _published("kokoro", "Kokoro-82M, 22 tokens", KOKORO, _kokoro_inputs), compared=spectrogram
)
