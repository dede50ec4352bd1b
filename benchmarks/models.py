"""Whole models: the five that are tuned for, published files, and a set that is only timed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from shutil import copyfile
from typing import Any

import numpy as np

from benchmarks.workload import Workload, as_module, cached, random_inputs
from tilewright.ir.types import Array

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DYNAMIC_SHAPES = ((1, 9), (1, 128), (7, 53), (2, 389))
CALIBRATION_IMAGES = 4


def _pretrained(kind: str, repository: str) -> Any:
    import transformers

    return getattr(transformers, kind).from_pretrained(repository, attn_implementation="eager")


def _seeded(family: str, **settings: Any) -> Any:
    """A classifier with random weights, whose activations keep a trained network's magnitude."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(num_labels=1000, **settings)
    network = getattr(transformers, f"{family}ForImageClassification")(config)
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.ones_(layer.weight)
            torch.nn.init.ones_(layer.bias)
    with torch.no_grad():
        network.train()(torch.randn(CALIBRATION_IMAGES, 3, 128, 128))
    return network


def _first_output(network: Callable[[], Any]) -> Callable[[], Any]:
    return lambda: as_module(lambda model, *inputs: model(*inputs)[0], network())


def _tokens(batch: int, length: int, *zeros: str) -> dict[str, Array]:
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
    others = {name: np.zeros_like(ids) for name in zeros}
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), **others}


def _encoder(name: str, title: str, repository: str, batch: int, length: int) -> Workload:
    module = _first_output(partial(_pretrained, "AutoModel", repository))
    return Workload(name, f"{title}, {batch}×{length}", partial(_tokens, batch, length), module)


def _vision(
    name: str, title: str, network: Callable[[], Any], shape: tuple[int, ...] = (1, 3, 224, 224)
) -> Workload:
    inputs = partial(random_inputs, {"pixel_values": shape})
    return Workload(name, title, inputs, _first_output(network))


def _published(name: str, file: str) -> tuple[Workload, ...]:
    """One file of Xenova's MiniLM at each of the shapes."""

    def download(path: Path) -> None:
        from huggingface_hub import hf_hub_download

        copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"), path)

    return tuple(
        replace(
            _encoder(f"{name}_{batch}x{length}", "MiniLM", MINILM, batch, length),
            inputs=partial(_tokens, batch, length, "token_type_ids"),
            source=partial(cached, f"{name}.onnx", download),
        )
        for batch, length in DYNAMIC_SHAPES
    )


def _statically_quantized(original: Workload) -> Workload:
    def quantize(path: Path) -> None:
        from onnxruntime import quantization

        shapes = {name: array.shape for name, array in original.inputs().items()}
        images = (random_inputs(shapes, seed=1 + i) for i in range(CALIBRATION_IMAGES))

        class Reader:
            def get_next(self) -> dict[str, Array] | None:
                return next(images, None)

        # Unsigned activations with signed weights are ONNX Runtime's fast path on x86.
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            original.onnx(), path, Reader(), per_channel=True, activation_type=unsigned
        )

    name = f"{original.name}_int8"
    return replace(original, name=name, source=partial(cached, f"{name}.onnx", quantize))


_classifier = partial(_pretrained, "AutoModelForImageClassification")
RESNET = _vision("resnet50", "ResNet-50", partial(_classifier, "microsoft/resnet-50"))

MODELS = (
    _encoder("minilm", "MiniLM", MINILM, 1, 128),
    _encoder("bert", "BERT-base", "google-bert/bert-base-uncased", 1, 128),
    _vision("vit", "ViT-base", partial(_classifier, "google/vit-base-patch16-224")),
    RESNET,
    _vision("mobilenetv2", "MobileNetV2", partial(_seeded, "MobileNetV2")),
)
DYNAMIC = _published("minilm_dynamic", "model.onnx")
QUANTIZED = (*_published("minilm_quantized", "model_quantized.onnx"), _statically_quantized(RESNET))
FLOAT_ORIGINALS = {
    quantized.name: original
    for quantized, original in zip(QUANTIZED, (*DYNAMIC, RESNET), strict=True)
}
UNTUNED_MODELS = (
    _encoder("distilbert", "DistilBERT", "distilbert/distilbert-base-uncased", 3, 77),
    _encoder("mpnet", "MPNet", "sentence-transformers/all-mpnet-base-v2", 1, 45),
    Workload(
        "whisper",
        "Whisper-tiny encoder, 1,500 positions",
        partial(random_inputs, {"input_features": (1, 80, 3000)}),
        _first_output(lambda: _pretrained("AutoModel", "openai/whisper-tiny").encoder),
    ),
    _vision(
        "dinov2",
        "DINOv2-small, 238×322",
        partial(_pretrained, "AutoModel", "facebook/dinov2-small"),
        (1, 3, 238, 322),
    ),
    _vision(
        "convnext",
        "ConvNeXt-tiny, 2 images of 160×200",
        partial(_seeded, "ConvNext", layer_scale_init_value=0.5),
        (2, 3, 160, 200),
    ),
    _vision("regnet", "RegNetY, 3 images of 193×161", partial(_seeded, "RegNet"), (3, 3, 193, 161)),
)
